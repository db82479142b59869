//! What this process is allowed to do, so that advice names what is really lacking. Root in a
//! container lacks most capabilities, and root in a user namespace has none that count for perf.

use std::fs;

use nix::unistd::{AccessFlags, access, geteuid};

/// The numbers are those of `<linux/capability.h>`.
#[derive(Clone, Copy)]
pub enum Capability {
    IpcLock = 14,
    SysPtrace = 19,
    SysAdmin = 21,
    Syslog = 34,
    Perfmon = 38,
    Bpf = 39,
}

#[derive(Clone, Copy)]
pub struct Privilege {
    pub is_root: bool,
    pub is_in_user_namespace: bool,
    /// The effective capabilities, as a mask.
    capabilities: u64,
    pub has_seccomp_filter: bool,
}

impl Privilege {
    pub fn own() -> Self {
        let read = |name| fs::read(format!("/proc/self/{name}")).unwrap_or_default();
        let [status, uid_map] =
            ["status", "uid_map"].map(|it| String::from_utf8_lossy(&read(it)).into_owned());
        let field = |key| status.lines().find_map(|line| Some(line.strip_prefix(key)?.trim()));
        // The first namespace maps every id to itself. A kernel without namespaces has no map.
        let ids: Vec<_> = uid_map.split_whitespace().collect();
        Self {
            is_root: geteuid().is_root(),
            is_in_user_namespace: !matches!(ids[..], [] | ["0", "0", "4294967295"]),
            capabilities: field("CapEff:")
                .and_then(|it| u64::from_str_radix(it, 16).ok())
                .unwrap_or(0),
            has_seccomp_filter: field("Seccomp:") == Some("2"),
        }
    }

    /// Whether the kernel's checks for `capability` pass.
    pub fn has(self, capability: Capability) -> bool {
        let is_set = |it: Capability| self.capabilities >> it as u32 & 1 == 1;
        let is_implied = matches!(capability, Capability::Perfmon | Capability::Bpf)
            && is_set(Capability::SysAdmin);
        !self.is_in_user_namespace && (is_set(capability) || is_implied)
    }

    /// What we lack, if that is `capabilities`: the object of "needs".
    pub fn lacking(self, capabilities: &str) -> String {
        match self {
            Self { is_in_user_namespace: true, .. } => {
                "root outside this user namespace".to_owned()
            }
            Self { is_root: true, .. } => format!("{capabilities} for this container or service"),
            _ => "root".to_owned(),
        }
    }

    /// What the user can do to get `capabilities`.
    pub fn remedy(self, capabilities: &str) -> String {
        let verb = if self.is_root && !self.is_in_user_namespace { "add" } else { "run as" };
        format!("{verb} {}", self.lacking(capabilities))
    }

    /// Whether we may write the settings under `/proc/sys/kernel`, which containers mount read-only.
    pub fn can_change_settings(self) -> bool {
        self.is_root && access("/proc/sys/kernel/perf_event_paranoid", AccessFlags::W_OK).is_ok()
    }

    /// `command` in backquotes, as it must be run to change the kernel's settings.
    pub fn as_administrator(self, command: &str) -> String {
        let is_read_only = nix::sys::statvfs::statvfs("/proc/sys/kernel")
            .is_ok_and(|it| it.flags().contains(nix::sys::statvfs::FsFlags::ST_RDONLY));
        if self.is_in_user_namespace || is_read_only {
            format!("`sudo {command}` on the host")
        } else {
            format!("`{}{command}`", if self.is_root { "" } else { "sudo " })
        }
    }
}
