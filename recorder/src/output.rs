//! The output thread, which does all that is slow: reading symbols, compressing and writing.

use std::io;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, bounded};
use ringtap_proto::Event;
use ringtap_unwinder::PostProcessor;

use crate::error::Error;
use crate::queue::{Consumer, Message, Producer};
use crate::sink::{Mark, Sink};
use crate::threads;

/// While the output is being finished, how often to check whether the user has given up on it.
const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub struct OutputThread<S> {
    /// The result comes before the thread frees its symbol tables, so that nobody need wait for that.
    result: Receiver<io::Result<S>>,
    thread: JoinHandle<()>,
}

impl<S: Sink> OutputThread<S> {
    /// Starts a thread that symbolizes the batches from `queue`, and gives the events to `sink`.
    /// If `is_memory_limited`, it frees its symbols before the sink completes its files.
    pub fn spawn(
        queue: Consumer,
        mut post_processor: PostProcessor,
        mut sink: S,
        is_memory_limited: bool,
    ) -> Result<Self, Error> {
        let (result_sender, result) = bounded(1);
        let run = move || {
            let end = serve(queue, &mut post_processor, &mut sink);
            if is_memory_limited {
                drop(post_processor);
            }
            let finished = end.and_then(|it| it.map_or(Ok(()), |it| sink.mark(it, Mark::Finished)));
            let _ = result_sender.send(finished.map(|()| sink));
        };
        let thread = thread::Builder::new().name(threads::OUTPUT.to_owned()).spawn(run);
        Ok(Self { result, thread: thread.map_err(Error::system("start a thread"))? })
    }

    /// Sends the last batch, which reaches up to `time`, and waits until the sink has had it or
    /// `is_cancelled` returns true. The sink completes its files only if `queue` holds
    /// [`Mark::Finished`].
    pub fn finish(
        &self,
        queue: Producer,
        time: u64,
        mut is_cancelled: impl FnMut() -> bool,
    ) -> Result<S, Error> {
        let mut unsent = Some(queue);
        loop {
            // Dropping the producer closes the channel, which ends the thread's loop.
            unsent.take_if(|queue| queue.try_send(time));
            match self.result.recv_timeout(CANCEL_CHECK_INTERVAL) {
                Ok(result) => return result.map_err(Error::Output),
                Err(RecvTimeoutError::Timeout) if is_cancelled() => return Err(Error::Interrupted),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::Output(io::Error::other("the output thread failed")));
                }
            }
        }
    }

    /// After [`Self::finish`], waits until the thread has freed what it holds and has exited.
    pub fn join(self) {
        let _ = self.thread.join(); // `finish` has already reported a panic
    }
}

/// The thread's loop. It runs until the recording is finished, or the sink ends it, and returns the
/// time of that. It returns `None` if the recording has failed.
fn serve(
    queue: Consumer,
    post_processor: &mut PostProcessor,
    sink: &mut impl Sink,
) -> io::Result<Option<u64>> {
    while let Some(Message { mut batch, time, marks, losses, side_records }) = queue.receive() {
        for loss in losses {
            batch.push(Event::Loss { time, cpu: 0, loss });
        }
        side_records.iter().for_each(|record| sink.side_record(record));
        let has_ended = marks.contains(&Mark::Finished);
        post_processor.take(&mut batch, time, has_ended);
        queue.recycle(batch);
        for runtime in post_processor.runtimes() {
            sink.runtime_loaded(runtime);
        }
        for record in post_processor.take_side_records() {
            sink.side_record(&record);
        }
        for failure in post_processor.take_failures() {
            sink.failure(&failure);
        }

        // Events are held back while a cut stack may still be stitched, unless a file is due now.
        let must_flush = has_ended || marks.contains(&Mark::Snapshot);
        let reached =
            post_processor.emit_with_side_records(time, must_flush, |record, event| {
                record.iter().for_each(|record| sink.side_record(record));
                sink.event(&event)
            })?;
        for event in post_processor.overdue(reached, has_ended) {
            sink.event(&event)?;
        }
        for mark in marks.into_iter().filter(|&it| it != Mark::Finished) {
            sink.mark(reached, mark)?;
        }
        if has_ended || sink.reached(reached)?.is_break() {
            return Ok(Some(reached));
        }
    }
    Ok(None)
}
