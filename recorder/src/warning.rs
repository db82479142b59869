//! The ways in which a recording can fall short without failing.

use std::fmt;
use std::path::PathBuf;

use nix::errno::Errno;

use crate::error::Error;
use crate::privilege::Privilege;
use crate::{machine, remedy, sizing};

/// Something that the user should know, and that does not stop the recording.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Warning {
    RateLowered { asked: u64, limit: u64 },
    ClockRateLowered { asked: u64 },
    RateLimitLowered { earlier: i64, limit: i64 },
    KernelForbidden { paranoid: Option<i64> },
    KernelUnnamed,
    KptrRestrictLowered,
    RingsShrunk { ring_size: usize, stack_copy: u32 },
    DeepCopyUnsafe { cause: String },
    LossUnknown,
    NoDescriptors,
    NoBlockingStacks,
    NotOnAllCpus { event: String, cpus: Vec<u32> },
    CpuNotRecorded { cpu: u32, cause: String },
    NotAdopted { pid: u32, cause: String },
    NotAttached { count: usize, first_cause: String },
    InRootCgroup { pid: u32 },
    CgroupWithoutPerfEvent { directory: PathBuf },
    ForeignProcfs,
    DescendantsRemain,
    Tuned { name: &'static str, earlier: i64, value: i64 },
    NotTuned { name: &'static str, cause: String },
    NotRestored { name: &'static str, earlier: i64 },
}

impl Warning {
    /// One warning for all the processes that could not be attached to, if there are any.
    pub(crate) fn not_attached(failures: &[Error]) -> Option<Self> {
        Some(Self::NotAttached {
            count: failures.len(),
            first_cause: failures.first()?.to_string(),
        })
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RateLowered { asked, limit } => write!(
                out,
                "{asked} Hz is above the kernel's limit, so the rate is {limit} Hz; {} raises the limit",
                machine::sysctl_command("perf_event_max_sample_rate", asked)
            ),
            Self::ClockRateLowered { asked } => write!(
                out,
                "{asked} Hz is more than the kernel's timer can do, so the rate is {} Hz",
                sizing::MAX_TIMER_RATE
            ),
            Self::RateLimitLowered { earlier, limit } => write!(
                out,
                "the kernel has lowered its highest rate to {limit} Hz, because the interrupts of \
                 hardware events took long; {} restores it, and -e cpu-clock never lowers it",
                machine::sysctl_command("perf_event_max_sample_rate", earlier)
            ),
            Self::KernelForbidden { .. } if machine::is_android() && !Privilege::own().is_root => {
                out.write_str("only user mode is sampled, because this Android allows no more without root")
            }
            Self::KernelForbidden { .. } => write!(
                out,
                "only user mode is sampled, because {}",
                remedy::permission(Errno::EACCES, false)
            ),
            Self::KernelUnnamed => write!(
                out,
                "kernel frames have no names, because /proc/kallsyms shows no addresses; {}",
                remedy::kernel_names()
            ),
            Self::KptrRestrictLowered => out.write_str(
                "kernel.kptr_restrict was lowered from 2 for a moment, to read the names of the kernel's functions",
            ),
            Self::NoBlockingStacks if machine::is_android() => out.write_str(
                "time off the CPU is recorded without stacks, because threads block in the kernel, \
                 which only root and the system's simpleperf may sample on this Android",
            ),
            Self::NoBlockingStacks => write!(
                out,
                "time off the CPU is recorded without stacks, because threads block in the kernel, \
                 which may not be sampled; {}",
                remedy::permission(Errno::EACCES, false)
            ),
            Self::NotOnAllCpus { event, cpus } => write!(
                out,
                "the CPUs {cpus:?} have no event {event}, so it is not sampled there; -e cpu-clock covers all"
            ),
            Self::CpuNotRecorded { cpu, cause } => write!(out, "CPU {cpu} came online and was not recorded: {cause}"),
            Self::NotAdopted { pid, cause } => write!(out, "process {pid} was not recorded in full: {cause}"),
            Self::NotAttached { count, first_cause } => {
                write!(out, "{count} of the processes cannot be recorded in full: {first_cause}")
            }
            Self::InRootCgroup { pid } => write!(
                out,
                "process {pid} is in the root control group, so the whole machine is recorded; \
                 for less, use -p {pid} --children"
            ),
            Self::CgroupWithoutPerfEvent { directory } => write!(
                out,
                "{} lacks the perf_event controller, so ringtap attaches to the processes that it \
                 has now, and follows their children; -a would also record those that join it later",
                directory.display()
            ),
            Self::ForeignProcfs => out.write_str(
                "/proc shows another pid namespace than ours, so deleted files and control groups \
                 cannot be found; mount a new one, as `unshare --mount-proc` does",
            ),
            Self::DescendantsRemain => out.write_str(
                "the command has ended, but processes that it started run on; with --duration, they \
                 are recorded until they end or the time is up",
            ),
            Self::Tuned { name, earlier, value } => write!(out, "kernel.{name} is {value} until the recording ends, and was {earlier}"),
            Self::NotTuned { name, cause } => {
                write!(out, "--tune cannot change kernel.{name}: {cause}")?;
                let is_locked_out = !Privilege::own().can_change_settings() && !machine::is_android();
                out.write_str(if is_locked_out { "; only the host can change its settings" } else { "" })
            }
            Self::NotRestored { name, earlier } if machine::is_android() => write!(
                out,
                "a setting could not be restored; as root, `echo {earlier} >/proc/sys/kernel/{name}` does it"
            ),
            Self::NotRestored { name, earlier } => write!(
                out,
                "a setting could not be restored; {} does it, once no other profiler runs",
                machine::sysctl_command(name, earlier)
            ),
            Self::RingsShrunk { ring_size, stack_copy } => {
                write!(out, "locked memory is short, so the rings are {} KB", ring_size >> 10)?;
                if *stack_copy > 0 {
                    write!(out, " and stacks are copied {} KB deep", stack_copy >> 10)?;
                }
                if machine::is_android() {
                    return Ok(());
                }
                write!(out, "; {}", remedy::locked_memory(sizing::DEFAULT_RINGS_KB))
            }
            Self::DeepCopyUnsafe { cause } => {
                write!(out, "deep stacks are not copied exactly, because {cause}")
            }
            Self::NoDescriptors => write!(
                out,
                "ringtap ran out of file descriptors, so some programs lack stacks and names; {}",
                remedy::descriptors()
            ),
            Self::LossUnknown => out.write_str(
                "a ring was full at the end, and this kernel cannot say how many samples that \
                 cost; sample less often to avoid that",
            ),
        }
    }
}
