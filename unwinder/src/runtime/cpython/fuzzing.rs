//! Reading any bytes as the memory of a Python process.

use ringtap_proto::{Cut, Verdict};

use super::{CodeCache, Interpreter, Layout, MAX_FRAMES, interleave};
use crate::address_space::AddressSpace;
use crate::jit::JitCode;
use crate::registers::UnwindRegs;
use crate::runtime::{MixedStack, NativeStack, SourceFrames};
use crate::unwind::{Callchain, Location, StackFrame, StackMemory};

/// The heap and the C stack both start at address 0. Returns how many frames it has found.
pub fn read_frames(bytes: &[u8]) -> usize {
    let read = &mut |address: u64, size| {
        Some(bytes.get(usize::try_from(address).ok()?..)?.get(..size)?.to_vec())
    };
    let frame = |sp| StackFrame::new(&UnwindRegs::caller(1, sp, 0), Location::new(1, None), 0);
    let frames = &(0..bytes.len() as u64).step_by(256).map(frame).collect::<Vec<_>>();
    let (pages, space, jit) = (&[(0, bytes)][..], &AddressSpace::default(), &JitCode::new(1));
    let (memory, mut found) = (StackMemory::of_pages(&pages), 0);
    for layout in (10..).map_while(Layout::of) {
        let (interpreter, mut codes) =
            (Interpreter { layout, first_link: 0 }, CodeCache::default());
        for state in interpreter.thread_states(read).iter().take(4) {
            let chain = interpreter.chain(1, state, &mut codes, read);
            found += chain.frames.len();
            let frame_chain = Some(&chain);
            let native = NativeStack { frames, lr: 0, memory, space, jit, frame_chain };
            for verdict in [Verdict::Whole, Verdict::Cut(Cut::StackCopyExhausted)] {
                let (addresses, source_frames) = (&mut Vec::new(), &mut SourceFrames::default());
                let chain = &mut Callchain::new(addresses, std::iter::empty());
                interleave(
                    &native,
                    || Some(0..2),
                    &mut MixedStack { chain, source_frames, verdict },
                );
                assert!(addresses.len() <= frames.len() + MAX_FRAMES);
            }
        }
    }
    found
}
