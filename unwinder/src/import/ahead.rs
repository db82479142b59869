//! Reading and unwinding on a thread of their own, ahead of naming and writing.

use std::io::{self, Read, Seek};
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};

use ringtap_proto::ReadError;
use ringtap_proto::perf_data::ForeignFile;

use super::replay::Replay;
use crate::batch::Batch;

/// A batch ends at this many events or, if it holds copies of stacks or mappings, bytes.
const BATCH_LENGTH: usize = 1024;
const BATCH_SIZE: usize = 1 << 20;
const BATCHES_AHEAD: usize = 2;

/// A run of a file's records, unwound.
pub struct Stretch {
    pub batch: Batch,
    /// What it reaches up to.
    pub time: u64,
    pub is_last: bool,
    pub is_truncated: bool,
}

type Stretches = Receiver<Result<Stretch, ReadError>>;

pub struct ReadAhead(Option<(Stretches, JoinHandle<()>)>);

impl ReadAhead {
    pub fn start(
        mut file: ForeignFile<impl Read + Seek + Send + 'static>,
        mut replay: Replay,
    ) -> Result<Self, ReadError> {
        let (sender, stretches) = mpsc::sync_channel(BATCHES_AHEAD);
        let thread = thread::Builder::new().name("ringtap-read".to_owned()).spawn(move || {
            loop {
                let stretch = read(&mut file, &mut replay);
                let has_more = stretch.as_ref().is_ok_and(|it| !it.is_last);
                if sender.send(stretch).is_err() || !has_more {
                    break;
                }
            }
        });
        let thread = thread.map_err(|cause| {
            ReadError::Invalid(format!(
                "no thread can be started for it: {cause}; merge fewer files at once, or raise `ulimit -u`"
            ))
        })?;
        Ok(Self(Some((stretches, thread))))
    }

    /// Nothing follows the last stretch, or an error.
    pub fn next(&mut self) -> Result<Stretch, ReadError> {
        let stretch = self.0.as_ref().and_then(|it| it.0.recv().ok());
        stretch.unwrap_or_else(|| Err(io::Error::other("its reading has stopped").into()))
    }
}

/// The file's next reader shares its offset with this one, so the thread must have ended by then.
impl Drop for ReadAhead {
    fn drop(&mut self) {
        if let Some((stretches, thread)) = self.0.take() {
            drop(stretches);
            let _ = thread.join();
        }
    }
}

fn read(
    file: &mut ForeignFile<impl Read + Seek>,
    replay: &mut Replay,
) -> Result<Stretch, ReadError> {
    let mut is_last = false;
    while !is_last && replay.batch.length() < BATCH_LENGTH && replay.batch.size() < BATCH_SIZE {
        match file.read()? {
            Some(entry) => replay.apply(&entry),
            None => is_last = true,
        }
    }
    replay.settle(is_last);
    let batch = std::mem::take(&mut replay.batch);
    Ok(Stretch { batch, time: replay.time, is_last, is_truncated: file.is_truncated() })
}
