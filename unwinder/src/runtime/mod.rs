//! Language runtimes. To add one, implement [`Runtime`] in a module here, and list it in [`RUNTIMES`].

pub mod art;
pub mod cpython;
pub mod hotspot;
mod interface;
mod memory;
mod mixed_stack;
mod source_frames;
pub mod v8;

pub use self::interface::{Fallback, Role, Runtime, RuntimeProcess};
pub use self::memory::ProcessMemory;
pub use self::mixed_stack::{MixedStack, NativeStack};
pub use self::source_frames::{SourceFrames, SourceFunction};
use crate::module::Module;

static RUNTIMES: &[&dyn Runtime] = &[&art::Art, &cpython::CPython, &hotspot::HotSpot, &v8::V8];

/// The runtime that a module belongs to, and what the module is to it.
#[derive(Clone, Copy)]
pub struct RuntimeModule {
    pub runtime: &'static dyn Runtime,
    pub role: Role,
}

pub fn recognize(module: &Module) -> Option<RuntimeModule> {
    RUNTIMES
        .iter()
        .find_map(|&runtime| Some(RuntimeModule { runtime, role: runtime.role(module)? }))
}
