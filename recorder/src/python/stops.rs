//! Choosing the threads that are stopped at their samples, each by a [`Tracer`].
//!
//! An inherited or CPU-wide event cannot signal the thread that it samples. So a traced thread gets
//! events of its own, and the samples that the usual ones take of it are dropped.

use std::sync::{Arc, Mutex};

use foldhash::{HashMap, HashSet};
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use ringtap_proto::Arch;
use ringtap_unwinder::Job;
use ringtap_unwinder::cpython::{CodeCache, Interpreter};

use super::tracer::{self, PythonProcess, SIGNAL, Tracer};
use crate::event_set::EventSet;
use crate::machine::ARCH;

/// So many threads are traced at most. Up to a sixteenth of that, they need not have had a sample.
const MAX_TRACERS: usize = 1024;
/// How often a process is checked for a handler of the signal.
const CHECK_INTERVAL_NS: u64 = 100_000_000;

/// For how long the first sample of a new process or thread is watched for.
const ALERT_NS: u64 = 1_000_000_000;

/// Which kind of event has taken a sample.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SampleOrigin {
    Usual,
    /// A usual one, while the thread had its own.
    Superseded,
    /// One that stops the thread.
    Stopping,
    /// One at the start or the end of a wait. A signal would end the wait that it samples.
    OffCpu,
}

#[derive(Default)]
pub struct Stops {
    /// Whether every thread of a recorded process is sampled, so that tracing need not wait for that.
    samples_whole_processes: bool,
    /// Whether the same goes for a process that has had no sample yet.
    expects_samples: bool,
    processes: HashMap<u32, Process>,
    /// By tid.
    threads: HashMap<u32, Thread>,
    /// The ids of their events.
    event_ids: HashSet<u64>,
    /// The pids and tids of threads that have had a sample, and are not traced.
    sampled: Vec<(u32, u32)>,
    /// The processes that may have new threads.
    grown: Vec<u32>,
    codes: Arc<Mutex<CodeCache>>,
    next_check: u64,
    alert_until: u64,
}

struct Process {
    shared: Arc<PythonProcess>,
    /// Whether its threads are traced before their first samples.
    is_eager: bool,
    /// Why none is traced.
    refusal: Option<String>,
    /// Why some are not.
    shortfall: Option<String>,
    /// Since when its main thread has had [`SIGNAL`] blocked whenever we looked.
    blocked_since: Option<u64>,
}

impl Process {
    fn note_mask_of_main_thread(&mut self, is_blocked: bool) {
        /// `fork` and `pthread_create` block all signals for less than this.
        const LASTING_NS: u64 = 100_000_000;
        let now = crate::machine::now();
        self.blocked_since = is_blocked.then(|| self.blocked_since.unwrap_or(now));
        if self.blocked_since.is_some_and(|it| now - it >= LASTING_NS) {
            self.shortfall = Some(format!(
                "it blocks {SIGNAL}, with which --stop-at-sample stops it; record it as root, with BPF"
            ));
        }
    }
}

struct Thread {
    pid: u32,
    tracer: Tracer,
    event_ids: Vec<u64>,
}

impl Stops {
    pub fn new(samples_whole_processes: bool, expects_samples: bool) -> Self {
        let mut stops = Self::default();
        (stops.samples_whole_processes, stops.expects_samples) =
            (samples_whole_processes, expects_samples);
        stops
    }

    pub fn add_process(&mut self, pid: u32, interpreter: Interpreter, start_stack: u64) {
        // Most children soon run another program, which would lose its set-user-ID bit if traced.
        let is_forked = self.processes.values().any(|it| it.shared.start_stack == start_stack);
        let is_eager = self.samples_whole_processes && self.expects_samples && !is_forked;
        let shared = Arc::new(PythonProcess {
            pid,
            interpreter,
            start_stack,
            codes: Arc::clone(&self.codes),
        });
        self.processes.insert(
            pid,
            Process { shared, is_eager, refusal: None, shortfall: None, blocked_since: None },
        );
        self.grown.push(pid);
    }

    pub fn remove_process(&mut self, pid: u32) {
        self.processes.remove(&pid);
        self.release(pid);
    }

    fn release(&self, pid: u32) {
        self.threads.values().filter(|it| it.pid == pid).for_each(|it| it.tracer.release());
    }

    pub fn thread_started(&mut self, pid: u32) {
        if self.processes.contains_key(&pid) && self.grown.last() != Some(&pid) {
            self.grown.push(pid);
        }
    }

    /// That of a sample of the thread `tid` at `time`, by an event that is not the off-CPU one.
    pub fn origin(&self, tid: u32, event_id: u64, time: u64) -> SampleOrigin {
        if self.event_ids.contains(&event_id) {
            SampleOrigin::Stopping
        } else if self.threads.get(&tid).is_some_and(|it| it.tracer.was_active(time)) {
            SampleOrigin::Superseded
        } else {
            SampleOrigin::Usual
        }
    }

    /// Gives `job` its frames. Returns why its process has none, if that is known.
    pub fn sampled(&mut self, job: &mut Job<'_>, time: u64, origin: SampleOrigin) -> Option<&str> {
        // Their numbers in perf.
        let (pc, sp) = if ARCH == Arch::X86_64 { (8, 7) } else { (32, 31) };
        let (pid, tid) = (job.thread().process.pid, job.thread().tid);
        let process = self.processes.get_mut(&pid)?;
        match (self.threads.get(&tid), origin) {
            (Some(thread), SampleOrigin::Stopping) => {
                let user = job.raw.user?;
                job.frame_chain =
                    thread.tracer.frames(time, user.register(pc)?, user.register(sp)?);
                return None;
            }
            (None, _) if self.sampled.last() != Some(&(pid, tid)) => self.sampled.push((pid, tid)),
            _ => {}
        }
        if self.samples_whole_processes && !std::mem::replace(&mut process.is_eager, true) {
            self.grown.push(pid);
        }
        let cause = process.refusal.as_deref().or(process.shortfall.as_deref());
        cause.or((origin == SampleOrigin::OffCpu).then_some(
            "it was off the CPU, and --stop-at-sample reads them only on it; for its waits, record as root, with BPF",
        ))
    }

    /// Begins and ends tracing, once all records up to `time` have been processed. `threads_of` gives
    /// the recorded threads of a process. Returns whether to call it again soon, because a process
    /// or a thread is new, and may be traced only after its first sample.
    pub fn update(
        &mut self,
        time: u64,
        threads_of: impl Fn(u32) -> Vec<u32>,
        events: &mut EventSet,
    ) -> bool {
        self.sweep(time, events);
        if !self.grown.is_empty() {
            self.alert_until = time + ALERT_NS;
        }
        for (pid, tid) in std::mem::take(&mut self.sampled) {
            self.trace(pid, tid, events);
        }
        for pid in std::mem::take(&mut self.grown) {
            for tid in threads_of(pid) {
                let is_eager = self.processes.get(&pid).is_some_and(|it| it.is_eager);
                if is_eager && self.threads.len() < MAX_TRACERS / 16 {
                    self.trace(pid, tid, events);
                }
            }
        }
        time < self.alert_until
    }

    fn sweep(&mut self, time: u64, events: &mut EventSet) {
        for (tid, thread) in self.threads.extract_if(|_, it| it.tracer.sweep(time)) {
            if let Some(process) = self.processes.get_mut(&thread.pid) {
                if thread.tracer.is_refused() {
                    process.refusal = Some(tracer::why_refused(tid));
                }
                // Its `exec` may not have been over when it was seized.
                self.grown.push(thread.pid);
            }
            for id in thread.event_ids {
                self.event_ids.remove(&id);
                events.forget_own(id);
            }
            thread.tracer.join();
        }
        if time >= self.next_check {
            self.next_check = time + CHECK_INTERVAL_NS;
            let traced: HashSet<_> = self.threads.values().map(|it| it.pid).collect();
            traced.into_iter().for_each(|pid| _ = self.may_signal(pid));
        }
    }

    /// A process with a handler would run it if ringtap were killed at the wrong moment.
    fn may_signal(&mut self, pid: u32) -> bool {
        let Some(process) = self.processes.get_mut(&pid) else { return false };
        if process.refusal.is_none() && tracer::has_signal_in(pid, "SigCgt") {
            process.refusal = Some(format!(
                "it has a handler for {SIGNAL}, with which --stop-at-sample stops it; record it as root, with BPF"
            ));
        }
        let is_refused = process.refusal.is_some();
        if is_refused {
            self.release(pid);
        }
        !is_refused
    }

    fn trace(&mut self, pid: u32, tid: u32, events: &mut EventSet) {
        if self.threads.contains_key(&tid) || !self.may_signal(pid) {
            return;
        }
        let Some(process) = self.processes.get_mut(&pid) else { return };
        // A thread that is starting blocks all signals for a moment, and some of a library's always do.
        let is_blocked = tracer::has_signal_in(tid, "SigBlk");
        if tid == pid {
            process.note_mask_of_main_thread(is_blocked);
        }
        if is_blocked {
            return;
        }
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |it| it.0);
        let has_room =
            self.threads.len() < MAX_TRACERS && (self.event_ids.len() as u64) < descriptors / 4;
        let opened = if has_room { events.open_own(tid) } else { Err(Errno::EMFILE) };
        let started = opened.map_err(std::io::Error::from).and_then(|own| {
            let (event_ids, own): (Vec<_>, _) = own.into_iter().unzip();
            let tracer = Tracer::start(tid, Arc::clone(&process.shared), own);
            let tracer =
                tracer.inspect_err(|_| event_ids.iter().for_each(|&id| events.forget_own(id)))?;
            Ok(Thread { pid, tracer, event_ids })
        });
        match started {
            Ok(thread) => {
                self.event_ids.extend(&thread.event_ids);
                self.threads.insert(tid, thread);
            }
            Err(error) => match error.raw_os_error().map(Errno::from_raw) {
                Some(Errno::ESRCH) => {}
                Some(Errno::EACCES | Errno::EPERM) => {
                    process.refusal = Some(tracer::why_refused(tid))
                }
                _ => {
                    process.shortfall = Some(format!(
                        "no more of its threads can be traced: {error}; choose some with -t, or record as root, with BPF"
                    ));
                }
            },
        }
    }

    /// Lets all threads go.
    pub fn release_all(&self) {
        self.threads.values().for_each(|it| it.tracer.release());
    }
}

impl Drop for Stops {
    fn drop(&mut self) {
        self.release_all();
        self.threads.drain().for_each(|(_, thread)| thread.tracer.join());
    }
}
