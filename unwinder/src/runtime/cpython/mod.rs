//! CPython 3.10 to 3.14.
//!
//! Its frames are on the heap, and are overwritten within microseconds. So the recorder reads a
//! thread's [`FrameChain`] at the moment of the sample, with BPF or while the thread is stopped, and
//! the sample brings it along. All that is left for the output thread is to interleave it with
//! the native frames.

mod chain;
mod code;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod interleave;
mod layout;
mod library;
mod lines;
mod reader;
#[cfg(test)]
mod tests;

pub use self::chain::{ChainFrame, FrameChain, FrameKind, MAX_FRAMES};
pub use self::code::{Code, CodeCache, CodeCopy};
use self::interleave::interleave;
pub use self::layout::Layout;
pub use self::library::{Interpreter, Library};
pub use self::reader::{ReadMemory, ThreadState};
use super::{MixedStack, NativeStack, ProcessMemory, Role, Runtime, RuntimeProcess};
use crate::address_space::Region;
use crate::module::Module;

/// The runtime's name in messages.
pub const NAME: &str = "CPython";

pub(crate) struct CPython;

impl Runtime for CPython {
    fn name(&self) -> &'static str {
        NAME
    }

    /// Every version has this function, so that one which cannot be read is told of too.
    fn role(&self, module: &Module) -> Option<Role> {
        module.elf()?.exports("PyEval_EvalCode").then_some(Role::Library)
    }

    fn attach(&self, library: Region, _: ProcessMemory) -> Box<dyn RuntimeProcess> {
        Box::new(Library(library))
    }

    fn adds_frames(&self) -> bool {
        true
    }

    fn is_read_at_sample(&self) -> bool {
        true
    }
}

impl RuntimeProcess for Library {
    fn add_frames(
        &mut self,
        native: &NativeStack<'_>,
        mixed: &mut MixedStack<'_, '_>,
    ) -> Result<(), String> {
        interleave(native, || self.interpreter_loop(), mixed);
        Ok(())
    }
}
