//! The call chain that a sample comes with: the kernel's frames, and the user frames that the kernel
//! or another recorder has found.

use ringtap_proto::record::RawSample;
use ringtap_proto::{Cut, Verdict};

use super::callchain::Callchain;
use super::stack_frame::Location;
use super::walker::Walker;
use crate::address_space::{AddressSpace, Region};

/// Where samples come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Producer {
    /// The running kernel.
    Live,
    /// A file of perf's, in which a chain of `max_chain` frames has been stopped by the kernel.
    Perf { max_chain: usize },
    /// A file of simpleperf's, whose chains it may have unwound itself.
    Simpleperf,
}

impl Producer {
    pub fn kernel_frames<'a>(self, sample: &RawSample<'a>) -> impl Iterator<Item = u64> + use<'a> {
        self.frames(sample, true)
    }

    pub fn user_frames<'a>(self, sample: &RawSample<'a>) -> impl Iterator<Item = u64> + use<'a> {
        self.frames(sample, false)
    }

    /// The interrupted instruction, and then a place inside each call that led to it.
    fn frames<'a>(
        self,
        sample: &RawSample<'a>,
        in_kernel: bool,
    ) -> impl Iterator<Item = u64> + use<'a> {
        let chain = if in_kernel { sample.kernel_chain } else { sample.user_chain };
        let mut callers = chain.addresses().peekable();
        let ip = (sample.in_kernel == in_kernel).then_some(sample.ip);
        // simpleperf has moved its return addresses back already.
        let is_kernels = self != Self::Simpleperf;
        let first = callers.next_if(|&first| is_kernels || ip.is_none_or(|ip| ip == first));
        let leaf = ip.filter(|&ip| ip != 0).or(first).or(ip);
        leaf.into_iter().chain(callers.map(move |address| address.wrapping_sub(is_kernels.into())))
    }

    /// Adds the sample's user frames to `chain`, as far as they stay in code.
    ///
    /// A chain does not say whether it has reached the root. A live one counts as complete only if
    /// the unwind tables say so. One from a file, whose modules may not be at hand, counts as
    /// complete unless something shows otherwise.
    pub fn follow(
        self,
        sample: &RawSample<'_>,
        space: &AddressSpace,
        walker: &mut Walker,
        chain: &mut Callchain<'_>,
    ) -> Verdict {
        let (mut last, mut has_left_code) = (None::<(&Region, u64)>, false);
        for (depth, address) in self.user_frames(sample).enumerate() {
            let same_region = last.map(|it| it.0).filter(|it| it.mapping.contains(address));
            let region = same_region.or_else(|| space.find(address));
            // The kernel follows whatever the frame pointer's register holds.
            if region.is_none() && depth > 0 && self != Self::Simpleperf {
                has_left_code = true;
                break;
            }
            chain.push(Location::new(address, region));
            last = region.map(|region| (region, address));
        }
        let depth = chain.user_addresses().len();
        let is_entering_kernel =
            space.regions().next().is_some() && (1..=2).contains(&sample.kernel_chain.0.len());
        match (self, last) {
            // An NMI that comes while a system call is being entered gets no user registers. A thread
            // that has none because it is exiting, or in `execve`, is deep in the kernel.
            (Self::Live, _) if depth == 0 && is_entering_kernel => {
                Verdict::Cut(Cut::StackUnreadable)
            }
            (Self::Live, _) if depth == 0 => Verdict::Whole, // the thread has no user mode
            (Self::Live, _) if sample.user_chain.0.is_empty() => Verdict::Cut(Cut::StackUnreadable),
            (Self::Live, None) => Verdict::Cut(Cut::UnmappedAddress),
            (Self::Live, Some((region, at))) if walker.is_root(region, at, depth == 1) => {
                Verdict::Whole
            }
            (Self::Live, Some(_)) => Verdict::Cut(Cut::NoFramePointer),
            (Self::Perf { .. }, _) if has_left_code => Verdict::Cut(Cut::NoFramePointer),
            (Self::Perf { max_chain }, _) if sample.kernel_chain.0.len() + depth == max_chain => {
                Verdict::Cut(Cut::TooDeep)
            }
            (Self::Perf { .. } | Self::Simpleperf, _) => Verdict::Whole,
        }
    }
}
