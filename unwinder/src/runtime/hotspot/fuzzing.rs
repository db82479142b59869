//! A small JVM in memory, for input to damage. Random bytes would not get past its tables.

use std::sync::Arc;

use ringtap_proto::Arch;

use super::callers::{Step, StubRows};
use super::jvm::Jvm;
use super::target::Target;
use super::vm_structs::VmStructs;
use crate::address_space::AddressSpace;
use crate::fuzzing::Process;
use crate::registers::{RegisterFile, UnwindRegs};
use crate::runtime::ProcessMemory;
use crate::unwind::{StackMemory, StackReader};

/// Each is a word, at its own offset in a structure of any type.
const FIELDS: &str = "Symbol::_length Klass::_name Method::_constMethod ConstMethod::_constants \
    ConstMethod::_constMethod_size ConstMethod::_flags ConstMethod::_code_size \
    ConstMethod::_name_index ConstantPool::_pool_holder ConstantPool::_source_file_name_index \
    GrowableArrayBase::_len GrowableArray<int>::_data VirtualSpace::_low_boundary \
    VirtualSpace::_high_boundary CodeHeap::_log2_segment_size CodeHeap::_memory \
    HeapBlock::Header::_used CodeHeap::_segmap CodeBlob::_name CodeBlob::_size \
    CodeBlob::_frame_size CodeBlob::_frame_complete_offset CodeBlob::_code_offset \
    CodeBlob::_data_offset CodeBlob::_mutable_data CodeBlob::_relocation_size \
    CodeBlob::_mutable_data_size nmethod::_method nmethod::_compile_id \
    nmethod::_verified_entry_offset nmethod::_stub_offset nmethod::_deopt_handler_offset \
    nmethod::_deopt_mh_handler_offset nmethod::_orig_pc_offset nmethod::_immutable_data \
    nmethod::_immutable_data_size nmethod::_scopes_pcs_offset nmethod::_scopes_data_offset \
    PcDesc::_pc_offset PcDesc::_scope_decode_offset StubQueue::_stub_buffer StubQueue::_queue_end \
    InterpreterCodelet::_size InterpreterCodelet::_description Symbol::_body";
const TYPES: [&str; 5] = ["HeapBlock", "nmethod", "PcDesc", "ConstMethod", "ConstantPool"];
const STRUCT_SIZE: u64 = 384;
const COLUMNS: [&str; 7] =
    ["TypeName", "FieldName", "TypeString", "IsStatic", "Offset", "Address", "Size"];
/// A block's header, its blob's, and its code each take a third. The first is at address 0.
const BLOCK_SIZE: u64 = 3 * STRUCT_SIZE;
const BLOBS: [&str; 4] = ["nmethod", "Interpreter", "StubRoutines", "I2C/C2I adapters"];
/// `push rbp; sub rsp, 16; call .; add rsp, 16; pop rbp; ret`
const CODE: &[u8] = b"\x55\x48\x83\xec\x10\xe8\0\0\0\0\x48\x83\xc4\x10\x5d\xc3";
const AFTER_CALL: u64 = 10;

fn offset(field: &str) -> u64 {
    8 * FIELDS.split(' ').take_while(|it| !it.ends_with(field)).count() as u64
}

fn code(blob: u64) -> u64 {
    blob * BLOCK_SIZE + 2 * STRUCT_SIZE
}

#[derive(Clone)]
struct Image {
    bytes: Vec<u8>,
    /// Where each exported variable is.
    symbols: Vec<(String, u64)>,
    /// Where each word is that has been given a value.
    words: Vec<u64>,
    stack: u64,
}

impl Image {
    fn add(&mut self, bytes: &[u8]) -> u64 {
        let start = self.bytes.len();
        self.bytes.extend(bytes);
        self.bytes.resize((self.bytes.len() + 1).next_multiple_of(8), 0);
        start as u64
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        self.bytes[address as usize..][..bytes.len()].copy_from_slice(bytes);
        self.words.extend((address..address + bytes.len() as u64).step_by(8));
    }

    fn add_words(&mut self, words: &[u64]) -> u64 {
        let bytes: Vec<_> = words.iter().flat_map(|it| it.to_le_bytes()).collect();
        let start = self.add(&bytes);
        self.write(start, &bytes);
        start
    }

    fn set(&mut self, start: u64, fields: &[(&str, u64)]) {
        fields.iter().for_each(|it| self.write(start + offset(it.0), &it.1.to_le_bytes()));
    }

    fn add_struct(&mut self, fields: &[(&str, u64)], rest: &[u8]) -> u64 {
        let start = self.add(&[&[0; STRUCT_SIZE as usize], rest].concat());
        self.set(start, fields);
        self.write(start + STRUCT_SIZE, rest);
        start
    }

    fn add_symbol(&mut self, text: &str) -> u64 {
        let symbol = self.add_struct(&[("Symbol::_length", text.len() as u64)], &[]);
        self.write(symbol + offset("_body"), text.as_bytes());
        symbol
    }

    /// The methods `outer` and `inner` of `a.B`, each with the address of its bytecodes.
    fn add_methods(&mut self) -> [(u64, u64); 2] {
        let [name, constants @ ..] =
            ["a/B", "", "B.java", "outer", "inner"].map(|it| self.add_symbol(it));
        let class = self.add_struct(&[("Klass::_name", name)], &[]);
        let pool = [("_pool_holder", class), ("_source_file_name_index", 1)];
        let pool = self.add_struct(&pool, constants.map(u64::to_le_bytes).as_flattened());
        [2, 3].map(|name| {
            let size = ("_constMethod_size", STRUCT_SIZE / 8 + 1);
            let fields = [("_constants", pool), size, ("_flags", 1), ("_code_size", 4)];
            // Four bytecodes, of which the first is at line 2 or 3, and the third at the next.
            let constant = self.add_struct(&fields, &[0, 0, 0, 0, name, 2 << 3 | 1, 0, 0]);
            self.set(constant, &[("ConstMethod::_name_index", name.into())]);
            (self.add_struct(&[("_constMethod", constant)], &[]), constant + STRUCT_SIZE)
        })
    }

    /// The array of heaps. The compiled method is `outer`, and has inlined `inner`.
    fn add_code(&mut self, outer: u64, inner: u64) -> u64 {
        for (name, block) in BLOBS.into_iter().zip((0..).step_by(BLOCK_SIZE as usize)) {
            let (name, size) = (self.add(name.as_bytes()), 2 * STRUCT_SIZE);
            self.set(block, &[("_used", 1)]);
            let header = [("CodeBlob::_name", name), ("CodeBlob::_size", size), ("_frame_size", 4)];
            self.set(block + STRUCT_SIZE, &header);
            let parts = [("_code_offset", STRUCT_SIZE), ("CodeBlob::_data_offset", size)];
            self.set(block + STRUCT_SIZE, &parts);
            self.write(block + 2 * STRUCT_SIZE, CODE);
        }
        let pc_desc = [("PcDesc::_pc_offset", AFTER_CALL), ("_scope_decode_offset", 4)];
        let scopes = self.add_struct(&pc_desc, &[0, 1, 2, 4, 2, 3, 2]);
        let metadata = self.add_words(&[outer, inner]);
        let nmethod = [
            ("nmethod::_method", outer),
            ("_frame_complete_offset", 5),
            ("_stub_offset", STRUCT_SIZE + 32),
            ("_deopt_handler_offset", STRUCT_SIZE + 40),
            ("_immutable_data", scopes),
            ("_scopes_data_offset", STRUCT_SIZE),
            ("_immutable_data_size", STRUCT_SIZE + 8),
            ("::_mutable_data", metadata),
            ("::_mutable_data_size", 16),
        ];
        self.set(STRUCT_SIZE, &nmethod);
        let segments = (BLOCK_SIZE / 128) as u8;
        let segmap = self.add(&(0..4 * segments).map(|it| it % segments).collect::<Vec<_>>());
        let heap = self.add_struct(&[("_log2_segment_size", 7)], &[]);
        self.set(heap + offset("_memory"), &[("_high_boundary", 4 * BLOCK_SIZE)]);
        self.set(heap + offset("_segmap"), &[("_low_boundary", segmap)]);
        let heaps = self.add_words(&[heap]);
        self.add_struct(&[("_len", 1), ("<int>::_data", heaps)], &[])
    }

    /// Each entry has a name, and a number for the column that it fills.
    fn add_table(&mut self, kind: &str, entries: &[(&str, &str, u64)]) {
        let (mut table, pointer) = (Vec::new(), self.add(b"void*"));
        for &(name, column, value) in entries {
            let (class, field) = name.rsplit_once("::").unwrap_or((name, ""));
            let [class, field] = [class, field].map(|it| self.add(it.as_bytes()));
            table.extend([
                class,
                field,
                pointer,
                (column == "Address").into(),
                value,
                value,
                value,
            ]);
        }
        table.push(0);
        let table = self.add_words(&table);
        let columns = COLUMNS.iter().zip((0..).step_by(8));
        let columns = columns.map(|(name, offset)| (format!("Entry{name}Offset"), offset));
        let stride = ("EntryArrayStride".to_owned(), 8 * COLUMNS.len() as u64);
        for (name, value) in columns.chain([("s".to_owned(), table), stride]) {
            let variable = self.add(&value.to_le_bytes());
            self.symbols.push((format!("gHotSpotVM{kind}{name}"), variable));
        }
    }

    /// Its stack has a compiled frame, which the interpreter has called, and that the call stub.
    fn new() -> Self {
        let bytes = vec![0; 4 * BLOCK_SIZE as usize];
        let mut image = Self { bytes, symbols: Vec::new(), words: Vec::new(), stack: 0 };
        let [(outer, bytecodes), (inner, _)] = image.add_methods();
        let heaps = image.add_code(outer, inner);
        let description = image.add(b"method entry point");
        let codelet = [("Codelet::_size", STRUCT_SIZE + 8), ("_description", description)];
        let codelet = image.add_struct(&codelet, b"\x55\x48\x8b\xec\x41\x55");
        let queue = [("_stub_buffer", codelet), ("_queue_end", STRUCT_SIZE + 8)];
        let queue = image.add_struct(&queue, &[]);
        let [in_interpreter, in_call_stub] = [1, 2].map(|it| code(it) + AFTER_CALL);
        let at = image.bytes.len() as u64;
        let compiled = [0, 0, at + 8 * 12, in_interpreter];
        let interpreted =
            [bytecodes, 0, 0, 0, 0, outer, at, at + 8 * 14, at + 8 * 14, in_call_stub];
        image.stack = image.add_words(&[&compiled[..], &interpreted, &[0, u64::MAX]].concat());
        let statics = [
            ("CodeCache::_heaps", heaps),
            ("AbstractInterpreter::_code", queue),
            ("StubRoutines::_call_stub_return_address", in_call_stub),
            ("Abstract_VM_Version::_vm_major_version", 25),
        ];
        let statics = statics.map(|(name, value)| (name, "Address", image.add_words(&[value])));
        let objects = image.words.len();
        let fields = FIELDS.split(' ').zip((0..).step_by(8)).map(|it| (it.0, "Offset", it.1));
        image.add_table("Struct", &fields.chain(statics).collect::<Vec<_>>());
        image.add_table("Type", &TYPES.map(|name| (name, "Size", STRUCT_SIZE)));
        // Most damage to the tables ends the walk at once, so they get less of it.
        let tables = image.words.split_off(objects);
        image.words.extend(tables.into_iter().step_by(9));
        image.bytes.resize(image.bytes.len().next_multiple_of(4096), 0);
        image
    }

    /// The functions and lines of the stack, from a frame at `pc`.
    fn walk(&self, arch: Arch, pc: u64, is_interrupted: bool) -> Option<Vec<(String, u32)>> {
        let memory = ProcessMemory { pid: 1, inspector: Arc::new(Process(self.bytes.clone())) };
        let symbol = |name: &str| Some(self.symbols.iter().find(|it| it.0 == name)?.1);
        let tables = VmStructs::read(&memory, symbol)?;
        let jvm = &mut Jvm::new(Target::new(memory, arch, &tables).ok()?);
        let pages = &[(0, &self.bytes[..])][..];
        let memory = StackMemory::of_pages(&pages);
        let stack = &mut StackReader { memory: &memory, words: &mut Vec::new() };
        let (stub_rows, space) = (&mut StubRows::default(), &AddressSpace::default());
        let (sp, mut functions) = (self.stack, Vec::new());
        let mut regs = UnwindRegs { is_interrupted, ..UnwindRegs::caller(pc, sp, sp + 8 * 12) };
        while functions.len() < 16 && jvm.contains(regs.pc) {
            // Each frame is from a later sample, so that all is checked again.
            jvm.target.time += 1;
            jvm.functions(&regs, &memory, |it, line| functions.push((it.name.clone(), line)));
            let mut frame = RegisterFile::minimal(arch, regs).tracking_all();
            [0, 3, 13, 19, 20].into_iter().for_each(|it| frame.set(gimli::Register(it), Some(sp)));
            match (Step { jvm, stub_rows, frame: &frame, stack, space }).caller() {
                Ok(caller) if caller.sp > regs.sp => regs = caller,
                _ => break,
            }
        }
        Some(functions)
    }
}

/// The first two bytes choose the architecture and the frame. Each four after them damage a word.
pub fn hotspot(bytes: &[u8]) {
    thread_local!(static IMAGE: Image = Image::new());
    let Some((&[choice, pc], changes)) = bytes.split_first_chunk() else { return };
    let mut image = IMAGE.with(Image::clone);
    for &[low, high, kind, value] in changes.as_chunks().0 {
        let word = |index: usize| image.words[index % image.words.len()];
        let address = word(u16::from_le_bytes([low, high]).into()) as usize;
        let value = match kind % 4 {
            0 => value.into(),
            1 => u64::MAX - u64::from(value),
            2 => 1 << (value % 64),
            _ => word(value.into()),
        };
        image.bytes[address..][..8].copy_from_slice(&value.to_le_bytes());
    }
    let arch = if choice & 1 == 0 { Arch::X86_64 } else { Arch::Arm64 };
    image.walk(arch, code(u64::from(choice >> 2 & 3)) + u64::from(pc % 48), choice & 2 == 0);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inlined_methods_show_only_at_calls() {
        let (image, pc) = (Image::new(), code(0) + AFTER_CALL);
        let callers = [("a.B.outer", 2), ("call_stub", 0)];
        let leaves: [&[_]; 2] = [&[("a.B.inner", 3), ("a.B.outer", 3)], &[("a.B.outer", 0)]];
        for (leaf, is_interrupted) in leaves.into_iter().zip([false, true]) {
            let found = image.walk(Arch::X86_64, pc, is_interrupted).unwrap();
            let found: Vec<_> = found.iter().map(|it| (&*it.0, it.1)).collect();
            assert_eq!(found, [leaf, &callers].concat());
        }
    }

    #[test]
    fn no_damage_causes_a_panic_or_a_hang() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..1500 {
            let mut bytes = vec![0; 6 + 4 * (round % 4)];
            random.fill(&mut bytes);
            if round % 2 == 0 {
                (bytes[0], bytes[1]) = (2, AFTER_CALL as u8);
            }
            hotspot(&bytes);
        }
    }
}
