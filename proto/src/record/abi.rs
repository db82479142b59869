//! Constants from `linux/perf_event.h`. They are repeated here because files are read on any OS.

/// Values of `perf_event_attr.type`: the kernel's `PERF_TYPE_*`.
pub mod source {
    /// A generic hardware event, such as CPU cycles.
    pub const HARDWARE: u32 = 0;
    /// An event that the kernel counts itself. See [`software`](super::software).
    pub const SOFTWARE: u32 = 1;
    /// A kernel tracepoint.
    pub const TRACEPOINT: u32 = 2;
    /// A hardware cache event (`PERF_TYPE_HW_CACHE`).
    pub const CACHE: u32 = 3;
    /// An event given by a CPU-specific number.
    pub const RAW: u32 = 4;
}

/// Values of `perf_event_attr.config` for software events: the kernel's `PERF_COUNT_SW_*`.
pub mod software {
    /// A per-CPU timer, in nanoseconds.
    pub const CPU_CLOCK: u64 = 0;
    /// The time that a thread runs, in nanoseconds.
    pub const TASK_CLOCK: u64 = 1;
    /// Each time that a thread leaves a CPU.
    pub const CONTEXT_SWITCHES: u64 = 3;
    /// An event that counts nothing, and only carries side-band records.
    pub const DUMMY: u64 = 9;
}

/// Bits of `perf_event_attr.sample_type`: the kernel's `PERF_SAMPLE_*`.
pub mod field {
    /// The instruction pointer.
    pub const IP: u64 = 1 << 0;
    /// The pid and the tid.
    pub const TID: u64 = 1 << 1;
    /// The timestamp, in nanoseconds.
    pub const TIME: u64 = 1 << 2;
    /// The data address that the event is about.
    pub const ADDR: u64 = 1 << 3;
    /// The values of the counters.
    pub const READ: u64 = 1 << 4;
    /// The call chain, as the kernel walked it.
    pub const CALLCHAIN: u64 = 1 << 5;
    /// The event's id.
    pub const ID: u64 = 1 << 6;
    /// The number of the CPU.
    pub const CPU: u64 = 1 << 7;
    /// The sample's period.
    pub const PERIOD: u64 = 1 << 8;
    /// The id of the event itself, where [`ID`] is that of the event it was inherited from.
    pub const STREAM_ID: u64 = 1 << 9;
    /// Raw data, such as a tracepoint's fields.
    pub const RAW: u64 = 1 << 10;
    /// The most recent branches.
    pub const BRANCH_STACK: u64 = 1 << 11;
    /// The user registers.
    pub const REGS_USER: u64 = 1 << 12;
    /// A copy of the top of the user stack.
    pub const STACK_USER: u64 = 1 << 13;
    /// The event's id, at a fixed position in every record.
    pub const IDENTIFIER: u64 = 1 << 16;
    /// The id of the thread's cgroup.
    pub const CGROUP: u64 = 1 << 21;
    /// The fields between the stack copy and the cgroup: weights, data source, transaction, the
    /// interrupted registers and the physical address.
    pub(crate) const BEFORE_CGROUP: u64 = 1 << 14 | 1 << 15 | 1 << 17 | 1 << 18 | 1 << 19 | 1 << 24;
}

/// Values of `perf_event_header.type`: the kernel's `PERF_RECORD_*`.
pub mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const THROTTLE: u32 = 5;
    pub const FORK: u32 = 7;
    pub const READ: u32 = 8;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const LOST_SAMPLES: u32 = 13;
    pub const SWITCH: u32 = 14;
    pub const SWITCH_CPU_WIDE: u32 = 15;
    pub const KSYMBOL: u32 = 17;
    pub const CGROUP: u32 = 19;
    pub const CALLCHAIN_DEFERRED: u32 = 22;
}

/// Bits of `perf_event_header.misc`: the kernel's `PERF_RECORD_MISC_*`.
pub mod misc {
    pub const MODE: u16 = 7;
    pub const KERNEL: u16 = 1;
    pub const USER: u16 = 2;
    pub const HYPERVISOR: u16 = 3;
    pub const GUEST_KERNEL: u16 = 4;
    pub const GUEST_USER: u16 = 5;
    pub const COMM_EXEC: u16 = 1 << 13;
    pub const MMAP_DATA: u16 = 1 << 13;
    pub const SWITCH_OUT: u16 = 1 << 13;
    pub const FORK_EXEC: u16 = 1 << 13;
    pub const MMAP_BUILD_ID: u16 = 1 << 14;
    pub const SWITCH_PREEMPTED: u16 = 1 << 14;
    pub const BUILD_ID_SIZE: u16 = 1 << 15;
    /// In a LOST_SAMPLES record: a BPF filter dropped the samples on purpose.
    pub const LOST_SAMPLES_BPF: u16 = 1 << 15;
}

/// The markers that divide a call chain into its kernel and user parts: `PERF_CONTEXT_*`.
pub mod context {
    pub const KERNEL: u64 = -128i64 as u64;
    pub const USER: u64 = -512i64 as u64;
    /// Every value from here up is a marker.
    pub const LOWEST: u64 = -4095i64 as u64;
}
