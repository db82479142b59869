//! Outputs that go to a pipe or a device. Each is copied on a thread of its own, so that one whose
//! reader is slow or absent holds up nothing else.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use ringtap_profile::output::AtomicFile;
use ringtap_recorder::{ChildHandle, Error};

use crate::terminal;

/// After waiting for this long, we say what for.
const QUIET_WAIT: Duration = Duration::from_secs(1);

/// The copies that have been started. Clones share them.
#[derive(Clone, Default)]
pub struct Streams(Arc<Mutex<Vec<Stream>>>);

struct Stream {
    name: PathBuf,
    result: Receiver<io::Result<()>>,
}

impl Streams {
    /// Commits a plain file now, and starts to copy any other.
    pub fn commit(&self, mut file: AtomicFile, other_name: Option<&Path>) -> io::Result<()> {
        if !file.is_stream() {
            return file.commit(other_name);
        }
        let (name, (sender, result)) = (file.name().to_owned(), channel());
        thread::Builder::new().spawn(move || sender.send(file.commit(None)))?;
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(Stream { name, result });
        Ok(())
    }

    /// Waits for the copies, and reports those that fail. Returns the status to exit with if any does.
    pub fn wait(&self, child: &mut ChildHandle) -> Option<u8> {
        let streams = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        let (mut status, mut is_interrupted) = (None, false);
        for stream in streams {
            let result =
                if is_interrupted { stream.result.try_recv().ok() } else { stream.wait(child) };
            match result {
                Some(Ok(())) => {}
                Some(Err(error)) => {
                    terminal::error(error);
                    status = status.or(Some(1));
                }
                None => {
                    terminal::error(format_args!(
                        "interrupted, so {} was not finished; keep a reader on it until the end",
                        stream.name.display()
                    ));
                    (status, is_interrupted) = (Some(Error::Interrupted.exit_status()), true);
                }
            }
        }
        status
    }
}

impl Stream {
    /// `None` if the user has interrupted the wait.
    fn wait(&self, child: &mut ChildHandle) -> Option<io::Result<()>> {
        let mut quiet_since = Some(Instant::now());
        child.wait_for(|timeout| {
            if quiet_since.take_if(|it| it.elapsed() > QUIET_WAIT).is_some() {
                let name = self.name.display();
                terminal::say(format_args!("waiting for {name} to be read; Ctrl-C gives it up"));
            }
            self.result.recv_timeout(timeout).ok()
        })
    }
}
