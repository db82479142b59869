//! The open perf events of a recording, and the rings that they write to.

use std::ops::Range;
use std::os::fd::AsFd;

use foldhash::{HashMap, HashSet};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use ringtap_proto::record::{Layout, source};
use ringtap_proto::{EventType, Rate};

use crate::attributes::{self, Attributes};
use crate::bpf::Obstacle;
use crate::error::Error;
use crate::events::pmu::Pmus;
use crate::machine;
use crate::options::{Options, Target};
use crate::rings::{RingId, RingKind, Rings};
use crate::sys::bpf::Program;
use crate::sys::{PerfEvent, Subject};
use crate::warning::Warning;

/// Which events a thread gets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Sampled,
    /// It is sampled, and may have inherited the same events already.
    MayHaveInherited,
    /// It is not sampled, but it may map code that a sampled thread runs, or start children.
    SideBandOnly,
}

/// One of the header's event types, which is opened for each thread and CPU.
struct Sampler {
    event: EventType,
    attributes: Attributes,
    /// Whether the BPF program may be attached to it.
    runs_program: bool,
    is_open_anywhere: bool,
    /// The CPUs that cannot sample it, and why.
    refusals: HashMap<u32, Errno>,
}

/// What is needed to decode the records of an [`EventSet`]. Indices are those of the header's events.
pub struct Samplers {
    all: Vec<Sampler>,
    /// The index of each open sampling event, by the id that its records carry.
    index_by_id: HashMap<u64, usize>,
    may_be_duplicated: bool,
}

impl Samplers {
    /// `None` for the id of a side-band event.
    pub fn index_of(&self, id: u64) -> Option<usize> {
        self.index_by_id.get(&id).copied()
    }

    /// The layout of a sampler's records. Any sampler's layout can decode side-band records.
    pub fn layout(&self, index: Option<usize>) -> Layout {
        attributes::layout(&self.all[index.unwrap_or(0)].attributes)
    }

    /// The period of samples that do not state their own.
    pub fn fixed_period(&self, index: usize) -> u64 {
        let (Rate::Period(period) | Rate::Frequency(period)) = self.all[index].event.rate;
        period
    }

    /// Whether a thread may have the same event twice, and so write each record twice.
    pub fn may_be_duplicated(&self) -> bool {
        self.may_be_duplicated
    }
}

struct OpenEvent {
    /// The thread that it was opened on, or `None` if it is CPU-wide.
    tid: Option<u32>,
    ring: RingId,
    fd: PerfEvent,
}

impl OpenEvent {
    /// `POLLHUP` means that the thread has exited, with all that inherited the event from it. The
    /// kernel also reports it for an event that has no ring yet, because its CPU is offline.
    fn has_hung_up(&self) -> bool {
        poll(&mut [PollFd::new(self.fd.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
    }
}

pub struct EventSet {
    /// In the order in which they were opened.
    open: Vec<OpenEvent>,
    rings: Rings,
    samplers: Samplers,
    side_band: Attributes,
    /// The BPF program that runs before each sample.
    program: Option<Program>,
    samples_from_exec: bool,
    /// How many events at the start of `open` are known to have no sampled thread left.
    hung_up: usize,
    /// How many records the events that are now closed had lost.
    lost_by_closed: HashMap<RingId, u64>,
}

impl EventSet {
    /// Makes a set in which no event is open yet.
    pub fn new(options: &Options, rings: Rings, program: Option<Program>) -> Self {
        let is_command = options.target == Target::Command;
        let is_per_thread =
            is_command || matches!(options.target, Target::Tasks { .. } | Target::User);
        let samples_from_exec = is_command && options.delay.is_zero();
        let samplers = options.events.iter().map(|event| {
            let mut attributes = attributes::sampler(event, rings.stack_copy());
            attributes.set_inherit((is_per_thread && options.inherit).into());
            attributes.set_enable_on_exec(samples_from_exec.into());
            attributes.set_exclude_idle((!is_per_thread && event.is_clock()).into());
            let refusals = HashMap::default();
            Sampler {
                event: event.clone(),
                runs_program: Obstacle::of_event(event).is_none(),
                attributes,
                is_open_anywhere: false,
                refusals,
            }
        });
        let samplers = Samplers {
            all: samplers.collect(),
            index_by_id: HashMap::default(),
            may_be_duplicated: false,
        };
        let mut side_band = attributes::side_band();
        side_band.set_inherit(is_per_thread.into());
        side_band.set_enable_on_exec(is_command.into());
        Self {
            open: Vec::new(),
            rings,
            samplers,
            side_band,
            program,
            samples_from_exec,
            hung_up: 0,
            lost_by_closed: HashMap::default(),
        }
    }

    pub fn rings(&self) -> &Rings {
        &self.rings
    }

    /// The rings to read records from, and what decodes those.
    pub fn rings_and_samplers(&mut self) -> (&mut Rings, &Samplers) {
        (&mut self.rings, &self.samplers)
    }

    /// How many events are open. That is also the index that the next one will have.
    pub fn count(&self) -> usize {
        self.open.len()
    }

    /// Whether the kernel enables the sampling events by itself, when the command calls `exec`.
    pub fn samples_from_exec(&self) -> bool {
        self.samples_from_exec
    }

    /// Opens, disabled, all events of one subject on one CPU.
    pub fn open(&mut self, subject: Subject<'_>, cpu: u32, role: Role) -> Result<(), Error> {
        let tid = if let Subject::Task(tid) = subject { Some(tid) } else { None };
        let is_cpu_wide = tid.is_none();
        let mut open_one = |attributes: &mut Attributes, kind: RingKind, runs_program: bool| {
            let (fd, ring) = (open_with_fallbacks(attributes, subject, cpu)?, RingId { cpu, kind });
            if let Some(owner) = self.rings.owner(ring) {
                fd.set_output(owner)?;
            }
            if let Some(program) = self.program.as_ref().filter(|_| runs_program) {
                let _ = fd.set_bpf(program); // without it, deep stacks are joined or counted as cut
            }
            let id = fd.id()?;
            self.open.push(OpenEvent { tid, ring, fd });
            Ok(id)
        };
        match open_one(&mut self.side_band, RingKind::SideBand, false) {
            Ok(_) => self.samplers.may_be_duplicated |= role != Role::Sampled,
            Err(Errno::ENODEV) => return Ok(()), // the CPU is offline
            Err(errno) => return Err(Error::Open { event: None, errno, is_cpu_wide }),
        }
        if role == Role::SideBandOnly || !self.rings.is_sampled(cpu) {
            return Ok(());
        }
        for (index, sampler) in self.samplers.all.iter_mut().enumerate() {
            match open_one(&mut sampler.attributes, RingKind::Samples, sampler.runs_program) {
                Ok(id) => {
                    sampler.is_open_anywhere = true;
                    self.samplers.index_by_id.insert(id, index);
                }
                // This CPU lacks the event, but another kind of core may have it.
                Err(
                    errno @ (Errno::ENOENT | Errno::EOPNOTSUPP | Errno::EINVAL | Errno::ENODEV),
                ) => {
                    sampler.refusals.insert(cpu, errno);
                }
                Err(errno) => {
                    let event = Some(sampler.event.name.clone());
                    return Err(Error::Open { event, errno, is_cpu_wide });
                }
            }
        }
        Ok(())
    }

    /// Returns the event types as the kernel has granted them, and warns where that is less than was
    /// asked for. It is an error if one could not be opened on any CPU.
    pub fn granted(&self, warnings: &mut Vec<Warning>) -> Result<Vec<EventType>, Error> {
        let mut granted = Vec::new();
        for Sampler { event, attributes, is_open_anywhere, refusals, .. } in &self.samplers.all {
            let mut event = event.clone();
            if !is_open_anywhere {
                let errno = refusals.values().next().copied().unwrap_or(Errno::ENODEV);
                return Err(Error::Open { event: Some(event.name), errno, is_cpu_wide: false });
            }
            let cpus: Vec<_> = self.rings.cpus().filter(|cpu| refusals.contains_key(cpu)).collect();
            if !cpus.is_empty() {
                warnings.push(Warning::NotOnAllCpus { event: event.name.clone(), cpus });
            }
            if event.kernel && attributes.exclude_kernel() == 1 {
                event.kernel = false;
                if event.is_off_cpu() {
                    warnings.push(Warning::NoBlockingStacks);
                } else {
                    event.name.push_str(":u");
                    let paranoid = machine::sysctl("perf_event_paranoid");
                    warnings.push(Warning::KernelForbidden { paranoid });
                }
            }
            granted.push(event);
        }
        Ok(granted)
    }

    /// Enables the events at `indices` that write to a ring of this `kind`.
    pub fn enable(&self, kind: RingKind, indices: Range<usize>) {
        let events = self.open.iter().take(indices.end).skip(indices.start);
        for event in events.filter(|event| event.ring.kind == kind) {
            let _ = event.fd.enable(); // it fails only for an event that is already dead
        }
    }

    pub fn disable(&self) {
        for event in &self.open {
            let _ = event.fd.disable(); // it fails only for an event that is already dead
        }
    }

    /// Maps the rings of a CPU that has come online, unless it has them, and redirects the
    /// per-thread events that have waited for that CPU into them.
    pub fn map_rings(&mut self, cpu: u32) -> Result<(), Error> {
        if self.rings.cpus().any(|it| it == cpu) {
            return Ok(());
        }
        self.rings.add_cpu(cpu)?;
        for event in self.open.iter().filter(|event| event.ring.cpu == cpu) {
            if let Some(owner) = self.rings.owner(event.ring) {
                event.fd.set_output(owner).map_err(Error::system("connect its events"))?;
            }
        }
        Ok(())
    }

    /// Closes all events on `cpu`. Its rings stay.
    pub fn close_cpu(&mut self, cpu: u32) {
        self.close_where(|event, _| event.ring.cpu == cpu);
    }

    /// Closes the events of threads that have exited. Drain the rings afterwards: polling an event
    /// consumes the pending wake-up of its ring.
    pub fn close_exited(&mut self) {
        let has_ring = |event: &OpenEvent, rings: &Rings| rings.owner(event.ring).is_some();
        self.close_where(|event, rings| has_ring(event, rings) && event.has_hung_up());
        // An event on an offline CPU cannot be polled. It is closed with its thread's last other event.
        let with_rings = self.open.iter().filter(|event| has_ring(event, &self.rings));
        let living: HashSet<_> = with_rings.map(|event| event.tid).collect();
        self.close_where(|event, _| !living.contains(&event.tid));
    }

    fn close_where(&mut self, test: impl Fn(&OpenEvent, &Rings) -> bool) {
        self.hung_up = 0; // the indices change
        for event in self.open.extract_if(.., |event| test(event, &self.rings)) {
            *self.lost_by_closed.entry(event.ring).or_default() += event.fd.lost().unwrap_or(0);
        }
    }

    /// Whether every sampled thread has exited, with all that inherited its events. Drain the rings
    /// afterwards: polling an event consumes the pending wake-up of its ring.
    pub fn have_all_threads_exited(&mut self) -> bool {
        let is_done =
            |event: &&OpenEvent| event.ring.kind == RingKind::SideBand || event.has_hung_up();
        self.hung_up += self.open.iter().skip(self.hung_up).take_while(is_done).count();
        self.hung_up >= self.open.len()
    }

    /// How many records did not reach `ring`. `None` before Linux 6.0, which added `PERF_FORMAT_LOST`.
    pub fn lost_records(&self, ring: RingId) -> Option<u64> {
        let events = self.open.iter().filter(|event| event.ring == ring);
        let lost_by_open: Option<u64> = events.map(|event| event.fd.lost()).sum();
        Some(lost_by_open? + self.lost_by_closed.get(&ring).copied().unwrap_or(0))
    }
}

/// Opens an event, asking for less each time that the kernel refuses it. Too many settings and
/// capabilities bear on that to predict it. What had to be given up is also removed from
/// `attributes`, so that the next event opens at the first attempt.
fn open_with_fallbacks(
    attributes: &mut Attributes,
    subject: Subject<'_>,
    cpu: u32,
) -> nix::Result<PerfEvent> {
    let mut attempt = *attributes;
    let is_generic = matches!(attempt.type_, source::HARDWARE | source::CACHE);
    loop {
        match PerfEvent::open(&attempt, subject, cpu) {
            Ok(event) => {
                // A PMU type in `config` is right for this CPU only.
                *attributes = Attributes { config: attributes.config, ..attempt };
                return Ok(event);
            }
            // The kernel is too old for `PERF_FORMAT_LOST`.
            Err(Errno::EINVAL) if attempt.read_format != 0 => attempt.read_format = 0,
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
    use std::process::{Command, Stdio};

    use super::*;
    use crate::sizing::Sizes;

    #[test]
    fn events_wait_for_a_ring_as_long_as_their_thread_lives() {
        // Only the first CPU has rings, as if the last were offline.
        let [first, .., last] = crate::cpus::online().unwrap()[..] else { return };
        let sizes =
            Sizes { sample_ring: 64 << 10, side_band_ring: 64 << 10, watermark: 1, stack_copy: 0 };
        let rings = Rings::map(&[first], None, &[sizes], None, &mut Vec::new()).unwrap();
        let mut events = EventSet::new(&Options::new(Target::User), rings, None);
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        for cpu in [first, last] {
            events.open(Subject::Task(child.id()), cpu, Role::SideBandOnly).unwrap();
        }
        events.close_exited();
        let while_alive = events.count();
        child.wait().unwrap(); // which first closes its input
        events.close_exited();
        assert_eq!((while_alive, events.count()), (2, 0));
    }
}
