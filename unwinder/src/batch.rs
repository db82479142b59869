//! What passes from the [`Tracker`](crate::Tracker) to the [`Namer`](crate::Namer).

use std::ops::Range;

use ringtap_proto::{Change, Event, Shared, Thread, Verdict};

use crate::address_space::{AddressSpace, Region};
use crate::jit::{Confirmed, Note};
use crate::off_cpu::Switch;
use crate::system::GrowingFile;
use crate::unwind::{Ending, Seam, Snapshot, Trail};

/// Events in time order, whose samples have no names yet.
#[derive(Default)]
pub struct Batch {
    pub(crate) items: Vec<Item>,
    /// The stacks of all samples, one after another.
    pub(crate) addresses: Vec<u64>,
    /// What its samples keep alive elsewhere: copies of stacks, and outdated mappings.
    pub(crate) held_bytes: usize,
}

impl Batch {
    /// Adds an event that needs no naming.
    pub fn push(&mut self, event: Event) {
        self.items.push(Item::Event(event));
    }

    /// Adds a sample whose addresses it has already.
    pub(crate) fn push_sample(&mut self, sample: UnnamedSample) {
        if let Progress::Deferred(snapshot) = &sample.progress {
            self.held_bytes += snapshot.size();
        }
        self.items.push(Item::Sample(sample));
    }

    /// Drops events that were added since it had `length` of them, none of which is a sample, and
    /// returns how many. If it `spares` any, those are the ones on which later names depend.
    pub fn thin_out(&mut self, length: usize, spares: bool) -> usize {
        let is_vital = |item: &Item| match item {
            Item::Event(Event::Thread { thread, change, .. }) => {
                thread.is_leader() && *change != Change::Described
            }
            _ => matches!(item, Item::Note { .. } | Item::Dump { .. } | Item::Art { .. }),
        };
        self.items.extract_if(length.., |item| !(spares && is_vital(item))).count()
    }

    /// How many events it holds.
    pub fn length(&self) -> usize {
        self.items.len()
    }

    /// About how much memory it holds.
    pub fn size(&self) -> usize {
        size_of_val(&self.items[..]) + size_of_val(&self.addresses[..]) + self.held_bytes
    }
}

pub(crate) enum Item {
    Event(Event),
    Switch {
        time: u64,
        cpu: u32,
        thread: Shared<Thread>,
        direction: Switch,
    },
    /// A file that the process writes for profilers.
    Note {
        pid: u32,
        note: Note,
        file: GrowingFile,
    },
    /// The process has a jitdump.
    Dump {
        pid: u32,
        confirmed: Confirmed,
    },
    /// The process has Android's runtime.
    Art {
        pid: u32,
        libart: Region,
    },
    Sample(UnnamedSample),
    /// For the sample of a [`Job`](crate::Job).
    Reserved,
}

pub(crate) struct UnnamedSample {
    pub time: u64,
    pub cpu: u32,
    pub event: usize,
    pub period: u64,
    pub thread: Shared<Thread>,
    /// The mappings as they were at `time`.
    pub space: AddressSpace,
    /// Its place in [`Batch::addresses`].
    pub addresses: Range<usize>,
    pub kernel_frames: usize,
    pub progress: Progress,
}

pub(crate) enum Progress {
    Unwound(Unwound),
    /// Only the kernel's frames are there: the rest is left to the [`Namer`](crate::Namer).
    Deferred(Box<Snapshot>),
}

pub(crate) struct Unwound {
    /// Equal for equal addresses in equal mappings.
    pub hash: u64,
    /// If so, its names also depend on the time.
    pub has_generated_code: bool,
    pub verdict: Verdict,
    pub seam: Option<Box<Seam>>,
}

impl Unwound {
    pub fn new(trail: &Trail<'_>, Ending { verdict, seam }: Ending) -> Self {
        Self {
            hash: trail.hash(),
            has_generated_code: trail.has_generated_code,
            verdict,
            seam: seam.map(Box::new),
        }
    }
}

#[cfg(test)]
mod tests {
    use ringtap_proto::Process;

    use super::*;
    use crate::jit::Note;

    fn thread(tid: u32) -> Shared<Thread> {
        let process = Shared::new(Process { pid: 1, ..Process::default() });
        Shared::new(Thread { tid, name: String::new(), process })
    }

    /// Events go by their times, and the note by 0.
    fn thinned_out(spares: bool) -> (usize, Vec<u64>) {
        use Change::*;
        let changes =
            [(2, Started), (1, Started), (1, Described), (2, Exited), (1, Executed), (1, Exited)];
        let mut batch = Batch::default();
        for ((tid, change), time) in changes.into_iter().zip(1..) {
            batch.push(Event::Thread { time, thread: thread(tid), change });
        }
        batch.items.extend([
            Item::Switch { time: 7, cpu: 0, thread: thread(1), direction: Switch::In },
            Item::Note { pid: 1, note: Note::PerfMap, file: Box::new(std::io::empty()) },
        ]);
        let time = |item: &Item| match item {
            Item::Event(event) => event.time(),
            Item::Switch { time, .. } => *time,
            _ => 0,
        };
        (batch.thin_out(1, spares), batch.items.iter().map(time).collect())
    }

    #[test]
    fn thinning_drops_only_new_events_and_can_spare_what_names_depend_on() {
        assert_eq!(thinned_out(true), (3, vec![1, 2, 5, 6, 0]));
        assert_eq!(thinned_out(false), (7, vec![1]));
    }
}
