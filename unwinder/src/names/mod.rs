//! From addresses to functions.

mod demangle;
mod functions;
mod kallsyms;
mod kernel;
mod plt;
mod stacks;
mod symbols;

pub use demangle::demangle;
pub use functions::Symbols;
pub use kallsyms::Kallsyms;
pub use kernel::{Kernel, KernelLookup};
pub use stacks::{Stacks, Unnamed};
