//! Stopping one thread at each of its samples, for as long as its frames take to read.
//!
//! The thread has sampling events of its own, which send it [`SIGNAL`]. It is traced, so the signal
//! stops it before its next instruction, and is then dropped. If ringtap dies, the kernel closes the
//! events and ends the tracing, and a signal that is left is one that the process ignores.
//!
//! Each traced thread has a tracer thread of its own. One for all could wait to seize a thread while
//! another's `exec` waits for it.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::Signal;
use ringtap_unwinder::cpython::{CodeCache, FrameChain, Interpreter};

use super::reader::memory_of;
use crate::machine::{self, ARCH};
use crate::sys::PerfEvent;
use crate::sys::ptrace::{self, Registers, Tracee, TraceeState};
use crate::{inspector, processes, sys, threads};

/// By default it is ignored, and few programs use it.
pub const SIGNAL: Signal = Signal::SIGURG;

/// If so many stops wait for their samples, later ones get no frames.
const MAX_WAITING: usize = 128;
/// A stack that seems deeper than this is not read.
const MAX_STACK: u64 = 1 << 20;
/// On arm64, a system call that is to be restarted has moved back by one instruction at the stop.
const MAX_PC_DIFFERENCE: u64 = 4;
/// How long an earlier tracer may take to let go of the thread, once it has ended.
const DETACH_TIME: Duration = Duration::from_millis(2);

/// What all threads of a process have in common.
pub struct PythonProcess {
    pub pid: u32,
    pub interpreter: Interpreter,
    /// Where the main thread's stack ends.
    pub start_stack: u64,
    pub codes: Arc<Mutex<CodeCache>>,
}

pub struct Tracer {
    state: Arc<Mutex<State>>,
    thread: JoinHandle<()>,
}

/// The tracer holds the lock from before it notes a stop until the thread may run on.
struct State {
    tid: u32,
    process: Arc<PythonProcess>,
    /// Closing them tells the tracer to end.
    events: Vec<PerfEvent>,
    /// When they were enabled.
    active: Range<u64>,
    is_refused: bool,
    /// Oldest first.
    stops: VecDeque<Stop>,
    /// As of the last stop.
    thread_pointer: Option<u64>,
    thread_state: u64,
}

struct Stop {
    time: u64,
    pc: u64,
    sp: u64,
    chain: Option<Arc<FrameChain>>,
}

fn lock<T>(state: &Mutex<T>) -> MutexGuard<'_, T> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Tracer {
    /// `events` are disabled, and are enabled once the thread has been seized.
    pub fn start(
        tid: u32,
        process: Arc<PythonProcess>,
        events: Vec<PerfEvent>,
    ) -> io::Result<Self> {
        events.iter().try_for_each(|event| event.signal_at_samples(tid, SIGNAL))?;
        let (active, (is_refused, stops, thread_pointer, thread_state)) =
            (u64::MAX..u64::MAX, Default::default());
        let state =
            State { tid, process, events, active, is_refused, stops, thread_pointer, thread_state };
        let state = Arc::new(Mutex::new(state));
        let shared = Arc::clone(&state);
        let builder = thread::Builder::new().name(threads::TRACER.to_owned()).stack_size(256 << 10);
        let thread = builder.spawn(move || {
            trace(tid, &shared);
            lock(&shared).close_events();
        })?;
        Ok(Self { state, thread })
    }

    /// Whether the thread's own events were sampling at `time`.
    pub fn was_active(&self, time: u64) -> bool {
        lock(&self.state).active.contains(&time)
    }

    /// Whether the thread may not be traced.
    pub fn is_refused(&self) -> bool {
        lock(&self.state).is_refused
    }

    /// The frames at a sample of the thread's own events. Call it in the order of the samples.
    pub fn frames(&self, time: u64, pc: u64, sp: u64) -> Option<Arc<FrameChain>> {
        let mut state = lock(&self.state);
        state.drop_stops_before(time);
        if let Some(stop) = state.stops.front() {
            return stop
                .chain
                .clone()
                .filter(|_| stop.sp == sp && stop.pc.abs_diff(pc) <= MAX_PC_DIFFERENCE);
        }
        if has_signal_in(state.tid, "SigBlk") {
            state.close_events();
        }
        // The thread has yet to stop, or waits for its tracer. Either way, it has not run since.
        (!state.events.is_empty()).then(|| state.read_frames(sp)).flatten()
    }

    /// Lets the thread go. The samples that it has had still get their frames.
    pub fn release(&self) {
        lock(&self.state).close_events();
        ptrace::wake(&self.thread);
    }

    /// Returns whether it is of no more use, now that all samples up to `time` have had their frames.
    pub fn sweep(&self, time: u64) -> bool {
        let mut state = lock(&self.state);
        state.drop_stops_before(time);
        if state.events.is_empty() {
            ptrace::wake(&self.thread); // an earlier signal may have come just before its wait
        }
        self.thread.is_finished() && state.active.end <= time
    }

    /// Releases the thread, and waits until it is no longer traced.
    pub fn join(self) {
        while !self.thread.is_finished() {
            self.release();
            thread::sleep(Duration::from_micros(100));
        }
        let _ = self.thread.join();
    }
}

/// The tracer thread. Its end detaches it.
fn trace(tid: u32, state: &Mutex<State>) {
    sys::prefer_prompt_wakeups();
    let tracee = match Tracee::seize(tid).or_else(|_| {
        thread::sleep(DETACH_TIME);
        Tracee::seize(tid)
    }) {
        Ok(tracee) => tracee,
        Err(errno) => {
            let is_refused = errno != Errno::ESRCH && processes::is_thread_alive(tid);
            return lock(state).is_refused = is_refused;
        }
    };
    {
        let mut state = lock(state);
        state.active.start = machine::now();
        state.events.iter().for_each(|event| _ = event.enable());
    }
    while !lock(state).events.is_empty() {
        match tracee.wait() {
            Some(TraceeState::Signalled(signal))
                if signal == SIGNAL as i32 && tracee.is_signalled_by_descriptor() =>
            {
                let mut state = lock(state);
                tracee.registers().into_iter().for_each(|it| state.add_stop(it));
                tracee.resume(0);
            }
            Some(TraceeState::Signalled(signal)) => tracee.resume(signal),
            Some(TraceeState::Suspended) => tracee.listen(),
            Some(TraceeState::Continued) => tracee.resume(0),
            Some(TraceeState::Ended) => return,
            None => {}
        }
    }
}

impl State {
    fn close_events(&mut self) {
        self.events.clear();
        self.active.end = self.active.end.min(machine::now());
    }

    fn drop_stops_before(&mut self, time: u64) {
        while self.stops.pop_front_if(|stop| stop.time < time).is_some() {}
    }

    fn add_stop(&mut self, Registers { pc, sp, thread_pointer }: Registers) {
        self.thread_pointer = Some(thread_pointer);
        let chain = (self.stops.len() < MAX_WAITING).then(|| self.read_frames(sp)).flatten();
        // A process can close itself to its own user at any time.
        let link = self.process.interpreter.first_link;
        if chain.is_none() && processes::read_all(self.tid, link, 8).is_none() {
            self.is_refused = processes::is_thread_alive(self.tid);
            self.close_events();
        }
        self.stops.push_back(Stop { time: machine::now(), pc, sp, chain });
    }

    /// It reads all of the C stack too, since the kernel's copy may be too short.
    fn read_frames(&mut self, sp: u64) -> Option<Arc<FrameChain>> {
        let PythonProcess { pid, interpreter, start_stack, codes } = &*self.process;
        let (thread_pointer, read) = (self.thread_pointer?, &mut memory_of(self.tid));
        let last = interpreter.thread_state(self.thread_state, read);
        let state = last.filter(|it| it.is_running_on(ARCH, thread_pointer)).or_else(|| {
            let mut all = interpreter.thread_states(read).into_iter();
            all.find(|it| it.is_running_on(ARCH, thread_pointer))
        })?;
        self.thread_state = state.address;
        let chain = interpreter.chain(*pid, &state, &mut lock(codes), read);
        // The C library puts a thread's control block right above its stack.
        let sizes = [thread_pointer, *start_stack].map(|end| end.wrapping_sub(sp));
        let size = sizes.into_iter().find(|&it| it <= MAX_STACK);
        let stack =
            size.and_then(|size| Some((sp, processes::read_all(self.tid, sp, size as usize)?)));
        Some(Arc::new(FrameChain { stack, ..chain }))
    }
}

/// Whether one of the masks in a thread's status has [`SIGNAL`].
pub fn has_signal_in(tid: u32, mask: &str) -> bool {
    processes::signal_mask(tid, mask).is_some_and(|it| it >> (SIGNAL as u32 - 1) & 1 == 1)
}

/// Why a process may not be read or traced, and what would help.
pub fn why_refused(pid: u32) -> String {
    let tracer = processes::status(pid, "TracerPid").and_then(|mut it| it.pop());
    match tracer.and_then(processes::process_of).filter(|&it| it != std::process::id()) {
        Some(other) => format!("process {other} traces it already; detach that debugger"),
        None => inspector::why_unreadable(pid).unwrap_or_else(|| {
            "ringtap may not trace it; allow ptrace in the security policy, or record as root, with BPF".to_owned()
        }),
    }
}
