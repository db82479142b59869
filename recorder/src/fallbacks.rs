//! Opening an event with as much as the kernel will grant.

use nix::errno::Errno;
use ringtap_proto::record::source;

use crate::attributes::{self, Attributes};
use crate::events::pmu::Pmus;
use crate::sys::{PerfEvent, Subject};

/// Opens an event, asking for less each time that the kernel refuses it. Too many settings and
/// capabilities bear on that to predict it. What had to be given up is also removed from
/// `attributes`, so that the next event opens at the first attempt.
pub fn open(attributes: &mut Attributes, subject: Subject<'_>, cpu: u32) -> nix::Result<PerfEvent> {
    negotiate(attributes, cpu, |attempt| PerfEvent::open(attempt, subject, cpu))
}

fn negotiate<T>(
    attributes: &mut Attributes,
    cpu: u32,
    open: impl Fn(&Attributes) -> nix::Result<T>,
) -> nix::Result<T> {
    let mut attempt = *attributes;
    let is_generic = matches!(attempt.type_, source::HARDWARE | source::CACHE);
    loop {
        match open(&attempt) {
            Ok(event) => {
                // A PMU type in `config` is right for this CPU only.
                *attributes = Attributes { config: attributes.config, ..attempt };
                return Ok(event);
            }
            // The kernel is too old for `PERF_FORMAT_LOST`.
            Err(Errno::EINVAL) if attempt.read_format != 0 => attempt.read_format = 0,
            // The PMU cannot tell guests from the host. So the format may not have been at fault.
            Err(Errno::EINVAL | Errno::EOPNOTSUPP) if attempt.exclude_guest() == 1 => {
                attempt.set_exclude_guest(0);
                attempt.read_format = attributes.read_format;
            }
            // We may sample only user mode. That is no use for a tracepoint, which fires in the kernel.
            Err(Errno::EACCES)
                if attempt.exclude_kernel() == 0
                    && attempt.exclude_user() == 0
                    && attempt.type_ != source::TRACEPOINT =>
            {
                attributes::exclude_kernel(&mut attempt);
            }
            // On Intel's hybrid CPUs, a generic event means the P-cores' unless the upper half of
            // `config` names a PMU.
            Err(Errno::ENOENT) if is_generic && attempt.config >> 32 == 0 => {
                let pmu =
                    Pmus::system().of_cpu(cpu).filter(|&pmu| pmu != 0).ok_or(Errno::ENOENT)?;
                attempt.config |= u64::from(pmu) << 32;
            }
            Err(errno) => return Err(errno),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the event that a kernel accepts excludes guests, and whether it counts its losses.
    fn granted(refusal: impl Fn(&Attributes) -> Option<Errno>) -> (bool, bool) {
        let event = crate::find_event("cpu-cycles", None).unwrap();
        let mut attributes = attributes::sampler(&event, 0);
        negotiate(&mut attributes, 0, |it| refusal(it).map_or(Ok(()), Err)).unwrap();
        (attributes.exclude_guest() == 1, attributes.read_format != 0)
    }

    #[test]
    fn guests_are_excluded_wherever_the_pmu_can() {
        let excludes = |it: &Attributes| it.exclude_guest() == 1;
        let counts_losses = |it: &Attributes| it.read_format != 0;
        // Apple's PMU insists on it.
        assert_eq!(granted(|it| (!excludes(it)).then_some(Errno::EOPNOTSUPP)), (true, true));
        assert_eq!(granted(|it| counts_losses(it).then_some(Errno::EINVAL)), (true, false));
        for errno in [Errno::EINVAL, Errno::EOPNOTSUPP] {
            assert_eq!(granted(|it| excludes(it).then_some(errno)), (false, true));
        }
        let refuses_both = |it: &Attributes| excludes(it) || counts_losses(it);
        assert_eq!(granted(|it| refuses_both(it).then_some(Errno::EINVAL)), (false, false));
    }
}
