//! Getting CPython's frames at the moment of each sample: from [BPF](crate::bpf), or else by
//! [stopping](stops) the thread. Where neither can be had, the user is told why.

mod reader;
mod sleepers;
mod stops;
mod tracer;

use foldhash::{HashMap, HashSet};
use ringtap_proto::SideRecord;
use ringtap_unwinder::cpython::{self, FrameChain, Interpreter};
use ringtap_unwinder::{BlockedThread, Job, Tracker};

use self::sleepers::Sleepers;
pub use self::stops::{SampleOrigin, Stops};
use crate::bpf::{DeepCopy, ProgramKey};
use crate::live_system::LiveSystem;
use crate::processes::{self, Startup};

/// How the frames are read.
pub enum Method {
    /// For each event that BPF does not run at, why the frames are missing.
    Bpf(Vec<Option<String>>),
    Stops(Stops),
}

/// The recorded processes that have loaded CPython.
pub struct PythonProcesses {
    method: Method,
    by_pid: HashMap<u32, Process>,
    /// How many of them have each key.
    key_counts: HashMap<ProgramKey, usize>,
    /// Those whose `exec` was still under way.
    starting: Vec<u32>,
    sleepers: Sleepers,
    told_causes: HashSet<String>,
    notes: Vec<SideRecord>,
}

struct Process {
    library_id: u64,
    /// Or else why it has no frames.
    interpreter: Result<Interpreter, String>,
    key: Option<ProgramKey>,
}

impl PythonProcesses {
    pub fn new(method: Method) -> Self {
        let (by_pid, key_counts, starting, sleepers, told_causes, notes) = Default::default();
        Self { method, by_pid, key_counts, starting, sleepers, told_causes, notes }
    }

    pub fn stops(&mut self) -> Option<&mut Stops> {
        if let Method::Stops(stops) = &mut self.method { Some(stops) } else { None }
    }

    /// Catches up with what the `tracker` knows of a process, which may have begun or ended.
    pub fn update(&mut self, pid: u32, tracker: &Tracker<LiveSystem>, bpf: Option<&mut DeepCopy>) {
        let library = tracker.cpython(pid);
        if library.as_ref().map(|it| it.id()) == self.by_pid.get(&pid).map(|it| it.library_id) {
            return;
        }
        self.forget(pid, bpf.as_deref());
        if let Some(library) = library {
            let (library_id, interpreter) = (library.id(), library.interpreter());
            self.by_pid.insert(pid, Process { library_id, interpreter, key: None });
            self.follow(pid, bpf);
        }
    }

    /// Tries again to follow the processes that were not ready for it.
    pub fn follow_started(&mut self, mut bpf: Option<&mut DeepCopy>) {
        for pid in std::mem::take(&mut self.starting) {
            self.follow(pid, bpf.as_deref_mut());
        }
    }

    fn follow(&mut self, pid: u32, bpf: Option<&mut DeepCopy>) {
        let Some(process) = self.by_pid.get_mut(&pid).filter(|it| it.key.is_none()) else { return };
        let Ok(interpreter) = process.interpreter else { return };
        if bpf.is_none() && matches!(self.method, Method::Bpf(_)) {
            return;
        }
        let (start_stack, end_code) = match processes::startup(pid) {
            Some(Startup::Done { start_stack, end_code }) => (start_stack, end_code),
            Some(Startup::UnderWay) => return self.starting.push(pid),
            Some(Startup::Hidden) => return process.interpreter = Err(tracer::why_refused(pid)),
            None => return,
        };
        match (&mut self.method, bpf) {
            (Method::Stops(stops), _) => stops.add_process(pid, interpreter, start_stack),
            (Method::Bpf(_), bpf) => {
                let key = [start_stack, end_code];
                if let Some(Err(errno)) = bpf.map(|it| it.follow_python(key, &interpreter)) {
                    return process.interpreter = Err(format!(
                        "the kernel has refused the BPF program that reads them ({}); use --no-deep-copy --stop-at-sample",
                        errno.desc()
                    ));
                }
                process.key = Some(key);
                *self.key_counts.entry(key).or_default() += 1;
            }
        }
    }

    fn forget(&mut self, pid: u32, bpf: Option<&DeepCopy>) {
        let Some(process) = self.by_pid.remove(&pid) else { return };
        self.stops().into_iter().for_each(|stops| stops.remove_process(pid));
        if let Some(key) = process.key
            && let Some(count) = self.key_counts.get_mut(&key)
        {
            *count -= 1;
            if *count == 0 {
                self.key_counts.remove(&key);
                bpf.inspect(|it| it.forget_python(key));
            }
        }
    }

    /// Takes a sample of one of the processes, of the header's event number `event`. `time` is the
    /// one that the kernel gave it.
    pub fn sampled(&mut self, job: &mut Job<'_>, event: usize, time: u64, origin: SampleOrigin) {
        let pid = job.thread().process.pid;
        let Some(process) = self.by_pid.get(&pid) else { return };
        let cause = match (&process.interpreter, &mut self.method) {
            (Err(cause), _) => Some(cause.as_str()),
            (_, Method::Bpf(causes)) => causes.get(event).and_then(Option::as_deref),
            (_, Method::Stops(stops)) => stops.sampled(job, time, origin),
        };
        if let Some(cause) = cause.filter(|&it| !self.told_causes.contains(it)) {
            self.told_causes.insert(cause.to_owned());
            let (runtime, cause) = (cpython::NAME.to_owned(), cause.to_owned());
            self.notes.push(SideRecord::RuntimeFramesMissing { pid, runtime, cause });
        }
    }

    pub fn take_notes(&mut self) -> Vec<SideRecord> {
        std::mem::take(&mut self.notes)
    }

    /// The frames of a thread that is asleep, if samples of its process get theirs too.
    pub fn frames_asleep(
        &mut self,
        pid: u32,
        tid: u32,
        thread: &BlockedThread,
    ) -> Option<FrameChain> {
        let process = self.by_pid.get(&pid)?;
        let is_followed = process.key.is_some() || matches!(self.method, Method::Stops(_));
        let interpreter = process.interpreter.as_ref().ok().filter(|_| is_followed)?;
        self.sleepers.frames((pid, tid), interpreter, thread)
    }
}
