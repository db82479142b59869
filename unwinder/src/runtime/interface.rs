//! All that the rest of the unwinder knows about a language runtime.

use ringtap_proto::{Frame, Line, Shared};

use super::memory::ProcessMemory;
use super::mixed_stack::{MixedStack, NativeStack};
use crate::address_space::{AddressSpace, Region};
use crate::blocking::{BlockingMode, WouldBlock};
use crate::cfi::UnwindRow;
use crate::module::Module;
use crate::registers::{RegisterFile, UnwindRegs};
use crate::unwind::{StackMemory, StackReader, StepError};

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
    /// By the frame pointer, whatever its instructions seem to say.
    FramePointer,
    /// The code has no frame: its return address is where the call left it.
    Frameless,
    /// The caller cannot be found.
    Stop,
}

/// What holds for a runtime in every process. The provided methods treat its code as native code.
#[allow(unused_variables)]
pub trait Runtime: Sync {
    fn name(&self) -> &'static str;

    /// What `module` is to this runtime, if it is one of its modules.
    fn role(&self, module: &Module) -> Option<Role>;

    /// Begins to follow a process that has mapped the runtime's `library`, and may not have run it yet.
    fn attach(&self, library: Region, memory: ProcessMemory) -> Box<dyn RuntimeProcess>;

    /// Whether its functions come from [`RuntimeProcess::add_frames`]. All stacks of its processes
    /// are then unwound on the output thread.
    fn adds_frames(&self) -> bool {
        false
    }

    /// Whether [`RuntimeProcess::caller`] unwinds its code, and the stack alone tells which functions
    /// that is running. So it can also add its frames to a snapshot of a deep stack.
    fn unwinds_its_code(&self) -> bool {
        false
    }

    /// How many nanoseconds after a sample its process should be read at the latest, if what names
    /// its frames moves or is freed. Samples are then passed on that often, where the machine keeps up.
    fn max_delay(&self) -> Option<u64> {
        None
    }

    /// Whether its frames are known only if the sample brings [`NativeStack::frame_chain`]. A stack
    /// without one is not left for the output thread.
    fn is_read_at_sample(&self) -> bool {
        false
    }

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

    /// Whether the runtime may have made `pc` a return address, although no call comes before it.
    fn resumes_at(&self, pc: u64) -> bool {
        false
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
#[allow(unused_variables)]
pub trait RuntimeProcess: Send {
    /// Moves to the time of a sample. That may be up to two seconds before an earlier call's.
    fn seek(&mut self, time: u64) {}

    /// It may drop what it has read about code that no sample has had `since` that time.
    fn forget_unused(&mut self, since: u64) {}

    /// Unwinds a `frame` in generated code. `None` leaves that to a jitdump or the frame pointer.
    fn caller(
        &self,
        frame: &RegisterFile,
        stack: &mut StackReader<'_>,
        space: &AddressSpace,
    ) -> Option<Result<UnwindRegs, StepError>> {
        None
    }

    /// If [`Self::caller`] unwinds this frame as an interpreter's: where it is in its bytecode. That
    /// tells it from other frames with the same registers.
    fn bytecode_position(&self, regs: &UnwindRegs, stack: &StackMemory<'_>) -> Option<u64> {
        None
    }

    /// Fills `mixed` with the `native` frames, and with the functions that those are running.
    /// An error leaves the native frames alone. It says why, and what would help, after "because".
    fn add_frames(
        &mut self,
        native: &NativeStack<'_>,
        mixed: &mut MixedStack<'_, '_>,
    ) -> Result<(), String> {
        native.frames.iter().for_each(|frame| mixed.push_native(frame));
        Ok(())
    }

    /// The module that describes the method at an address of the [`Role::JitCache`]. Its symbols
    /// and its unwind table have the addresses that the code runs at.
    fn jit_module(&self, address: u64) -> Option<&Module> {
        None
    }

    /// The frame at an address of the [`Role::JitCache`].
    fn jit_frame(&self, address: u64) -> Frame {
        Frame::new(address, None, None)
    }

    /// The frame at an address from [`Runtime::bytecode_address`], if that is in a method.
    /// `callees` are the frames inside it, so the last of them is its interpreter.
    fn bytecode_frame(&mut self, address: u64, callees: &[Shared<Frame>]) -> Option<Frame> {
        None
    }

    /// The source line of a frame that [`Self::bytecode_frame`] has given.
    fn bytecode_line(&self, frame: &Frame) -> Option<Line> {
        None
    }
}
