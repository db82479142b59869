//! Recording this process, or another, around a piece of code.

mod own_threads;
mod sink;

use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::{fmt, io};

use anyhow::{Context, anyhow, bail};
use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use ringtap_proto::Rate;
use ringtap_recorder::{Options, Session, StopHandle, Target, Warning, find_event};

use self::own_threads::{OwnThreads, SESSION_THREAD};
use self::sink::ProfileSink;
use crate::error::{Error, Result};
use crate::profile::{Profile, ProfileWriter};

/// Records the CPU time of this process, or of another. It exists only on Linux and Android.
///
/// All threads are sampled, with the threads and processes that they start later. The stacks need no
/// frame pointers, and include the kernel's frames if this user may sample the kernel.
///
/// ```
/// #[inline(never)]
/// fn fibonacci(n: u32) -> u64 {
///     if std::hint::black_box(n) < 2 { 1 } else { fibonacci(n - 1) + fibonacci(n - 2) }
/// }
///
/// # let directory = tempfile::tempdir()?;
/// # std::env::set_current_dir(&directory)?;
/// let recording = ringtap::Recorder::new().frequency(999).start()?;
/// fibonacci(36);
/// let profile = recording.stop()?;
///
/// profile.save("cpu.svg")?;
/// assert!(std::fs::read_to_string("cpu.svg")?.contains("fibonacci"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # What it does to this process
///
/// It changes no signal mask, resource limit or priority of yours. It runs on threads of its own,
/// which take none of your signals and are left out of the profile. While it records, it has a SIGBUS
/// handler for the files that it maps, which passes any other SIGBUS on to the handler that you had.
/// That handler, the threads and their descriptors are gone when the recording has stopped.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recorder {
    pid: Option<u32>,
    frequency: u32,
}

impl Default for Recorder {
    fn default() -> Self {
        Self { pid: None, frequency: 1000 }
    }
}

impl Recorder {
    /// A recorder of this process, at 1,000 samples a second.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how many samples are taken for each second of a thread's CPU time. A rate above the
    /// kernel's limit is lowered, and [`Profile::warnings`] says so.
    pub fn frequency(mut self, hertz: u32) -> Self {
        self.frequency = hertz;
        self
    }

    /// Records another process instead of this one. Only root may record another user's process.
    ///
    /// ```
    /// use std::process::{Command, Stdio};
    ///
    /// // The shell waits until its input is closed, and then counts.
    /// let script = "read line; i=0; while [ $i -lt 50000 ]; do i=$((i + 1)); done";
    /// let mut child = Command::new("sh").args(["-c", script]).stdin(Stdio::piped()).spawn()?;
    ///
    /// let recording = ringtap::Recorder::new().pid(child.id()).start()?;
    /// child.wait()?;
    /// let profile = recording.stop()?;
    ///
    /// let first = profile.samples().next().expect("it has samples")?;
    /// assert_eq!(first.pid(), child.id());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn pid(mut self, pid: u32) -> Self {
        self.pid = Some(pid);
        self
    }

    /// Starts a recording, and returns once sampling has begun. Several may run at the same time,
    /// as far as the limit on locked memory allows.
    pub fn start(&self) -> Result<Recording> {
        let stop = StopHandle::new().map_err(Error::new)?;
        let (started, has_started) = mpsc::channel();
        let (recorder, session_stop) = (self.clone(), stop.clone());
        let thread = spawn_with_signals_blocked(move || recorder.run(session_stop, started))
            .context("cannot start a thread to record on")
            .map_err(Error::new)?;
        let mut recording = Recording { stop, thread: Some(thread) };
        if has_started.recv().is_err() {
            // The thread has given up, and its result says why.
            recording.join()?;
        }
        Ok(recording)
    }

    /// Records while `work` runs, and returns its result with the profile.
    ///
    /// ```
    /// #[inline(never)]
    /// fn fibonacci(n: u32) -> u64 {
    ///     if std::hint::black_box(n) < 2 { 1 } else { fibonacci(n - 1) + fibonacci(n - 2) }
    /// }
    ///
    /// let (number, profile) = ringtap::Recorder::new().record(|| fibonacci(36))?;
    /// assert_eq!(number, 24_157_817);
    ///
    /// let mut nanoseconds = 0;
    /// for sample in profile.samples() {
    ///     let sample = sample?;
    ///     if sample.frames().any(|frame| frame.to_string().ends_with("fibonacci")) {
    ///         nanoseconds += sample.weight();
    ///     }
    /// }
    /// assert!(nanoseconds > 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn record<T>(&self, work: impl FnOnce() -> T) -> Result<(T, Profile)> {
        let recording = self.start()?;
        let result = work();
        Ok((result, recording.stop()?))
    }

    /// The body of the recording's thread. It sends on `started` when sampling has begun.
    fn run(&self, stop: StopHandle, started: Sender<()>) -> anyhow::Result<Recorded> {
        // This thread, and those that it starts, must be able to handle a truncated file.
        SigSet::from(Signal::SIGBUS).thread_unblock()?;
        let own_threads = OwnThreads::default();
        let session = match Session::open_embedded(self.options(&own_threads)?, stop) {
            // The command's advice is about the hard limit, because it raises the soft one itself.
            Err(ringtap_recorder::Error::Open { errno: Errno::EMFILE, .. }) => {
                bail!(
                    "cannot open a perf event: Too many open files; each thread needs two \
                     descriptors for each CPU: raise `ulimit -n`"
                );
            }
            // The command's advice names one of its options.
            Err(ringtap_recorder::Error::Rings { kilobytes, cause }) => {
                bail!(
                    "cannot lock {kilobytes} KB of memory for each CPU's rings: {cause}; stop \
                     another recording, or raise `ulimit -l`"
                );
            }
            session => session?,
        };
        let mut warnings = session.warnings().to_vec();
        let writer = ProfileWriter::new(session.header(), session.budget().writers)?;
        let recorded = session.record(ProfileSink::new(writer, own_threads, started))?;
        warnings.extend(recorded.warnings);
        let (writer, notes) = recorded.sink?.into_parts();
        let warnings = warnings.iter().map(Warning::to_string).chain(notes).collect();
        Ok(Recorded { writer, warnings })
    }

    fn options(&self, own_threads: &OwnThreads) -> anyhow::Result<Options> {
        if self.frequency == 0 {
            bail!("cannot record at a frequency of 0; give one such as 1000");
        }
        let pids = vec![self.pid.unwrap_or_else(std::process::id)];
        Ok(Options {
            events: vec![find_event("cpu-clock", Some(Rate::Frequency(self.frequency.into())))?],
            filter: own_threads.filter(),
            include_self: true,
            ..Options::new(Target::Tasks { pids, tids: Vec::new() })
        })
    }
}

/// Spawns a thread that is never chosen to receive a signal that is sent to the process. A thread
/// inherits its mask, so the caller's own signals are blocked for the length of this call.
fn spawn_with_signals_blocked<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let mut signals = SigSet::all();
    // The kernel sends these to the thread that caused them, and kills the process if they are blocked.
    for fault in [Signal::SIGBUS, Signal::SIGSEGV, Signal::SIGILL, Signal::SIGFPE, Signal::SIGSYS] {
        signals.remove(fault);
    }
    let earlier_mask = signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let thread = thread::Builder::new().name(SESSION_THREAD.to_owned()).spawn(body);
    earlier_mask.thread_set_mask()?;
    thread
}

/// What the recording's thread returns.
struct Recorded {
    writer: ProfileWriter,
    warnings: Vec<String>,
}

/// A recording in progress. Dropping it stops it, and discards its samples.
///
/// The samples go to an anonymous file in the temporary directory, so memory does not grow with them.
#[must_use = "dropping a recording stops it"]
#[non_exhaustive]
pub struct Recording {
    stop: StopHandle,
    /// It is `None` once the thread has been joined.
    thread: Option<JoinHandle<anyhow::Result<Recorded>>>,
}

impl Recording {
    /// Stops sampling, waits until the last samples have their names, and returns the profile.
    ///
    /// If the recorded process has exited, the profile holds what it did until then.
    pub fn stop(mut self) -> Result<Profile> {
        let Recorded { writer, warnings } = self.join()?;
        writer.finish(warnings)
    }

    fn join(&mut self) -> Result<Recorded> {
        self.stop.stop();
        match self.thread.take().map(JoinHandle::join) {
            Some(Ok(result)) => result.map_err(Error::new),
            _ => Err(Error::new(anyhow!("the recording's thread has failed"))),
        }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if self.thread.is_some() {
            let _ = self.join();
        }
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Recording").finish_non_exhaustive()
    }
}
