//! The frames of Go's functions.

use crate::module::Module;

/// These start the scheduler's work afresh on the system stack, and never return.
const SCHEDULER_ROOTS: [&[u8]; 2] = [b"runtime.mcall", b"runtime.morestack"];

/// What Go's table says of one address.
pub enum GoFrame {
    Root,
    SwitchesStack,
    /// How many bytes the function has on the stack there.
    Size(i64),
}

impl GoFrame {
    pub fn at(module: &Module, address: u64) -> Option<Self> {
        let function = module.go_table()?.function(address)?;
        Some(if function.is_top_frame() || SCHEDULER_ROOTS.contains(&function.name()?) {
            Self::Root
        } else if function.writes_sp() {
            Self::SwitchesStack
        } else {
            Self::Size(function.frame_size(address)?.into())
        })
    }
}
