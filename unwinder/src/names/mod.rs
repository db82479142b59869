//! From addresses to functions.

mod demangle;
mod kallsyms;
mod kernel;
mod namer;
mod symbols;

pub use kallsyms::Kallsyms;
pub use kernel::{Kernel, KernelLookup};
pub use namer::Namer;
pub use symbols::SymbolTable;
