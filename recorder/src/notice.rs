use std::fmt;

/// Something that the user should know, and that does not stop the recording.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Notice {
    RateLowered { asked: u64, limit: u64 },
    KernelForbidden { paranoid: Option<i64> },
    KernelUnnamed,
    RingsShrunk { ring_size: usize, stack_copy: u32 },
    LossUnknown,
}

impl fmt::Display for Notice {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RateLowered { asked, limit } => write!(
                out,
                "{asked} Hz is above the kernel's limit, so the rate is {limit} Hz; \
                 `sudo sysctl kernel.perf_event_max_sample_rate={asked}` raises the limit"
            ),
            Self::KernelForbidden { paranoid: Some(level @ 2..) } => write!(
                out,
                "only user mode is sampled, because kernel.perf_event_paranoid is {level}; \
                 for the kernel too, run as root or `sudo sysctl kernel.perf_event_paranoid=1`"
            ),
            Self::KernelForbidden { .. } => out.write_str(
                "only user mode is sampled, because a security policy forbids more; \
                 for the kernel too, run as root",
            ),
            Self::KernelUnnamed => out.write_str(
                "kernel frames have no names, because /proc/kallsyms shows no addresses; \
                 run as root, or `sudo sysctl kernel.kptr_restrict=0`",
            ),
            Self::RingsShrunk { ring_size, stack_copy } => {
                write!(out, "locked memory is short, so the rings are {} KB", ring_size >> 10)?;
                if *stack_copy > 0 {
                    write!(out, " and stacks are copied {} KB deep", stack_copy >> 10)?;
                }
                out.write_str("; raise `ulimit -l` for more")
            }
            Self::LossUnknown => out.write_str(
                "a ring was full at the end, and this kernel cannot say how many samples that \
                 cost; lower -f or raise -m",
            ),
        }
    }
}
