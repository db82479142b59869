//! The function around an address of an ELF image, from the best source that has it.

use std::ops::Range;
use std::sync::OnceLock;

use ringtap_proto::Function;

use super::call_sites::CallSites;
use super::demangle::demangle;
use super::listed::Listed;
use super::plt::Plt;
use super::symbols::SymbolTable;
use crate::image::{Code, Elf};

/// An image's tables of names. Each is loaded when those before it have failed.
#[derive(Default)]
pub struct Symbols {
    /// Those that another program's recording lists.
    pub listed: Listed,
    pub(super) call_sites: CallSites,
    own: OnceLock<SymbolTable>,
    plt: OnceLock<Plt>,
    debug: OnceLock<SymbolTable>,
}

/// A function's bounds, and what works out its name.
type Found<'a> = (Range<u64>, Box<dyn FnOnce() -> Option<String> + 'a>);

/// Code outside every symbol has no name, but its bounds still come from the unwind table.
pub fn find(code: &Code, address: u64) -> Option<Found<'_>> {
    if let Some((range, name)) = code.symbols.listed.find(address) {
        return Some((range, Box::new(move || Some(demangle(name.as_bytes())))));
    }
    let (elf, symbols) = (code.elf()?, &code.symbols);
    let own = || in_table(code, elf, &symbols.own, address);
    let debug = || in_table(code, code.debug_file()?, &symbols.debug, address);
    let go = || -> Option<Found<'_>> {
        let (range, name) = code.go()?.function(address)?;
        Some((range, Box::new(move || Some(demangle(name)))))
    };
    let stub = || -> Option<Found<'_>> {
        let (range, target) = symbols.plt.get_or_init(|| Plt::load(elf)).find(address)?;
        let name = move || target.name(elf, |resolver| find_symbol(code, resolver));
        Some((range, Box::new(move || Some(name()? + "@plt"))))
    };
    let nameless = || -> Found<'_> {
        (
            code.tables.function(code, address).unwrap_or(address..address.saturating_add(1)),
            Box::new(|| None),
        )
    };
    Some(own().or_else(go).or_else(stub).or_else(debug).unwrap_or_else(nameless))
}

/// Every function that has a symbol.
pub fn all(code: &Code) -> impl Iterator<Item = Function> {
    let tables = [(code.elf(), &code.symbols.own), (code.debug_file(), &code.symbols.debug)];
    tables.into_iter().filter_map(|(elf, table)| Some((elf?, table))).flat_map(|(elf, table)| {
        let table = table.get_or_init(|| SymbolTable::load(elf));
        table.ranges().filter_map(|Range { start, end }| {
            Some(Function { name: demangle(table.name(elf, start)?), start, size: end - start })
        })
    })
}

fn find_symbol(code: &Code, address: u64) -> Option<String> {
    let own = in_table(code, code.elf()?, &code.symbols.own, address);
    own.or_else(|| in_table(code, code.debug_file()?, &code.symbols.debug, address))?.1()
}

fn in_table<'a>(
    code: &Code,
    elf: &'a Elf,
    table: &'a OnceLock<SymbolTable>,
    address: u64,
) -> Option<Found<'a>> {
    let table = table.get_or_init(|| SymbolTable::load(elf));
    let (range, is_sized) = table.find(address)?;
    let start = range.start;
    // A symbol without a size runs up to the next, but not over a function that has lost its own.
    if !is_sized
        && code.tables.function(code, address).is_some_and(|function| function.start > start)
    {
        return None;
    }
    Some((range, Box::new(move || table.name(elf, start).map(demangle))))
}
