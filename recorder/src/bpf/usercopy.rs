//! The kernels on which a BPF program must not read user memory.
//!
//! From Linux 5.19, `CONFIG_HARDENED_USERCOPY` made `bpf_probe_read_user` take `vmap_area_lock`. A
//! sample that interrupts the lock's holder then spins for ever, and every other CPU soon does too.
//! Commit d319f344561d fixed that in 6.4, 6.3.10 and 6.1.36. The option is not looked up: nearly
//! every distribution and phone has it, and few show their configuration.

use nix::sys::utsname::uname;

/// Why the running kernel cannot be trusted with such a program, if so.
pub fn deadlock_risk() -> Option<String> {
    let names = uname().map(|it| (it.release().to_owned(), it.version().to_owned()));
    let (release, build) = names.unwrap_or_default();
    risk(&release.to_string_lossy(), &build.to_string_lossy())
}

/// The running kernel's major and minor version.
pub fn kernel_version() -> [u32; 2] {
    let release = uname().map(|it| it.release().to_string_lossy().into_owned()).unwrap_or_default();
    let [major, minor, _] = versions(&release).next().unwrap_or_default();
    [major, minor]
}

/// `release` and `build` are what `uname -r` and `uname -v` print.
fn risk(release: &str, build: &str) -> Option<String> {
    let [major, minor, patch] = versions(release).next().unwrap_or_default();
    let first_safe = match (major, minor) {
        (6, 1) => 36,
        (6, 3) => 10,
        (5, 19) | (6, 0 | 2) => u32::MAX,
        // `setarch --uname-2.6` hides the real version.
        (..3, _) => return Some(format!("this kernel's version, {release:?}, cannot be told")),
        _ => return None,
    };
    // Debian's and Ubuntu's releases say 0 at every patch level. Debian's `uname -v` has the real one.
    let packaged = versions(build).find(|it| it[..2] == [major, minor]).map(|it| it[2]);
    let harm = "can freeze the machine when BPF reads a program's memory";
    match Some(patch).filter(|&it| it > 0).or(packaged) {
        Some(patch) if patch >= first_safe => None,
        _ if first_safe == u32::MAX => Some(format!("Linux {major}.{minor} {harm}")),
        Some(patch) => Some(format!("Linux {major}.{minor}.{patch} {harm}")),
        None => Some(format!(
            "Linux {major}.{minor} before {major}.{minor}.{first_safe} {harm}, and this one does not tell its patch level"
        )),
    }
}

/// Each `MAJOR.MINOR` or `MAJOR.MINOR.PATCH` in `text`.
fn versions(text: &str) -> impl Iterator<Item = [u32; 3]> {
    text.split(|it: char| !it.is_ascii_digit() && it != '.').filter_map(|word| {
        let mut numbers = word.split('.').map_while(|it| it.parse().ok());
        Some([numbers.next()?, numbers.next()?, numbers.next().unwrap_or(0)])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_kernels_that_are_known_to_be_sound_pass() {
        let debian =
            |version: &str| format!("#1 SMP PREEMPT_DYNAMIC Debian {version} (2023-07-03)");
        let ubuntu = "#40~22.04.1-Ubuntu SMP PREEMPT_DYNAMIC Thu Nov 16 10:53:04 UTC 2".to_owned();
        let plain = "#1 SMP PREEMPT Mon Jan 8 04:36:15 UTC 2024".to_owned();
        let cases = [
            ("5.15.148-android13-8-g1a2b3c", &plain, None),
            ("5.18.19", &plain, None),
            ("5.19.0-50-generic", &ubuntu, Some("Linux 5.19 can")),
            ("6.0.19", &plain, Some("Linux 6.0 can")),
            ("6.1.25-android14-11-g34fde9ec08a3-ab10675345", &plain, Some("Linux 6.1.25 can")),
            ("6.1.35", &plain, Some("Linux 6.1.35 can")),
            ("6.1.36", &plain, None),
            ("6.1.29-50.88.amzn2023.x86_64", &plain, Some("Linux 6.1.29 can")),
            ("6.1.0-9-amd64", &debian("6.1.27-1"), Some("Linux 6.1.27 can")),
            ("6.1.0-10-amd64", &debian("6.1.37-1"), None),
            ("6.1.0-rpi7-rpi-v8", &debian("1:6.1.63-1+rpt1"), None),
            ("6.1.0-1036-oem", &ubuntu, Some("does not tell its patch level")),
            ("6.1-rc8", &plain, Some("does not tell its patch level")),
            ("6.2.16-20-pve", &plain, Some("Linux 6.2 can")),
            ("6.3.9-arch1-1", &plain, Some("Linux 6.3.9 can")),
            ("6.3.10", &plain, None),
            ("6.3.0-7-generic", &ubuntu, Some("before 6.3.10")),
            ("6.4.0", &plain, None),
            ("6.10.2", &plain, None),
            ("6.12.0-55.el10.x86_64", &plain, None),
            ("2.6.61-10-amd64", &plain, Some("cannot be told")),
            ("", &plain, Some("cannot be told")),
        ];
        for (release, build, expected) in cases {
            let found = risk(release, build);
            assert_eq!(found.is_some(), expected.is_some(), "{release}: {found:?}");
            assert!(found.zip(expected).is_none_or(|it| it.0.contains(it.1)), "{release}");
        }
    }
}
