//! The lines of compiled Java methods, which ART describes only if it is told `--generate-debug-info`.
//!
//! ART makes its line table from the safepoints of a method, and gives all code before a safepoint
//! the line of that safepoint. So the table is right at calls of other methods, and not where a
//! sample interrupts. A method's first row is a guess, which may cover several calls.

use std::sync::Mutex;

use ringtap_proto::{Frame, Line, Shared};

use crate::module::Module;
use crate::symbols::Dwarf;
use crate::symbols::java::{DEDUPED, is_method, is_trampoline};

/// The directory that ART gives its compilation units.
const SOURCE_ROOT: &str = "$JAVA_SRC_ROOT/";

fn line_table(module: &Module) -> Option<&Mutex<Dwarf>> {
    let load = || {
        let elf = module.elf().filter(|elf| elf.section_size(".debug_line").is_some())?;
        Dwarf::load(elf, None).map(Mutex::new)
    };
    module.parsed_by_runtime(load)?.as_ref()
}

/// Whether a frame in `module` is at a call of another method, and `module` has a line table.
pub fn has_line(module: &Module, callees: &[Shared<Frame>]) -> bool {
    // A name without a package may be that of one of dex2oat's thunks.
    let is_called_method = |it: &Shared<Frame>| {
        is_trampoline(it) || it.is_named() && is_method(it) && it.name().contains('.')
    };
    line_table(module).is_some() && callees.iter().rev().any(is_called_method)
}

pub fn line(module: &Module, frame: &Frame) -> Option<Line> {
    let function = frame.function.as_ref().filter(|it| !it.name.contains(DEDUPED))?;
    let address = frame.mapping.as_ref()?.image_address(frame.address);
    let (start, file, number) = line_table(module)?.lock().ok()?.row(address)?;
    let file = file.strip_prefix(SOURCE_ROOT).unwrap_or(&file).into();
    let is_first_row = start <= function.start;
    (!is_first_row).then(|| Line { function: function.name.as_str().into(), file, number })
}
