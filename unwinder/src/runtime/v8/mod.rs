//! V8, as Node has it. Its code keeps frame pointers, so the walk finds its frames, and only their
//! functions must be read from its heap.

mod code;
mod code_cache;
mod frame;
mod functions;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod heap;
mod layout;
mod process;
mod strings;

use self::process::V8Process;
use super::{Fallback, ProcessMemory, Role, Runtime, RuntimeProcess};
use crate::address_space::Region;
use crate::blocking::{BlockingMode, WouldBlock};
use crate::module::Module;

/// Under the TypeScript compiler, 9% of stacks have lost a closure after 20 ms, and 60% after 250.
const MAX_DELAY_NS: u64 = 15_000_000;

pub struct V8;

impl Runtime for V8 {
    fn name(&self) -> &'static str {
        "V8"
    }

    fn role(&self, module: &Module) -> Option<Role> {
        module.elf()?.exported_symbol(layout::SYMBOL).map(|_| Role::Library)
    }

    fn attach(&self, library: Region, memory: ProcessMemory) -> Box<dyn RuntimeProcess> {
        Box::new(V8Process::new(library, memory))
    }

    fn adds_frames(&self) -> bool {
        true
    }

    fn max_delay(&self) -> Option<u64> {
        Some(MAX_DELAY_NS)
    }

    /// The frames that the deoptimizer makes return to the start of a builtin.
    fn resumes_at(&self, pc: u64) -> bool {
        pc.is_multiple_of(code::CODE_ALIGNMENT)
    }

    /// A builtin has a frame record whenever it makes a call. Some have moved their return address
    /// before that, to put arguments beneath it.
    fn fallback(
        &self,
        _: Role,
        _: &Module,
        interrupted_at: Option<u64>,
        _: BlockingMode,
    ) -> Result<Fallback, WouldBlock> {
        Ok(if interrupted_at.is_some() { Fallback::Native } else { Fallback::FramePointer })
    }
}
