//! Why a recording has no deep copy, and what it would take to get one.

use std::path::Path;

use ringtap_proto::EventType;
use ringtap_proto::record::source;

use super::{btf, usercopy};
use crate::machine;
use crate::privilege::{Capability, Privilege};

/// The first version with all the helpers that the program calls.
const OLDEST_KERNEL: [u32; 2] = [5, 15];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The program could freeze this kernel, for this reason.
    Unsafe(String),
    OldKernel,
    NoBtf,
    Unprivileged,
    /// We have the capabilities, and the kernel has what the program needs.
    Refused,
    Tracepoint,
    /// The kernel times the handler of a PMU's interrupt, and lowers `perf_event_max_sample_rate` for
    /// good once the mean exceeds `perf_cpu_time_max_percent` of the shortest period. That is 2.5 µs
    /// by default, which is not enough to copy any deep stack. Software events are not timed.
    TimedInterrupt,
    /// The budget has no room for the program's ring.
    LowCeiling,
}

impl Obstacle {
    /// Why the program must not be attached to `event`, if so.
    pub fn of_event(event: &EventType) -> Option<Self> {
        match event.source {
            source::SOFTWARE => None,
            source::TRACEPOINT => Some(Self::Tracepoint),
            _ => is_interrupt_timed(machine::sysctl("perf_cpu_time_max_percent"))
                .then_some(Self::TimedInterrupt),
        }
    }

    /// Why the program could not be loaded. What privilege cannot mend comes first.
    pub(super) fn of_machine() -> Self {
        let privilege = Privilege::own();
        if let Some(cause) = usercopy::deadlock_risk() {
            Self::Unsafe(cause)
        } else if usercopy::kernel_version() < OLDEST_KERNEL {
            Self::OldKernel
        } else if !Path::new(btf::PATH).exists() {
            Self::NoBtf
        } else if privilege.has(Capability::Bpf) && privilege.has(Capability::Perfmon) {
            Self::Refused
        } else {
            Self::Unprivileged
        }
    }

    /// The rest of a sentence that starts with "exact copies need".
    pub fn need(&self) -> String {
        let privilege = Privilege::own();
        match self {
            Self::Unsafe(_) => "Linux 6.1.36, 6.3.10, or 6.4 or later",
            Self::OldKernel => "Linux 5.15 or later",
            Self::NoBtf => return format!("{}, which CONFIG_DEBUG_INFO_BTF provides", btf::PATH),
            Self::Unprivileged => return privilege.lacking("CAP_BPF and CAP_PERFMON"),
            Self::Refused => "BPF, which a security policy or the kernel's lockdown refuses here",
            Self::Tracepoint => "an event that is not a tracepoint",
            Self::TimedInterrupt if privilege.can_change_settings() => {
                "-e cpu-clock or --tune, because with hardware events they make the kernel lower its highest rate"
            }
            Self::TimedInterrupt => {
                "-e cpu-clock, because with hardware events they make the kernel lower its highest rate"
            }
            Self::LowCeiling => "a higher ceiling on memory",
        }
        .to_owned()
    }
}

/// Both ends of the range of `perf_cpu_time_max_percent` turn the kernel's check off.
fn is_interrupt_timed(max_percent: Option<i64>) -> bool {
    !matches!(max_percent, Some(0 | 100))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::cpu_clock;

    #[test]
    fn the_program_runs_in_no_interrupt_that_the_kernel_times() {
        assert_eq!([0, 100].map(|it| is_interrupt_timed(Some(it))), [false; 2]);
        assert_eq!([Some(25), None].map(is_interrupt_timed), [true; 2]);
        for event in [cpu_clock(), EventType::off_cpu()] {
            assert_eq!(Obstacle::of_event(&event), None);
        }
        let is_timed = is_interrupt_timed(machine::sysctl("perf_cpu_time_max_percent"));
        // A PMU that is listed in sysfs has a type above the fixed ones.
        for source in [source::HARDWARE, source::CACHE, source::RAW, 9] {
            let obstacle = Obstacle::of_event(&EventType { source, ..cpu_clock() });
            assert_eq!(obstacle, is_timed.then_some(Obstacle::TimedInterrupt));
        }
    }
}
