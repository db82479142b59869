//! The causes and remedies that errors, warnings and `doctor` share. Each looks at the machine, and
//! names only what is the matter here.

use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};

use crate::privilege::{Capability, Privilege};
use crate::{cgroup, machine};

/// For a `program` that `exec` has refused with `errno`.
pub fn exec(program: &str, errno: Errno) -> &'static str {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates: Vec<PathBuf> = vec![program.into()];
    if !program.contains('/') {
        candidates = std::env::split_paths(&path).map(|it| it.join(program)).collect();
    }
    match (errno, candidates.iter().find_map(|it| it.metadata().ok())) {
        (Errno::ENOENT, Some(file)) if file.is_file() => {
            "the file exists, so install the interpreter in its #! line, or the loader that it was linked for"
        }
        (Errno::ENOENT, _) if program.contains('/') => "check its path",
        (Errno::ENOENT, _) => "check its spelling and PATH, or give its path, as in ./program",
        (Errno::EACCES, Some(file)) if file.is_dir() => {
            "it is a directory, so name a program in it"
        }
        (Errno::EACCES, Some(file)) if file.permissions().mode() & 0o111 == 0 => {
            "make it executable with chmod +x"
        }
        (Errno::EACCES, _) => "check that you may execute it, and that its mount is not noexec",
        (Errno::ETXTBSY, _) => "wait until it has been written and closed",
        (Errno::E2BIG, _) => "give it fewer arguments",
        _ => "check that it is a program for this machine",
    }
}

/// For `perf_event_open` failing with `errno`. `event` is `None` for one that every kernel has.
pub fn open(errno: Errno, event: Option<&str>, is_cpu_wide: bool) -> String {
    let is_basic = event.is_none_or(|it| it.starts_with("cpu-clock"));
    match errno {
        Errno::EACCES | Errno::EPERM => return permission(errno, is_cpu_wide),
        Errno::ENOSYS => "this kernel or sandbox has no perf_event_open: record from outside it",
        Errno::EMFILE if is_cpu_wide => {
            return format!("each CPU needs several descriptors: {}", descriptors());
        }
        Errno::EMFILE => {
            return format!(
                "each thread needs two descriptors for each CPU: {}, or use --cgroup-of or -a",
                descriptors()
            );
        }
        Errno::ENFILE => "the machine has run out of open files: raise the sysctl fs.file-max",
        Errno::ENOMEM => "the kernel is short of memory: free some, or record fewer threads",
        Errno::EBUSY => "another program has the counters to itself: stop it, or use -e cpu-clock",
        Errno::EBADF => "this kernel cannot sample by control group: use -a or -p",
        _ if is_basic => {
            "this kernel or sandbox lacks a part of perf: ringtap needs Linux 4.14 or later"
        }
        _ => "this machine cannot sample it: use -e cpu-clock, or another from `ringtap list`",
    }
    .to_owned()
}

/// For an event that the kernel would not let us open, or not with kernel mode.
pub fn permission(errno: Errno, is_cpu_wide: bool) -> String {
    let (privilege, paranoid) = (Privilege::own(), machine::sysctl("perf_event_paranoid"));
    let needed = if is_cpu_wide { 0 } else { 1 };
    let (capability, name) = capability_needed(paranoid, machine::sysctl("cap_last_cap"));
    let is_exempt = privilege.has(capability);
    let sysctl = machine::sysctl_command("perf_event_paranoid", needed);
    match (errno, paranoid) {
        (Errno::EACCES, Some(level @ 2..)) if machine::is_android() && !is_cpu_wide && !is_exempt => {
            format!("kernel.perf_event_paranoid is {level}: try {sysctl} in adb shell")
        }
        _ if machine::is_android() && privilege.is_root => {
            "SELinux does not allow this su that: try `adb root`".to_owned()
        }
        _ if machine::is_android() => {
            "SELinux does not allow that here: it needs su, or an app that is debuggable or profileable"
                .to_owned()
        }
        (Errno::EACCES, Some(level)) if level > needed && !is_exempt => {
            format!("kernel.perf_event_paranoid is {level}: {}, or {sysctl}", privilege.remedy(name))
        }
        (Errno::EPERM, _) if privilege.has_seccomp_filter => {
            let and = if is_exempt { String::new() } else { format!(", as container engines do with {name}") };
            format!("a seccomp filter forbids perf_event_open: allow that system call{and}")
        }
        _ if is_exempt => {
            "a security module, such as SELinux or lockdown, forbids it: see the kernel's log".to_owned()
        }
        _ => format!("the kernel or a security module wants more privilege: {}", privilege.remedy(name)),
    }
}

/// The capability that exempts from `perf_event_paranoid`. The levels above 2, which Debian and
/// Ubuntu add, do not accept `CAP_PERFMON`. Kernels before 5.8 lack it.
fn capability_needed(
    paranoid: Option<i64>,
    last_capability: Option<i64>,
) -> (Capability, &'static str) {
    if paranoid <= Some(2) && last_capability.is_none_or(|it| it >= Capability::Perfmon as i64) {
        (Capability::Perfmon, "CAP_PERFMON")
    } else {
        (Capability::SysAdmin, "CAP_SYS_ADMIN")
    }
}

fn is_at_hard_limit(resource: Resource) -> bool {
    getrlimit(resource).is_ok_and(|(soft, hard)| soft >= hard)
}

/// For having run out of file descriptors.
pub fn descriptors() -> &'static str {
    if is_at_hard_limit(Resource::RLIMIT_NOFILE) {
        "raise `ulimit -Hn`"
    } else {
        "raise `ulimit -n`"
    }
}

/// For rings of `kilobytes` on each CPU that exceed the limits on locked memory.
pub fn locked_memory(kilobytes: usize) -> String {
    /// Each ring has a control page, of at most this size.
    const CONTROL_KB: usize = 2 * 64;
    let wanted = kilobytes + CONTROL_KB;
    let allowance = machine::sysctl("perf_event_mlock_kb").map_or(0, |it| it as usize);
    let sysctl = |value| machine::sysctl_command("perf_event_mlock_kb", value);
    // All processes of a user share the allowance. If it would suffice, it is in use.
    if allowance >= wanted {
        format!(
            "other recordings of this user hold its locked memory: wait for them, or {}",
            sysctl(allowance + wanted)
        )
    } else if is_at_hard_limit(Resource::RLIMIT_MEMLOCK) {
        format!("`ulimit -l` is at its hard limit, but {} allows more", sysctl(wanted))
    } else {
        format!("raise `ulimit -l`, or {}", sysctl(wanted))
    }
}

/// For rings that could not be mapped. Only `EPERM` comes from the limits on locked memory.
pub fn rings(kilobytes: usize, cause: &std::io::Error) -> String {
    match cause.kind() {
        ErrorKind::PermissionDenied => {
            format!("ask for less with -m; {}", locked_memory(kilobytes))
        }
        _ => "ask for less with -m".to_owned(),
    }
}

/// For rings that exceed their share of memory, where `--max-memory` is not what limits it.
pub fn memory() -> &'static str {
    if cgroup::memory_limit().is_some() {
        "raise the memory limit of ringtap's control group"
    } else {
        "free some"
    }
}

/// For a file system of the kernel's that is not mounted at `directory`.
pub fn mount(kind: &str, directory: &str) -> String {
    let privilege = Privilege::own();
    let known = std::fs::read_to_string("/proc/filesystems");
    if known.is_ok_and(|it| !it.split_whitespace().any(|name| name == kind)) {
        format!("use a kernel that has {kind}")
    } else if privilege.has(Capability::SysAdmin) {
        format!("`mount -t {kind} none {directory}`")
    } else if privilege.is_root || privilege.is_in_user_namespace {
        format!("have the host mount its {directory} here")
    } else {
        format!("`sudo mount -t {kind} none {directory}`")
    }
}

/// For tracepoints that cannot be listed.
pub fn tracefs() -> String {
    const DIRECTORY: &str = "/sys/kernel/tracing";
    let privilege = Privilege::own();
    match Path::new(DIRECTORY).join("events").read_dir().map_err(|error| error.kind()) {
        Err(ErrorKind::PermissionDenied) => {
            format!("tracefs is not yours to read: {}", privilege.remedy("CAP_DAC_READ_SEARCH"))
        }
        _ => {
            let then = if privilege.is_root { "" } else { ", and then run as root" };
            format!("tracefs is not mounted: {}{then}", mount("tracefs", DIRECTORY))
        }
    }
}

/// For kernel functions that neither `/proc/kallsyms` nor BPF would name.
pub fn kernel_names() -> String {
    const FOR_BPF: &str = "CAP_BPF and CAP_PERFMON";
    let privilege = Privilege::own();
    let restriction = machine::sysctl("kptr_restrict").unwrap_or(0);
    let has_syslog = privilege.has(Capability::Syslog);
    let is_open_to_all = restriction == 0 && machine::sysctl("perf_event_paranoid") <= Some(1);
    if machine::is_android() && privilege.is_root {
        "SELinux may keep them from this su; `adb root` sees them".to_owned()
    } else if machine::is_android() {
        "Android shows them only to root".to_owned()
    } else if is_open_to_all || restriction <= 1 && has_syslog {
        let or = if privilege.has(Capability::Bpf) {
            String::new()
        } else {
            format!(", or {}", privilege.remedy(FOR_BPF))
        };
        format!(
            "the kernel's settings allow them, so this sandbox hides that file: record from outside it{or}"
        )
    } else if has_syslog {
        format!("kernel.kptr_restrict is 2: {}", machine::sysctl_command("kptr_restrict", 1))
    } else {
        let both = "sysctl kernel.kptr_restrict=0 kernel.perf_event_paranoid=1";
        let capabilities = if restriction <= 1 { "CAP_SYSLOG" } else { FOR_BPF };
        format!("{}, or {}", privilege.remedy(capabilities), privilege.as_administrator(both))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn perfmon_is_advised_only_where_it_is_enough() {
        let needed = |level, last| super::capability_needed(Some(level), Some(last)).1;
        assert_eq!(needed(2, 40), "CAP_PERFMON");
        assert_eq!([needed(3, 40), needed(4, 40), needed(2, 37)], ["CAP_SYS_ADMIN"; 3]);
    }
}
