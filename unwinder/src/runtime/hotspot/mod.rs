//! HotSpot, the virtual machine of OpenJDK. The copy of a stack identifies each of its frames, and
//! the tables that `libjvm.so` exports lead from those to methods and lines.

mod blob;
mod cache;
mod callers;
mod code_cache;
mod compressed;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod interpreter;
mod jvm;
mod layout;
mod methods;
mod nmethod;
mod process;
mod target;
mod vm_structs;

use self::process::HotSpotProcess;
use super::interface::{Role, Runtime, RuntimeProcess};
use super::memory::ProcessMemory;
use crate::address_space::Region;
use crate::module::Module;

/// Code and classes that die sooner than this after a sample may be gone before they are read.
const MAX_DELAY_NS: u64 = 20_000_000;

pub struct HotSpot;

impl Runtime for HotSpot {
    fn name(&self) -> &'static str {
        "HotSpot"
    }

    fn role(&self, module: &Module) -> Option<Role> {
        module.elf()?.exported_symbol("gHotSpotVMStructs").map(|_| Role::Library)
    }

    fn attach(&self, library: Region, memory: ProcessMemory) -> Box<dyn RuntimeProcess> {
        Box::new(HotSpotProcess::new(library, memory))
    }

    fn adds_frames(&self) -> bool {
        true
    }

    fn unwinds_its_code(&self) -> bool {
        true
    }

    fn max_delay(&self) -> Option<u64> {
        Some(MAX_DELAY_NS)
    }
}
