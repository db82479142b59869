//! A `CodeBlob`: one piece of the code that a JVM has generated.

use std::ops::Range;
use std::sync::OnceLock;

use bytes::Bytes;
use ringtap_proto::{Language, Shared};

use super::interpreter::Interpreter;
use super::methods::Methods;
use super::nmethod::NMethod;
use super::target::Target;
use crate::elf::Section;
use crate::module::{Content, Module};
use crate::runtime::SourceFunction;

/// The largest blobs are the interpreter and the intrinsics, of a few hundred kilobytes.
pub const MAX_BLOB_SIZE: u64 = 8 << 20;

pub enum Kind {
    Compiled(NMethod),
    Interpreter(Interpreter),
    /// It moves the arguments of a call between the interpreter and compiled code, and jumps on.
    Adapter,
    /// It chooses the target of a call, and jumps there.
    Dispatch,
    /// Any other routine. Native code calls Java code through some of them.
    Stub {
        call_stub_return_address: u64,
    },
}

pub struct Blob {
    pub range: Range<u64>,
    pub code: Range<u64>,
    /// In bytes, with the return address. It is 0 if the code has no frame of one size.
    pub frame_size: u64,
    /// That of its method, or else what the JVM calls it.
    pub function: Shared<SourceFunction>,
    pub kind: Kind,
    identity: Identity,
    instructions: OnceLock<Option<Bytes>>,
}

/// What tells a blob from a later one in its place.
#[derive(PartialEq)]
struct Identity {
    is_in_use: bool,
    name: u64,
    size: u64,
    /// Only an nmethod has one.
    compile_id: u64,
}

/// The header of the blob at `start`, and as much more as an nmethod has.
fn read_header(target: &Target, start: u64) -> Option<(Identity, Vec<u8>)> {
    let (heap, blob, nmethod) = (&target.layout.heap, &target.layout.blob, &target.layout.nmethod);
    let block = start.checked_sub(heap.block_size)?;
    let mut block = target.bytes_at(block, heap.block_size + nmethod.size)?;
    let header = block.split_off(heap.block_size as usize);
    let identity = Identity {
        is_in_use: heap.block_used.of(&block)? != 0,
        name: blob.name.of(&header)?,
        size: blob.size.of(&header)?,
        compile_id: nmethod.compile_id.of(&header)?,
    };
    Some((identity, header))
}

impl Blob {
    /// The blob at `start`, and the time before which its name is in doubt. It may have been freed.
    pub fn read(target: &Target, methods: &mut Methods, start: u64) -> Option<(Self, u64)> {
        let layout = &target.layout.blob;
        let (identity, header) =
            read_header(target, start).filter(|it| it.0.size <= MAX_BLOB_SIZE)?;
        let range = start..start.checked_add(identity.size)?;
        let code = layout.code_begin.of(&header, start)?..layout.code_end.of(&header, start)?;
        if ![range.start, code.start, code.end, range.end].is_sorted() {
            return None;
        }
        let name = target.text(identity.name)?;
        let kind = match &*name {
            "nmethod" | "native nmethod" => Kind::Compiled(NMethod::read(
                target,
                methods,
                &header,
                [&range, &code],
                identity.is_in_use,
            )?),
            "Interpreter" => Kind::Interpreter(Interpreter::read(target)?),
            "I2C/C2I adapters" => Kind::Adapter,
            "vtable chunks" | "InlineCacheBuffer" | "MethodHandles adapters" => Kind::Dispatch,
            _ => Kind::Stub {
                call_stub_return_address: target.memory.u64(layout.call_stub_return_address)?,
            },
        };
        let (function, sure_from) = match &kind {
            Kind::Compiled(NMethod { method: Some(it), .. }) => (it.function.clone(), it.sure_from),
            Kind::Compiled(_) => (stub_function(name), u64::MAX),
            _ => (stub_function(name), 0),
        };
        let frame_size = u16::try_from(layout.frame_size.signed_of(&header)?).unwrap_or(0);
        let (frame_size, instructions) = (8 * u64::from(frame_size), OnceLock::new());
        Some((Self { range, code, frame_size, function, kind, identity, instructions }, sure_from))
    }

    pub fn is_in_use(&self) -> bool {
        self.identity.is_in_use
    }

    /// Whether the process still has it, if that can be told.
    pub fn is_unchanged(&self, target: &Target) -> Option<bool> {
        let (mut identity, _) = read_header(target, self.range.start)?;
        if !matches!(self.kind, Kind::Compiled(_)) {
            identity.compile_id = self.identity.compile_id;
        }
        Some(identity.is_in_use && identity == self.identity)
    }

    /// About how many bytes it takes here, at most.
    pub fn size(&self) -> usize {
        let tables = if let Kind::Compiled(nmethod) = &self.kind { nmethod.size() } else { 0 };
        size_of::<Self>() + tables + (self.code.end - self.code.start) as usize
    }

    /// Its code. The JVM patches calls and constants there, but not what builds a frame.
    pub fn instructions(&self, target: &Target) -> Option<Module> {
        let data =
            self.instructions.get_or_init(|| target.bytes(self.code.clone()).map(Bytes::from));
        let copy = Section { address: self.code.start, data: data.clone()? };
        Some(Module::new(String::new(), Content::Generated(Some(copy))))
    }
}

/// Code that is no method has no source file.
pub fn stub_function(name: String) -> Shared<SourceFunction> {
    Shared::new(SourceFunction { language: Language::Java, name, file: "".into() })
}
