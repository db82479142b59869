//! Keeping the events and the tracker in step with the target, as its processes and the CPUs come and go.

use ringtap_proto::{EventType, Header};

use crate::counters::{Counters, Role};
use crate::drain::Drain;
use crate::hotplug::Hotplug;
use crate::newcomers::Newcomers;
use crate::rings::{CpuRing, Lane, Rings};
use crate::target::Scope;
use crate::{Error, Mark, Warning, files, machine, processes};

/// A record is timed before it is written. Younger ones than this wait, in case an older follows.
const MARGIN_NS: u64 = 200_000;

/// It never sleeps, and drains the rings amid all that takes long.
pub struct Collector {
    pub scope: Scope,
    pub counters: Counters,
    pub rings: Rings,
    pub drain: Drain,
    pub hotplug: Option<Hotplug>,
    pub is_sampling: bool,
    online: Vec<u32>,
    off_cpu_event: Option<usize>,
    /// Processes that are still to be read again, after records were lost.
    stale: Vec<u32>,
    newcomers: Option<Newcomers>,
    warnings: Vec<Warning>,
}

impl Collector {
    pub fn new(
        header: &Header,
        scope: Scope,
        counters: Counters,
        rings: Rings,
        drain: Drain,
    ) -> Self {
        Self {
            hotplug: Hotplug::listen(),
            is_sampling: false,
            online: rings.cpus().collect(),
            off_cpu_event: header.events.iter().position(EventType::is_off_cpu),
            stale: Vec::new(),
            newcomers: matches!(scope, Scope::User).then(Newcomers::new),
            warnings: Vec::new(),
            scope,
            counters,
            rings,
            drain,
        }
    }

    /// Learns what runs already. The side-band is on by then, so no change goes unseen.
    pub fn meet_target(&mut self) {
        if let Scope::Command(pid) = self.scope {
            return self.drain.tracker.expect(pid, std::process::id());
        }
        self.enable(Lane::SideBand, 0);
        for pid in self.scope.processes() {
            self.drain();
            self.read_process(pid);
        }
    }

    fn read_process(&mut self, pid: u32) {
        let Drain { tracker, outbox, time, .. } = &mut self.drain;
        if pid != std::process::id() {
            outbox.add(|batch| tracker.attach(pid, *time, batch));
        }
    }

    pub fn start_sampling(&mut self, is_at_once: bool) {
        self.is_sampling = true;
        if !(is_at_once && matches!(self.scope, Scope::Command(_))) {
            self.sample_from(0, &self.drain.tracker.processes());
        }
        self.drain.outbox.marks.push(Mark::Started);
    }

    /// Starts the sampling events from the one at `first` on, which are those of `pids`.
    fn sample_from(&mut self, first: usize, pids: &[u32]) {
        self.drain.switched = Some(Default::default());
        self.enable(Lane::Samples, first);
        self.off_cpu_event.into_iter().for_each(|event| self.find_sleepers(event, pids));
        self.drain.switched = None;
    }

    /// A process cannot be attached to until zygote has made it dumpable, so a refusal is no failure.
    pub fn adopt_newcomers(&mut self, now: u64) {
        let Some(mut newcomers) = self.newcomers.take() else { return };
        for pid in newcomers.look(now) {
            self.counters.close_ended(&self.rings);
            self.drain();
            // A child of one that we have has inherited its events.
            if !self.drain.tracker.has_process(|process| process.pid == pid) {
                let first = self.counters.count();
                match self.scope.attach(pid, &mut self.counters, &self.rings) {
                    Err(Error::NotYours { .. } | Error::NoSuchTask(_))
                        if self.counters.count() == first =>
                    {
                        continue;
                    }
                    Err(error) => {
                        self.warnings.push(Warning::NotAdopted { pid, cause: error.to_string() })
                    }
                    Ok(()) => {}
                }
                self.enable(Lane::SideBand, first);
                // Samples wait in the rings while the mappings are read.
                if self.is_sampling && self.off_cpu_event.is_none() {
                    self.counters.enable(Lane::Samples, first..usize::MAX);
                }
                self.read_process(pid);
                if self.is_sampling {
                    self.sample_from(first, &[pid]);
                }
            }
            newcomers.adopted(pid);
        }
        self.newcomers = Some(newcomers);
    }

    /// There may be hundreds of thousands of events, so the rings are drained meanwhile. It is done
    /// twice, because a thread that is created during the call can inherit a disabled event.
    fn enable(&mut self, lane: Lane, first: usize) {
        const AT_A_TIME: usize = 1024;
        let firsts = (first..self.counters.count()).step_by(AT_A_TIME);
        for first in firsts.clone().chain(firsts) {
            self.counters.enable(lane, first..first + AT_A_TIME);
            self.drain();
        }
    }

    /// A thread that sleeps through the whole recording would otherwise leave no record.
    fn find_sleepers(&mut self, event: usize, pids: &[u32]) {
        for &pid in pids {
            for tid in processes::threads(pid) {
                self.drain();
                let Drain { tracker, outbox, time, switched, .. } = &mut self.drain;
                let is_unseen = switched.as_ref().is_none_or(|threads| !threads.contains(&tid));
                if is_unseen
                    && pid != std::process::id()
                    && self.scope.samples(pid, tid)
                    && processes::is_asleep(pid, tid)
                    && outbox.admit()
                {
                    tracker.already_asleep(
                        (pid, tid),
                        (*time, event),
                        || processes::blocked_thread(pid, tid),
                        &mut outbox.batch,
                    );
                }
            }
        }
    }

    /// Returns whether side-band records are coming.
    pub fn drain(&mut self) -> bool {
        let (drain, horizon) = (&mut self.drain, machine::now().saturating_sub(MARGIN_NS));
        let earlier = drain.side_band_records;
        drain.take_all(&mut self.rings, &self.counters, horizon);
        drain.time = drain.time.max(horizon);

        drain.outbox.add(|batch| drain.tracker.settle(drain.time, batch));
        drain.side_band_records > earlier || self.rings.has_side_band()
    }

    /// Makes up for lost side-band records, a few processes at a time. Returns whether more are left.
    pub fn reread_some(&mut self) -> bool {
        if self.stale.is_empty() && std::mem::take(&mut self.drain.is_stale) {
            self.stale = self.drain.tracker.processes();
        }
        for pid in self.stale.split_off(self.stale.len().saturating_sub(2)) {
            self.read_process(pid);
        }
        !self.stale.is_empty()
    }

    /// Begins to record on the CPUs that have come online.
    pub fn follow_cpus(&mut self) {
        let announced = self.hotplug.as_ref().map(Hotplug::arrivals).unwrap_or_default();
        let Ok(online) = machine::cpus("online") else { return };
        let earlier = std::mem::replace(&mut self.online, online.clone());
        for cpu in
            online.into_iter().filter(|cpu| announced.contains(cpu) || !earlier.contains(cpu))
        {
            self.drain.is_stale = true;
            if let Err(error) = self.add_cpu(cpu) {
                self.warnings.push(Warning::CpuNotRecorded { cpu, cause: error.to_string() });
            }
        }
    }

    fn add_cpu(&mut self, cpu: u32) -> Result<(), Error> {
        if self.rings.owner(cpu, Lane::SideBand).is_none() {
            self.rings.add_cpu(cpu)?;
            self.counters.connect(cpu, &self.rings).map_err(Error::system("connect its events"))?;
        }
        // Events that follow threads outlive a CPU's absence. Those that watch the CPU do not.
        if let Some(subject) = self.scope.cpu_wide() {
            self.counters.close(cpu);
            let first = self.counters.count();
            self.counters.open(subject, cpu, Role::Sampled, &self.rings)?;
            for lane in [Some(Lane::SideBand), self.is_sampling.then_some(Lane::Samples)]
                .into_iter()
                .flatten()
            {
                self.counters.enable(lane, first..usize::MAX);
            }
        }
        Ok(())
    }

    /// Stops the events, empties the rings, and accounts for what did not fit into them.
    pub fn end(mut self, has_target_ended: bool) -> (Drain, Vec<Warning>) {
        self.counters.disable();
        let drain = &mut self.drain;
        drain.take_all(&mut self.rings, &self.counters, u64::MAX);
        drain.time = drain.time.max(machine::now());
        for ring @ CpuRing { cpu, lane, .. } in &self.rings.all {
            let was_full = self.rings.was_full(ring);
            match self.counters.lost(*cpu, *lane) {
                Some(total) => drain.settle_loss(*cpu, *lane, total, was_full),
                None if was_full => self.warnings.push(Warning::LossUnknown),
                None => {}
            }
        }
        if has_target_ended
            && matches!(self.scope, Scope::Command(_))
            && !self.counters.have_hung_up()
        {
            self.warnings.push(Warning::DescendantsRemain);
        }
        self.warnings.extend(files::has_lacked_descriptors().then_some(Warning::NoDescriptors));
        self.warnings.dedup();
        (self.drain, self.warnings)
    }
}
