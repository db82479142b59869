//! The unwinding of samples. It needs nothing of the [`Tracker`](crate::Tracker) but a
//! [`Job`], so any number of threads can do it.

use std::sync::Arc;

use ringtap_proto::record::{RawSample, UserState};
use ringtap_proto::{Arch, Cut, Thread, Verdict};

use crate::batch::{Batch, Item, UnnamedSample, Unwound, UserStack};
use crate::blocking::{BlockingMode, WouldBlock};
use crate::failure::FailureQuota;
use crate::jit::VerifiedStacks;
use crate::options::UnwindOptions;
use crate::runtime::cpython::FrameChain;
use crate::stack_snapshot::StackPage;
use crate::system::Inspector;
use crate::unwind::{
    Callchain, GOROUTINE, PreviousStacks, Producer, SkippedRange, StackMemory, UserCopy,
    WalkContext, WalkResult, Walker,
};

/// A sample that has a place in a [`Batch`], and is still in its ring.
pub struct Job<'a> {
    /// As the kernel took it.
    pub raw: RawSample<'a>,
    /// More of its stack, in the order of their addresses.
    pub pages: Vec<StackPage<&'a [u8]>>,
    /// Once it is unwound: the widest range of those pages that it did not need.
    pub skipped_range: Option<SkippedRange>,
    /// The same.
    #[deprecated = "use `skipped_range`"]
    pub hollow: Option<SkippedRange>,
    /// Python's frames, as they were at the sample.
    #[doc(hidden)]
    pub frame_chain: Option<Arc<FrameChain>>,
    pub(crate) sample: UnnamedSample,
    /// Its index in the batch.
    place: usize,
    /// If its process has a jitdump.
    verified_stacks: Option<VerifiedStacks>,
    /// Whether the recorder that made its call chain has said that it failed.
    pub(crate) has_failed_before: bool,
}

impl<'a> Job<'a> {
    /// If the thread runs a goroutine, [`Self::pages`] may start with two words at this address: the
    /// end of the goroutine's stack, and the stack pointer that it has saved, or 0.
    pub const GOROUTINE_ADDRESS: u64 = GOROUTINE;

    /// Keeps a place in `batch` for it.
    #[expect(deprecated)]
    pub(crate) fn new(
        raw: RawSample<'a>,
        sample: UnnamedSample,
        verified_stacks: Option<VerifiedStacks>,
        batch: &mut Batch,
    ) -> Self {
        let place = batch.items.len();
        batch.items.push(Item::Reserved);
        let (pages, skipped_range, hollow, has_failed_before) = Default::default();
        Self {
            raw,
            pages,
            skipped_range,
            hollow,
            frame_chain: None,
            sample,
            place,
            verified_stacks,
            has_failed_before,
        }
    }

    #[expect(deprecated)]
    fn set_skipped_range(&mut self, range: Option<SkippedRange>) {
        (self.skipped_range, self.hollow) = (range, range);
    }

    /// The thread that was sampled.
    pub fn thread(&self) -> &Thread {
        &self.sample.thread
    }

    /// Whether its process has loaded CPython, so that it can use a [`Self::frame_chain`].
    #[doc(hidden)]
    pub fn wants_frame_chain(&self) -> bool {
        self.sample.space.runtime_is_read_at_sample()
    }

    /// Once it is unwound: whether its stack is known to be complete.
    pub fn is_whole(&self) -> bool {
        matches!(self.sample.user, UserStack::Unwound(Unwound { verdict: Verdict::Whole, .. }))
    }
}

/// One thread's means to do [`Job`]s.
pub struct Unwinder {
    walker: Walker,
    previous_stacks: PreviousStacks,
    producer: Producer,
    /// Whether the samples are of an architecture that can be unwound.
    knows_arch: bool,
    stack_watcher: Option<Arc<dyn Inspector>>,
    /// Whether the post-processor can ask language runtimes.
    asks_runtimes: bool,
    failure_quota: FailureQuota,
    /// The stacks of the jobs that are done and not delivered.
    addresses: Vec<u64>,
    /// How many bytes of its stack the latest job needed, or a huge number if that is not known.
    pub reach: usize,
    /// How many stacks were complete thanks to [`Job::pages`].
    pub completed_by_pages: u64,
}

impl Unwinder {
    /// One for a live recording.
    pub fn with_options(arch: Arch, options: &UnwindOptions) -> Self {
        Self {
            walker: Walker::new(arch, options.stepper),
            previous_stacks: PreviousStacks::default(),
            producer: Producer::Live,
            knows_arch: true,
            stack_watcher: options.stack_watcher(),
            asks_runtimes: options.runtime_inspector().is_some(),
            failure_quota: FailureQuota::new(options),
            addresses: Vec::new(),
            reach: usize::MAX,
            completed_by_pages: 0,
        }
    }

    /// One for the samples of a file.
    pub(crate) fn for_file(arch: Arch, knows_arch: bool, producer: Producer) -> Self {
        Self { producer, knows_arch, ..Self::with_options(arch, &UnwindOptions::default()) }
    }

    /// Does a job. If that would take long, its stack is copied for the
    /// [`PostProcessor`](crate::PostProcessor) to unwind.
    pub fn unwind(&mut self, job: &mut Job<'_>) {
        let mut addresses = std::mem::take(&mut self.addresses);
        let start = addresses.len();
        let mut chain = Callchain::new(&mut addresses, self.producer.kernel_frames(&job.raw));
        job.sample.kernel_frames = chain.kernel_frames();
        job.sample.user = match self.add_user_frames(job, &mut chain) {
            Ok(result) => {
                if let (Some(watcher), Some(point)) = (&self.stack_watcher, &result.stitch_point)
                    && job.sample.waking.is_none()
                {
                    watcher.watch_stack(job.sample.thread.tid, point.start.regs.sp);
                }
                UserStack::Unwound(Unwound::new(&chain, result))
            }
            Err(WouldBlock) => {
                let mut copy = UserCopy::new(&job.raw.user.unwrap_or_default(), &job.pages)
                    .with_frame_chain(job.frame_chain.take());
                copy.earlier_hash = Some(chain.hash());
                chain.clear_user_frames();
                UserStack::Deferred(Box::new(copy))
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
            batch.held_bytes += sample.held_bytes();
            batch.items[place] = Item::Sample(sample);
        }
    }

    /// They come from the copy of the stack or from the sample's call chain, whichever gives more.
    fn add_user_frames(
        &mut self,
        job: &mut Job<'_>,
        chain: &mut Callchain<'_>,
    ) -> Result<WalkResult, WouldBlock> {
        if let Some(user) = job.raw.user.filter(|_| self.knows_arch) {
            // The post-processor walks such a stack itself, for the runtime to add its frames.
            let has_runtime = job.frame_chain.is_some() || job.sample.space.runtime_adds_frames();
            if self.asks_runtimes && has_runtime {
                return Err(WouldBlock);
            }
            let result = self.walk(job, &user, chain)?;
            // A live chain is there only for Go's sake. Elsewhere it may lack callers.
            if self.producer == Producer::Live
                || chain.user_addresses().len() >= self.producer.user_frames(&job.raw).count()
            {
                return self.unless_deferred(job, chain, result);
            }
            chain.clear_user_frames();
        }
        let verdict = self.producer.follow(&job.raw, &job.sample.space, &mut self.walker, chain);
        let foreign_stack = job.raw.user.filter(|_| !self.knows_arch);
        Ok(WalkResult::from(match foreign_stack {
            _ if verdict == Verdict::Cut(Cut::NoFramePointer) => verdict,
            Some(UserState { is_32_bit: true, .. }) => Verdict::Cut(Cut::Process32Bit),
            Some(_) => Verdict::Cut(Cut::UnsupportedRule),
            None if job.has_failed_before => Verdict::Cut(Cut::UnsupportedRule),
            None => verdict,
        }))
    }

    fn walk(
        &mut self,
        job: &mut Job<'_>,
        user: &UserState<'_>,
        chain: &mut Callchain<'_>,
    ) -> Result<WalkResult, WouldBlock> {
        let mode = match self.producer {
            Producer::Live => BlockingMode::NonBlocking,
            Producer::Perf { .. } | Producer::Simpleperf => BlockingMode::Blocking,
        };
        let pages = &job.pages[..];
        let memory = StackMemory::new(self.walker.arch(), user, &pages);
        let context = WalkContext { space: &job.sample.space, memory, generated: None, mode };
        let (result, outermost, skipped) =
            self.previous_stacks.with(job.sample.thread.tid, |stack| {
                let result = self.walker.walk(&context, user, stack, chain)?;
                let outermost =
                    stack.outermost_address().filter(|_| result.verdict == Verdict::Whole);
                let has_used_pages = !stack.is_outdated
                    && outermost.is_some_and(|it| !memory.is_in_kernels_copy(it));
                Ok((result, outermost, has_used_pages.then(|| stack.widest_skipped_range(&memory))))
            })?;
        self.reach = outermost.map_or(usize::MAX, |address| memory.offset_of(address));
        let return_addresses = self.producer.user_frames(&job.raw).skip(1);
        if let Some(last) = result.cut_at
            && !job.raw.user_chain.0.is_empty()
            && let Some(verdict) =
                self.walker.follow_goroutine(&context, user, last, return_addresses, chain)
        {
            return Ok(verdict.into());
        }
        if let Some(range) = skipped {
            self.completed_by_pages += 1;
            job.set_skipped_range(range);
        }
        Ok(result)
    }

    /// Only the post-processor has a jitdump's unwind tables, and keeps failures.
    fn unless_deferred(
        &mut self,
        job: &Job<'_>,
        chain: &Callchain<'_>,
        result: WalkResult,
    ) -> Result<WalkResult, WouldBlock> {
        let verified = job.verified_stacks.as_ref().filter(|_| chain.has_generated_code);
        let needs_jitdump = verified.is_some_and(|stacks| !stacks.contains(chain.hash()));
        if needs_jitdump || self.failure_quota.claim(result.verdict).is_some() {
            return Err(WouldBlock);
        }
        Ok(result)
    }
}
