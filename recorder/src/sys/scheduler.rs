/// Asks that the calling thread get a CPU as soon as it wakes, because a ring fills within
/// milliseconds. Threads and processes that it starts later do not inherit this.
///
/// A short time slice lets it preempt (Linux 6.12), and needs no privilege. A higher priority does.
pub fn prefer_prompt_wakeups() {
    const SLICE_NS: u64 = 500_000;
    // SAFETY: neither call takes a pointer. The first is raw, because musl's always fails.
    let (policy, nice) = unsafe {
        (libc::syscall(libc::SYS_sched_getscheduler, 0), libc::getpriority(libc::PRIO_PROCESS, 0))
    };
    if policy != 0 {
        return; // the user has chosen how we are scheduled
    }
    for nice in [(nice - 15).max(-20), nice] {
        // `struct sched_attr`: size and policy, flags, nice and priority, slice, and two unused.
        let reset_on_fork = 1;
        let attributes: [u64; 6] = [48, reset_on_fork, (nice as u32).into(), SLICE_NS, 0, 0];
        // SAFETY: the kernel reads the 48 bytes that the structure says it has.
        if unsafe { libc::syscall(libc::SYS_sched_setattr, 0, attributes.as_ptr(), 0) } == 0 {
            return;
        }
    }
}
