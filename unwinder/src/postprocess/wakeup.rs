//! Deciding whom a sample of `sched:sched_waking` names as the waker.

use ringtap_proto::{Frame, Sample, Shared, Stack, Verdict, Wakeup};

use crate::batch::Waking;

pub fn of(Sample { time, thread, stack, .. }: Sample, waking: Waking) -> Wakeup {
    let kernel = &stack.frames[..stack.kernel_frames];
    let is_interrupt = thread.tid == 0 || waking.in_softirq && !is_run_by_its_thread(kernel);
    // Of a thread whose mappings are not known, the user frames are bare addresses.
    let lacks_mappings = stack.frames[kernel.len()..].iter().all(|it| it.mapping.is_none());
    let stack =
        if (is_interrupt || lacks_mappings) && (1..stack.frames.len()).contains(&kernel.len()) {
            let verdict = if is_interrupt { Verdict::Whole } else { stack.verdict };
            Shared::new(Stack { frames: kernel.into(), kernel_frames: kernel.len(), verdict })
        } else {
            stack
        };
    Wakeup::new(time, (!is_interrupt).then_some(thread), stack)
}

/// A thread runs the software interrupts that it has raised, as by sending to a local socket, when
/// it allows them again. The others run at the end of a hardware interrupt, on any thread.
fn is_run_by_its_thread(kernel: &[Shared<Frame>]) -> bool {
    let has = |part: &str| kernel.iter().any(|frame| frame.name().contains(part));
    has("local_bh_enable") && !has("irq_exit")
}

#[cfg(test)]
mod tests {
    use ringtap_proto::{Image, Synthesizer};

    use super::*;

    /// Whether the running thread is named, and how many frames are kept.
    fn blame(flags: u8, kernel: &[&str]) -> (bool, usize) {
        let mut synthesizer = Synthesizer::default();
        let mut frames: Vec<_> =
            kernel.iter().map(|it| synthesizer.frame(Image::KERNEL, it)).collect();
        frames.push(synthesizer.frame("/bin/client", "main"));
        let stack =
            Stack { frames: frames.into(), kernel_frames: kernel.len(), verdict: Verdict::Whole };
        let thread = synthesizer.thread(7, "client", 7, "client");
        let wakeup = of(Sample::new(1, 0, 0, 1, thread, Shared::new(stack)), Waking::new(8, flags));
        (wakeup.waker.is_some(), wakeup.stack.frames.len())
    }

    #[test]
    fn a_software_interrupt_is_blamed_on_a_thread_only_if_that_ran_it() {
        assert_eq!(blame(0x01, &["futex_wake"]), (true, 2));
        assert_eq!(blame(0x11, &["tcp_v4_rcv", "__local_bh_enable_ip"]), (true, 3));
        assert_eq!(blame(0x11, &["tcp_v4_rcv", "irq_exit_rcu"]), (false, 2));
        assert_eq!(
            blame(0x11, &["tcp_v4_rcv", "irq_exit_rcu", "__local_bh_enable_ip"]),
            (false, 3)
        );
    }
}
