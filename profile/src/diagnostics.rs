//! How messages and progress reach the caller.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, Read};
use std::sync::{Arc, Mutex, PoisonError};

/// How serious a message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// Says what is being done, or what has been done.
    Info,
    /// Says something about the result that the user may not expect.
    Note,
    /// Says that part of the result is missing.
    Warning,
}

/// Work that may take long enough to deserve a progress bar.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Activity<'a> {
    /// An input is being downloaded.
    DownloadingProfile,
    /// Symbol files are being searched for, downloaded or read.
    LoadingSymbols {
        /// A verb, such as "reading".
        action: &'a str,
        /// What it acts on, such as a file's name.
        object: &'a str,
    },
}

/// Is called with the number of bytes done since the last call, and dropped when the work ends.
pub type ProgressCallback = Box<dyn FnMut(u64) + Send>;

/// Receives messages and progress, on any thread.
pub trait Listener: Send + Sync {
    /// Receives one line. It may quote names from a profile, with their control characters.
    fn message(&self, level: Level, text: &str);

    /// Is called when an activity starts. By default, progress is ignored.
    fn progress(&self, _activity: Activity<'_>, _total_bytes: Option<u64>) -> ProgressCallback {
        Box::new(|_| {})
    }
}

/// A shared handle to a [`Listener`]. The default discards everything.
#[derive(Clone, Default)]
pub struct Diagnostics {
    listener: Option<Arc<dyn Listener>>,
    /// The keys that [`Self::is_first`] has seen.
    seen: Arc<Mutex<HashSet<String>>>,
}

impl Diagnostics {
    /// Sends everything to `listener`.
    pub fn new(listener: Arc<dyn Listener>) -> Self {
        Self { listener: Some(listener), seen: Arc::default() }
    }

    /// Sends a message of [`Level::Info`].
    pub fn info(&self, message: impl Display) {
        self.send(Level::Info, message);
    }

    /// Sends a message of [`Level::Note`].
    pub fn note(&self, message: impl Display) {
        self.send(Level::Note, message);
    }

    /// Sends a message of [`Level::Warning`].
    pub fn warn(&self, message: impl Display) {
        self.send(Level::Warning, message);
    }

    fn send(&self, level: Level, message: impl Display) {
        if let Some(listener) = &self.listener {
            listener.message(level, &message.to_string());
        }
    }

    /// Returns true only the first time that it gets `key`, so that a message is not repeated.
    pub(crate) fn is_first(&self, key: &str) -> bool {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner).insert(key.to_owned())
    }

    pub(crate) fn progress(&self, activity: Activity<'_>, total: Option<u64>) -> ProgressCallback {
        match &self.listener {
            Some(listener) => listener.progress(activity, total),
            None => Box::new(|_| {}),
        }
    }
}

/// A reader that reports how many bytes pass through it.
pub(crate) struct ProgressReader<R> {
    pub source: R,
    pub progress: ProgressCallback,
}

impl<R: Read> Read for ProgressReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        (self.progress)(count as u64);
        Ok(count)
    }
}
