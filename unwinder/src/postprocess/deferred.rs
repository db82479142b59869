//! Unwinding the stacks that the unwinders have left, because a table was slow to load or is known
//! only to the post-processor, or because a language runtime has frames to add.

use std::sync::Arc;

use foldhash::HashSet;
use ringtap_proto::{Arch, SideRecord, Thread, Verdict};

use crate::address_space::AddressSpace;
use crate::batch::Unwound;
use crate::failure::{Failure, FailureQuota};
use crate::generated_code::GeneratedCode;
use crate::options::UnwindOptions;
use crate::registers::UnwindRegs;
use crate::runtime::{MixedStack, NativeStack, SourceFrames};
use crate::stack_snapshot::StackSnapshot;
use crate::system::Inspector;
use crate::unwind::{Callchain, StackFrame, StackMemory, UserCopy, Walker};

pub struct DeferredUnwinder {
    pub walker: Walker,
    stack_watcher: Option<Arc<dyn Inspector>>,
    failure_quota: FailureQuota,
    pub failures: Vec<Failure>,
    pub side_records: Vec<SideRecord>,
    /// Those of the [`SideRecord::RuntimeFramesMissing`] so far.
    told_causes: HashSet<String>,
}

impl DeferredUnwinder {
    pub fn new(arch: Arch, options: &UnwindOptions) -> Self {
        Self {
            walker: Walker::new(arch, options.stepper),
            stack_watcher: options.stack_watcher(),
            failure_quota: FailureQuota::new(options),
            failures: Vec::new(),
            side_records: Vec::new(),
            told_causes: HashSet::default(),
        }
    }

    /// Adds the user frames of `thread` to `chain`. `generated` is as of the sample's time.
    pub fn unwind(
        &mut self,
        thread: &Thread,
        copy: UserCopy,
        space: &AddressSpace,
        mut generated: Option<&mut GeneratedCode>,
        source_frames: &mut SourceFrames,
        mut chain: Callchain<'_>,
    ) -> Unwound {
        let (arch, tid) = (self.walker.arch(), thread.tid);
        let (user, pages) = (copy.state(), &copy.pages[..]);
        let memory = StackMemory::new(arch, &user, &pages);
        let (frames, mut result) =
            self.walker.walk_blocking(space, generated.as_deref(), &user, memory);
        frames.iter().for_each(|frame| chain.push(frame.location()));
        if result.verdict == Verdict::Whole
            && copy.earlier_hash == Some(chain.hash())
            && let Some(generated) = &generated
        {
            generated.jit.verified_stacks.insert(chain.hash());
        }
        let failure = self
            .failure_quota
            .claim(result.verdict)
            .map(|it| (it, chain.user_addresses().to_vec()));

        if let Some(GeneratedCode { jit, runtime: Some(runtime), kind: Some(kind) }) =
            &mut generated
            && kind.adds_frames()
        {
            chain.clear_user_frames();
            source_frames.make_room();
            let mut mixed =
                MixedStack { chain: &mut chain, source_frames, verdict: result.verdict };
            let frame_chain = copy.frame_chain.as_deref();
            let lr = UnwindRegs::sampled(arch, &user).lr;
            let native = NativeStack { frames, lr, memory, space, jit, frame_chain };
            match runtime.add_frames(&native, &mut mixed) {
                Ok(()) => {
                    let can_stitch = kind.unwinds_its_code() && mixed.verdict == result.verdict;
                    result.stitch_point.take_if(|_| !can_stitch);
                    result.verdict = mixed.verdict;
                }
                Err(cause) => {
                    chain.clear_user_frames();
                    frames.iter().for_each(|frame| chain.push(frame.location()));
                    if self.told_causes.insert(cause.clone()) {
                        let (pid, runtime) = (thread.process.pid, kind.name().to_owned());
                        self.side_records.push(SideRecord::RuntimeFramesMissing {
                            pid,
                            runtime,
                            cause,
                        });
                    }
                }
            }
        }

        if let (Some(watcher), Some(point)) = (&self.stack_watcher, &result.stitch_point) {
            watcher.watch_stack(tid, point.start.regs.sp);
        }
        if let Some((reason, addresses)) = failure {
            self.failures.push(Failure::new(arch, reason, copy, space.clone(), &addresses));
        }
        Unwound::new(&chain, result)
    }
}

/// The addresses of the outer `frames` that a `snapshot` adds to a stack, with those of its runtime.
pub fn outer_addresses(
    frames: &[StackFrame],
    snapshot: &StackSnapshot,
    space: &AddressSpace,
    generated: Option<&mut GeneratedCode>,
    source_frames: &mut SourceFrames,
) -> Option<Vec<u64>> {
    if let Some(GeneratedCode { jit, runtime: Some(runtime), kind: Some(kind) }) = generated
        && kind.unwinds_its_code()
    {
        let (mut addresses, pages) = (Vec::new(), &snapshot.pages[..]);
        let memory = StackMemory::of_pages(&pages);
        let chain = &mut Callchain::new(&mut addresses, std::iter::empty());
        let mut mixed = MixedStack { chain, source_frames, verdict: Verdict::Whole };
        let native = NativeStack { frames, lr: 0, memory, space, jit, frame_chain: None };
        if runtime.add_frames(&native, &mut mixed).is_ok() {
            return (mixed.verdict == Verdict::Whole).then_some(addresses);
        }
    }
    Some(frames.iter().map(|frame| frame.address).collect())
}
