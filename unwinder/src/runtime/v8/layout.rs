//! Where V8's objects keep their fields. It exports most of that for debuggers, as `v8dbg_` constants.

use std::ops::RangeInclusive;

use ringtap_proto::Arch;

use crate::elf::{Elf, SymbolKind};

/// Every build that has the constants exports this one.
pub const SYMBOL: &str = "v8dbg_off_fp_function";

/// Those of Node 18 to 24.
const VERSIONS: RangeInclusive<(u32, u32)> = (10, 2)..=(13, 6);
/// Some builds of Node 24 export no version. They are known by the type of a `SharedFunctionInfo`,
/// whose number changes with nearly every release.
const SHARED_TYPE_IN_13_6: u16 = 282;

const REMEDY: &str = "run Node with --perf-prof";

/// Instance types.
#[derive(Clone, Copy)]
pub struct Types {
    pub bytecode_array: u16,
    pub code: u16,
    pub debug_info: u16,
    pub feedback_vector: u16,
    /// Before Node 20, a `Code` holds its own instructions.
    pub instruction_stream: Option<u16>,
    pub interpreter_data: u16,
    pub scope_info: u16,
    pub script: u16,
    pub shared: u16,
    pub shared_wrapper: Option<u16>,
}

/// What differs between versions. Offsets are in bytes.
#[derive(Clone, Copy)]
pub struct Layout {
    pub arch: Arch,
    pub types: Types,
    pub closure_shared: usize,
    pub shared_name_or_scope_info: usize,
    pub shared_script: usize,
    pub scope_info_first_local: usize,
    /// In the object that holds the instructions.
    pub first_instruction: usize,
    /// The bytecode of baseline code, or the deoptimization data of optimized code.
    pub code_data: usize,
    pub code_flags: usize,
    pub code_size: usize,
    /// The kinds above it are optimized.
    pub baseline_kind: u32,
}

impl Layout {
    /// The error says why V8's library `elf` cannot be read, and what would help.
    pub fn of(elf: &Elf) -> Result<Self, String> {
        let version =
            ["major", "minor"].map(|it| int(elf, &format!("_ZN2v88internal7Version6{it}_E")));
        let constants = Constants::of(elf);
        let layout = elf.arch.and_then(|arch| constants.layout(arch));
        match (version, layout) {
            _ if elf.address_size != 8 => Err(format!("its V8 is 32-bit; {REMEDY}")),
            ([Some(major), Some(minor)], _) if !VERSIONS.contains(&(major, minor)) => Err(format!(
                "its V8 is version {major}.{minor}, and ringtap knows those of Node 18 to 24; {REMEDY}"
            )),
            _ if constants.get("TaggedSizeLog2") != Some(3) => {
                Err(format!("its V8 compresses pointers; {REMEDY}"))
            }
            ([Some(_), Some(_)], Some(layout)) => Ok(layout),
            (_, Some(layout)) if layout.types.shared == SHARED_TYPE_IN_13_6 => Ok(layout),
            _ => Err(format!("its V8 is not one of those in Node 18 to 24; {REMEDY}")),
        }
    }
}

/// The value of an exported `int` that is not 0. Those that are 0 have no bytes in the file.
fn int(elf: &Elf, symbol: &str) -> Option<u32> {
    Some(u32::from_le_bytes(*elf.bytes_at(elf.exported_symbol(symbol)?)?.first_chunk()?))
}

struct Constants<'a> {
    elf: &'a Elf,
    symbols: Vec<Vec<u8>>,
}

impl<'a> Constants<'a> {
    const PREFIX: &'static [u8] = b"v8dbg_";
    const MAX_NAME: usize = 256;

    fn of(elf: &'a Elf) -> Self {
        let (all, mut symbols) = (elf.dynamic_symbols(), Vec::new());
        all.for_each(|symbol| {
            let name = (symbol.kind == SymbolKind::Other).then(|| all.name(symbol)).flatten();
            symbols.extend(
                name.filter(|it| it.starts_with(Self::PREFIX) && it.len() <= Self::MAX_NAME)
                    .map(<[u8]>::to_vec),
            );
        });
        Self { elf, symbols }
    }

    /// A field's constant ends with the name of its type, which changes. So `start` omits that.
    fn get(&self, start: &str) -> Option<u16> {
        let matches = |it: &&Vec<u8>| it[Self::PREFIX.len()..].starts_with(start.as_bytes());
        let symbol = str::from_utf8(self.symbols.iter().find(matches)?).ok()?;
        int(self.elf, symbol)?.try_into().ok()
    }

    fn layout(&self, arch: Arch) -> Option<Layout> {
        let type_of = |class: &str| self.get(&format!("type_{class}__"));
        let offset = |field: &str| self.get(&format!("class_{field}")).map(usize::from);
        let types = Types {
            bytecode_array: type_of("BytecodeArray")?,
            code: type_of("Code")?,
            debug_info: type_of("DebugInfo")?,
            feedback_vector: type_of("FeedbackVector")?,
            instruction_stream: type_of("InstructionStream"),
            interpreter_data: type_of("InterpreterData")?,
            scope_info: type_of("ScopeInfo")?,
            script: type_of("Script")?,
            shared: type_of("SharedFunctionInfo")?,
            shared_wrapper: type_of("SharedFunctionInfoWrapper"),
        };
        let (first_instruction, code_data) = match types.instruction_stream {
            Some(_) => (offset("InstructionStream__instruction_start__")?, 8),
            None => (offset("Code__instruction_start__")?, 16),
        };
        Some(Layout {
            arch,
            types,
            closure_shared: offset("JSFunction__shared__")?,
            shared_name_or_scope_info: offset("SharedFunctionInfo__name_or_scope_info__")?,
            shared_script: offset("SharedFunctionInfo__script")?,
            scope_info_first_local: 8 + 8 * usize::from(self.get("scopeinfo_idx_first_vars")?),
            first_instruction,
            // Node 20 has a constant for the first of these three, and the others for the last two.
            code_data: offset("Code__deoptimization_data__").unwrap_or(code_data),
            code_flags: offset("Code__flags__").unwrap_or(48),
            code_size: offset("Code__instruction_size__").unwrap_or(56),
            baseline_kind: self.get("CodeKindBaseline")?.into(),
        })
    }
}
