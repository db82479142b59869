//! All that the rest of the unwinder knows about a language runtime.

use std::sync::Arc;

use ringtap_proto::{Frame, Image, Line, Mapping, Shared};

use crate::blocking::{BlockingMode, WouldBlock};
use crate::cfi::UnwindRow;
use crate::module::Module;
use crate::system::Inspector;

/// What a module is to its runtime.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The runtime's own code, with its interpreter. A process that maps this runs the runtime.
    Library,
    /// Methods that were compiled ahead of time.
    CompiledAhead,
    /// The memory into which methods are compiled while the process runs.
    JitCache,
    Bytecode,
}

/// How to unwind code that no table describes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fallback {
    /// As any other code: by its instructions, or else by the frame pointer.
    Native,
    /// The code has no frame: its return address is where the call left it.
    Frameless,
    /// The caller cannot be found.
    Stop,
}

/// What holds for a runtime in every process. The provided methods treat its code as native code.
#[allow(unused_variables)]
pub trait Runtime: Sync {
    fn name(&self) -> &'static str;

    /// What `image` is to this runtime, if it is one of its modules.
    fn role(&self, image: &Image) -> Option<Role>;

    /// Begins to follow the process `pid`, which has the runtime's `library` at `mapping`.
    fn attach(
        &self,
        pid: u32,
        mapping: Shared<Mapping>,
        library: Arc<Module>,
        inspector: Arc<dyn Inspector>,
    ) -> Box<dyn RuntimeProcess>;

    /// Whether its unwind tables use callee-saved registers, which a frame-pointer step loses.
    fn needs_all_registers(&self) -> bool {
        false
    }

    /// If `row` is that of an interpreter: a DWARF expression for the address of the bytecode that
    /// it is executing. The stack then gets a frame at that address.
    fn bytecode_address(&self, row: &UnwindRow) -> Option<Box<[u8]>> {
        None
    }

    /// How to unwind an `address` of one of its modules that no table covers. The address is given
    /// only for an interrupted frame of an ELF file.
    fn fallback(
        &self,
        role: Role,
        module: &Module,
        address: Option<u64>,
        mode: BlockingMode,
    ) -> Result<Fallback, WouldBlock> {
        Ok(Fallback::Native)
    }

    /// Whether a frame that faulted at `pc` has gone on to throw an exception, given the word below
    /// its stack pointer. That lets a sample in the signal handler be stitched to a snapshot.
    fn is_throwing(&self, pc: u64, word_below_sp: u64) -> bool {
        false
    }

    /// Whether [`Self::compiled_line`] is right for a frame in `module` that has these `callees`.
    fn knows_compiled_line(&self, module: &Module, callees: &[Shared<Frame>]) -> bool {
        false
    }

    /// The source line of a frame in a compiled method.
    fn compiled_line(&self, module: &Module, frame: &Frame) -> Option<Line> {
        None
    }
}

/// The runtime in one process. Its code comes and goes, so each answer is for the time of the last
/// [`Self::seek`].
pub trait RuntimeProcess: Send {
    /// Moves to the time of a sample. That may be up to two seconds before an earlier call's.
    fn seek(&mut self, time: u64);

    /// The module that describes the method at an address of the [`Role::JitCache`]. Its symbols
    /// and its unwind table have the addresses that the code runs at.
    fn jit_module(&self, address: u64) -> Option<&Module>;

    /// The frame at an address of the [`Role::JitCache`].
    fn jit_frame(&self, address: u64) -> Frame;

    /// The frame at an address from [`Runtime::bytecode_address`], if that is in a method.
    /// `callees` are the frames inside it, so the last of them is its interpreter.
    fn bytecode_frame(&mut self, address: u64, callees: &[Shared<Frame>]) -> Option<Frame>;

    /// The source line of a frame that [`Self::bytecode_frame`] has given.
    fn bytecode_line(&self, frame: &Frame) -> Option<Line>;
}
