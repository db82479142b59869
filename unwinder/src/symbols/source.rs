//! Places that have symbol files, such as servers. Their implementations are not in this crate.

use super::breakpad;
use super::symbol_file::{Miss, SymbolFile};
use crate::elf::hex;

/// A place with symbol files, which is asked when an image's usual places have too little.
pub trait SymbolSource: Send {
    /// A file that [`SymbolFile::parse`] has found to be the one that is wanted.
    fn find(&mut self, wanted: &Wanted<'_>) -> Result<SymbolFile, Miss>;

    /// Such a file that [has code](SymbolFile::has_code), for disassembling.
    fn find_code(&mut self, _wanted: &Wanted<'_>) -> Result<SymbolFile, Miss> {
        Err(Miss::NoFile)
    }

    /// Whether asking it may mean a download. Such sources must come after the others.
    fn is_remote(&self) -> bool {
        false
    }
}

/// What a [`SymbolSource`] is asked for.
pub struct Wanted<'a> {
    /// Never empty.
    pub build_id: &'a [u8],
    /// The image's file name, which is any text that a profile holds. DWARF that several images
    /// share has none.
    pub name: Option<&'a str>,
    /// Whether a copy without debug information would help.
    pub takes_stripped: bool,
}

impl Wanted<'_> {
    /// The build id in lower-case hexadecimal.
    pub fn hex(&self) -> String {
        hex(self.build_id)
    }

    /// What Breakpad may call the build, in upper-case hexadecimal.
    pub fn debug_ids(&self) -> Vec<String> {
        breakpad::debug_ids(self.build_id)
    }
}
