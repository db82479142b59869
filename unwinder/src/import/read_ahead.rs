//! Reading and unwinding on a thread of their own, ahead of naming and writing.

use std::io::{self, Read, Seek};
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};

use ringtap_proto::ReadError;
use ringtap_proto::perf_data::ForeignFile;

use super::records::RecordFeed;
use crate::batch::Batch;

/// A batch ends at this many events or, if it holds copies of stacks or mappings, bytes.
const BATCH_LENGTH: usize = 1024;
const BATCH_SIZE: usize = 1 << 20;
const BATCHES_AHEAD: usize = 2;

/// A run of a file's records, unwound.
pub struct Chunk {
    pub batch: Batch,
    /// What it reaches up to.
    pub time: u64,
    pub is_last: bool,
    pub is_truncated: bool,
}

type Chunks = Receiver<Result<Chunk, ReadError>>;

pub struct ReadAhead(Option<(Chunks, JoinHandle<()>)>);

impl ReadAhead {
    pub fn start(
        mut file: ForeignFile<impl Read + Seek + Send + 'static>,
        mut feed: RecordFeed,
    ) -> Result<Self, ReadError> {
        let (sender, chunks) = mpsc::sync_channel(BATCHES_AHEAD);
        let thread = thread::Builder::new().name("ringtap-read".to_owned()).spawn(move || {
            loop {
                let chunk = read(&mut file, &mut feed);
                let has_more = chunk.as_ref().is_ok_and(|it| !it.is_last);
                if sender.send(chunk).is_err() || !has_more {
                    break;
                }
            }
        });
        let thread = thread.map_err(|cause| {
            ReadError::Invalid(format!(
                "no thread can be started for it: {cause}; merge fewer files at once, or raise `ulimit -u`"
            ))
        })?;
        Ok(Self(Some((chunks, thread))))
    }

    /// Nothing follows the last chunk, or an error.
    pub fn next(&mut self) -> Result<Chunk, ReadError> {
        let chunk = self.0.as_ref().and_then(|it| it.0.recv().ok());
        chunk.unwrap_or_else(|| Err(io::Error::other("its reading has stopped").into()))
    }
}

/// The file's next reader shares its offset with this one, so the thread must have ended by then.
impl Drop for ReadAhead {
    fn drop(&mut self) {
        if let Some((chunks, thread)) = self.0.take() {
            drop(chunks);
            let _ = thread.join();
        }
    }
}

fn read(
    file: &mut ForeignFile<impl Read + Seek>,
    feed: &mut RecordFeed,
) -> Result<Chunk, ReadError> {
    let mut is_last = false;
    while !is_last && feed.batch.length() < BATCH_LENGTH && feed.batch.size() < BATCH_SIZE {
        match file.read()? {
            Some(entry) => feed.apply(entry),
            None => is_last = true,
        }
    }
    feed.end_chunk(is_last);
    let batch = std::mem::take(&mut feed.batch);
    Ok(Chunk { batch, time: feed.time, is_last, is_truncated: file.is_truncated() })
}
