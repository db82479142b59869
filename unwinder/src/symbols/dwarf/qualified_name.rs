//! The full name of a function that has no linkage name in DWARF.
//!
//! gcc gives none to C++ functions that are local to their file: static ones, lambdas, members of
//! an anonymous namespace, and templates of those. Their scopes and parameter types are put together
//! from their entries, and spelled as the demangler does, so that all copies have one name.

// gimli's constants keep DWARF's spelling.
#![expect(non_upper_case_globals)]

use std::fmt::Write;

use addr2line::FunctionName;
use gimli::{UnitOffset, UnitRef, constants::*};

use super::entries::{Entry, Units};
use super::mapped_reader::MappedReader;
use crate::symbols::demangle::{Bounded, demangle};
use crate::text::copy_text;

/// How many entries are visited for one name. Damaged ones can form a cycle.
const MAX_STEPS: usize = 400;
/// How many members of a type, or children of a function, are looked at.
const MAX_CHILDREN: usize = 100;

/// gcc's names of types, and the demangler's.
const BASE_TYPES: [(&str, &str); 7] = [
    ("short int", "short"),
    ("long int", "long"),
    ("long long int", "long long"),
    ("short unsigned int", "unsigned short"),
    ("long unsigned int", "unsigned long"),
    ("long long unsigned int", "unsigned long long"),
    ("__int128 unsigned", "unsigned __int128"),
];

/// C has no scopes, and Go's names hold theirs.
fn has_scopes(language: Option<DwLang>) -> bool {
    !matches!(
        language,
        Some(DW_LANG_C | DW_LANG_C89 | DW_LANG_C99 | DW_LANG_C11 | DW_LANG_C17 | DW_LANG_Go)
    )
}

fn is_cpp(language: Option<DwLang>) -> bool {
    language.and_then(|it| it.static_string()).is_some_and(|it| it.contains("C_plus_plus"))
}

/// Whether [`qualified_name`] may have more to say than addr2line has.
pub fn may_lack_scope(function: &FunctionName<MappedReader<'_>>) -> bool {
    has_scopes(function.language) && !matches!(function.name.bytes(), [b'_', b'Z' | b'R', ..])
}

/// `offset` is that of a function or of an inlined call, in a `unit` of this `language`.
pub fn qualified_name<'a>(
    units: &mut Units<'a>,
    unit: UnitRef<'_, MappedReader<'a>>,
    offset: UnitOffset,
    language: Option<DwLang>,
) -> Option<String> {
    let entry = units.entry(unit, offset)?;
    let mut printer = Printer { units, language, name: Bounded::default(), steps: 0 };
    let is_whole = printer.entity(entry).is_some();
    (is_whole || printer.name.is_full).then_some(printer.name.text)
}

/// Its methods give `None` if an entry is damaged, or once the name is too long.
struct Printer<'u, 'a> {
    units: &'u mut Units<'a>,
    language: Option<DwLang>,
    name: Bounded,
    steps: usize,
}

impl<'a> Printer<'_, 'a> {
    fn write(&mut self, text: &str) -> Option<()> {
        self.name.write_str(text).ok()
    }

    fn step(&mut self) -> Option<()> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            self.name.cut_short();
        }
        (!self.name.is_full).then_some(())
    }

    /// A function, a type or a namespace, with all that it lies in.
    fn entity(&mut self, mut entry: Entry<'_, 'a>) -> Option<()> {
        let (mut name, mut with_parameters) = (None, entry.clone());
        loop {
            self.step()?;
            let linkage_name = [DW_AT_linkage_name, DW_AT_MIPS_linkage_name].into_iter();
            let mut linkage_name = linkage_name.filter(|_| entry.tag() == DW_TAG_subprogram);
            if let Some(symbol) = linkage_name.find_map(|it| entry.string(it)) {
                return self.write(&demangle(symbol));
            }
            name = name.or(entry.string(DW_AT_name));
            // With type units, a method's declaration lacks them.
            if entry.children().next().is_some() || with_parameters.has(DW_AT_abstract_origin) {
                with_parameters = entry.clone();
            }
            match [DW_AT_abstract_origin, DW_AT_specification].into_iter().find(|it| entry.has(*it))
            {
                Some(link) => entry = self.units.follow(&entry, link)?,
                None => break,
            }
        }
        let language = entry.language().or(self.language);
        let is_cpp_function = entry.tag() == DW_TAG_subprogram && is_cpp(language);
        let parent = entry.parent();
        let is_member = parent.as_ref().is_some_and(|it| it.tag() != DW_TAG_namespace);
        let is_template = name.is_some_and(|it| it.ends_with(b">"));
        let has_c_linkage =
            is_cpp_function && entry.has(DW_AT_external) && !is_member && !is_template;
        if let Some(parent) = parent.filter(|_| !has_c_linkage && has_scopes(language)) {
            self.entity(parent)?;
            self.write("::")?;
        }
        match name {
            Some(name) => self.write(&copy_text(name))?,
            None => self.unnamed(&entry)?,
        }
        if is_cpp_function && !has_c_linkage && entry.unit_has_types() {
            self.parameters(&with_parameters)?;
        }
        Some(())
    }

    /// DWARF does not number lambdas as their symbols do, so their line and column tell them apart.
    fn unnamed(&mut self, entry: &Entry<'_, 'a>) -> Option<()> {
        if entry.tag() == DW_TAG_namespace {
            return self.write("(anonymous namespace)");
        }
        let is_call = |it: &Entry<'_, 'a>| {
            it.has(DW_AT_artificial)
                && it.string(DW_AT_name).is_some_and(|it| it.starts_with(b"operator()"))
        };
        let is_lambda = entry.children().take(MAX_CHILDREN).any(|it| is_call(&it));
        self.write(if is_lambda { "{lambda" } else { "{unnamed type" })?;
        for (separator, attribute) in [(" at ", DW_AT_decl_line), (":", DW_AT_decl_column)] {
            if let Some(number) = entry.number(attribute) {
                self.write(&format!("{separator}{number}"))?;
            }
        }
        self.write("}")
    }

    fn parameters(&mut self, function: &Entry<'_, 'a>) -> Option<()> {
        let mut parameters = Vec::new();
        for child in function.children().take(MAX_CHILDREN) {
            match child.tag() {
                DW_TAG_formal_parameter | DW_TAG_unspecified_parameters => parameters.push(child),
                DW_TAG_GNU_formal_parameter_pack => {
                    parameters.extend(child.children().take(MAX_CHILDREN));
                }
                _ => {}
            }
        }
        let (implicit, written): (Vec<_>, Vec<_>) =
            parameters.into_iter().partition(|it| it.has(DW_AT_artificial));
        self.write("(")?;
        for (index, parameter) in written.iter().enumerate() {
            self.write(if index > 0 { ", " } else { "" })?;
            match self.unqualified_type_of(parameter) {
                Some(kind) => self.type_name(kind)?,
                None => self.write("...")?,
            }
        }
        let this = implicit.first().and_then(|it| self.unqualified_type_of(it));
        let object = this.and_then(|it| self.units.follow(&it, DW_AT_type));
        self.write(if object.is_some_and(|it| it.tag() == DW_TAG_const_type) {
            ") const"
        } else {
            ")"
        })
    }

    /// A parameter's own `const` is no part of its function's type.
    fn unqualified_type_of<'d>(&mut self, entry: &Entry<'d, 'a>) -> Option<Entry<'d, 'a>> {
        let mut kind = self.units.follow(entry, DW_AT_type)?;
        while let DW_TAG_const_type | DW_TAG_volatile_type | DW_TAG_typedef = kind.tag() {
            self.step()?;
            kind = self.units.follow(&kind, DW_AT_type)?;
        }
        Some(kind)
    }

    /// What `entry` points to, holds or returns.
    fn inner_type(&mut self, entry: &Entry<'_, 'a>) -> Option<()> {
        match self.units.follow(entry, DW_AT_type) {
            Some(inner) => self.type_name(inner),
            None => self.write(if entry.has(DW_AT_type) { "?" } else { "void" }),
        }
    }

    fn type_name(&mut self, entry: Entry<'_, 'a>) -> Option<()> {
        self.step()?;
        let suffix = match entry.tag() {
            DW_TAG_base_type | DW_TAG_unspecified_type => {
                let name = copy_text(entry.string(DW_AT_name)?);
                return self
                    .write(BASE_TYPES.iter().find(|it| it.0 == name).map_or(&name, |it| it.1));
            }
            DW_TAG_class_type
            | DW_TAG_structure_type
            | DW_TAG_union_type
            | DW_TAG_enumeration_type => return self.entity(entry),
            DW_TAG_subroutine_type => return self.function_type(&entry, " "),
            DW_TAG_pointer_type | DW_TAG_ptr_to_member_type => "*",
            DW_TAG_reference_type => "&",
            DW_TAG_rvalue_reference_type => "&&",
            DW_TAG_const_type => " const",
            DW_TAG_volatile_type => " volatile",
            DW_TAG_array_type => " []",
            _ => "",
        };
        match self.units.follow(&entry, DW_AT_type) {
            Some(inner) if inner.tag() == DW_TAG_subroutine_type && !suffix.is_empty() => {
                self.function_type(&inner, &format!(" ({suffix})"))
            }
            _ => self.inner_type(&entry).and_then(|()| self.write(suffix)),
        }
    }

    fn function_type(&mut self, entry: &Entry<'_, 'a>, declarator: &str) -> Option<()> {
        self.inner_type(entry)?;
        self.write(declarator)?;
        self.parameters(entry)
    }
}
