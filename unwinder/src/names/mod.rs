//! From addresses to functions.

mod demangle;
pub mod functions;
mod kallsyms;
mod kernel;
mod listed;
mod plt;
mod stacks;
mod symbols;

pub use demangle::demangle;
pub use functions::Symbols;
pub use kallsyms::Kallsyms;
pub use kernel::{Kernel, KernelLookup};
pub use listed::Listed;
pub use stacks::{Stacks, Unnamed};
