//! A compiled method, and the methods that are inlined at each of its calls.

use std::ops::Range;
use std::sync::Arc;

use ringtap_proto::Shared;

use super::cache::Cached;
use super::compressed::Stream;
use super::layout::{MetadataLayout, ScopesLayout};
use super::methods::{Method, Methods};
use super::target::Target;
use crate::runtime::SourceFunction;

/// The compilers inline 15 levels deep by default, and more for method handles.
const MAX_SCOPES: usize = 256;
const MAX_METADATA_SIZE: u64 = 256 << 10;

/// A method, and its line or 0.
pub type Scope = (Shared<SourceFunction>, u32);

pub struct NMethod {
    /// There is none once its class has been unloaded.
    pub method: Option<Arc<Cached<Method>>>,
    /// From there to the end of the range, it builds its frame. Before, it checks its receiver.
    pub prologue: Range<u64>,
    stubs: u64,
    /// A frame that has been deoptimised returns to one of these.
    deopt_handlers: [Option<u64>; 2],
    /// It then has its own return address this far above its stack pointer.
    orig_pc_offset: u64,
    /// It is freed with the method.
    pub debug_info: Option<DebugInfo>,
}

pub struct DebugInfo {
    /// For each return address with a `PcDesc`, in order: its offset in the code, and that of its
    /// innermost scope in `scopes`.
    calls: Box<[(u32, u32)]>,
    code_start: u64,
    scopes: Box<[u8]>,
    metadata: Box<[u8]>,
}

impl NMethod {
    /// `header` is the start of the blob at `blob`, which has this `code`.
    pub fn read(
        target: &Target,
        methods: &mut Methods,
        header: &[u8],
        [blob, code]: [&Range<u64>; 2],
        is_in_use: bool,
    ) -> Option<Self> {
        let layout = &target.layout.nmethod;
        let frame_complete = target.layout.blob.frame_complete_offset.signed_of(header)?;
        let method = methods.get(target, layout.method.of(header)?);
        let is_alive = is_in_use && method.is_some();
        Some(Self {
            method,
            prologue: layout.verified_entry.of(header, code.start)?
                ..code.start.checked_add_signed(frame_complete)?,
            stubs: layout.stubs.of(header, blob.start)?,
            deopt_handlers: layout.deopt_handlers.map(|it| it.of(header, blob.start)),
            orig_pc_offset: layout.orig_pc_offset.of(header)?,
            debug_info: is_alive.then(|| DebugInfo::read(target, header, blob, code)).flatten(),
        })
    }

    pub fn size(&self) -> usize {
        let size = |it: &DebugInfo| size_of_val(&*it.calls) + it.scopes.len() + it.metadata.len();
        self.debug_info.as_ref().map_or(0, size)
    }

    /// Whether it only wraps a native method, and so has no scopes.
    pub fn is_native(&self) -> bool {
        self.method.as_ref().is_some_and(|it| it.bytecodes.is_empty())
    }

    /// Whether `pc` is in the stubs at its end, through which it makes some of its calls.
    pub fn is_in_stubs(&self, pc: u64) -> bool {
        pc >= self.stubs && !self.is_native()
    }

    /// If a frame at `sp` that returns to `pc` has been deoptimised: where its own return address is.
    pub fn orig_pc_slot(&self, pc: u64, sp: u64) -> Option<u64> {
        self.deopt_handlers.contains(&Some(pc)).then(|| sp.wrapping_add(self.orig_pc_offset))
    }

    /// The methods that are running at the return address `pc`, innermost first, if it has a `PcDesc`.
    /// Where they cannot be read, that is only the compiled one.
    pub fn scopes(&self, target: &Target, methods: &mut Methods, pc: u64) -> Option<Vec<Scope>> {
        let (info, own) = (self.debug_info.as_ref()?, &self.method.as_ref()?.function);
        let offset = u32::try_from(pc.checked_sub(info.code_start)?).ok()?;
        let call = info.calls.binary_search_by_key(&offset, |it| it.0).ok()?;
        let scopes = info.scopes_from(target, methods, info.calls[call].1);
        let scopes = scopes.filter(|it| it.last().is_some_and(|outermost| *outermost.0 == **own));
        Some(scopes.unwrap_or_else(|| vec![(own.clone(), 0)]))
    }
}

impl DebugInfo {
    fn read(target: &Target, header: &[u8], blob: &Range<u64>, code: &Range<u64>) -> Option<Self> {
        let layout = &target.layout.nmethod;
        let (pc_descs, scopes) = pc_descs_and_scopes(target, header, blob.start)?;
        let calls = pc_descs.chunks_exact(layout.pc_desc_size as usize).filter_map(|it| {
            let scope = layout.scope_decode_offset.of(it).filter(|&it| it != 0)?;
            Some((layout.pc_offset.of(it)? as u32, scope as u32))
        });
        let metadata = metadata(target, header, blob, code)?;
        let metadata_size = metadata.end.checked_sub(metadata.start)?.min(MAX_METADATA_SIZE);
        Some(Self {
            calls: calls.collect(),
            code_start: code.start,
            scopes: scopes.into(),
            metadata: target.bytes_at(metadata.start, metadata_size)?.into(),
        })
    }

    /// A scope starts with the offset of its caller's, its method, and its bytecode. The last two
    /// count from 1.
    fn scopes_from(
        &self,
        target: &Target,
        methods: &mut Methods,
        mut offset: u32,
    ) -> Option<Vec<Scope>> {
        let mut scopes = Vec::new();
        while scopes.len() < MAX_SCOPES {
            let mut scope = Stream::new(self.scopes.get(offset as usize..)?, target.release);
            offset = scope.unsigned()?;
            let method =
                self.metadata.as_chunks().0.get(scope.unsigned()?.checked_sub(1)? as usize);
            let method = methods.get(target, u64::from_le_bytes(*method?))?;
            let line = scope.unsigned()?.checked_sub(1).map_or(0, |index| method.line(index));
            scopes.push((method.function.clone(), line));
            if offset == 0 {
                return Some(scopes);
            }
        }
        None
    }
}

fn pc_descs_and_scopes(target: &Target, header: &[u8], blob: u64) -> Option<(Vec<u8>, Vec<u8>)> {
    let halves = |start: u64, middle: u64, end: u64| {
        let bytes = target.bytes(start..end)?;
        let (first, second) = bytes.split_at_checked(middle.checked_sub(start)? as usize)?;
        Some((first.to_vec(), second.to_vec()))
    };
    match target.layout.nmethod.scopes {
        ScopesLayout::Inline { data, pcs, end } => {
            let [data, pcs, end] = [data, pcs, end].map(|it| it.of(header, blob));
            halves(data?, pcs?, end?).map(|(scopes, pc_descs)| (pc_descs, scopes))
        }
        ScopesLayout::Immutable { start, pcs_offset, data_offset, size } => {
            let [pcs, data, end] = [pcs_offset, data_offset, size]
                .map(|offset| start.of(header)?.checked_add(offset.of(header)?));
            halves(pcs?, data?, end?)
        }
    }
}

/// Addresses that start with the array of methods. Other data may follow that.
fn metadata(
    target: &Target,
    header: &[u8],
    blob: &Range<u64>,
    code: &Range<u64>,
) -> Option<Range<u64>> {
    match target.layout.nmethod.metadata {
        MetadataLayout::Inline { offset, follows_code } => {
            let base = if follows_code { code.end } else { blob.start };
            let end = match target.layout.nmethod.scopes {
                ScopesLayout::Inline { data, .. } => data.of(header, blob.start)?,
                ScopesLayout::Immutable { .. } => blob.end,
            };
            Some(base.checked_add(offset.of(header)?)?..end)
        }
        MetadataLayout::Mutable { start, relocation_size, size } => {
            let [start, end] = [relocation_size, size]
                .map(|offset| start.of(header)?.checked_add(offset.of(header)?));
            Some(start?..end?)
        }
    }
}
