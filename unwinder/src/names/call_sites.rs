//! The lines of compiled Java methods, which ART describes only if it is told `--generate-debug-info`.
//!
//! Its table is made from the places where a method may be suspended, and gives all code before
//! such a place the line of that. So it is true at calls that lead to other methods, and not where
//! a sample interrupts. Its first row is a guess, which may cover several calls.

use std::sync::{Mutex, OnceLock};

use ringtap_proto::{Frame, Line, Shared};

use super::java::{DEDUPED, is_method, is_trampoline};
use crate::image::Code;
use crate::symbolizer::Dwarf;

/// The directory that ART gives its compilation units.
const SOURCE_ROOT: &str = "$JAVA_SRC_ROOT/";

/// An image's table, which is loaded when a frame first asks.
#[derive(Default)]
pub struct CallSites(OnceLock<Option<Mutex<Dwarf>>>);

fn table(code: &Code) -> Option<&Mutex<Dwarf>> {
    let load = || {
        let elf = code.elf().filter(|elf| elf.section_size(".debug_line").is_some())?;
        Dwarf::load(elf, None).map(Mutex::new)
    };
    code.symbols.call_sites.0.get_or_init(load).as_ref()
}

/// Whether a frame in `code`, with these `callees` inside it, may have a [`line()`].
pub fn is_described(code: &Code, callees: &[Shared<Frame>]) -> bool {
    // Without a package, it may be one of dex2oat's thunks.
    let is_called = |it: &Shared<Frame>| {
        is_trampoline(it) || it.is_named() && is_method(it) && it.name().contains('.')
    };
    table(code).is_some() && callees.iter().rev().any(is_called)
}

pub fn line(code: &Code, frame: &Frame) -> Option<Line> {
    let function = frame.function.as_ref().filter(|it| !it.name.contains(DEDUPED))?;
    let address = frame.mapping.as_ref()?.image_address(frame.address);
    let (start, file, number) = table(code)?.lock().ok()?.row(address)?;
    let file = file.strip_prefix(SOURCE_ROOT).unwrap_or(&file).into();
    (start > function.start).then(|| Line { function: function.name.as_str().into(), file, number })
}
