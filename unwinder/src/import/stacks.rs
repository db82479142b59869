//! The addresses of a sample: from its call chain, or by unwinding its copy of the stack.

use ringtap_proto::perf_data::Dialect;
use ringtap_proto::record::RawSample;
use ringtap_proto::{Cut, Verdict};

use crate::address_space::{AddressSpace, Region};
use crate::unwind::{Snapshot, Trail, Walker};

pub struct Tracer {
    pub dialect: Dialect,
    /// There is none for an architecture that cannot be unwound.
    pub walker: Option<Walker>,
    /// A chain of this length has been stopped by the kernel.
    pub max_chain: usize,
    /// See [`Entry::Unwinding`](ringtap_proto::perf_data::Entry::Unwinding).
    pub unwinding: (bool, Option<Snapshot>),
}

/// The interrupted instruction, and then a place inside each call that led to it.
fn frames<'a>(
    dialect: Dialect,
    sample: &RawSample<'a>,
    in_kernel: bool,
) -> impl Iterator<Item = u64> + use<'a> {
    let chain = if in_kernel { sample.kernel_chain } else { sample.user_chain };
    let mut callers = chain.addresses().peekable();
    let ip = (sample.in_kernel == in_kernel).then_some(sample.ip);
    // perf's chains are the kernel's. simpleperf has moved its return addresses back already.
    let is_raw = dialect == Dialect::Perf;
    let first = callers.next_if(|&first| is_raw || ip.is_none_or(|ip| ip == first));
    let leaf = ip.filter(|&ip| ip != 0).or(first).or(ip);
    leaf.into_iter().chain(callers.map(move |address| address.wrapping_sub(is_raw.into())))
}

impl Tracer {
    pub fn kernel_frames<'a>(&self, sample: &RawSample<'a>) -> impl Iterator<Item = u64> + use<'a> {
        frames(self.dialect, sample, true)
    }

    /// Those in the sample's call chain.
    pub fn user_frames<'a>(&self, sample: &RawSample<'a>) -> impl Iterator<Item = u64> + use<'a> {
        frames(self.dialect, sample, false)
    }

    /// Adds the program's frames to `trail`. A chain does not say whether it has reached the root,
    /// so it counts as whole unless something shows otherwise.
    pub fn follow(
        &mut self,
        sample: &RawSample<'_>,
        space: &AddressSpace,
        trail: &mut Trail<'_>,
    ) -> Verdict {
        let (has_failed, kept) = &self.unwinding;
        let chain = || frames(self.dialect, sample, false);
        let state = sample.user.or(kept.as_ref().map(Snapshot::state));
        if let (Some(user), Some(walker)) = (&state, &mut self.walker) {
            let verdict = walker.walk_patiently(space, None, user, &[], trail).verdict;
            if trail.user_addresses().len() >= chain().count() {
                return verdict;
            }
            trail.rewind();
        }
        let (mut region, mut length) = (None::<&Region>, sample.kernel_chain.0.len());
        for (depth, address) in chain().enumerate() {
            region =
                region.filter(|it| it.mapping.contains(address)).or_else(|| space.find(address));
            // The kernel follows whatever the frame pointer's register holds.
            if region.is_none() && depth > 0 && self.dialect == Dialect::Perf {
                return Verdict::Cut(Cut::NoFramePointer);
            }
            trail.push(address, region);
            length += 1;
        }
        if self.walker.is_none() && state.is_some_and(|it| it.is_32_bit) {
            Verdict::Cut(Cut::Process32Bit)
        } else if *has_failed || state.is_some() && self.walker.is_none() {
            Verdict::Cut(Cut::UnsupportedRule)
        } else if self.dialect == Dialect::Perf && length == self.max_chain {
            Verdict::Cut(Cut::TooDeep)
        } else {
            Verdict::Whole
        }
    }
}
