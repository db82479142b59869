//! What ended a thread's sleep.

use std::sync::LazyLock;

use crate::{Event, EventType, Process, Sample, Shared, SideRecord, Stack, Thread};

/// The moment at which a sleeping thread was made runnable: [`SideRecord::Wakeup`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Wakeup {
    /// The time, in monotonic nanoseconds. From then on, the thread only waited for a CPU.
    pub time: u64,
    /// The thread that woke it, or `None` if an interrupt did, such as a timer's.
    pub waker: Option<Shared<Thread>>,
    /// The waker's stack. That of an interrupt has only kernel frames.
    pub stack: Shared<Stack>,
}

/// A file holds its wakers as a second profile, wrapped so that other readers pass over it. Each
/// wakeup is one of its samples, and an interrupt is its thread 0.
impl Wakeup {
    /// See the fields for the arguments.
    pub fn new(time: u64, waker: Option<Shared<Thread>>, stack: Shared<Stack>) -> Self {
        Self { time, waker, stack }
    }

    /// The only event of the wakers' profile.
    pub(crate) fn event_type() -> EventType {
        EventType::imported("sched:sched_waking", "count")
    }

    pub(crate) fn to_sample(&self) -> Sample {
        static INTERRUPT: LazyLock<Shared<Thread>> = LazyLock::new(|| {
            let process = Shared::new(Process::default());
            Shared::new(Thread { tid: 0, name: String::new(), process })
        });
        let thread = self.waker.as_ref().unwrap_or(&INTERRUPT).clone();
        Sample::new(self.time, 0, 0, 1, thread, self.stack.clone())
    }
}

/// Two are equal if they point to the same thread and stack.
impl PartialEq for Wakeup {
    fn eq(&self, other: &Self) -> bool {
        let key = |it: &Self| (it.time, it.waker.as_ref().map(Shared::id), it.stack.id());
        key(self) == key(other)
    }
}

impl Eq for Wakeup {}

/// Holds a wakeup that a reader has met until the sample that it belongs to has been read.
#[derive(Default)]
pub(crate) struct WakeupSlot {
    waiting: Option<Wakeup>,
    of_last_event: Option<Wakeup>,
}

impl WakeupSlot {
    /// Takes an event of the wakers' profile.
    pub fn add(&mut self, event: Event) {
        if let Event::Sample(Sample { time, thread, stack, .. }) = event {
            self.waiting = Some(Wakeup::new(time, (thread.tid != 0).then_some(thread), stack));
        }
    }

    /// Sees each event that the reader returns.
    pub fn follow(&mut self, event: &Event) {
        self.of_last_event = match event {
            Event::Sample(sample) => self.waiting.take().filter(|_| sample.off_cpu.is_some()),
            _ => None,
        };
    }

    pub fn take_side_records(&mut self) -> Vec<SideRecord> {
        self.of_last_event.take().map_or_else(Vec::new, |it| vec![SideRecord::Wakeup(it)])
    }
}
