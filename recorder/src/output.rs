//! The second thread, which does all that is slow: symbols, compression and the disk.

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, TrySendError, sync_channel};
use std::time::Duration;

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
    queue: SyncSender<Delivery>,
    /// Emptied batches. Allocating new ones could wait for a lock that the other thread holds.
    spares: Receiver<Batch>,
    shed: u64,
    /// Whether the other thread has stopped.
    pub has_failed: bool,
}

struct Delivery {
    batch: Batch,
    /// Samples that were dropped after those in the batch.
    shed: u64,
    time: u64,
}

/// The running thread.
pub struct OutputThread<S>(Receiver<io::Result<S>>);

pub fn start<S: Sink>(mut namer: Namer, mut sink: S) -> Result<(Outbox, OutputThread<S>), Error> {
    let (queue, batches) = sync_channel(QUEUED_BATCHES);
    let (give_back, spares) = sync_channel(QUEUED_BATCHES);
    let (report, result) = sync_channel(1);
    let thread = std::thread::Builder::new().name("ringtap-output".to_owned());
    let spawned = thread.spawn(move || {
        let written = batches.into_iter().try_for_each(|Delivery { mut batch, shed, time }| {
            if shed > 0 {
                batch.push(Event::Loss { time, cpu: 0, loss: Loss::Shed(shed) });
            }
            namer.name(&mut batch, |event| sink.event(&event))?;
            let _ = give_back.try_send(batch);
            sink.reached(time)
        });
        let _ = report.send(written.and_then(|()| sink.finish()).map(|()| sink));
    });
    spawned.map_err(Error::system("start a thread"))?;
    Ok((
        Outbox { batch: Batch::default(), queue, spares, shed: 0, has_failed: false },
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
        let delivery = Delivery { batch: std::mem::take(&mut self.batch), shed: self.shed, time };
        match self.queue.try_send(delivery) {
            Ok(()) => (self.batch, self.shed) = (self.spares.try_recv().unwrap_or_default(), 0),
            Err(TrySendError::Disconnected(_)) => self.has_failed = true,
            Err(TrySendError::Full(delivery)) => {
                self.batch = delivery.batch;
                return false;
            }
        }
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
