//! The open events of a recording.

use std::os::fd::AsFd;

use foldhash::{HashMap, HashSet};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use ringtap_proto::EventType;
use ringtap_proto::record::{Layout, source};

use crate::attributes::{self, Attributes};
use crate::events::pmu::Pmus;
use crate::rings::{Lane, Rings};
use crate::sys::bpf::Program;
use crate::sys::{PerfEvent, Subject};
use crate::{Error, Options, Target, Warning, machine};

/// Why a thread gets events.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Sampled,
    /// It is sampled, and may have inherited the same events already.
    Latecomer,
    /// Only its mappings and children matter.
    Watched,
}

/// One event of the header, as it is opened on each CPU.
pub struct Sampler {
    pub event: EventType,
    attributes: Attributes,
    is_open: bool,
    /// The CPUs that cannot sample it, and why.
    refusals: HashMap<u32, Errno>,
}

impl Sampler {
    pub fn layout(&self) -> Layout {
        attributes::layout(&self.attributes)
    }
}

struct Counter {
    /// The thread that it was opened on, unless it watches the whole CPU.
    tid: Option<u32>,
    cpu: u32,
    lane: Lane,
    event: PerfEvent,
}

impl Counter {
    /// The kernel also says so of an event that has no ring yet, because its CPU is offline.
    fn has_hung_up(&self) -> bool {
        poll(&mut [PollFd::new(self.event.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
    }
}

pub struct Counters {
    pub samplers: Vec<Sampler>,
    side_band: Attributes,
    /// It runs before each sample.
    program: Option<Program>,
    sampled_cpus: Option<Vec<u32>>,
    open: Vec<Counter>,
    /// The index in `samplers` of each open sampling event, by its id.
    by_id: HashMap<u64, usize>,
    /// Whether a thread may have two events that do the same.
    pub may_overlap: bool,
    /// How many of `open` are known to have no thread left.
    hung_up: usize,
    /// What events that are closed by now had lost, by ring.
    lost_earlier: HashMap<(u32, Lane), u64>,
}

impl Counters {
    pub fn new(options: &Options, stack_copy: u32, program: Option<Program>) -> Self {
        let is_command = options.target == Target::Command;
        let follows_tasks =
            is_command || matches!(options.target, Target::Tasks { .. } | Target::User);
        let samplers = options.events.iter().map(|event| {
            let mut attributes = attributes::sampler(event, stack_copy);
            attributes.set_inherit((follows_tasks && options.inherit).into());
            attributes.set_enable_on_exec((is_command && options.delay.is_zero()).into());
            attributes.set_exclude_idle((!follows_tasks && event.is_clock()).into());
            Sampler {
                event: event.clone(),
                attributes,
                is_open: false,
                refusals: HashMap::default(),
            }
        });
        let mut side_band = attributes::side_band();
        side_band.set_inherit(follows_tasks.into());
        side_band.set_enable_on_exec(is_command.into());
        let (open, by_id, may_overlap, hung_up, lost_earlier) = Default::default();
        Self {
            samplers: samplers.collect(),
            side_band,
            program,
            sampled_cpus: options.cpus.clone(),
            open,
            by_id,
            may_overlap,
            hung_up,
            lost_earlier,
        }
    }

    /// Opens, disabled, all events of one subject on one CPU.
    pub fn open(
        &mut self,
        subject: Subject<'_>,
        cpu: u32,
        role: Role,
        rings: &Rings,
    ) -> Result<(), Error> {
        let tid = if let Subject::Task(tid) = subject { Some(tid) } else { None };
        let is_cpu_wide = tid.is_none();
        let mut open = |attributes: &mut Attributes, lane: Lane| {
            let event = open_with_what_is_allowed(attributes, subject, cpu)?;
            rings.owner(cpu, lane).map_or(Ok(()), |owner| event.redirect(owner))?;
            // Tracepoints take another kind of program.
            if let Some(program) = self
                .program
                .as_ref()
                .filter(|_| lane == Lane::Samples && attributes.type_ != source::TRACEPOINT)
            {
                let _ = event.attach(program); // its deep stacks are then joined, or counted as cut
            }
            let id = event.id()?;
            self.open.push(Counter { tid, cpu, lane, event });
            Ok(id)
        };
        match open(&mut self.side_band, Lane::SideBand) {
            Ok(_) => self.may_overlap |= role != Role::Sampled,
            Err(Errno::ENODEV) => return Ok(()), // the CPU is offline
            Err(errno) => return Err(Error::Open { event: None, errno, is_cpu_wide }),
        }
        if role == Role::Watched || self.sampled_cpus.as_ref().is_some_and(|it| !it.contains(&cpu))
        {
            return Ok(());
        }
        for (index, sampler) in self.samplers.iter_mut().enumerate() {
            match open(&mut sampler.attributes, Lane::Samples) {
                Ok(id) => {
                    sampler.is_open = true;
                    self.by_id.insert(id, index);
                }
                // Another kind of core may have it.
                Err(
                    errno @ (Errno::ENOENT | Errno::EOPNOTSUPP | Errno::EINVAL | Errno::ENODEV),
                ) => drop(sampler.refusals.insert(cpu, errno)),
                Err(errno) => {
                    return Err(Error::Open {
                        event: Some(sampler.event.name.clone()),
                        errno,
                        is_cpu_wide,
                    });
                }
            }
        }
        Ok(())
    }

    /// Checks that each event could be opened somewhere, and gives the events as they turned out.
    pub fn granted(
        &self,
        rings: &Rings,
        warnings: &mut Vec<Warning>,
    ) -> Result<Vec<EventType>, Error> {
        let granted =
            self.samplers.iter().map(|Sampler { event, attributes, is_open, refusals }| {
                let mut event = event.clone();
                if !is_open {
                    let errno = refusals.values().next().copied().unwrap_or(Errno::ENODEV);
                    return Err(Error::Open { event: Some(event.name), errno, is_cpu_wide: false });
                }
                let cpus: Vec<_> = rings.cpus().filter(|cpu| refusals.contains_key(cpu)).collect();
                if !cpus.is_empty() {
                    warnings.push(Warning::NotOnAllCpus { event: event.name.clone(), cpus });
                }
                if event.kernel && attributes.exclude_kernel() == 1 {
                    event.kernel = false;
                    if event.is_off_cpu() {
                        warnings.push(Warning::NoBlockingStacks);
                    } else {
                        event.name.push_str(":u");
                        warnings.push(Warning::KernelForbidden {
                            paranoid: machine::sysctl("perf_event_paranoid"),
                        });
                    }
                }
                Ok(event)
            });
        granted.collect()
    }

    /// The index of the sampler that records with this id come from.
    pub fn sampler_of(&self, id: u64) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    pub fn count(&self) -> usize {
        self.open.len()
    }

    /// Enables those of the counters at `places` that write to `lane`.
    pub fn enable(&self, lane: Lane, places: std::ops::Range<usize>) {
        for counter in
            self.open.iter().take(places.end).skip(places.start).filter(|it| it.lane == lane)
        {
            let _ = counter.event.enable(); // it fails only for an event that is dead already
        }
    }

    pub fn disable(&self) {
        for counter in &self.open {
            let _ = counter.event.disable(); // likewise
        }
    }

    /// Connects the events that have waited on `cpu` to its new rings.
    pub fn connect(&self, cpu: u32, rings: &Rings) -> nix::Result<()> {
        let mut waiting = self.open.iter().filter(|counter| counter.cpu == cpu);
        waiting.try_for_each(|it| {
            rings.owner(cpu, it.lane).map_or(Ok(()), |owner| it.event.redirect(owner))
        })
    }

    pub fn close(&mut self, cpu: u32) {
        self.close_where(|counter| counter.cpu == cpu);
    }

    /// Closes the events of threads that have ended. The rings must be drained afterwards, as
    /// after [`Self::have_hung_up`].
    pub fn close_ended(&mut self, rings: &Rings) {
        let has_ring = |counter: &Counter| rings.owner(counter.cpu, counter.lane).is_some();
        self.close_where(|counter| has_ring(counter) && counter.has_hung_up());
        // Those that wait for a CPU go with the last of their thread's others.
        let living: HashSet<_> =
            self.open.iter().filter(|it| has_ring(it)).map(|it| it.tid).collect();
        self.close_where(|counter| !living.contains(&counter.tid));
    }

    fn close_where(&mut self, test: impl Fn(&Counter) -> bool) {
        self.hung_up = 0; // the rest move up
        for counter in self.open.extract_if(.., |counter| test(counter)) {
            *self.lost_earlier.entry((counter.cpu, counter.lane)).or_default() +=
                counter.event.lost().unwrap_or(0);
        }
    }

    /// Whether every sampled thread has ended, with all that inherited from it. This takes a
    /// ring's pending wake-up, so the rings must be drained afterwards.
    pub fn have_hung_up(&mut self) -> bool {
        let has_hung_up =
            |counter: &&Counter| counter.lane == Lane::SideBand || counter.has_hung_up();
        self.hung_up += self.open.iter().skip(self.hung_up).take_while(has_hung_up).count();
        self.hung_up >= self.open.len()
    }

    /// How many records did not reach a ring, if the kernel can tell (6.0 and later).
    pub fn lost(&self, cpu: u32, lane: Lane) -> Option<u64> {
        let counters = self.open.iter().filter(|it| it.cpu == cpu && it.lane == lane);
        let earlier = self.lost_earlier.get(&(cpu, lane)).copied().unwrap_or(0);
        counters.map(|counter| counter.event.lost()).chain([Some(earlier)]).sum()
    }
}

/// Settings and capabilities are too many to predict, so the kernel is asked, and what it refuses
/// is taken out of `attributes` for good.
fn open_with_what_is_allowed(
    attributes: &mut Attributes,
    subject: Subject<'_>,
    cpu: u32,
) -> nix::Result<PerfEvent> {
    let mut attempt = *attributes;
    let is_generic = matches!(attempt.type_, source::HARDWARE | source::CACHE);
    loop {
        match PerfEvent::open(&attempt, subject, cpu) {
            Err(Errno::EINVAL) if attempt.read_format != 0 => attempt.read_format = 0,
            // A tracepoint is always hit in the kernel, so without that it would never be sampled.
            Err(Errno::EACCES)
                if attempt.exclude_kernel() == 0
                    && attempt.exclude_user() == 0
                    && attempt.type_ != source::TRACEPOINT =>
            {
                attributes::exclude_kernel(&mut attempt);
            }
            // Where Intel mixes cores, a generic event means the large ones' unless it names a unit.
            Err(Errno::ENOENT) if is_generic && attempt.config >> 32 == 0 => {
                let unit =
                    Pmus::system().of_cpu(cpu).filter(|&unit| unit != 0).ok_or(Errno::ENOENT)?;
                attempt.config |= u64::from(unit) << 32;
            }
            result => {
                return result.inspect(|_| {
                    *attributes = Attributes { config: attributes.config, ..attempt }
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;
    use crate::sizing::Sizes;

    #[test]
    fn events_wait_for_a_ring_as_long_as_their_thread_lives() {
        // Only the first CPU has rings, as if the last were offline.
        let [first, .., last] = machine::cpus("online").unwrap()[..] else { return };
        let sizes =
            Sizes { sample_ring: 64 << 10, side_band_ring: 64 << 10, watermark: 1, stack_copy: 0 };
        let rings = Rings::map(&[first], None, &[sizes], &mut Vec::new()).unwrap();
        let mut counters = Counters::new(&Options::for_test(), 0, None);
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        for cpu in [first, last] {
            counters.open(Subject::Task(child.id()), cpu, Role::Watched, &rings).unwrap();
        }
        counters.close_ended(&rings);
        let while_alive = counters.count();
        child.wait().unwrap(); // which first closes its input
        counters.close_ended(&rings);
        assert_eq!((while_alive, counters.count()), (2, 0));
    }
}
