//! The records of `perf_event_open(2)`, as they lie in a ring or a perf.data file.

mod abi;
mod cursor;
mod layout;
mod options;
mod peek;

use std::borrow::Cow;

pub(crate) use abi::{context, kind, misc};
pub use abi::{field, software, source};
pub(crate) use cursor::Cursor;
pub use cursor::Words;
pub(crate) use layout::is_sample;
pub use layout::{Layout, Malformed, RECORD_HEADER_SIZE, record_size};
pub use options::{CallGraph, MAX_STACK_COPY, parse_cpu_list};

/// A decoded record, which borrows from its bytes.
#[derive(Clone, Debug)]
pub struct Record<'a> {
    /// The process that it is about.
    pub pid: u32,
    /// The thread that it is about.
    pub tid: u32,
    /// When it was written, or 0.
    pub time: u64,
    /// Where it was written, or 0.
    pub cpu: u32,
    /// The id of the event that wrote it, or 0.
    pub id: u64,
    /// The word beside the CPU, which the kernel leaves 0 and ringtap's files use.
    pub(crate) reserved: u32,
    /// What it says.
    pub body: Body<'a>,
}

/// The kinds of [`Record`].
#[derive(Clone, Debug)]
pub enum Body<'a> {
    /// A sample.
    Sample(RawSample<'a>),
    /// Memory was mapped.
    Mmap(Mmap<'a>),
    /// The thread has a new name.
    Comm {
        /// The name.
        name: &'a [u8],
        /// Whether `exec` gave it.
        exec: bool,
    },
    /// The thread was created.
    Fork {
        /// The creator's process.
        parent_pid: u32,
        /// The creator.
        parent_tid: u32,
    },
    /// The thread ended.
    Exit,
    /// The thread came onto the CPU.
    SwitchIn,
    /// The thread left the CPU.
    SwitchOut {
        /// Whether it could have run on. Always false before Linux 4.17.
        preempted: bool,
    },
    /// A control group has this id.
    Cgroup {
        /// The id.
        id: u64,
        /// Its path.
        path: &'a [u8],
    },
    /// This many records did not fit into the ring.
    Lost(u64),
    /// The kernel paused the event.
    Throttle,
    /// Of no use to a profile.
    Other,
}

/// A sample as the kernel took it.
#[derive(Clone, Copy, Debug, Default)]
pub struct RawSample<'a> {
    /// The instruction that was interrupted.
    pub ip: u64,
    /// Whether that is one of the kernel's.
    pub in_kernel: bool,
    /// The sample's weight, unless the event has a fixed period.
    pub period: Option<u64>,
    /// The kernel's frames, leaf first.
    pub kernel_chain: Words<'a>,
    /// The program's frames, if the kernel walked them.
    pub user_chain: Words<'a>,
    /// The program's state, if it was asked for and the thread has any.
    pub user: Option<UserState<'a>>,
    /// The id of the thread's control group, or 0.
    pub cgroup: u64,
}

/// A thread's registers and stack, as it last left user mode.
#[derive(Clone, Copy, Debug, Default)]
pub struct UserState<'a> {
    /// Whether it runs 32-bit code.
    pub is_32_bit: bool,
    /// Which registers were sampled: a bit for each of perf's register numbers.
    pub register_mask: u64,
    /// Their values, lowest number first.
    pub registers: Words<'a>,
    /// Memory from the stack pointer upwards.
    pub stack: &'a [u8],
    /// Whether the copy stopped for lack of room, rather than at a page that could not be read.
    pub stack_is_full: bool,
}

impl UserState<'_> {
    /// The register that perf gives this number, if it was sampled.
    #[inline]
    pub fn register(&self, number: u32) -> Option<u64> {
        let bit = 1u64.checked_shl(number).filter(|bit| self.register_mask & bit != 0)?;
        self.registers.get((self.register_mask & (bit - 1)).count_ones() as usize)
    }
}

/// A new mapping. It replaces whatever it overlaps.
#[derive(Clone, Debug, Default)]
pub struct Mmap<'a> {
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
    /// The offset in the file that appears at `start`.
    pub file_offset: u64,
    /// The file's device, as major and minor number.
    pub device: (u32, u32),
    /// The file's inode, or 0 if there is no file.
    pub inode: u64,
    /// Empty, unless the record has this in place of the device and inode.
    pub build_id: Vec<u8>,
    /// Whether the process can change the code.
    pub is_writable: bool,
    /// Whether it holds no code at all.
    pub is_data: bool,
    /// The file's path as the process sees it, or a name such as `[vdso]` or `//anon`.
    pub path: Cow<'a, [u8]>,
}

impl Mmap<'_> {
    /// The path without the mark that the kernel adds once the file is deleted.
    pub fn plain_path(&self) -> &[u8] {
        self.path.strip_suffix(b" (deleted)").unwrap_or(&self.path)
    }
}
