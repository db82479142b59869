//! The function around an address of a module, from the best table that has it.

use std::ops::Range;

use ringtap_proto::Function;

use super::demangle::demangle;
use crate::elf::{PltTarget, SymbolTable};
use crate::module::Module;

/// A function whose name has not been read or demangled yet, because the caller may know it already.
pub struct FoundFunction<'a> {
    pub range: Range<u64>,
    source: NameSource<'a>,
}

enum NameSource<'a> {
    Symbol(&'a [u8]),
    SymbolTable(&'a SymbolTable),
    PltStub(PltTarget, &'a Module),
    None,
}

impl FoundFunction<'_> {
    pub fn name(&self) -> Option<String> {
        match self.source {
            NameSource::Symbol(symbol) => Some(demangle(symbol)),
            NameSource::SymbolTable(table) => table.name(self.range.start).map(demangle),
            NameSource::PltStub(target, module) => Some(target_name(target, module)? + "@plt"),
            NameSource::None => None,
        }
    }
}

/// Each table is loaded when those before it have failed. Code outside every symbol has no name,
/// but its bounds still come from the unwind table.
pub fn find(module: &Module, address: u64) -> Option<FoundFunction<'_>> {
    let found = |range, source| FoundFunction { range, source };
    if let Some((range, name)) = module.listed_functions.find(address) {
        return Some(found(range, NameSource::Symbol(name.as_bytes())));
    }
    let in_go_table = || {
        let function = module.go_table()?.function(address)?;
        let name = NameSource::Symbol(function.name()?);
        Some(found(function.range, name))
    };
    let in_plt = || {
        let (range, target) = module.plt()?.find(address)?;
        Some(found(range, NameSource::PltStub(target, module)))
    };
    let unnamed = || {
        let range = module.fde_range(address).unwrap_or(address..address.saturating_add(1));
        found(range, NameSource::None)
    };
    let function = in_symbol_table(module, module.symbols()?, address)
        .or_else(in_go_table)
        .or_else(in_plt)
        .or_else(|| in_symbol_table(module, module.debug_symbols()?, address));
    Some(function.unwrap_or_else(unnamed))
}

/// Every function that has a symbol.
pub fn all(module: &Module) -> impl Iterator<Item = Function> {
    [module.symbols(), module.debug_symbols()].into_iter().flatten().flat_map(|table| {
        table.ranges().filter_map(|Range { start, end }| {
            Some(Function { name: demangle(table.name(start)?), start, size: end - start })
        })
    })
}

fn target_name(target: PltTarget, module: &Module) -> Option<String> {
    match target {
        PltTarget::Symbol(index) => Some(demangle(&module.elf()?.dynamic_symbol_name(index)?)),
        PltTarget::Resolver(address) => in_symbol_table(module, module.symbols()?, address)
            .or_else(|| in_symbol_table(module, module.debug_symbols()?, address))?
            .name(),
    }
}

fn in_symbol_table<'a>(
    module: &Module,
    table: &'a SymbolTable,
    address: u64,
) -> Option<FoundFunction<'a>> {
    let (range, is_sized) = table.find(address)?;
    // A symbol without a size runs up to the next, but not over a function that has lost its own.
    if !is_sized && module.fde_range(address).is_some_and(|it| it.start > range.start) {
        return None;
    }
    Some(FoundFunction { range, source: NameSource::SymbolTable(table) })
}
