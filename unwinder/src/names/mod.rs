//! From addresses to functions.

mod call_sites;
mod demangle;
pub mod functions;
pub mod java;
mod kallsyms;
mod kernel;
mod listed;
mod plt;
mod stacks;
mod symbols;

pub use demangle::{demangle, without_unique_suffix};
pub use functions::Symbols;
pub use kallsyms::Kallsyms;
pub use kernel::{Kernel, KernelLookup};
pub use listed::Listed;
pub use stacks::{Stacks, Unnamed};
