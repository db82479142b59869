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
    pub(crate) snapshot_bytes: usize,
}

impl Batch {
    /// Adds an event that needs no naming.
    pub fn push(&mut self, event: Event) {
        self.items.push(Item::Event(event));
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
        size_of_val(&self.items[..]) + size_of_val(&self.addresses[..]) + self.snapshot_bytes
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
