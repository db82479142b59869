//! The emulated arm64 machine.

use std::path::PathBuf;
use std::process::Command;

use super::{Run, Sandbox, missing, repository, stdout, tool};

/// The static binary that `tools/build-device` has built for `abi`.
pub fn device_binary(abi: &str) -> PathBuf {
    let binary = repository().join("target/device").join(abi).join("ringtap");
    if !binary.exists() {
        missing("the device binary");
    }
    binary
}

/// The directory in which a Debian package for arm64 is unpacked.
pub fn package(suite: &str, name: &str) -> String {
    stdout(Command::new(tool("guest")).args(["package", suite, name])).trim().to_owned()
}

impl Sandbox {
    /// Replaces `./ringtap` with the static binary for `abi`.
    pub fn install_device_binary(&self, abi: &str) {
        self.ok(&format!("cp {} ringtap", device_binary(abi).display()));
    }

    pub fn build_for_guest(&self, name: &str, flags: &str) {
        self.compile("aarch64-linux-gnu-gcc", &format!("-static {flags} $W/{name}.c -o {name}"));
    }

    /// Makes `bin/NAME` run each of the `programs` of a Debian package, with its own libraries.
    pub fn install_for_guest(&self, suite: &str, package: &str, programs: &[&str]) {
        let root = self::package(suite, package);
        self.ok(&format!("cp -a {root} {package}; mkdir -p bin"));
        let usr = format!("/share/{package}/usr");
        let libraries = format!("{usr}/lib/aarch64-linux-gnu");
        for program in programs {
            let loader = format!(
                "{libraries}/ld-linux-aarch64.so.1 --library-path {libraries}:{usr}/lib/{package}"
            );
            let name = format!("bin/{}", program.rsplit('/').next().unwrap());
            self.write(&name, format!("#!/bin/sh\nexec {loader} {usr}/{program} \"$@\"\n"));
            self.ok(&format!("chmod +x {name}"));
        }
    }

    /// Runs a shell script as root in the guest, in this directory.
    pub fn in_guest(&self, script: &str) -> Run {
        self.in_guest_with("", script)
    }

    /// The same, with other settings of `tools/guest`.
    pub fn in_guest_with(&self, settings: &str, script: &str) -> Run {
        self.boot(settings, script).exits(0)
    }

    /// Runs a script that breaks the guest's shared folders, as a suspend does, in a copy of the
    /// `files`. Returns the last 30 lines that it printed.
    pub fn in_guest_on_console(&self, settings: &str, files: &str, script: &str) -> String {
        self.write(
            "detached",
            format!("PATH=/usr/sbin:/usr/bin; trap 'poweroff -nf' EXIT\n{script}"),
        );
        let start = format!(
            "cp ringtap detached {files} /tmp; cd /tmp; exec sh -e detached >/dev/console 2>&1"
        );
        self.boot(settings, &start).exits(125).stderr.replace('\r', "")
    }

    fn boot(&self, settings: &str, script: &str) -> Run {
        tool("qemu-system-aarch64");
        self.mark_counts_as_timing();
        self.ok("mv ringtap host-ringtap");
        self.install_device_binary("arm64");
        self.write("script", format!("PATH=/share/bin:$PATH\n{script}"));
        let run = self.run(&format!(
            "GUEST_TIMEOUT=380 {settings} {} run . -- sh -e script",
            tool("guest").display()
        ));
        self.ok("mv host-ringtap ringtap");
        run
    }
}
