//! The records of `perf_event_open(2)`, as they are laid out in a ring buffer or a perf.data file.

mod abi;
mod cursor;
mod layout;
mod options;
mod peek;

use std::borrow::Cow;
use std::sync::LazyLock;

pub(crate) use abi::{context, kind, misc};
pub use abi::{field, software, source};
pub(crate) use cursor::Cursor;
pub use cursor::Words;
pub(crate) use layout::is_sample;
pub use layout::{Layout, Malformed, RECORD_HEADER_SIZE, record_size};
pub use options::{CallGraph, MAX_STACK_COPY, parse_cpu_list};

use crate::{Shared, Stack};

/// A decoded record, which borrows from its bytes.
#[derive(Clone, Debug)]
pub struct Record<'a> {
    /// The pid of the process that the record is about.
    pub pid: u32,
    /// The tid of the thread that the record is about.
    pub tid: u32,
    /// The record's time in nanoseconds, on its event's clock, or 0 if it has none.
    pub time: u64,
    /// The number of the CPU that wrote the record, or 0 if it has none.
    pub cpu: u32,
    /// The id of the event that wrote it, or 0.
    pub id: u64,
    /// The `res` field after the CPU number. The kernel leaves it 0, and ringtap's files use it.
    pub(crate) reserved: u32,
    /// The CPU's mode, from the record's header.
    pub(crate) mode: u16,
    /// A sample's `PERF_SAMPLE_RAW` field.
    pub(crate) raw_data: &'a [u8],
    /// The fields that depend on the record's type.
    pub body: Body<'a>,
}

impl Record<'_> {
    /// A sample's `PERF_SAMPLE_RAW` field, such as the fields of a tracepoint.
    pub fn raw_data(&self) -> &[u8] {
        self.raw_data
    }

    /// If the sample was taken in a virtual machine or in a hypervisor, the one frame that stands
    /// for its stack. Its addresses mean nothing on the host, so its [`RawSample`] has none.
    #[inline]
    pub fn guest_stack(&self) -> Option<Shared<Stack>> {
        static STACKS: LazyLock<[Shared<Stack>; 3]> = LazyLock::new(|| {
            [(1, "[hypervisor]"), (2, "[guest kernel]"), (3, "[guest user]")]
                .map(|(slot, name)| Shared::new(Stack::placeholder(slot, name)))
        });
        is_guest(self.mode).then(|| STACKS[usize::from(self.mode - misc::HYPERVISOR)].clone())
    }
}

fn is_guest(mode: u16) -> bool {
    matches!(mode, misc::HYPERVISOR | misc::GUEST_KERNEL | misc::GUEST_USER)
}

/// Whether `time` is no reading of a clock. `perf record --off-cpu` gives its totals times from
/// 2⁶⁴−2³² on, so that they sort last. A real clock needs 292 years to get half as far.
pub(crate) fn is_dummy_time(time: u64) -> bool {
    time >= 1 << 63
}

/// The content of a [`Record`], by its type.
#[derive(Clone, Debug)]
pub enum Body<'a> {
    /// `PERF_RECORD_SAMPLE`.
    Sample(RawSample<'a>),
    /// `PERF_RECORD_MMAP` or `PERF_RECORD_MMAP2`: memory was mapped.
    Mmap(Mmap<'a>),
    /// `PERF_RECORD_COMM`: the thread has a new name.
    Comm {
        /// The new name, which need not be valid UTF-8.
        name: &'a [u8],
        /// Whether the name changed because of an `exec`.
        exec: bool,
    },
    /// `PERF_RECORD_FORK`: the thread was created.
    Fork {
        /// The pid of the process that created it.
        parent_pid: u32,
        /// The tid of the thread that created it.
        parent_tid: u32,
    },
    /// `PERF_RECORD_EXIT`: the thread exited.
    Exit,
    /// `PERF_RECORD_SWITCH`: the thread started running on the CPU.
    SwitchIn,
    /// `PERF_RECORD_SWITCH`: the thread left the CPU.
    SwitchOut {
        /// Whether the thread was still runnable. Always false before Linux 4.17.
        preempted: bool,
    },
    /// `PERF_RECORD_CGROUP`: gives the path for a cgroup id.
    Cgroup {
        /// The id, as it appears in [`RawSample::cgroup`].
        id: u64,
        /// The cgroup's path, from the root of the hierarchy.
        path: &'a [u8],
    },
    /// `PERF_RECORD_LOST`: this many records did not fit into the ring buffer.
    Lost(u64),
    /// `PERF_RECORD_THROTTLE`: the kernel paused the event.
    Throttle,
    /// A record of any other type, which a profile does not need.
    Other,
}

/// A sample as the kernel wrote it, before unwinding.
#[derive(Clone, Copy, Debug, Default)]
pub struct RawSample<'a> {
    /// The address of the instruction that was interrupted.
    pub ip: u64,
    /// Whether that instruction is in the kernel.
    pub in_kernel: bool,
    /// The sample's period. `None` if the event has a fixed period, which records then leave out.
    pub period: Option<u64>,
    /// The kernel part of the call chain, leaf first.
    pub kernel_chain: Words<'a>,
    /// The user part of the call chain, leaf first, if the kernel followed frame pointers.
    pub user_chain: Words<'a>,
    /// The user registers and stack, if they were requested and the thread is not a kernel thread.
    pub user: Option<UserState<'a>>,
    /// The id of the thread's control group, or 0.
    pub cgroup: u64,
}

/// A thread's user registers and stack, from when it last entered the kernel.
#[derive(Clone, Copy, Debug, Default)]
pub struct UserState<'a> {
    /// Whether it runs 32-bit code.
    pub is_32_bit: bool,
    /// Which registers were sampled: a bit for each of perf's register numbers.
    pub register_mask: u64,
    /// The values of the sampled registers, lowest register number first.
    pub registers: Words<'a>,
    /// The copy of the stack, from the stack pointer upwards.
    pub stack: &'a [u8],
    /// Whether the copy has its full requested size. If not, it stopped at a page that could not be
    /// read.
    pub stack_is_full: bool,
}

impl UserState<'_> {
    /// The value of the register with this perf register number, if it was sampled.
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
    /// The file's build id, if the record has that instead of the device and inode. Otherwise
    /// empty.
    pub build_id: Vec<u8>,
    /// Whether the mapping has `PROT_WRITE`.
    pub is_writable: bool,
    /// Whether the mapping is not executable.
    pub is_data: bool,
    /// The file's path as the process sees it, or a name such as `[vdso]` or `//anon`.
    pub path: Cow<'a, [u8]>,
}

impl Mmap<'_> {
    /// The path without the ` (deleted)` that the kernel appends for a deleted file.
    pub fn plain_path(&self) -> &[u8] {
        self.path.strip_suffix(b" (deleted)").unwrap_or(&self.path)
    }
}
