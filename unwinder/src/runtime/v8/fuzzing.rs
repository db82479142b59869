//! Any bytes, taken as V8's heap, its code and a stack at once.

use std::sync::Arc;

use bytes::Bytes;
use ringtap_proto::record::Mmap;
use ringtap_proto::{Arch, Verdict};

use super::heap::Heap;
use super::layout::{Layout, Types};
use super::process::FrameReader;
use crate::address_space::{AddressSpace, Region};
use crate::jit::JitCode;
use crate::module::{Content, Module};
use crate::registers::UnwindRegs;
use crate::runtime::{MixedStack, NativeStack, ProcessMemory, SourceFrames};
use crate::system::Inspector;
use crate::unwind::{Callchain, Location, StackFrame, StackMemory};

/// The address of the bytes.
const START: u64 = 0x10000;
/// A frame is tried at each multiple of this.
const STRIDE: usize = 128;

const TYPES: Types = Types {
    bytecode_array: 128,
    code: 129,
    debug_info: 130,
    feedback_vector: 131,
    instruction_stream: None,
    interpreter_data: 133,
    scope_info: 134,
    script: 135,
    shared: 136,
    shared_wrapper: None,
};
const OLDEST: Layout = Layout {
    arch: Arch::X86_64,
    types: TYPES,
    closure_shared: 24,
    shared_name_or_scope_info: 16,
    shared_script: 32,
    scope_info_first_local: 32,
    first_instruction: 128,
    code_data: 16,
    code_flags: 48,
    code_size: 40,
    baseline_kind: 11,
};
const NEWEST: Layout = Layout {
    arch: Arch::Arm64,
    types: Types { instruction_stream: Some(132), shared_wrapper: Some(137), ..TYPES },
    closure_shared: 32,
    shared_name_or_scope_info: 24,
    shared_script: 40,
    scope_info_first_local: 48,
    first_instruction: 32,
    code_data: 8,
    code_flags: 52,
    code_size: 56,
    baseline_kind: 10,
};

struct Process {
    bytes: Vec<u8>,
    now: u64,
}

impl Inspector for Process {
    fn now(&self) -> u64 {
        self.now
    }

    fn read(&self, _: u32, address: u64, size: usize) -> Option<Vec<u8>> {
        Some(
            self.bytes
                .get(usize::try_from(address.checked_sub(START)?).ok()?..)?
                .get(..size)?
                .to_vec(),
        )
    }

    fn mapping_at(&self, _: u32, _: u64) -> Option<(Mmap<'static>, Option<Bytes>)> {
        None
    }
}

fn memory_at(now: u64, bytes: &[u8]) -> ProcessMemory {
    ProcessMemory { pid: 1, inspector: Arc::new(Process { bytes: bytes.to_vec(), now }) }
}

/// Returns how many frames have got a function with a script.
pub fn name_frames(bytes: &[u8]) -> usize {
    let addresses = START..START + bytes.len() as u64;
    let module = Arc::new(Module::new("//anon".to_owned(), Content::Generated(None)));
    let (region, mut space) =
        (Region::at(&module, addresses.clone(), 0, START), AddressSpace::default());
    space.insert(region.clone());
    let frames = addresses.step_by(STRIDE).take(256).zip(0..).map(|(fp, index)| {
        let regs = UnwindRegs::caller(fp + 40, fp - 64, fp);
        let regs = UnwindRegs { is_interrupted: index % 3 == 0, ..regs };
        StackFrame::new(&regs, Location::new(regs.address(), Some(&region)), 0)
    });
    let (frames, jit, pages) =
        (&frames.collect::<Vec<_>>(), &JitCode::new(1), &[(START, bytes)][..]);
    let memory = StackMemory::of_pages(&pages);
    let native =
        NativeStack { frames, lr: START + 8, memory, space: &space, jit, frame_chain: None };

    let (mut addresses, mut source_frames) = (Vec::new(), SourceFrames::default());
    for layout in [OLDEST, NEWEST] {
        let mut reader = FrameReader::new(Heap::new(layout, memory_at(1000, bytes)));
        for time in [0, 1200, u64::MAX] {
            let chain = &mut Callchain::new(&mut addresses, std::iter::empty());
            let mut mixed =
                MixedStack { chain, source_frames: &mut source_frames, verdict: Verdict::Whole };
            reader.add_frames(time, &native, &mut mixed);
        }
    }
    let named = addresses.into_iter().filter_map(|it| source_frames.frame(it));
    named.filter(|it| !it.name().starts_with('(') || it.name().starts_with("(anonymous")).count()
}

#[cfg(test)]
mod tests {
    use super::super::code_cache::{CodeCache, Evidence};
    use super::super::frame::JsFrame;
    use super::super::functions::Functions;
    use super::super::heap::Pointer;
    use super::*;

    /// The types of [`TYPES`], and of each kind of string.
    const MAPS: [u64; 18] =
        [128, 129, 130, 131, 132, 133, 134, 135, 136, 137, 0, 8, 33, 34, 37, 42, 43, 58];

    /// A heap in which an interpreted function can be named, with `damaged` words changed.
    fn heap(random: &mut fastrand::Rng, damaged: usize) -> Vec<u8> {
        let pointer = |index: usize| START + (index * STRIDE) as u64 + 1;
        let map = |instance_type| pointer(MAPS.iter().position(|&it| it == instance_type).unwrap());
        let [closure, shared, bytecode, scope, script, name, cons, code] =
            std::array::from_fn(|index| pointer(MAPS.len() + index));
        let mut objects: Vec<_> = MAPS.iter().map(|it| vec![0, it << 32]).collect();
        objects.extend([
            vec![map(137), shared, 0, shared, shared],
            vec![map(136), bytecode, scope, scope, script, script],
            vec![map(128)],
            vec![map(134), 0, 0, 0, 0, 0, cons, 3 << 32],
            vec![map(135), cons, cons],
            vec![map(8), 2 << 32, u64::from_le_bytes(*b"f\n\0\0\0\0\0\0")],
            vec![map(33), 4 << 32, name, name],
            vec![map(129), bytecode, bytecode, 0, 0, 100, 11],
            [vec![0; 12], vec![bytecode, 1, closure, closure]].concat(),
            [vec![0; 12], vec![code, 1, closure, closure]].concat(),
            vec![0],
        ]);
        objects.iter_mut().for_each(|it| it.resize(STRIDE / 8, 0));
        for _ in 0..damaged {
            let (count, word) = (objects.len(), random.usize(..10));
            objects[random.usize(MAPS.len()..count)][word] = match random.u8(..5) {
                0 => random.u64(..),
                1 => random.u64(..16) << 32 | random.u64(..16) & random.u64(..),
                2 => u64::from(random.u32(..)) << 32,
                _ => pointer(random.usize(..count)),
            };
        }
        objects.concat().into_iter().flat_map(u64::to_le_bytes).collect()
    }

    /// Those of [`heap`] that follow the maps.
    fn objects<const N: usize>() -> [Pointer; N] {
        std::array::from_fn(|index| {
            Pointer::new(START + ((MAPS.len() + index) * STRIDE) as u64 + 1).unwrap()
        })
    }

    fn set(bytes: &mut [u8], object: Pointer, word: usize, value: u64) {
        bytes[(object.address() - START) as usize..].as_chunks_mut().0[word] = value.to_le_bytes();
    }

    #[test]
    fn a_scope_that_has_moved_to_anothers_address_keeps_its_own_name() {
        let [_, shared, _, scope, _, name] = objects();
        let mut functions = Functions::default();
        let mut name_in = |bytes: &[u8]| {
            let heap = &mut Heap::new(NEWEST, memory_at(0, bytes));
            let shared = heap.object(shared).unwrap();
            functions.get(heap, &shared).unwrap().name.clone()
        };
        let mut bytes = heap(&mut fastrand::Rng::with_seed(0), 0);
        assert_eq!(name_in(&bytes), "f\nf\n");
        // Its position, and its name.
        set(&mut bytes, scope, 4, 2 << 32);
        set(&mut bytes, scope, 6, name.address() + 1);
        assert_eq!(name_in(&bytes), "f\n");
    }

    /// Its code is optimized, and the room after the closure holds the deoptimization data.
    fn heap_with_optimized_code() -> Vec<u8> {
        let [closure, shared, _, _, _, _, _, code] = objects();
        let mut bytes = heap(&mut fastrand::Rng::with_seed(0), 0);
        set(&mut bytes, code, 2, closure.address() + 1);
        set(&mut bytes, code, 6, OLDEST.baseline_kind as u64 + 1);
        set(&mut bytes, closure, 8, shared.address() + 1);
        bytes
    }

    #[test]
    fn code_that_was_compiled_again_proves_nothing_about_the_time_between() {
        let [closure, _, no_closure, _, _, _, _, code] = objects();
        let mut bytes = heap_with_optimized_code();
        let mut cache = CodeCache::new(Heap::new(OLDEST, memory_at(0, &bytes)));
        let mut is_named = |time: u64, optimization_id: u64, in_frame| {
            set(&mut bytes, closure, 7, optimization_id << 32);
            cache.heap.memory = memory_at(time + 10, &bytes);
            let frame = JsFrame { closure: in_frame, bytecode: None, feedback_vectors: [None; 2] };
            let address = code.address() + OLDEST.first_instruction as u64 + 40;
            let found = cache.compiled(address, Evidence { time, frame: Some(frame) });
            found.unwrap().function.is_some()
        };
        assert!(is_named(0, 1, closure));
        assert!(is_named(100, 1, no_closure));
        assert!(!is_named(200, 2, no_closure));
        assert!(is_named(300, 2, no_closure));
    }

    #[test]
    fn a_function_is_forgotten_only_once_its_code_is_out_of_use() {
        let [closure, _, _, _, _, _, _, code] = objects();
        let bytes = heap_with_optimized_code();
        let mut cache = CodeCache::new(Heap::new(OLDEST, memory_at(100, &bytes)));
        let frame = Some(JsFrame { closure, bytecode: None, feedback_vectors: [None; 2] });
        let address = code.address() + OLDEST.first_instruction as u64 + 40;
        let found = cache.compiled(address, Evidence { time: 90, frame });
        let function = found.unwrap().function.unwrap().source;
        cache.forget_unused(100);
        assert!(!function.is_unique());
        cache.forget_unused(101);
        assert!(function.is_unique());
    }

    #[test]
    fn a_damaged_heap_causes_no_panic_and_no_endless_loop() {
        let mut random = fastrand::Rng::with_seed(8);
        assert!(name_frames(&heap(&mut random, 0)) > 0);
        let named = (0..400).filter(|round| name_frames(&heap(&mut random, 1 + round % 40)) > 0);
        assert!((40..360).contains(&named.count()));
    }
}
