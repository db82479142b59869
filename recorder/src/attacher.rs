//! Keeping the perf events and the process table in step with the target, while its processes start
//! and CPUs come online.

use std::mem::{replace, take};

use ringtap_proto::{EventType, Header};

use crate::error::Error;
use crate::event_set::{EventSet, Role};
use crate::hotplug::{CpuProbes, Hotplug};
use crate::pipeline::Pipeline;
use crate::process_poller::ProcessPoller;
use crate::rings::RingKind;
use crate::scope::Scope;
use crate::warning::Warning;
use crate::{cpus, processes};

/// How many events are enabled before the rings are drained again.
const EVENTS_PER_STEP: usize = 1024;
/// How many processes are read again from procfs before the rings are drained again.
const REREADS_PER_STEP: usize = 2;

/// Opens and enables events, and has the pipeline read what no record tells.
///
/// Such work can take longer than a ring takes to fill, so it drains the rings between its steps.
pub struct Attacher {
    scope: Scope,
    is_sampling: bool,
    /// The index of the off-CPU event in the header.
    off_cpu_event: Option<usize>,
    /// Our own pid, unless the target names it.
    skipped_pid: Option<u32>,
    online_cpus: Vec<u32>,
    hotplug: Hotplug,
    /// There are none for per-thread events, which survive while a CPU is offline.
    probes: CpuProbes,
    /// Only for [`Scope::User`].
    poller: Option<ProcessPoller>,
    /// Whether a CPU has come online, on which side-band records went unseen until we noticed.
    has_new_cpu: bool,
    /// The processes that are still to be read again, because side-band records were missed.
    stale_pids: Vec<u32>,
    warnings: Vec<Warning>,
}

impl Attacher {
    pub fn new(scope: Scope, header: &Header, events: &EventSet, include_self: bool) -> Self {
        let may_name_self = include_self && matches!(scope, Scope::Tasks(_));
        let mut probes = CpuProbes::default();
        if scope.cpu_wide_subject().is_some() {
            events.rings().cpus().for_each(|cpu| probes.open(cpu));
        }
        Self {
            is_sampling: false,
            off_cpu_event: header.events.iter().position(EventType::is_off_cpu),
            skipped_pid: (!may_name_self).then(std::process::id),
            online_cpus: events.rings().cpus().collect(),
            hotplug: Hotplug::listen(),
            probes,
            poller: matches!(scope, Scope::User).then(ProcessPoller::new),
            has_new_cpu: false,
            stale_pids: Vec::new(),
            warnings: Vec::new(),
            scope,
        }
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    pub fn is_sampling(&self) -> bool {
        self.is_sampling
    }

    pub fn hotplug(&self) -> &Hotplug {
        &self.hotplug
    }

    /// Whether a CPU may have come online although no descriptor has said so. That happens after a
    /// suspend that was given up, since the clock then does not jump.
    pub fn may_have_missed_cpus(&self) -> bool {
        !self.hotplug.gets_uevents() || self.probes.has_last_been_offline()
    }

    pub fn into_warnings(self) -> Vec<Warning> {
        self.warnings
    }

    /// Fills the process table with what is already running. Side-band records are enabled first,
    /// so that no change goes unseen.
    pub fn read_running_processes(&self, events: &mut EventSet, pipeline: &mut Pipeline) {
        if let Scope::Command(pid) = self.scope {
            return pipeline.expect_command(pid);
        }
        enable_from(0, RingKind::SideBand, events, pipeline);
        for pid in self.scope.processes() {
            pipeline.drain(events);
            self.read_process(pid, pipeline);
        }
    }

    fn read_process(&self, pid: u32, pipeline: &mut Pipeline) {
        if Some(pid) != self.skipped_pid {
            pipeline.read_process(pid);
        }
    }

    /// Enables the sampling events, unless `enable_on_exec` has done that.
    pub fn start_sampling(&mut self, events: &mut EventSet, pipeline: &mut Pipeline) {
        self.is_sampling = true;
        if !events.samples_from_exec() {
            self.sample(0, &pipeline.processes(), events, pipeline);
        }
    }

    /// Enables the sampling events from the index `first` on, which are those of `pids`.
    fn sample(&self, first: usize, pids: &[u32], events: &mut EventSet, pipeline: &mut Pipeline) {
        pipeline.begin_sleeper_scan();
        enable_from(first, RingKind::Samples, events, pipeline);
        // A thread that sleeps through the whole recording would otherwise leave no record.
        if let Some(off_cpu_event) = self.off_cpu_event {
            for &pid in pids {
                for tid in processes::threads(pid) {
                    pipeline.drain(events);
                    if Some(pid) != self.skipped_pid && self.scope.samples(pid, tid) {
                        pipeline.add_if_asleep(pid, tid, off_cpu_event);
                    }
                }
            }
        }
        pipeline.end_sleeper_scan();
    }

    /// With [`Scope::User`], attaches to the processes that have newly become our user's.
    pub fn attach_new_processes(
        &mut self,
        now: u64,
        events: &mut EventSet,
        pipeline: &mut Pipeline,
    ) {
        let Some(mut poller) = self.poller.take() else { return };
        for pid in poller.poll(now) {
            events.close_exited();
            pipeline.drain(events);
            // A child of a recorded process has inherited its events.
            let is_known = pipeline.has_process(|process| process.pid == pid);
            if is_known || self.attach_process(pid, events, pipeline) {
                poller.mark_attached(pid);
            }
        }
        self.poller = Some(poller);
    }

    /// Returns false if the process should be tried again later: nothing can attach to an app's
    /// process until zygote has made it dumpable.
    fn attach_process(&mut self, pid: u32, events: &mut EventSet, pipeline: &mut Pipeline) -> bool {
        let first = events.count();
        match self.scope.attach(pid, events) {
            Ok(()) => {}
            Err(Error::NotYours { .. } | Error::NoSuchTask(_)) if events.count() == first => {
                return false;
            }
            Err(error) => self.warnings.push(Warning::NotAdopted { pid, cause: error.to_string() }),
        }
        enable_from(first, RingKind::SideBand, events, pipeline);
        // Sample at once. The samples wait in the rings while the mappings are read.
        if self.is_sampling && self.off_cpu_event.is_none() {
            events.enable(RingKind::Samples, first..events.count());
        }
        self.read_process(pid, pipeline);
        if self.is_sampling {
            self.sample(first, &[pid], events, pipeline);
        }
        true
    }

    /// Makes up for missed side-band records, by reading a few processes from procfs again. Returns
    /// whether more are left to read.
    pub fn reread_stale_processes(&mut self, pipeline: &mut Pipeline) -> bool {
        if self.stale_pids.is_empty() {
            let has_missed_records = pipeline.take_missed_side_band();
            if take(&mut self.has_new_cpu) || has_missed_records {
                self.stale_pids = pipeline.processes();
            }
        }
        let rest = self.stale_pids.len().saturating_sub(REREADS_PER_STEP);
        for pid in self.stale_pids.split_off(rest) {
            self.read_process(pid, pipeline);
        }
        !self.stale_pids.is_empty()
    }

    /// Begins to record on the CPUs that have come online.
    pub fn attach_new_cpus(&mut self, events: &mut EventSet) {
        let Ok(online) = cpus::online() else { return };
        let earlier = replace(&mut self.online_cpus, online.clone());
        self.probes.close_offline(&online);
        for cpu in online {
            if earlier.contains(&cpu) && !self.probes.has_been_offline(cpu) {
                continue;
            }
            self.has_new_cpu = true;
            if let Err(error) = self.attach_cpu(cpu, events) {
                self.warnings.push(Warning::CpuNotRecorded { cpu, cause: error.to_string() });
            }
        }
    }

    fn attach_cpu(&mut self, cpu: u32, events: &mut EventSet) -> Result<(), Error> {
        events.map_rings(cpu)?;
        // Per-thread events survive while a CPU is offline. CPU-wide ones must be opened again.
        let Some(subject) = self.scope.cpu_wide_subject() else { return Ok(()) };
        self.probes.open(cpu);
        events.close_cpu(cpu);
        let first = events.count();
        events.open(subject, cpu, Role::Sampled)?;
        events.enable(RingKind::SideBand, first..events.count());
        if self.is_sampling {
            events.enable(RingKind::Samples, first..events.count());
        }
        Ok(())
    }
}

/// Enables the events of one `kind`, from the index `first` on. There may be hundreds of thousands.
fn enable_from(first: usize, kind: RingKind, events: &mut EventSet, pipeline: &mut Pipeline) {
    // It is done twice, because a thread that starts during the ioctl can inherit a disabled event.
    for _ in 0..2 {
        for start in (first..events.count()).step_by(EVENTS_PER_STEP) {
            events.enable(kind, start..start + EVENTS_PER_STEP);
            pipeline.drain(events);
        }
    }
}
