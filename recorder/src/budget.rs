//! Dividing a limit on memory among the parts of a recording that grow.

use nix::sys::resource::{Resource, getrlimit};
use procfs::process::{StatM, Status};
use procfs::{Current, FromRead};

use crate::error::Error;
use crate::privilege::{Capability, Privilege};
use crate::{cgroup, machine, sys};

const MB: usize = 1 << 20;
/// What the recorder uses before anything is recorded.
const FIXED: usize = 4 * MB;
/// The lowest limit that a recording can work with.
const MIN_CEILING: usize = 12 * MB;
/// The rings are locked in memory. They never take more than this, nor an eighth of `MemAvailable`.
const MAX_RINGS: usize = 1024 * MB;
/// When more of mapped files than this is resident, their pages are released.
const MAX_MAPPED: usize = 32 * MB;

/// How many bytes each part of a recording may take.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// The rings of all CPUs.
    pub(crate) rings: usize,
    /// Samples on their way to the output thread.
    pub(crate) queue: usize,
    /// The cache of symbolized stacks.
    pub(crate) stacks: usize,
    /// Copies of programs that may be overwritten.
    pub(crate) file_copies: usize,
    /// The tables of all writers together.
    pub writers: usize,
    /// The events that a flight recorder (`--last`) keeps.
    pub window: usize,
    /// The limit on the total, if there is one. What the shares above leave is for symbols and
    /// unwind rules.
    pub(crate) ceiling: Option<usize>,
    /// Whether the ceiling comes from our control group, rather than from the options.
    pub(crate) is_set_by_cgroup: bool,
    /// What the rings took when the recording began.
    pub(crate) mapped_rings: usize,
}

impl Budget {
    /// The ceiling is the lower of `asked` and half of our control group's limit. The other half is
    /// left to the target and the page cache.
    pub(crate) fn new(asked: Option<u64>) -> Result<Self, Error> {
        if asked.is_some_and(|bytes| bytes < MIN_CEILING as u64) {
            return Err(Error::TooLittleMemory { megabytes: MIN_CEILING / MB });
        }
        let allowed = cgroup::memory_limit().map(|limit| (limit / 2).max(MIN_CEILING as u64));
        let ceiling =
            asked.into_iter().chain(allowed).min().and_then(|it| usize::try_from(it).ok());
        let share = |percent: usize, most: usize| {
            ceiling.map_or(most, |it| ((it - FIXED) / 100 * percent).min(most))
        };
        let max_rings =
            available_memory().map_or(MAX_RINGS, |bytes| (bytes / 8).clamp(FIXED, MAX_RINGS));
        Ok(Self {
            rings: share(30, max_rings),
            queue: share(5, 16 * MB),
            stacks: share(12, 24 * MB),
            file_copies: share(5, 32 * MB),
            writers: share(8, 16 * MB),
            window: share(20, if asked.is_some() { usize::MAX } else { 256 * MB }),
            ceiling,
            is_set_by_cgroup: allowed.is_some_and(|it| asked.is_none_or(|asked| it <= asked)),
            mapped_rings: 0,
        })
    }

    /// What the user can do to raise the ceiling.
    pub fn remedy(&self) -> &'static str {
        match self.ceiling {
            _ if self.is_set_by_cgroup => {
                "raise the memory limit of ringtap's control group, of which it takes at most half"
            }
            Some(_) => "raise --max-memory",
            None => "give a large --max-memory",
        }
    }

    /// How many bytes a writer may hold that starts now, to convert a trace of this recording.
    /// `None` if there is no ceiling.
    pub fn for_conversion(&self) -> Option<usize> {
        let ceiling = self.ceiling?;
        sys::map_large_blocks_separately();
        sys::release_free_memory();
        sys::release_mapped_pages();
        let used = Resident::now().map_or(FIXED, |it| it.anonymous) + self.mapped_rings;
        // The trace's reader holds what its writer had interned, in a less compact form.
        let reader = 3 * self.writers;
        Some(ceiling.saturating_sub(used + self.queue + reader).max(self.writers))
    }

    /// Returns whether the process is within the ceiling. Pages of mapped files do not count, because
    /// the kernel can reclaim them. Even so, this releases them when many are resident.
    pub(crate) fn enforce(&self, ring_bytes: usize) -> bool {
        let Some(resident) = Resident::now() else { return true };
        if resident.mapped > ring_bytes + MAX_MAPPED {
            sys::release_mapped_pages();
        }
        self.ceiling.is_none_or(|it| resident.anonymous + ring_bytes <= it)
    }
}

/// The bytes of this process that are in memory.
struct Resident {
    anonymous: usize,
    /// Those of mapped files and of the rings.
    mapped: usize,
}

impl Resident {
    fn now() -> Option<Self> {
        let pages = StatM::from_file("/proc/self/statm").ok()?;
        let bytes = |pages: u64| (pages * procfs::page_size()) as usize;
        let anonymous = bytes(pages.resident.saturating_sub(pages.shared));
        Some(Self { anonymous, mapped: bytes(pages.shared) })
    }
}

/// How many more bytes of rings may be locked. The kernel charges rings to the user's
/// `perf_event_mlock_kb` for each CPU, and the rest to the process's `RLIMIT_MEMLOCK`.
#[derive(Clone, Copy)]
pub(crate) struct LockableMemory {
    of_user: usize,
    of_process: usize,
}

impl LockableMemory {
    /// `None` if no limit applies.
    pub fn now(cpus: usize) -> Option<Self> {
        if Privilege::own().has(Capability::IpcLock) || machine::sysctl("perf_event_paranoid")? < 0
        {
            return None;
        }
        let pinned = Status::from_file("/proc/self/status").ok()?.vmpin? << 10;
        let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
        let for_each_cpu = usize::try_from(machine::sysctl("perf_event_mlock_kb")?).ok()? << 10;
        let of_process = usize::try_from(limit.saturating_sub(pinned)).ok()?;
        Some(Self { of_user: for_each_cpu * cpus, of_process })
    }

    pub fn total(self) -> usize {
        self.of_user.saturating_add(self.of_process)
    }

    /// Half of the process's is left to the host and its other sessions.
    pub fn for_embedded_session(self) -> usize {
        self.of_user.saturating_add(self.of_process / 2)
    }
}

fn available_memory() -> Option<usize> {
    procfs::Meminfo::current().ok()?.mem_available?.try_into().ok()
}
