//! From addresses to functions.

mod demangle;
mod kallsyms;
mod namer;
mod symbols;

pub use kallsyms::Kernel;
pub use namer::Namer;
pub use symbols::SymbolTable;
