//! The second thread, which does all that is slow: symbols, compression and the disk.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, TrySendError, sync_channel};
use std::time::Duration;

use ringtap_proto::{Event, Loss};
use ringtap_unwinder::{Batch, Failure, Namer};

use crate::Error;

const BATCH_SIZE: usize = 128 << 10;

/// Where a recording's events go. It is called on a thread of its own.
pub trait Sink: Send + 'static {
    /// Takes the next event.
    fn event(&mut self, event: &Event) -> io::Result<()>;
    /// Takes one of the few cut stacks that [`Options::keep_failed`](crate::Options) asks for.
    fn failure(&mut self, failure: &Failure);

    /// The stacks that follow may run through Android's runtime.
    fn expect_art(&mut self);

    /// Every event up to `time` has been given. This comes at least twice a second, and
    /// tells whether the recording should go on.
    fn reached(&mut self, time: u64) -> io::Result<ControlFlow<()>>;
    /// Something is due at `time`, up to which every event has been given.
    fn mark(&mut self, time: u64, mark: Mark) -> io::Result<()>;
}

/// The moments of a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// Sampling has begun.
    Started,
    /// SIGUSR1 has arrived.
    Snapshot,
    /// The recording has ended, and the sink must complete its files.
    Finished,
}

/// The draining thread's end of the queue. It never blocks: if the queue is full, it sheds samples.
pub struct Outbox {
    pub batch: Batch,
    /// For the next delivery.
    pub marks: Vec<Mark>,
    queue: SyncSender<Delivery>,
    /// Emptied batches. Allocating new ones could wait for a lock that the other thread holds.
    spares: Receiver<Batch>,
    /// How many bytes the batches in the queue have, and may have. A batch of copied stacks can be large.
    queued: Arc<AtomicUsize>,
    memory: usize,
    /// Whether the last attempt to send found the queue full.
    is_stalled: bool,
    has_room: bool,
    shed: u64,
    dropped: u64,
    /// Whether the other thread has stopped.
    pub is_closed: bool,
}

struct Delivery {
    batch: Batch,
    /// What was dropped after the events in the batch.
    losses: [Option<Loss>; 2],
    time: u64,
    marks: Vec<Mark>,
}

/// The running thread.
pub struct OutputThread<S>(Receiver<io::Result<S>>);

/// `memory` bounds what waits in the queue.
pub fn start<S: Sink>(
    mut namer: Namer,
    mut sink: S,
    memory: usize,
) -> Result<(Outbox, OutputThread<S>), Error> {
    let length = (memory / BATCH_SIZE).max(2);
    let (queue, deliveries) = sync_channel(length);
    let (give_back, spares) = sync_channel(length);
    let (report, result) = sync_channel(1);
    let queued = Arc::new(AtomicUsize::new(0));
    let taken = Arc::clone(&queued);
    let thread = std::thread::Builder::new().name("ringtap-output".to_owned());
    let spawned = thread.spawn(move || {
        let deliveries = deliveries
            .into_iter()
            .inspect(|it: &Delivery| _ = taken.fetch_sub(it.batch.size(), Ordering::Relaxed));
        let written = serve(&mut namer, &mut sink, deliveries, give_back);
        let _ = report.send(written.map(|()| sink));
    });
    spawned.map_err(Error::system("start a thread"))?;
    let (batch, marks, is_stalled, shed, dropped, is_closed) = Default::default();
    Ok((
        Outbox {
            batch,
            marks,
            queue,
            spares,
            queued,
            memory,
            is_stalled,
            has_room: true,
            shed,
            dropped,
            is_closed,
        },
        OutputThread(result),
    ))
}

fn serve(
    namer: &mut Namer,
    sink: &mut impl Sink,
    deliveries: impl Iterator<Item = Delivery>,
    give_back: SyncSender<Batch>,
) -> io::Result<()> {
    for Delivery { mut batch, losses, time, marks } in deliveries {
        for loss in losses.into_iter().flatten() {
            batch.push(Event::Loss { time, cpu: 0, loss });
        }
        let has_ended = marks.contains(&Mark::Finished);
        namer.take(&mut batch, time, has_ended);
        let _ = give_back.try_send(batch);
        if namer.has_met_art {
            sink.expect_art();
        }
        namer.failures().iter().for_each(|failure| sink.failure(failure));
        let is_urgent = has_ended || marks.contains(&Mark::Snapshot);
        let reached = namer.emit(time, is_urgent, |event| sink.event(&event))?;
        namer.overdue(reached, has_ended).iter().try_for_each(|event| sink.event(event))?;
        marks.iter().try_for_each(|&mark| sink.mark(reached, mark))?;
        if has_ended {
            break;
        } else if sink.reached(reached)?.is_break() {
            return sink.mark(reached, Mark::Finished);
        }
    }
    Ok(())
}

impl Outbox {
    /// Passes on the batch if it is full. It holds everything up to `time`.
    pub fn make_room(&mut self, time: u64) {
        self.has_room = self.batch.size() < BATCH_SIZE || self.send(time);
    }

    /// Whether a sample may be added since [`Self::make_room`]. If not, it is counted as shed.
    pub fn admit(&mut self) -> bool {
        self.shed += u64::from(!self.has_room);
        self.has_room
    }

    /// Lets `change` add events that are no samples. It always runs, so mappings are never lost,
    /// but after a long stall of the output, its events are dropped and counted.
    pub fn add(&mut self, change: impl FnOnce(&mut Batch)) {
        let (length, size) = (self.batch.length(), self.batch.size());
        change(&mut self.batch);
        if self.is_stalled && size >= BATCH_SIZE + self.memory / 4 {
            self.dropped += self.batch.thin_out(length, size < BATCH_SIZE + self.memory) as u64;
        }
    }

    /// Passes on the batch, which holds everything up to `time`, if the queue has room.
    pub fn send(&mut self, time: u64) -> bool {
        let (batch, marks) = (std::mem::take(&mut self.batch), std::mem::take(&mut self.marks));
        let losses = [
            (self.shed > 0).then_some(Loss::Shed(self.shed)),
            (self.dropped > 0).then_some(Loss::SideBand(self.dropped)),
        ];
        let (size, delivery) = (batch.size(), Delivery { batch, losses, time, marks });
        // A thread that has stopped takes nothing more, and only the queue can tell of that.
        let has_room = self.queued.fetch_add(size, Ordering::Relaxed) < self.memory
            || Arc::strong_count(&self.queued) == 1;
        let sent = if has_room {
            self.queue.try_send(delivery)
        } else {
            Err(TrySendError::Full(delivery))
        };
        self.is_stalled = matches!(sent, Err(TrySendError::Full(_)));
        match sent {
            Ok(()) => {
                (self.batch, self.shed, self.dropped) =
                    (self.spares.try_recv().unwrap_or_default(), 0, 0)
            }
            Err(TrySendError::Disconnected(_)) => self.is_closed = true,
            Err(TrySendError::Full(delivery)) => {
                self.queued.fetch_sub(size, Ordering::Relaxed);
                (self.batch, self.marks) = (delivery.batch, delivery.marks);
                return false;
            }
        }
        true
    }
}

impl<S> OutputThread<S> {
    /// Waits until all is written, or until the user `gives_up`. Unless `outbox` has the mark
    /// [`Mark::Finished`], the sink comes back unfinished.
    pub fn join(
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
