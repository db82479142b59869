//! A file that has names for one build of an image.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;

use super::breakpad::{self, Breakpad};
use super::dwarf::{Dwarf, SplitDwarf};
use super::functions;
use super::go::GoLines;
use super::resolved::Resolved;
use crate::elf::{Elf, Layout, is_build};
use crate::module::{Content, Module};

/// Mach-O files for one architecture and for several, and PE files.
const OTHER_FORMATS: [&[u8]; 3] = [b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"MZ"];

/// Why an image lacks names or lines. The text is a path or a server.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Miss {
    NoBuildId,
    NoFile,
    OtherBuild(String),
    Damaged(String),
    OtherFormat(String),
    NotOnServer(String),
    Refused(String),
    Unreachable(String),
    NoDebugInfo(String),
    NotCovered(String),
}

impl fmt::Display for Miss {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoBuildId => write!(out, "no build id"),
            Self::NoFile => write!(out, "no file found"),
            Self::OtherBuild(place) => write!(out, "a file with another build id at {place}"),
            Self::Damaged(place) => write!(out, "a damaged file at {place}"),
            Self::OtherFormat(place) => {
                write!(out, "a format that is not read (Mach-O or PE) in {place}")
            }
            Self::NotOnServer(server) => write!(out, "not on the server {server}"),
            Self::Refused(server) => write!(out, "refused by the server {server}"),
            Self::Unreachable(server) => write!(out, "server unreachable: {server}"),
            Self::NoDebugInfo(place) => write!(out, "no debug information in {place}"),
            Self::NotCovered(place) => write!(out, "outside every function in {place}"),
        }
    }
}

/// An ELF or Breakpad file whose build id has been checked.
pub struct SymbolFile {
    /// Its path or its server.
    pub(super) place: String,
    has_debug_info: bool,
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    Elf(Box<ElfFile>),
    Breakpad(Box<Breakpad>),
}

pub(super) struct ElfFile {
    module: Module,
    pub layout: Layout,
    go_lines: GoLines,
    /// Absent until it is needed, and then if it is damaged.
    dwarf: Option<Option<(Dwarf, SplitDwarf)>>,
}

impl SymbolFile {
    /// `place` is where `data` has come from, for messages.
    pub fn parse(data: Bytes, build_id: &[u8], place: &str) -> Result<Self, Miss> {
        let place = place.to_owned();
        if let Some(id) = breakpad::module_id(&data) {
            if !breakpad::debug_ids(build_id).contains(&id) {
                return Err(Miss::OtherBuild(place));
            }
            let kind = Kind::Breakpad(Box::new(Breakpad::parse(&data)));
            return Ok(Self { place, has_debug_info: true, kind });
        }
        if OTHER_FORMATS.iter().any(|magic| data.starts_with(magic)) {
            return Err(Miss::OtherFormat(place));
        }
        let Some((layout, elf)) = Elf::parse(data).and_then(|it| Some((Layout::of(&it)?, it)))
        else {
            return Err(Miss::Damaged(place));
        };
        if !is_build(&elf.build_id, build_id) {
            return Err(Miss::OtherBuild(place));
        }
        let has_debug_info = elf.section_size(".debug_info").is_some_and(|size| size > 0);
        let module = Module::new(place.clone(), Content::Elf(elf));
        let go_lines = GoLines::default();
        let kind = Kind::Elf(Box::new(ElfFile { module, layout, go_lines, dwarf: None }));
        Ok(Self { place, has_debug_info, kind })
    }

    /// One of [`Wanted::debug_ids`](crate::Wanted::debug_ids), for the file of either kind that
    /// starts with these few kilobytes.
    pub fn debug_id(start: Vec<u8>) -> Option<String> {
        breakpad::module_id(&start).or_else(|| {
            let elf = Elf::parse(start.into()).filter(|elf| !elf.build_id.is_empty())?;
            breakpad::debug_ids(&elf.build_id).into_iter().next()
        })
    }

    /// Whether it has DWARF, or is a Breakpad file.
    pub fn has_debug_info(&self) -> bool {
        self.has_debug_info
    }

    /// Whether it has all that any file could tell. A Breakpad file of a stripped image has not.
    pub(super) fn has_lines(&self) -> bool {
        match &self.kind {
            Kind::Elf(_) => self.has_debug_info,
            Kind::Breakpad(symbols) => symbols.has_lines(),
        }
    }

    pub(super) fn elf(&self) -> Option<(&Elf, &Layout)> {
        let Kind::Elf(file) = &self.kind else { return None };
        Some((file.module.elf()?, &file.layout))
    }

    /// Whether it is the program or library itself, and not only its debug file.
    pub fn has_code(&self) -> bool {
        self.elf().is_some_and(|it| it.1.has_code)
    }

    /// The bounds that the unwind table gives the function around `address`.
    pub(super) fn fde_range(&self, address: u64) -> Option<Range<u64>> {
        let Kind::Elf(file) = &self.kind else { return None };
        file.module.fde_range(address)
    }

    /// Whether its DWARF has turned out to be unreadable.
    pub(super) fn is_damaged(&self) -> bool {
        matches!(&self.kind, Kind::Elf(file) if matches!(file.dwarf, Some(None)))
    }

    /// Whether it has DWARF that has not been loaded.
    pub(super) fn awaits_dwarf(&self) -> bool {
        self.has_debug_info && matches!(&self.kind, Kind::Elf(file) if file.dwarf.is_none())
    }

    pub(super) fn load_dwarf(&mut self, supplement: Option<&Elf>, split: SplitDwarf) {
        if let Kind::Elf(file) = &mut self.kind {
            let dwarf = file.module.elf().and_then(|elf| Dwarf::load(elf, supplement));
            self.has_debug_info = dwarf.is_some();
            file.dwarf = Some(dwarf.zip(Some(split)));
        }
    }

    /// A file of split DWARF that was needed and could not be had, and why.
    pub(super) fn missing_split_dwarf(&self) -> Option<(String, Miss)> {
        let Kind::Elf(file) = &self.kind else { return None };
        file.dwarf.as_ref()?.as_ref()?.1.missing.clone()
    }

    /// `address` is in the file's own terms.
    pub(super) fn find(&mut self, address: u64, wants_lines: bool) -> Resolved {
        let ElfFile { module, go_lines, dwarf, .. } = match &mut self.kind {
            Kind::Breakpad(symbols) => return symbols.find(address, wants_lines),
            Kind::Elf(file) => &mut **file,
        };
        let Some(found) = functions::find(module, address) else { return Resolved::default() };
        let name = found.name().map(Into::into);
        if wants_lines && let Some(lines) = go_lines.at(module, address) {
            return Resolved { function: name.map(|name| (found.range, name)), lines };
        }
        let dwarf = dwarf.as_mut().and_then(Option::as_mut);
        let dwarf = dwarf.filter(|_| wants_lines || name.is_none());
        let lines = dwarf.map(|(dwarf, split)| dwarf.lines(address, split)).unwrap_or_default();
        let name =
            name.or_else(|| Some(lines.last()?.function.clone()).filter(|it| !it.is_empty()));
        let lines = if wants_lines { lines } else { Vec::new() };
        Resolved { function: name.map(|name| (found.range, name)), lines }
    }
}
