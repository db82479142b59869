//! The unwinding of samples. It needs nothing of the [`Tracker`](crate::Tracker) but a [`Job`], so
//! any number of threads can do it.

use std::sync::Arc;

use ringtap_proto::record::RawSample;
use ringtap_proto::{Arch, Cut, Verdict};

use crate::Settings;
use crate::batch::{Batch, Item, Progress, UnnamedSample, Unwound};
use crate::failure::Quota;
use crate::jit::Confirmed;
use crate::system::StackWatcher;
use crate::unwind::{
    Ending, Hollow, Memory, Patience, Scene, Snapshot, StackPage, Trail, Walker, WouldWait,
};

/// A sample that has a place in a [`Batch`], and is still in its ring.
pub struct Job<'a> {
    /// As the kernel took it.
    pub raw: RawSample<'a>,
    /// More of its stack, in the order of their addresses.
    pub pages: Vec<StackPage<&'a [u8]>>,
    /// Once it is unwound: the most that it did not need of those.
    pub hollow: Option<Hollow>,
    pub(crate) sample: UnnamedSample,
    pub(crate) place: usize,
    /// If its process has a jitdump.
    pub(crate) dump: Option<Confirmed>,
}

impl Job<'_> {
    /// Once it is unwound: whether its stack is known to be whole.
    pub fn is_whole(&self) -> bool {
        matches!(self.sample.progress, Progress::Unwound(Unwound { verdict: Verdict::Whole, .. }))
    }
}

/// One thread's means to do [`Job`]s.
pub struct Unwinder {
    walker: Walker,
    watcher: Option<Arc<dyn StackWatcher>>,
    quota: Quota,
    /// The stacks of the jobs that are done and not delivered.
    addresses: Vec<u64>,
    /// How many bytes of its stack the latest job needed, or a huge number if that is not known.
    pub reach: usize,
    /// How many stacks were whole thanks to [`Job::pages`].
    pub completed_by_pages: u64,
}

impl Unwinder {
    /// One that knows no rule yet.
    pub fn new(arch: Arch, settings: &Settings) -> Self {
        Self {
            walker: Walker::new(arch),
            watcher: settings.watcher.clone(),
            quota: Quota::new(settings),
            addresses: Vec::new(),
            reach: usize::MAX,
            completed_by_pages: 0,
        }
    }

    /// Does a job. If that would take long, its stack is copied for the [`Namer`](crate::Namer).
    pub fn unwind(&mut self, job: &mut Job<'_>) {
        let mut addresses = std::mem::take(&mut self.addresses);
        let start = addresses.len();
        let mut trail = Trail::new(&mut addresses, kernel_frames(&job.raw));
        job.sample.kernel_frames = trail.kernel_frames();
        job.sample.progress = match self.walk(job, &mut trail) {
            Ok(ending) => {
                if let (Some(watcher), Some(seam)) = (&self.watcher, &ending.seam) {
                    watcher.watch(job.sample.thread.tid, seam.start().sp);
                }
                Progress::Unwound(Unwound::new(&trail, ending))
            }
            Err(WouldWait) => {
                let mut snapshot = Snapshot::new(&job.raw.user.unwrap_or_default(), &job.pages);
                snapshot.first_try = Some(trail.hash());
                trail.rewind();
                Progress::Deferred(Box::new(snapshot))
            }
        };
        job.sample.addresses = start..addresses.len();
        self.addresses = addresses;
    }

    /// Puts all the jobs that it has done since the last call in their places.
    pub fn deliver<'a>(&mut self, jobs: impl Iterator<Item = Job<'a>>, batch: &mut Batch) {
        let offset = batch.addresses.len();
        batch.addresses.append(&mut self.addresses);
        for Job { mut sample, place, .. } in jobs {
            sample.addresses = offset + sample.addresses.start..offset + sample.addresses.end;
            if let Progress::Deferred(snapshot) = &sample.progress {
                batch.held_bytes += snapshot.size();
            }
            batch.items[place] = Item::Sample(sample);
        }
    }

    fn walk(&mut self, job: &mut Job<'_>, trail: &mut Trail<'_>) -> Result<Ending, WouldWait> {
        let (raw, space, pages) = (&job.raw, &job.sample.space, &job.pages[..]);
        let user = match &raw.user {
            Some(user) => user,
            None if raw.user_chain.get(0).is_some() => {
                return Ok(self.walker.check(space, raw.user_chain, trail).into());
            }
            None if raw.in_kernel => return Ok(Verdict::Whole.into()), // the thread has no user mode
            None => {
                trail.push(raw.ip, space.find(raw.ip));
                return Ok(Verdict::Cut(Cut::StackUnreadable).into());
            }
        };
        let memory = Memory::new(self.walker.arch, user, &pages);
        let scene = Scene { space, memory, jit: None, patience: Patience::None };
        let ending = self.walker.walk(&scene, user, trail)?;
        self.reach = scene.memory.reach();
        // Only the namer reads a jitdump's unwind records, and keeps failures.
        let is_unconfirmed = |it: &Confirmed| trail.has_generated_code && !it.has(trail.hash());
        if job.dump.as_ref().is_some_and(is_unconfirmed)
            || self.quota.claim(ending.verdict).is_some()
        {
            return Err(WouldWait);
        }
        if ending.verdict == Verdict::Whole && scene.memory.has_used_pages() {
            self.completed_by_pages += 1;
            job.hollow = scene.memory.hollow();
        }
        Ok(ending)
    }
}

/// The interrupted instruction, and then a place inside each call that led to it.
fn kernel_frames<'a>(sample: &RawSample<'a>) -> impl Iterator<Item = u64> + 'a {
    let leaf = sample.in_kernel.then(|| sample.kernel_chain.get(0).unwrap_or(sample.ip));
    leaf.into_iter().chain(sample.kernel_chain.iter().skip(1).map(|pc| pc.wrapping_sub(1)))
}
