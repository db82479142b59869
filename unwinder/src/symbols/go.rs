//! Source lines and inlined functions from Go's own table. They are there with or without DWARF.

use ringtap_proto::Line;

use super::resolved::Interner;
use crate::module::Module;

#[derive(Default)]
pub struct GoLines {
    names: Interner,
    paths: Interner,
}

impl GoLines {
    /// Innermost first. `None` if the address is not in Go code.
    pub fn at(&mut self, module: &Module, address: u64) -> Option<Vec<Line>> {
        let lines = module.go_table()?.function(address)?.lines(address)?;
        let lines = lines.into_iter().map(|line| Line {
            function: self.names.name(line.function),
            file: self.paths.path(line.file),
            number: line.number,
        });
        Some(lines.collect())
    }
}
