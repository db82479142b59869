//! The guest as a phone: real adb to real adbd, with stand-ins for Android's framework.

use super::guest::{device_binary, package};
use super::{Job, Run, Sandbox, tool};

/// A running guest. Dropping it shuts the guest down.
pub struct Phone<'a> {
    sandbox: &'a Sandbox,
    /// Shell assignments that confine adb to our own server and device.
    variables: String,
}

impl Sandbox {
    /// Boots a phone with Android 13, whose adbd runs as the shell user. `settings` are shell commands
    /// that `tests/android/boot` runs last, and can change that. `guest` has variables for `tools/guest`.
    pub fn phone(&self, guest: &str, settings: &str) -> Phone<'_> {
        let simpleperf =
            tool("simpleperf").parent().unwrap().join("../simpleperf/bin/android/arm64/simpleperf");
        let binary = device_binary("arm64");
        tool("adb");
        self.mark_counts_as_timing();
        self.ok(&format!(
            "mkdir -p system device/arm64; cp {} device/arm64; cp $W/../android/boot .
             cp $W/../android/{{framework,init,perfetto,release}} {}/usr/{{bin/toybox,lib/*/libcrypt.so.1}} {} system
             cp {}/usr/bin/mksh system/sh",
            binary.display(),
            package("trixie", "toybox"),
            simpleperf.display(),
            package("trixie", "mksh"),
        ));
        for (source, program) in
            [("privileged", "privileged"), ("zygote", "zygote64"), ("traced_perf", "traced_perf")]
        {
            let arguments = format!("-static $W/../android/{source}.c -o system/{program}");
            self.compile("aarch64-linux-gnu-gcc", &arguments);
        }
        // simpleperf finds .ARM.exidx only if it has the same load bias as the code.
        self.compile(
            "clang",
            "--target=armv7a-linux-gnueabi -marm -ffreestanding -funwind-tables -nostdlib -static \
             -fuse-ld=lld -Wl,--no-rosegment $W/../android/app32.c -o system/app32",
        );
        self.write("settings", settings);
        let port = 20_000 + 2 * fastrand::u16(..5000);
        let mut phone = Phone {
            sandbox: self,
            variables: format!(
                "export GUEST_PORT={port} GUEST_TIMEOUT=1800 {guest} HOME=$PWD XDG_CACHE_HOME=${{XDG_CACHE_HOME:-$HOME/.cache}}"
            ),
        };
        // In a session of its own, the guest outlives the job that starts it.
        let settings =
            phone.ok(&format!("setsid -w {} adb-up $PWD", tool("guest").display())).stdout;
        phone.variables += &format!("; {}", settings.trim());
        phone
    }

    /// Boots a phone on which Debian's `traced` and `traced_probes` run too.
    pub fn phone_with_traced(&self) -> Phone<'_> {
        let programs = ["bin/perfetto", "sbin/traced", "sbin/traced_probes"];
        self.install_for_guest("sid", "perfetto", &programs);
        self.phone(
            "",
            "export PERFETTO_PRODUCER_SOCK_NAME=@producer PERFETTO_CONSUMER_SOCK_NAME=@consumer
             bin/traced --background; bin/traced_probes --background",
        )
    }
}

impl Phone<'_> {
    /// Starts a command line on the desktop.
    pub fn start(&self, line: &str) -> Job {
        self.sandbox.start(&format!("{}\n{line}", self.variables))
    }

    pub fn run(&self, line: &str) -> Run {
        self.start(line).wait()
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Run {
        self.run(line).exits(0)
    }

    /// Runs a script on the phone, as adbd's user.
    #[track_caller]
    pub fn shell(&self, script: &str) -> Run {
        self.sandbox.write("on-phone", script);
        self.ok("adb shell \"set -e; $(cat on-phone)\"")
    }

    /// Runs a script on the phone as root, whether or not it has a `su`.
    #[track_caller]
    pub fn as_root(&self, script: &str) -> Run {
        self.sandbox.write("on-phone", script);
        self.ok("adb shell privileged root sh -e <on-phone")
    }

    /// Checks that recordings have left nothing but the binary.
    #[track_caller]
    pub fn assert_clean(&self) {
        let left = self
            .as_root("find /data/local/tmp /data/misc/perfetto-traces /data/user/*/* -mindepth 1")
            .stdout;
        assert_eq!(left.replace("/data/local/tmp/ringtap\n", ""), "");
    }
}

impl Drop for Phone<'_> {
    fn drop(&mut self) {
        self.run(&format!("{} adb-down", tool("guest").display()));
    }
}
