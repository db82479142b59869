//! Parsing files of code, and finding the debug files that belong to them.

pub mod apk;
mod build_id;
mod debug_file;
mod dynamic;
mod file;
mod go;
mod layout;
mod plt;
mod symbol_table;
mod symbols;

pub use self::debug_file::{
    BuildIdIndex, DebugFileSearch, SymbolPaths, file_name, find_debug_file, hex, is_build, unpadded,
};
pub use self::file::{Elf, Section};
pub use self::go::{GoFunction, GoTable, is_go_program};
pub use self::layout::{Layout, bias_without_elf};
pub use self::plt::{Plt, PltTarget};
pub use self::symbol_table::SymbolTable;
pub use self::symbols::SymbolKind;
