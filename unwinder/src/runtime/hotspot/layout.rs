//! Where one JVM keeps what we read. The names are those of its own fields.

use super::vm_structs::{Field, VmStructs};

pub struct Layout {
    pub heap: HeapLayout,
    pub blob: BlobLayout,
    pub nmethod: NMethodLayout,
    pub interpreter: InterpreterLayout,
    pub method: MethodLayout,
}

pub struct HeapLayout {
    /// The address of the pointer to the array of all heaps.
    pub heaps: u64,
    pub array_length: Field,
    pub array_data: Field,
    /// The offsets of two `VirtualSpace`s.
    pub memory: u64,
    pub segmap: u64,
    pub low_boundary: Field,
    pub high_boundary: Field,
    pub log2_segment_size: Field,
    pub block_size: u64,
    pub block_used: Field,
}

/// A field of a blob that locates a part of it. Most became offsets in JDK 23.
#[derive(Clone, Copy)]
pub enum Position {
    Address(Field),
    Offset(Field),
}

impl Position {
    /// The address of the part, given the blob's `header`, and the `base` that an offset is from.
    pub fn of(self, header: &[u8], base: u64) -> Option<u64> {
        match self {
            Self::Address(field) => field.of(header),
            Self::Offset(field) => base.checked_add_signed(field.signed_of(header)?),
        }
    }
}

pub struct BlobLayout {
    pub name: Field,
    pub size: Field,
    pub frame_size: Field,
    pub frame_complete_offset: Field,
    pub code_begin: Position,
    pub code_end: Position,
    /// The address of the variable.
    pub call_stub_return_address: u64,
}

pub struct NMethodLayout {
    pub size: u64,
    pub method: Field,
    pub compile_id: Field,
    /// An offset is from the start of the code.
    pub verified_entry: Position,
    pub stubs: Position,
    pub deopt_handlers: [Position; 2],
    pub orig_pc_offset: Field,
    pub scopes: ScopesLayout,
    pub metadata: MetadataLayout,
    pub pc_desc_size: u64,
    pub pc_offset: Field,
    pub scope_decode_offset: Field,
}

/// Where the scopes are, and the `PcDesc`s that lead to them.
pub enum ScopesLayout {
    /// In the blob, in this order.
    Inline { data: Position, pcs: Position, end: Position },
    /// From JDK 23.
    Immutable { start: Field, pcs_offset: Field, data_offset: Field, size: Field },
}

/// Where the array is by which scopes refer to methods.
pub enum MetadataLayout {
    /// At an offset from the blob or, in JDK 23 and 24, from the end of its code.
    Inline { offset: Field, follows_code: bool },
    /// From JDK 25.
    Mutable { start: Field, relocation_size: Field, size: Field },
}

pub struct InterpreterLayout {
    /// The address of the pointer to the queue of codelets.
    pub code: u64,
    pub stub_buffer: Field,
    pub queue_end: Field,
    pub codelet_size: Field,
    pub description: Field,
}

pub struct MethodLayout {
    pub const_method: Field,
    /// The bytecodes follow a `ConstMethod`, and the entries a `ConstantPool`.
    pub const_method_size: u64,
    pub constant_pool_size: u64,
    pub constants: Field,
    /// With the bytecodes and the tables after them.
    pub size_in_words: Field,
    pub flags: Field,
    pub code_size: Field,
    pub name_index: Field,
    pub pool_holder: Field,
    pub source_file: SourceFileIndex,
    pub class_name: Field,
    pub symbol_length: Field,
    pub symbol_body: u64,
}

/// It moved from the class to its constant pool in JDK 15.
pub enum SourceFileIndex {
    InClass(Field),
    InPool(Field),
}

impl Layout {
    pub fn new(vm: &VmStructs) -> Option<Self> {
        Some(Self {
            heap: HeapLayout::new(vm)?,
            blob: BlobLayout::new(vm)?,
            nmethod: NMethodLayout::new(vm)?,
            interpreter: InterpreterLayout::new(vm)?,
            method: MethodLayout::new(vm)?,
        })
    }
}

fn either(vm: &VmStructs, old_name: &str, new_name: &str) -> Option<Field> {
    vm.field(old_name).or_else(|| vm.field(new_name))
}

fn position(vm: &VmStructs, address: &str, offset: &str) -> Option<Position> {
    vm.field(address).map(Position::Address).or_else(|| vm.field(offset).map(Position::Offset))
}

impl HeapLayout {
    fn new(vm: &VmStructs) -> Option<Self> {
        Some(Self {
            heaps: vm.static_address("CodeCache::_heaps")?,
            array_length: either(vm, "GenericGrowableArray::_len", "GrowableArrayBase::_len")?,
            array_data: vm.field("GrowableArray<int>::_data")?,
            memory: vm.offset("CodeHeap::_memory")?,
            segmap: vm.offset("CodeHeap::_segmap")?,
            low_boundary: vm.field("VirtualSpace::_low_boundary")?,
            high_boundary: vm.field("VirtualSpace::_high_boundary")?,
            log2_segment_size: vm.field("CodeHeap::_log2_segment_size")?,
            block_size: vm.size("HeapBlock")?,
            block_used: vm.field("HeapBlock::Header::_used")?,
        })
    }
}

impl BlobLayout {
    fn new(vm: &VmStructs) -> Option<Self> {
        Some(Self {
            name: vm.field("CodeBlob::_name")?,
            size: vm.field("CodeBlob::_size")?,
            frame_size: vm.field("CodeBlob::_frame_size")?,
            frame_complete_offset: vm.field("CodeBlob::_frame_complete_offset")?,
            code_begin: position(vm, "CodeBlob::_code_begin", "CodeBlob::_code_offset")?,
            code_end: position(vm, "CodeBlob::_code_end", "CodeBlob::_data_offset")?,
            call_stub_return_address: vm
                .static_address("StubRoutines::_call_stub_return_address")?,
        })
    }
}

impl NMethodLayout {
    fn new(vm: &VmStructs) -> Option<Self> {
        let own = |name: &str| vm.field(&format!("nmethod::{name}"));
        let part = |name: &str| {
            let address = format!("CompiledMethod::{name}_begin");
            position(vm, &address, &format!("nmethod::{name}_offset"))
        };
        let immutable_data = own("_immutable_data");
        let scopes = match immutable_data {
            Some(start) => ScopesLayout::Immutable {
                start,
                pcs_offset: own("_scopes_pcs_offset")?,
                data_offset: own("_scopes_data_offset")?,
                size: own("_immutable_data_size")?,
            },
            None => ScopesLayout::Inline {
                data: part("_scopes_data")?,
                pcs: part("_scopes_pcs")?,
                end: part("_dependencies")?,
            },
        };
        let metadata = match vm.field("CodeBlob::_mutable_data") {
            Some(start) => MetadataLayout::Mutable {
                start,
                relocation_size: vm.field("CodeBlob::_relocation_size")?,
                size: vm.field("CodeBlob::_mutable_data_size")?,
            },
            None => MetadataLayout::Inline {
                offset: own("_metadata_offset")?,
                follows_code: immutable_data.is_some(),
            },
        };
        let verified_entry =
            position(vm, "nmethod::_verified_entry_point", "nmethod::_verified_entry_offset")?;
        Some(Self {
            size: vm.size("nmethod")?,
            method: either(vm, "CompiledMethod::_method", "nmethod::_method")?,
            compile_id: own("_compile_id")?,
            verified_entry,
            stubs: part("_stub")?,
            deopt_handlers: [part("_deopt_handler")?, part("_deopt_mh_handler")?],
            orig_pc_offset: own("_orig_pc_offset")?,
            scopes,
            metadata,
            pc_desc_size: vm.size("PcDesc")?,
            pc_offset: vm.field("PcDesc::_pc_offset")?,
            scope_decode_offset: vm.field("PcDesc::_scope_decode_offset")?,
        })
    }
}

impl InterpreterLayout {
    fn new(vm: &VmStructs) -> Option<Self> {
        Some(Self {
            code: vm.static_address("AbstractInterpreter::_code")?,
            stub_buffer: vm.field("StubQueue::_stub_buffer")?,
            queue_end: vm.field("StubQueue::_queue_end")?,
            codelet_size: vm.field("InterpreterCodelet::_size")?,
            description: vm.field("InterpreterCodelet::_description")?,
        })
    }
}

impl MethodLayout {
    fn new(vm: &VmStructs) -> Option<Self> {
        let source_file = match vm.field("ConstantPool::_source_file_name_index") {
            Some(field) => SourceFileIndex::InPool(field),
            None => SourceFileIndex::InClass(vm.field("InstanceKlass::_source_file_name_index")?),
        };
        Some(Self {
            const_method: vm.field("Method::_constMethod")?,
            const_method_size: vm.size("ConstMethod")?,
            constant_pool_size: vm.size("ConstantPool")?,
            constants: vm.field("ConstMethod::_constants")?,
            size_in_words: vm.field("ConstMethod::_constMethod_size")?,
            flags: either(vm, "ConstMethod::_flags", "ConstMethod::_flags._flags")?,
            code_size: vm.field("ConstMethod::_code_size")?,
            name_index: vm.field("ConstMethod::_name_index")?,
            pool_holder: vm.field("ConstantPool::_pool_holder")?,
            source_file,
            class_name: vm.field("Klass::_name")?,
            symbol_length: vm.field("Symbol::_length")?,
            symbol_body: vm.offset("Symbol::_body")?,
        })
    }
}
