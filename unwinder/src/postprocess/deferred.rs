//! Unwinding the stacks that the unwinders have left, because a table was slow to load or is known
//! only to the post-processor.

use std::sync::Arc;

use ringtap_proto::{Arch, Verdict};

use crate::address_space::AddressSpace;
use crate::batch::Unwound;
use crate::failure::{Failure, FailureQuota};
use crate::generated_code::GeneratedCode;
use crate::options::UnwindOptions;
use crate::system::Inspector;
use crate::unwind::{Callchain, UserCopy, Walker};

pub struct DeferredUnwinder {
    pub walker: Walker,
    stack_watcher: Option<Arc<dyn Inspector>>,
    failure_quota: FailureQuota,
    pub failures: Vec<Failure>,
}

impl DeferredUnwinder {
    pub fn new(arch: Arch, options: &UnwindOptions) -> Self {
        Self {
            walker: Walker::new(arch, options.stepper),
            stack_watcher: options.stack_watcher(),
            failure_quota: FailureQuota::new(options),
            failures: Vec::new(),
        }
    }

    /// Adds the user frames of the thread `tid` to `chain`. `generated` is as of the sample's time.
    pub fn unwind(
        &mut self,
        tid: u32,
        copy: UserCopy,
        space: &AddressSpace,
        generated: Option<&GeneratedCode>,
        mut chain: Callchain<'_>,
    ) -> Unwound {
        let result =
            self.walker.walk_blocking(space, generated, &copy.state(), &copy.pages, &mut chain);
        if let (Some(watcher), Some(point)) = (&self.stack_watcher, &result.stitch_point) {
            watcher.watch_stack(tid, point.start.regs.sp);
        }
        let unwound = Unwound::new(&chain, result);
        if unwound.verdict == Verdict::Whole
            && copy.earlier_hash == Some(unwound.hash)
            && let Some(generated) = generated
        {
            generated.jit.verified_stacks.insert(unwound.hash);
        }
        if let Some(reason) = self.failure_quota.claim(unwound.verdict) {
            let (arch, addresses) = (self.walker.arch(), chain.user_addresses());
            self.failures.push(Failure::new(arch, reason, copy, space.clone(), addresses));
        }
        unwound
    }
}
