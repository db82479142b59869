//! What passes from the [`Tracker`](crate::Tracker) to the [`PostProcessor`](crate::PostProcessor).

use std::ops::Range;

use ringtap_proto::{Change, Event, Shared, Thread, Verdict};

use crate::address_space::{AddressSpace, Region};
use crate::jit::{JitFileKind, VerifiedStacks};
use crate::system::GrowingFile;
use crate::unwind::{Callchain, StitchPoint, UserCopy, WalkResult};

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
        self.held_bytes += sample.held_bytes();
        self.items.push(Item::Sample(sample));
    }

    /// Drops events that were added since it had `length` of them, none of which is a sample, and
    /// returns how many. With `keeps_needed`, those on which later names depend are kept.
    pub fn thin_out(&mut self, length: usize, keeps_needed: bool) -> usize {
        let is_needed_for_names = |item: &Item| match item {
            Item::Event(Event::Thread { thread, change, .. }) => {
                thread.is_leader() && *change != Change::Described
            }
            _ => matches!(
                item,
                Item::JitFile { .. } | Item::VerifiedStacks { .. } | Item::Runtime { .. }
            ),
        };
        self.items.extract_if(length.., |item| !(keeps_needed && is_needed_for_names(item))).count()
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
    /// A file that the process writes for profilers. If it `is_complete`, it grows no more.
    JitFile {
        pid: u32,
        kind: JitFileKind,
        file: GrowingFile,
        is_complete: bool,
    },
    /// Where to tell the unwinders which of the process's stacks do not need its jitdump.
    VerifiedStacks {
        pid: u32,
        stacks: VerifiedStacks,
    },
    /// The process has loaded this library of a language runtime.
    Runtime {
        pid: u32,
        library: Region,
    },
    Sample(UnnamedSample),
    /// The place of a sample that is being unwound.
    Reserved,
}

/// Whether a thread comes onto a CPU or leaves it.
#[derive(Clone, Copy)]
pub(crate) enum Switch {
    In,
    Out { preempted: bool },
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
    pub user: UserStack,
}

impl UnnamedSample {
    /// The size of its copy of the stack.
    pub fn held_bytes(&self) -> usize {
        match &self.user {
            UserStack::Unwound(_) => 0,
            UserStack::Deferred(copy) => copy.size(),
        }
    }
}

pub(crate) enum UserStack {
    Unwound(Unwound),
    /// The sample has only the kernel's frames so far. The post-processor will unwind this copy.
    Deferred(Box<UserCopy>),
}

pub(crate) struct Unwound {
    /// Equal for equal addresses in equal mappings.
    pub hash: u64,
    /// If so, its names also depend on the time.
    pub has_generated_code: bool,
    pub verdict: Verdict,
    pub stitch_point: Option<Box<StitchPoint>>,
}

impl Unwound {
    /// For a sample whose frames have yet to be found.
    pub const EMPTY: Self =
        Self { hash: 0, has_generated_code: false, verdict: Verdict::Whole, stitch_point: None };

    pub fn new(
        chain: &Callchain<'_>,
        WalkResult { verdict, stitch_point, .. }: WalkResult,
    ) -> Self {
        let has_generated_code = chain.has_generated_code;
        Self { hash: chain.hash(), has_generated_code, verdict, stitch_point }
    }
}

#[cfg(test)]
mod tests {
    use ringtap_proto::Process;

    use super::*;

    fn thread(tid: u32) -> Shared<Thread> {
        let process = Shared::new(Process { pid: 1, ..Process::default() });
        Shared::new(Thread { tid, name: String::new(), process })
    }

    /// Events go by their times, and the perf map by 0.
    fn thinned_out(keeps_needed: bool) -> (usize, Vec<u64>) {
        use Change::*;
        let changes =
            [(2, Started), (1, Started), (1, Described), (2, Exited), (1, Executed), (1, Exited)];
        let mut batch = Batch::default();
        for ((tid, change), time) in changes.into_iter().zip(1..) {
            batch.push(Event::Thread { time, thread: thread(tid), change });
        }
        batch.items.extend([
            Item::Switch { time: 7, cpu: 0, thread: thread(1), direction: Switch::In },
            Item::JitFile {
                pid: 1,
                kind: JitFileKind::PerfMap,
                file: Box::new(std::io::empty()),
                is_complete: false,
            },
        ]);
        let time = |item: &Item| match item {
            Item::Event(event) => event.time(),
            Item::Switch { time, .. } => *time,
            _ => 0,
        };
        (batch.thin_out(1, keeps_needed), batch.items.iter().map(time).collect())
    }

    #[test]
    fn thinning_drops_only_new_events_and_can_spare_what_names_depend_on() {
        assert_eq!(thinned_out(true), (3, vec![1, 2, 5, 6, 0]));
        assert_eq!(thinned_out(false), (7, vec![1]));
    }
}
