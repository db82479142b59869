//! The second thread, which does all that is slow: symbols, compression and the disk.

use std::io;
use std::mem::{replace, take};
use std::ops::ControlFlow;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, TryRecvError, channel};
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
    queue: Sender<Delivery>,
    /// Emptied batches. Allocating new ones could wait for a lock that the other thread holds.
    spares: Receiver<Batch>,
    /// The [`cost`] of each batch that the other thread has taken from the queue.
    taken: Receiver<usize>,
    /// That of the batches in the queue. It takes no more once that has reached `memory`.
    queued: usize,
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

/// A batch of copied stacks can be large, and an empty one keeps the room of its earlier use.
fn cost(batch: &Batch) -> usize {
    batch.size().max(BATCH_SIZE)
}

/// The running thread.
pub struct OutputThread<S>(Receiver<io::Result<S>>);

/// `memory` bounds what waits in the queue.
pub fn start<S: Sink>(
    mut namer: Namer,
    mut sink: S,
    memory: usize,
) -> Result<(Outbox, OutputThread<S>), Error> {
    let (outbox, deliveries, give_back) = queue(memory);
    let (report, result) = channel();
    let thread = std::thread::Builder::new().name("ringtap-output".to_owned());
    let spawned = thread.spawn(move || {
        let written = serve(&mut namer, &mut sink, deliveries, give_back);
        let _ = report.send(written.map(|()| sink));
    });
    spawned.map_err(Error::system("start a thread"))?;
    Ok((outbox, OutputThread(result)))
}

/// Both ends of the queue, and the way back for emptied batches.
fn queue(memory: usize) -> (Outbox, impl Iterator<Item = Delivery>, Sender<Batch>) {
    let ((queue, deliveries), (give_back, spares), (tell, taken)) =
        (channel(), channel(), channel());
    let outbox = Outbox {
        batch: Batch::default(),
        marks: Vec::new(),
        queue,
        spares,
        taken,
        queued: 0,
        memory,
        is_stalled: false,
        has_room: true,
        shed: 0,
        dropped: 0,
        is_closed: false,
    };
    (outbox, deliveries.into_iter().inspect(move |it| _ = tell.send(cost(&it.batch))), give_back)
}

fn serve(
    namer: &mut Namer,
    sink: &mut impl Sink,
    deliveries: impl Iterator<Item = Delivery>,
    give_back: Sender<Batch>,
) -> io::Result<()> {
    for Delivery { mut batch, losses, time, marks } in deliveries {
        for loss in losses.into_iter().flatten() {
            batch.push(Event::Loss { time, cpu: 0, loss });
        }
        let has_ended = marks.contains(&Mark::Finished);
        namer.take(&mut batch, time, has_ended);
        let _ = give_back.send(batch);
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
        self.is_closed = loop {
            match self.taken.try_recv() {
                Ok(cost) => self.queued -= cost,
                Err(error) => break error == TryRecvError::Disconnected,
            }
        };
        self.is_stalled = self.queued >= self.memory && !self.is_closed;
        if self.is_stalled {
            return false;
        }
        let batch = replace(&mut self.batch, self.spares.try_recv().unwrap_or_default());
        let (shed, dropped) = (take(&mut self.shed), take(&mut self.dropped));
        let losses = [
            (shed > 0).then_some(Loss::Shed(shed)),
            (dropped > 0).then_some(Loss::SideBand(dropped)),
        ];
        self.queued += cost(&batch);
        let delivery = Delivery { batch, losses, time, marks: take(&mut self.marks) };
        self.is_closed |= self.queue.send(delivery).is_err();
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

#[cfg(test)]
mod tests {
    use super::*;

    const MEMORY: usize = 8 * BATCH_SIZE;
    const EVENT: Event = Event::Loss { time: 0, cpu: 0, loss: Loss::Throttled };

    /// Sends batches of `size` bytes until the queue is full, and tells how many it took.
    fn fill(outbox: &mut Outbox, size: usize) -> usize {
        let sends = |_: &usize| {
            while outbox.batch.size() < size {
                outbox.batch.push(EVENT);
            }
            outbox.send(0)
        };
        (0..100).take_while(sends).count()
    }

    #[test]
    fn the_queue_is_bounded_in_bytes() {
        for (size, expected) in [(0, 8), (MEMORY / 2, 2), (2 * MEMORY, 1)] {
            let (mut outbox, mut deliveries, _) = queue(MEMORY);
            assert_eq!(fill(&mut outbox, size), expected, "of {size} bytes");
            deliveries.next();
            assert_eq!(fill(&mut outbox, size), 1, "of {size} bytes, after one was taken");
        }
    }

    #[test]
    fn what_a_stall_costs_is_reported_once() {
        let (mut outbox, mut deliveries, _) = queue(MEMORY);
        fill(&mut outbox, 2 * MEMORY);
        outbox.marks.push(Mark::Snapshot);
        outbox.make_room(0);
        assert!(!outbox.admit() && !outbox.admit());
        outbox.add(|batch| batch.push(EVENT));

        deliveries.next();
        outbox.make_room(0);
        assert!(outbox.admit());
        let late = deliveries.next().unwrap();
        assert_eq!(late.losses, [Some(Loss::Shed(2)), Some(Loss::SideBand(1))]);
        assert_eq!(late.marks, [Mark::Snapshot]);
        assert!(outbox.send(0));
        assert_eq!(deliveries.next().unwrap().losses, [None, None]);
    }

    #[test]
    fn a_full_queue_notices_that_its_reader_has_stopped() {
        let (mut outbox, deliveries, _) = queue(MEMORY);
        fill(&mut outbox, MEMORY);
        assert!(!outbox.is_closed);
        drop(deliveries);
        assert!(outbox.send(0) && outbox.is_closed);
    }
}
