//! The open perf events of a recording, and the rings that they write to.

use std::ops::Range;
use std::os::fd::AsFd;

use foldhash::{HashMap, HashSet};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use ringtap_proto::record::Layout;
use ringtap_proto::{EventType, Rate};

use crate::attributes::{self, Attributes};
use crate::bpf::Obstacle;
use crate::error::Error;
use crate::options::{Options, Target};
use crate::rings::{RingId, RingKind, Rings};
use crate::sys::bpf::Program;
use crate::sys::{PerfEvent, Subject};
use crate::wakers::WakingTracepoint;
use crate::warning::Warning;
use crate::{fallbacks, machine};

/// Which events a thread gets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Sampled,
    /// It is sampled, and may have inherited the same events already.
    MayHaveInherited,
    /// It is not sampled, but it may map code that a sampled thread runs, or start children.
    SideBandOnly,
}

/// An event type that takes samples, and is opened for each thread and CPU.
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
    /// The sampler of wakers, with its index. It follows the header's, and a recording can do without it.
    wakers: Option<(usize, WakingTracepoint)>,
    /// The index of each open sampling event, by the id that its records carry.
    index_by_id: HashMap<u64, usize>,
    may_be_duplicated: bool,
}

impl Samplers {
    /// `None` for the id of a side-band event.
    pub fn index_of(&self, id: u64) -> Option<usize> {
        self.index_by_id.get(&id).copied()
    }

    /// The tracepoint, if `index` is that of the sampler of wakers.
    pub fn waking_tracepoint(&self, index: Option<usize>) -> Option<WakingTracepoint> {
        self.wakers.filter(|it| Some(it.0) == index).map(|it| it.1)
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

    /// Whether it samples the start or the end of a wait. No thread is stopped for those.
    pub fn is_for_waits(&self, index: usize) -> bool {
        self.all[index].event.is_off_cpu() || self.waking_tracepoint(Some(index)).is_some()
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
    /// Its index in the header, unless it is the side-band event.
    sampler: Option<usize>,
    fd: PerfEvent,
}

/// What some events have counted, with those that were inherited from them.
#[derive(Clone, Copy)]
pub struct Totals {
    /// How many events were opened.
    pub events: u64,
    /// For a clock, in nanoseconds.
    pub count: u64,
    /// The records that did not reach a ring. `None` before Linux 6.0, which added `PERF_FORMAT_LOST`.
    pub lost: Option<u64>,
}

impl Totals {
    const ZERO: Self = Self { events: 0, count: 0, lost: Some(0) };

    fn plus(self, other: Self) -> Self {
        Self {
            events: self.events + other.events,
            count: self.count.saturating_add(other.count),
            lost: self.lost.zip(other.lost).map(|(own, other)| own.saturating_add(other)),
        }
    }
}

impl OpenEvent {
    fn totals(&self) -> Totals {
        let (count, lost) = self.fd.read().unwrap_or_default();
        Totals { events: 1, count, lost }
    }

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
    /// The totals of the events that are now closed, by their ring and their sampler.
    closed: HashMap<(RingId, Option<usize>), Totals>,
}

impl EventSet {
    /// Makes a set in which no event is open yet.
    pub fn new(
        options: &Options,
        is_per_thread: bool,
        rings: Rings,
        program: Option<Program>,
        wakers: Option<WakingTracepoint>,
    ) -> Self {
        let is_command = options.target == Target::Command;
        let samples_from_exec = is_command && options.delay.is_zero();
        let copy = rings.stack_copy();
        let events = options.events.iter().map(|it| (it.clone(), attributes::sampler(it, copy)));
        let events = events.chain(wakers.map(|it| (it.event(), it.attributes(copy))));
        let samplers = events.map(|(event, mut attributes)| {
            attributes.set_inherit((is_per_thread && options.inherit).into());
            attributes.set_enable_on_exec(samples_from_exec.into());
            attributes.set_exclude_idle((!is_per_thread && event.is_clock()).into());
            let refusals = HashMap::default();
            Sampler {
                runs_program: Obstacle::of_event(&event).is_none(),
                event,
                attributes,
                is_open_anywhere: false,
                refusals,
            }
        });
        let samplers = Samplers {
            all: samplers.collect(),
            wakers: wakers.map(|it| (options.events.len(), it)),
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
            closed: HashMap::default(),
        }
    }

    /// Asks the kernel to follow frame pointers too, in the events that are yet to be opened. Only
    /// that, or the deep copy, leads from Go's system stack to the goroutine's.
    pub fn include_user_chains(&mut self) {
        self.samplers.all.iter_mut().for_each(|it| it.attributes.set_exclude_callchain_user(0));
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
        let mut open_one =
            |attributes: &mut Attributes, sampler: Option<usize>, runs_program: bool| {
                let kind = if sampler.is_some() { RingKind::Samples } else { RingKind::SideBand };
                let (fd, ring) = (fallbacks::open(attributes, subject, cpu)?, RingId { cpu, kind });
                if let Some(owner) = self.rings.owner(ring) {
                    fd.set_output(owner)?;
                }
                if let Some(program) = self.program.as_ref().filter(|_| runs_program) {
                    let _ = fd.set_bpf(program); // without it, deep stacks are joined or counted as cut
                }
                let id = fd.id()?;
                self.open.push(OpenEvent { tid, ring, sampler, fd });
                Ok(id)
            };
        match open_one(&mut self.side_band, None, false) {
            Ok(_) => self.samplers.may_be_duplicated |= role != Role::Sampled,
            Err(Errno::ENODEV) => return Ok(()), // the CPU is offline
            Err(errno) => return Err(Error::Open { event: None, errno, is_cpu_wide }),
        }
        if role == Role::SideBandOnly || !self.rings.is_sampled(cpu) {
            return Ok(());
        }
        for (index, sampler) in self.samplers.all.iter_mut().enumerate() {
            match open_one(&mut sampler.attributes, Some(index), sampler.runs_program) {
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
                Err(_) if self.samplers.wakers.is_some_and(|it| it.0 == index) => {}
                Err(errno) => {
                    let event = Some(sampler.event.name.clone());
                    return Err(Error::Open { event, errno, is_cpu_wide });
                }
            }
        }
        Ok(())
    }

    /// Opens, disabled, sampling events that only the thread `tid` has, beside the usual ones. They
    /// write to the same rings. The caller gets them with their ids, and their counts are in no total.
    pub fn open_own(&mut self, tid: u32) -> nix::Result<Vec<(u64, PerfEvent)>> {
        let (mut own, mut indexes) = (Vec::new(), Vec::new());
        for cpu in self.rings.cpus().filter(|&cpu| self.rings.is_sampled(cpu)) {
            let Some(owner) = self.rings.owner(RingId { cpu, kind: RingKind::Samples }) else {
                continue;
            };
            for (index, sampler) in self.samplers.all.iter().enumerate() {
                if !self.samplers.is_for_waits(index) && !sampler.refusals.contains_key(&cpu) {
                    let mut attributes = sampler.attributes;
                    attributes.set_inherit(0);
                    attributes.set_enable_on_exec(0);
                    let event = fallbacks::open(&mut attributes, Subject::Task(tid), cpu)?;
                    event.set_output(owner)?;
                    own.push((event.id()?, event));
                    indexes.push(index);
                }
            }
        }
        self.samplers.index_by_id.extend(own.iter().map(|it| it.0).zip(indexes));
        Ok(own)
    }

    /// Call it for each of those ids, once its event is closed and its records have been read.
    pub fn forget_own(&mut self, id: u64) {
        self.samplers.index_by_id.remove(&id);
    }

    /// Returns the event types as the kernel has granted them, and warns where that is less than was
    /// asked for. It is an error if one could not be opened on any CPU.
    pub fn granted(&self, warnings: &mut Vec<Warning>) -> Result<Vec<EventType>, Error> {
        let mut granted = Vec::new();
        let of_header =
            self.samplers.all.iter().take(self.samplers.wakers.map_or(usize::MAX, |it| it.0));
        for Sampler { event, attributes, is_open_anywhere, refusals, .. } in of_header {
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
            let totals = self.closed.entry((event.ring, event.sampler)).or_insert(Totals::ZERO);
            *totals = totals.plus(event.totals());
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

    /// The totals of all events that write or wrote to `ring`.
    pub fn totals_of_ring(&self, ring: RingId) -> Totals {
        self.totals_where(|it, _| it == ring)
    }

    /// The totals of the header's event number `index`.
    pub fn totals_of_sampler(&self, index: usize) -> Totals {
        self.totals_where(|_, it| it == Some(index))
    }

    fn totals_where(&self, test: impl Fn(RingId, Option<usize>) -> bool) -> Totals {
        let open = self.open.iter().filter(|it| test(it.ring, it.sampler)).map(OpenEvent::totals);
        let closed = self.closed.iter().filter(|((ring, sampler), _)| test(*ring, *sampler));
        open.chain(closed.map(|(_, totals)| *totals)).fold(Totals::ZERO, Totals::plus)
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
        let mut events = EventSet::new(&Options::new(Target::User), true, rings, None, None);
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
