//! The second thread, which does all that is slow: symbols, compression and the disk.

use std::io;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, TrySendError, bounded};
use ringtap_proto::{Event, Loss};
use ringtap_unwinder::{Batch, Namer};

use crate::Error;

const BATCH_SIZE: usize = 256 << 10;
const QUEUED_BATCHES: usize = 64;

/// Where a recording's events go. It is called on a thread of its own.
pub trait Sink: Send + 'static {
    /// Takes the next event.
    fn event(&mut self, event: &Event) -> io::Result<()>;
    /// Every event up to `time` has been given. This comes at least four times a second.
    fn reached(&mut self, time: u64) -> io::Result<()>;
    /// The recording has ended.
    fn finish(&mut self) -> io::Result<()>;
}

/// The draining thread's end of the queue. It never blocks: if the queue is full, it sheds samples.
pub struct Outbox {
    pub batch: Batch,
    queue: Sender<(Batch, u64)>,
    shed: u64,
    /// Whether the other thread has stopped.
    pub has_failed: bool,
}

/// The running thread.
pub struct OutputThread<S>(Receiver<io::Result<S>>);

pub fn start<S: Sink>(mut namer: Namer, mut sink: S) -> Result<(Outbox, OutputThread<S>), Error> {
    let (queue, batches) = bounded::<(Batch, u64)>(QUEUED_BATCHES);
    let (report, result) = bounded(1);
    let thread = std::thread::Builder::new().name("ringtap-output".to_owned());
    let spawned = thread.spawn(move || {
        let written = batches.into_iter().try_for_each(|(batch, time)| {
            namer.name(batch).try_for_each(|event| sink.event(&event))?;
            sink.reached(time)
        });
        let _ = report.send(written.and_then(|()| sink.finish()).map(|()| sink));
    });
    spawned.map_err(Error::system("start a thread"))?;
    Ok((
        Outbox { batch: Batch::default(), queue, shed: 0, has_failed: false },
        OutputThread(result),
    ))
}

impl Outbox {
    /// Whether a sample at `time` may be added to the batch. If not, it is counted as shed.
    pub fn admit(&mut self, time: u64) -> bool {
        let has_room = self.batch.size() < BATCH_SIZE || self.send(time);
        self.shed += u64::from(!has_room);
        has_room
    }

    /// Passes on the batch, which holds everything up to `time`, if the queue has room.
    pub fn send(&mut self, time: u64) -> bool {
        if self.queue.is_full() && !self.has_failed {
            return false;
        }
        if self.shed > 0 {
            self.batch.push(Event::Loss {
                time,
                cpu: 0,
                loss: Loss::Shed(std::mem::take(&mut self.shed)),
            });
        }
        let sent = self.queue.try_send((std::mem::take(&mut self.batch), time));
        self.has_failed |= matches!(sent, Err(TrySendError::Disconnected(_)));
        true
    }
}

impl<S> OutputThread<S> {
    /// Waits until all is written, or until the user `gives_up`.
    pub fn finish(
        self,
        outbox: Outbox,
        time: u64,
        mut gives_up: impl FnMut() -> bool,
    ) -> Result<S, Error> {
        let mut outbox = Some(outbox);
        loop {
            outbox.take_if(|outbox| outbox.send(time));
            match self.0.recv_timeout(Duration::from_millis(20)) {
                Ok(result) => return result.map_err(Error::Output),
                Err(RecvTimeoutError::Timeout) if gives_up() => return Err(Error::Interrupted),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::Output(io::Error::other("the output thread failed")));
                }
            }
        }
    }
}
