//! Scheduling the recorder's own threads.

/// Asks that the calling thread get a CPU as soon as it wakes, because a ring fills within
/// milliseconds. Threads and processes that it starts later do not inherit this.
///
/// It asks for a short time slice, which since Linux 6.12 lets it preempt others, and needs no
/// privilege. Where that is allowed, it also lowers its nice value by 15.
pub fn prefer_prompt_wakeups() {
    const SLICE_NS: u64 = 500_000;
    const SCHED_OTHER: libc::c_long = 0;
    const SCHED_FLAG_RESET_ON_FORK: u64 = 1;
    // SAFETY: neither call takes a pointer. The first is a raw call, because musl's always fails.
    let (policy, nice) = unsafe {
        (libc::syscall(libc::SYS_sched_getscheduler, 0), libc::getpriority(libc::PRIO_PROCESS, 0))
    };
    if policy != SCHED_OTHER {
        return; // the user has chosen how we are scheduled
    }
    for nice in [(nice - 15).max(-20), nice] {
        // `struct sched_attr`: size and policy, flags, nice and priority, runtime, deadline, period.
        let attributes: [u64; 6] =
            [48, SCHED_FLAG_RESET_ON_FORK, (nice as u32).into(), SLICE_NS, 0, 0];
        // SAFETY: the kernel reads the 48 bytes that the structure says it has.
        if unsafe { libc::syscall(libc::SYS_sched_setattr, 0, attributes.as_ptr(), 0) } == 0 {
            return;
        }
    }
}
