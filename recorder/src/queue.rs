//! The bounded queue that carries batches from the draining thread to the output thread.
//!
//! The draining thread must never wait, or the rings would overflow. So while the queue is full, the
//! [`Producer`] sheds samples, and reports their number with the next batch that it can send.

use std::mem::{replace, take};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crossbeam_channel::{Receiver, Select, Sender, bounded};
use ringtap_proto::{Loss, SideRecord};
use ringtap_unwinder::Batch;

use crate::rings::RingKind;
use crate::sink::Mark;

/// A batch is sent as soon as it holds this many bytes.
const BATCH_SIZE: usize = 128 << 10;

/// One entry of the queue.
pub struct Message {
    pub batch: Batch,
    /// This message and the earlier ones hold every event up to this time.
    pub time: u64,
    pub marks: Vec<Mark>,
    /// What was dropped since the last message, because the queue was full or it was undecodable.
    pub losses: Vec<Loss>,
    pub side_records: Vec<SideRecord>,
}

/// What the consumer tells the producer.
#[derive(Default)]
struct Status {
    /// The total [`cost`] of the batches in the channel.
    queued_bytes: AtomicUsize,
    is_closed: AtomicBool,
}

/// The bytes that a batch counts for. A small one may still hold the allocation of its earlier use.
fn cost(batch: &Batch) -> usize {
    batch.size().max(BATCH_SIZE)
}

/// Makes a queue that counts as full once it holds `max_bytes`. A limit on the number of batches
/// would not be enough, because one with copied stacks can take megabytes.
pub fn queue(max_bytes: usize) -> (Producer, Consumer) {
    let capacity = max_bytes.div_ceil(BATCH_SIZE);
    let (sender, receiver) = bounded(capacity);
    // Besides those in the channel, each end holds one batch.
    let (recycler, recycled) = bounded(capacity + 2);
    let status = Arc::<Status>::default();
    let producer = Producer {
        sender,
        recycled,
        status: Arc::clone(&status),
        max_bytes,
        batch: Batch::default(),
        marks: Vec::new(),
        side_records: Vec::new(),
        is_stalled: false,
        accepts_samples: true,
        shed_samples: 0,
        dropped_side_band: 0,
        undecodable_samples: 0,
        undecodable_side_band: 0,
    };
    (producer, Consumer { receiver, recycler, status })
}

/// The draining thread's end of the queue. None of its methods blocks.
pub struct Producer {
    sender: Sender<Message>,
    /// Emptied batches. Growing a new one could wait for an allocator lock that the consumer holds.
    recycled: Receiver<Batch>,
    status: Arc<Status>,
    max_bytes: usize,
    /// The contents of the next message.
    batch: Batch,
    marks: Vec<Mark>,
    side_records: Vec<SideRecord>,
    /// Whether the last attempt to send found the queue full.
    is_stalled: bool,
    accepts_samples: bool,
    shed_samples: u64,
    dropped_side_band: u64,
    undecodable_samples: u64,
    undecodable_side_band: u64,
}

impl Producer {
    /// The batch that is being filled. Call [`Self::admit_sample`] before adding a sample to it.
    pub fn batch(&mut self) -> &mut Batch {
        &mut self.batch
    }

    /// Adds a mark to the next message.
    pub fn mark(&mut self, mark: Mark) {
        self.marks.push(mark);
    }

    /// Adds side records to the next message.
    pub fn add_side_records(&mut self, records: Vec<SideRecord>) {
        self.side_records.extend(records);
    }

    /// Counts a record from a ring of this `kind` that could not be decoded.
    pub fn count_undecodable(&mut self, kind: RingKind) {
        match kind {
            RingKind::Samples => self.undecodable_samples += 1,
            RingKind::SideBand => self.undecodable_side_band += 1,
        }
    }

    /// Whether a mark is waiting to be sent.
    pub fn has_marks(&self) -> bool {
        !self.marks.is_empty()
    }

    /// Whether the consumer has been dropped.
    pub fn is_closed(&self) -> bool {
        self.status.is_closed.load(Relaxed)
    }

    /// Sends the batch if it is full. If the queue is full too, samples are shed until the next call.
    pub fn send_if_full(&mut self, time: u64) {
        self.accepts_samples = self.batch.size() < BATCH_SIZE || self.try_send(time);
    }

    /// Sends the batch, unless an earlier one still waits. Small batches would then only fill the queue.
    pub fn send_if_idle(&mut self, time: u64) {
        if self.sender.is_empty() {
            self.try_send(time);
        }
    }

    /// Returns whether a sample may be added to the batch. If not, it is counted as shed.
    pub fn admit_sample(&mut self) -> bool {
        self.shed_samples += u64::from(!self.accepts_samples);
        self.accepts_samples
    }

    /// Lets `add` put events other than samples into the batch.
    ///
    /// `add` always runs, so that the process table misses no mapping. But to bound memory during a
    /// long stall, its events are dropped and counted: at first only those that later symbol names
    /// do not depend on, and in the end all.
    pub fn add_side_band(&mut self, add: impl FnOnce(&mut Batch)) {
        let (length, size) = (self.batch.length(), self.batch.size());
        add(&mut self.batch);
        if self.is_stalled && size >= BATCH_SIZE + self.max_bytes / 4 {
            let keep_essential = size < BATCH_SIZE + self.max_bytes;
            self.dropped_side_band += self.batch.thin_out(length, keep_essential) as u64;
        }
    }

    /// Sends the batch, which must hold every event up to `time`. Returns false if the queue is full.
    pub fn try_send(&mut self, time: u64) -> bool {
        let is_full =
            self.sender.is_full() || self.status.queued_bytes.load(Relaxed) >= self.max_bytes;
        self.is_stalled = is_full && !self.is_closed();
        if self.is_stalled {
            return false;
        }
        let losses = self.take_losses();
        let batch = replace(&mut self.batch, self.recycled.try_recv().unwrap_or_default());
        self.status.queued_bytes.fetch_add(cost(&batch), Relaxed);
        let (marks, side_records) = (take(&mut self.marks), take(&mut self.side_records));
        // There is no other producer to fill the channel, so this fails only if the queue is closed.
        let _ = self.sender.try_send(Message { batch, time, marks, losses, side_records });
        true
    }

    /// Takes the counted losses, and adds a side record for each reason that [`Loss`] lacks.
    fn take_losses(&mut self) -> Vec<Loss> {
        let (shed, dropped) = (take(&mut self.shed_samples), take(&mut self.dropped_side_band));
        let samples = take(&mut self.undecodable_samples);
        let side_band = take(&mut self.undecodable_side_band);
        if dropped > 0 {
            self.side_records.push(SideRecord::SideBandShed { count: dropped });
        }
        if samples + side_band > 0 {
            self.side_records.push(SideRecord::Undecodable { samples, side_band });
        }
        let losses = [Loss::Shed(shed + samples), Loss::SideBand(dropped + side_band)];
        losses.into_iter().filter(|it| !matches!(it, Loss::Shed(0) | Loss::SideBand(0))).collect()
    }
}

/// The output thread's end of the queue.
pub struct Consumer {
    receiver: Receiver<Message>,
    recycler: Sender<Batch>,
    status: Arc<Status>,
}

impl Consumer {
    /// Waits for the next message. Returns `None` once the producer is gone and the queue is empty.
    pub fn receive(&self) -> Option<Message> {
        // `recv` would spin and yield before it sleeps, and the next batch is milliseconds away.
        let mut select = Select::new();
        select.recv(&self.receiver);
        let message = select.select().recv(&self.receiver).ok()?;
        self.status.queued_bytes.fetch_sub(cost(&message.batch), Relaxed);
        Some(message)
    }

    /// Hands an emptied batch back to the producer, which will reuse its allocations.
    pub fn recycle(&self, batch: Batch) {
        let _ = self.recycler.try_send(batch);
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.status.is_closed.store(true, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use ringtap_proto::Event;

    use super::*;

    const MAX_BYTES: usize = 8 * BATCH_SIZE;
    const EVENT: Event = Event::Loss { time: 0, cpu: 0, loss: Loss::Throttled };

    /// Sends batches of `size` bytes until the queue is full, and returns how many it accepted.
    fn fill(producer: &mut Producer, size: usize) -> usize {
        let sends = |_: &usize| {
            while producer.batch().size() < size {
                producer.batch().push(EVENT);
            }
            producer.try_send(0)
        };
        (0..100).take_while(sends).count()
    }

    #[test]
    fn the_queue_is_bounded_in_bytes() {
        for (size, expected) in [(0, 8), (MAX_BYTES / 2, 2), (2 * MAX_BYTES, 1)] {
            let (mut producer, consumer) = queue(MAX_BYTES);
            assert_eq!(fill(&mut producer, size), expected, "of {size} bytes");
            consumer.receive();
            assert_eq!(fill(&mut producer, size), 1, "of {size} bytes, after one was taken");
        }
    }

    #[test]
    fn what_a_stall_loses_is_reported_once() {
        let (mut producer, consumer) = queue(MAX_BYTES);
        fill(&mut producer, 2 * MAX_BYTES);
        producer.mark(Mark::Snapshot);
        producer.send_if_full(0);
        assert!(!producer.admit_sample() && !producer.admit_sample());
        producer.add_side_band(|batch| batch.push(EVENT));

        consumer.receive();
        producer.send_if_full(0);
        assert!(producer.admit_sample());
        let late = consumer.receive().unwrap();
        assert_eq!(late.losses, [Loss::Shed(2), Loss::SideBand(1)]);
        assert_eq!(late.side_records, [SideRecord::SideBandShed { count: 1 }]);
        assert_eq!(late.marks, [Mark::Snapshot]);
        assert!(producer.try_send(0));
        assert_eq!(consumer.receive().unwrap().losses, []);
    }

    #[test]
    fn early_batches_do_not_pile_up_behind_a_busy_consumer() {
        let (mut producer, consumer) = queue(MAX_BYTES);
        for time in 1..=20 {
            producer.batch().push(EVENT);
            producer.send_if_idle(time);
        }
        assert_eq!(consumer.receive().unwrap().time, 1);
        producer.send_if_idle(21);
        let second = consumer.receive().unwrap();
        assert_eq!((second.time, second.batch.length()), (21, 19));
    }

    #[test]
    fn undecodable_records_are_lost_for_that_reason() {
        let (mut producer, consumer) = queue(MAX_BYTES);
        for kind in [RingKind::Samples, RingKind::Samples, RingKind::SideBand] {
            producer.count_undecodable(kind);
        }
        assert!(producer.try_send(0));
        let message = consumer.receive().unwrap();
        assert_eq!(message.losses, [Loss::Shed(2), Loss::SideBand(1)]);
        assert_eq!(message.side_records, [SideRecord::Undecodable { samples: 2, side_band: 1 }]);
    }

    #[test]
    fn a_full_queue_notices_that_its_consumer_has_stopped() {
        let (mut producer, consumer) = queue(MAX_BYTES);
        fill(&mut producer, MAX_BYTES);
        assert!(!producer.is_closed());
        drop(consumer);
        assert!(producer.is_closed() && producer.try_send(0));
    }
}
