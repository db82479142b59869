//! From addresses to functions, and from those to the names and lines that the user sees.
//!
//! While recording, [`functions`] looks an address up in the tables of its module. Afterwards, a
//! [`Symbolizer`] can add what a frame lacks from symbol files, and a [`FrameRewriter`] applies
//! that and the user's other [`SymbolOptions`] to a stream of events.

pub mod breakpad;
mod demangle;
mod dwarf;
pub mod functions;
mod go;
pub mod java;
mod kallsyms;
mod kernel;
mod library;
mod machine_code;
mod options;
mod perf_maps;
mod resolved;
mod rewriter;
mod source;
mod symbol_file;
mod symbolizer;

pub use self::demangle::demangle;
pub use self::dwarf::Dwarf;
pub use self::java::Proguard;
pub use self::kallsyms::Kallsyms;
pub use self::kernel::Kernel;
pub use self::machine_code::MachineCode;
pub use self::options::SymbolOptions;
pub use self::rewriter::FrameRewriter;
pub use self::source::{SymbolSource, Wanted};
pub use self::symbol_file::{Miss, SymbolFile};
pub use self::symbolizer::Symbolizer;
