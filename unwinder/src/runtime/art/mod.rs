//! Android's runtime: the methods that it interprets, and those that it compiles.

mod call_sites;
mod changes;
mod code_cache;
pub mod descriptor;
pub mod dex;
pub mod dex_files;
mod process;

use gimli::Register;
use ringtap_proto::{ArtPart, Frame, Line, Shared};

use self::process::ArtProcess;
use super::interface::{Fallback, Role, Runtime, RuntimeProcess};
use super::memory::ProcessMemory;
use crate::address_space::Region;
use crate::blocking::{BlockingMode, WouldBlock};
use crate::cfi::{UnwindRow, ValueRule};
use crate::module::Module;
use crate::symbols::functions;

/// ART starts an expression by pushing and dropping "DEX1", to say that it gives the dex pc.
const DEX_PC_MARK: &[u8] = b"\x0cDEX1\x13";
const DW_OP_BREGX: u8 = gimli::DW_OP_bregx.0;

const LONGEST_INSTRUCTION: u64 = 15;

pub struct Art;

impl Runtime for Art {
    fn name(&self) -> &'static str {
        "ART"
    }

    fn role(&self, module: &Module) -> Option<Role> {
        Some(match module.image.art_part()? {
            ArtPart::Runtime => Role::Library,
            ArtPart::Oat => Role::CompiledAhead,
            ArtPart::Jit => Role::JitCache,
            ArtPart::Dex => Role::Bytecode,
        })
    }

    fn attach(&self, library: Region, memory: ProcessMemory) -> Box<dyn RuntimeProcess> {
        Box::new(ArtProcess::new(memory.pid, library.mapping, library.module, memory.inspector))
    }

    /// Its interpreters keep their frame's address and the dex pc in callee-saved registers.
    fn needs_all_registers(&self) -> bool {
        true
    }

    fn bytecode_address(&self, row: &UnwindRow) -> Option<Box<[u8]>> {
        row.saved.iter().find_map(|(_, rule)| {
            let ValueRule::ValExpression(code) = rule else { return None };
            match code.strip_prefix(DEX_PC_MARK)? {
                // An interpreter's epilogue restores the register that held the dex pc, and leaves
                // the expression in force. The register then holds the caller's value.
                &[DW_OP_BREGX, number, ..] if row.rule_of(Register(number.into())).is_none() => {
                    None
                }
                _ => Some(code.clone()),
            }
        })
    }

    /// Its compiler uses the frame pointer's register like any other.
    fn fallback(
        &self,
        role: Role,
        module: &Module,
        address: Option<u64>,
        mode: BlockingMode,
    ) -> Result<Fallback, WouldBlock> {
        match (role, address) {
            (Role::CompiledAhead, Some(_)) if mode == BlockingMode::NonBlocking => Err(WouldBlock),
            (Role::CompiledAhead, Some(it)) if is_thunk(module, it) => Ok(Fallback::Frameless),
            (Role::CompiledAhead | Role::JitCache, _) => Ok(Fallback::Stop),
            (Role::Library | Role::Bytecode, _) => Ok(Fallback::Native),
        }
    }

    /// Its handler of SIGSEGV makes it look as if the instruction that faulted had called the
    /// function that throws. So it leaves the address of the next instruction below the frame.
    fn is_throwing(&self, pc: u64, word_below_sp: u64) -> bool {
        (1..=LONGEST_INSTRUCTION).contains(&word_below_sp.wrapping_sub(pc))
    }

    fn knows_compiled_line(&self, module: &Module, callees: &[Shared<Frame>]) -> bool {
        call_sites::has_line(module, callees)
    }

    fn compiled_line(&self, module: &Module, frame: &Frame) -> Option<Line> {
        call_sites::line(module, frame)
    }
}

/// dex2oat's thunks, and the trampolines of a boot image, have symbols but no unwind entries. All
/// that they do is to jump on.
fn is_thunk(module: &Module, address: u64) -> bool {
    let Some(name) = functions::find(module, address).and_then(|it| it.name()) else {
        return false;
    };
    let is_method = name.contains('.');
    !is_method && ["Thunk", "Trampoline", "Bridge"].iter().any(|kind| name.contains(kind))
}
