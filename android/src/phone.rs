//! A connected phone: its system properties, its root access, and ringtap's binary on it.

use std::path::Path;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use sha2::{Digest, Sha256};

use crate::link::quote;
use crate::paths::BINARY;
use crate::{Error, Link};

/// A recording is refused if `/data` has less free space than this.
const MIN_FREE_KB: u64 = 16 << 10;

/// How to run a command as root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// The shell already runs as root, as after `adb root`.
    Already,
    /// With the `su` of userdebug builds: `su 0 COMMAND`.
    AospSu,
    /// With the `su` of Magisk and its like: `su -c COMMAND`.
    MagiskSu,
}

impl Root {
    /// A command line that runs `script` as root.
    pub fn wrap(self, script: &str) -> String {
        match self {
            Self::Already => format!("sh -c {}", quote(script)),
            Self::AospSu => format!("su 0 sh -c {}", quote(script)),
            Self::MagiskSu => format!("su -c {}", quote(script)),
        }
    }
}

/// A connected phone, with the system properties that it had when it was opened.
pub struct Phone {
    /// The transport to the phone.
    pub link: Link,
    properties: HashMap<String, String>,
    /// The output of `uname -m`.
    machine: String,
    /// How to become root, once a way has been found.
    pub(crate) root: Option<Root>,
}

impl Phone {
    /// Reads the phone's system properties. A machine without `getprop` is accepted, and has none.
    pub fn open(link: Link) -> Result<Self, Error> {
        let output = link.run(
            "ask the phone what it is",
            "id -u && uname -m && { ! command -v getprop >/dev/null || getprop; }",
        )?;
        let mut lines = output.lines().map(str::to_owned);
        let property = |line: String| {
            let (name, value) = line.strip_prefix('[')?.strip_suffix(']')?.split_once("]: [")?;
            Some((name.to_owned(), value.to_owned()))
        };
        let root = (lines.next().as_deref() == Some("0")).then_some(Root::Already);
        Ok(Self {
            link,
            root,
            machine: lines.next().unwrap_or_default(),
            properties: lines.filter_map(property).collect(),
        })
    }

    /// The value that a system property had when the phone was opened. Empty if it was not set.
    pub(crate) fn property(&self, name: &str) -> &str {
        self.properties.get(name).map_or("", String::as_str)
    }

    /// The Android API level. A machine that reports none is treated as the newest release.
    pub(crate) fn sdk(&self) -> u32 {
        self.property("ro.build.version.sdk").parse().unwrap_or(u32::MAX)
    }

    /// The device's and its build's details for a profile's metadata, under simpleperf's keys.
    pub fn metadata(&self) -> Vec<(String, String)> {
        let product =
            ["manufacturer", "model", "name"].map(|it| self.property(&format!("ro.product.{it}")));
        let entries = [
            ("product_props", &*product.join(":")),
            ("android_version", self.property("ro.build.version.release")),
            ("android_sdk_version", self.property("ro.build.version.sdk")),
            ("android_build_type", self.property("ro.build.type")),
            ("android_build_fingerprint", self.property("ro.build.fingerprint")),
        ]
        .map(|(key, value)| (key.to_owned(), value.to_owned()));
        entries.into()
    }

    /// Labelled facts about the phone for a bug report. None of them identifies its owner.
    pub fn description(&self) -> Result<Vec<(&'static str, String)>, Error> {
        let answer = |script: &str| self.link.try_run(script).map(|output| output.message());
        let all = |names: &[&str]| {
            names.iter().map(|name| self.property(name)).collect::<Vec<_>>().join(" ")
        };
        let (release, build) = (all(&["ro.build.version.release"]), all(&["ro.build.type"]));
        let hooks = if self.has_perf_hooks() { "with" } else { "without" };
        Ok(vec![
            ("device", all(&["ro.product.manufacturer", "ro.product.model", "ro.product.cpu.abi"])),
            (
                "Android",
                format!("{release} (API {}), {build} build", all(&["ro.build.version.sdk"])),
            ),
            ("build", all(&["ro.build.fingerprint"])),
            ("kernel", format!("{}, {hooks} SELinux hooks for perf events", answer("uname -r")?)),
            ("SELinux", answer("getenforce")?),
        ])
    }

    /// Runs a short busy loop on the phone to its end, and returns the pid that it had.
    pub fn run_busy_process(&self) -> Result<u32, Error> {
        let script = "sh -c 'echo $$; count=0; while [ $((count += 1)) -lt 30000 ]; do :; done'";
        let pid = self.link.run("start a process on the phone", script)?;
        pid.trim().parse().map_err(|_| Error::failed("start a process on the phone", pid))
    }

    /// Whether SELinux decides who may open perf events. Otherwise `perf_event_paranoid` does.
    pub(crate) fn has_perf_hooks(&self) -> bool {
        self.property("sys.init.perf_lsm_hooks") == "1"
    }

    /// Whether it is a userdebug or eng build.
    pub(crate) fn is_debug_build(&self) -> bool {
        self.property("ro.debuggable") == "1"
    }

    /// The phone's architecture, as `tools/build-device` names its binaries: `arm64` or `x86_64`.
    pub fn abi(&self) -> Result<&'static str, Error> {
        let abi = match self.property("ro.product.cpu.abi") {
            "" => &self.machine,
            abi => abi,
        };
        match abi {
            "arm64-v8a" | "aarch64" => Ok("arm64"),
            "x86_64" => Ok("x86_64"),
            // Android's names, and then those of `uname -m`.
            "armeabi" | "armeabi-v7a" | "x86" | "mips" | "armv7l" | "armv8l" | "i386" | "i686" => {
                Err(Error::Only32Bit(abi.to_owned()))
            }
            _ => Err(Error::failed(
                "run ringtap's recorder on the phone",
                format!(
                    "the phone's architecture is {abi:?}, and the recorder is built only for arm64 and x86_64"
                ),
            )),
        }
    }

    /// Finds a way to become root, and stores it in `self.root`. It tries `su` first, and then
    /// `adb root` if that is allowed.
    pub(crate) fn find_root(&mut self, may_restart_adbd: bool) -> Result<(), Error> {
        let mut refusal = None;
        if self.root.is_none() && self.link.has_command("su")? {
            for root in [Root::AospSu, Root::MagiskSu] {
                let output = self.link.try_run(&root.wrap("id -u"))?;
                if output.stdout.trim() == "0" {
                    self.root = Some(root);
                    break;
                }
                refusal = Some(output.message());
            }
        }
        if self.root.is_none() && may_restart_adbd && self.is_debug_build() {
            self.restart_adbd()?;
        }
        match (self.root, refusal) {
            (Some(_), _) => Ok(()),
            (None, Some(message)) => Err(Error::SuDenied(message)),
            (None, None) => Err(Error::NotRooted),
        }
    }

    fn restart_adbd(&mut self) -> Result<(), Error> {
        const ACTION: &str = "restart adbd as root";
        let Some(mut adb) = self.link.adb() else { return Ok(()) };
        let answer = adb.arg("root").output().map_err(Error::NoAdb)?;
        if !answer.stdout.starts_with(b"restarting") {
            let words = [answer.stdout, answer.stderr].concat();
            return Err(Error::failed(ACTION, String::from_utf8_lossy(&words)));
        }
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(20) {
            std::thread::sleep(Duration::from_millis(250));
            if self.link.try_run("id -u").is_ok_and(|it| it.stdout.trim() == "0") {
                self.root = Some(Root::Already);
                return Ok(());
            }
        }
        Err(Error::failed(ACTION, "it has not come back in 20 s; connect the phone again"))
    }

    /// Fails early if `/data` is nearly full. If the output of `df` cannot be parsed, the check
    /// passes, and the recorder reports a full disk itself.
    pub(crate) fn check_free_space(&self) -> Result<(), Error> {
        // The output ends with: total blocks, used blocks, free blocks, percentage used, mount
        // point.
        let listing = self.link.try_run("df -k /data/local/tmp")?.stdout;
        let mut numbers = listing.split_whitespace().rev().skip(2).map(str::parse::<u64>);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(..MIN_FREE_KB)), Some(Ok(1..))) => Err(Error::DataFull),
            _ => Ok(()),
        }
    }

    /// Pushes `binary` to the phone, unless the same file is already there. Returns whether it
    /// pushed.
    pub(crate) fn install(&self, binary: &Path) -> Result<bool, Error> {
        let content = std::fs::read(binary)
            .map_err(|cause| Error::failed(format!("read {}", binary.display()), cause))?;
        let hash: String =
            Sha256::digest(content).iter().map(|byte| format!("{byte:02x}")).collect();
        let checksum = self.link.try_run(&format!("[ -x {BINARY} ] && sha256sum {BINARY}"))?;
        if checksum.stdout.starts_with(&hash) {
            return Ok(false);
        }
        // The old binary may be running, so the new one is pushed under another name and renamed.
        let new = format!("{BINARY}.{}", std::process::id());
        let installed = self
            .link
            .copy("push", binary, new.as_ref())
            .map_err(|error| Error::failed("install ringtap", error));
        let installed = installed.and_then(|()| {
            self.link.run(
                "run the device binary on this phone",
                &format!("chmod 755 {new} && {new} --version && mv -f {new} {BINARY}"),
            )
        });
        installed.map(|_| true).inspect_err(|_| drop(self.link.try_run(&format!("rm -f {new}"))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Route;

    fn rooted_phone(abi: &str, machine: &str) -> Phone {
        Phone {
            link: Link::Local,
            properties: [("ro.product.cpu.abi".to_owned(), abi.to_owned())].into_iter().collect(),
            machine: machine.to_owned(),
            root: Some(Root::Already),
        }
    }

    #[test]
    fn only_a_32_bit_phone_is_called_one() {
        assert_eq!(rooted_phone("", "aarch64").abi().unwrap(), "arm64");
        for (abi, machine) in [("armeabi-v7a", "aarch64"), ("x86", "x86_64"), ("", "armv7l")] {
            assert!(matches!(rooted_phone(abi, machine).abi(), Err(Error::Only32Bit(_))));
        }
        for (abi, machine) in [("riscv64", "riscv64"), ("", "riscv64")] {
            let mut phone = rooted_phone(abi, machine);
            let error = phone.choose_route(None, Some(Route::Root), &[]).err().unwrap().to_string();
            assert!(error.contains("is \"riscv64\"") && !error.contains("32-bit"), "{error}");
        }
    }
}
