//! Split DWARF. With `-gsplit-dwarf`, a binary keeps its line tables and a skeleton of each unit.
//! The functions are in one `.dwo` file for each unit, or in one `.dwp` package for all.

use std::path::{Path, PathBuf};

use addr2line::SplitDwarfLoad;
use bytes::Bytes;
use gimli::{Dwarf, DwarfPackageSections, SectionId};
use object::{Object, ObjectSection};

use super::mapped_reader::MappedReader;
use super::sections::{self, Sections};
use crate::elf::{DebugFileSearch, Elf, file_name};
use crate::symbols::Miss;
use crate::text::copy_text;

type Load<'a> = SplitDwarfLoad<MappedReader<'a>>;

/// Finds the split units of one binary.
pub struct SplitDwarf {
    search: DebugFileSearch,
    /// The paths of the binary and of its debug file.
    binaries: [String; 2],
    /// With their paths. They are read when the first unit is needed.
    packages: Option<Vec<(PathBuf, Option<DwarfPackageSections<Bytes>>)>>,
    /// The first `.dwo` file that could not be had, and why.
    pub missing: Option<(String, Miss)>,
}

impl SplitDwarf {
    pub fn new(search: DebugFileSearch, binaries: [String; 2]) -> Self {
        Self { search, binaries, packages: None, missing: None }
    }

    /// A unit is taken only if it has the id that its skeleton gives.
    pub(super) fn load<'a>(
        &mut self,
        load: &Load<'a>,
        sections: &'a Sections,
    ) -> Option<Dwarf<MappedReader<'a>>> {
        let [directory, name] = [load.comp_dir, load.path]
            .map(|it| it.map(|it| copy_text(it.bytes())).unwrap_or_default());
        let path = Path::new(&directory).join(&name);
        let mut miss = Miss::NoFile;
        let mut check = |place: &Path, found: Option<Option<_>>| {
            let place = place.to_string_lossy().into_owned();
            miss = if found.is_some() { Miss::OtherBuild(place) } else { Miss::Damaged(place) };
            found.flatten()
        };

        let Self { search, binaries, packages, missing } = self;
        let packages = packages.get_or_insert_with(|| read_packages(search, binaries));
        let in_package = packages.iter().find_map(|(place, package)| {
            check(place, package.as_ref().and_then(|it| unit_in_package(it, load, sections)))
        });
        let found = in_package.or_else(|| {
            // A build directory may have been moved, with the binary in it.
            let directories = binaries.iter().filter_map(|it| Path::new(it).parent());
            let beside = directories.flat_map(|it| [it.join(&name), it.join(file_name(&name))]);
            files(search, [path.clone()].into_iter().chain(beside)).find_map(|(place, elf)| {
                check(&place, elf.and_then(|it| unit_in_file(&it, load, sections)))
            })
        });
        if found.is_none() {
            missing.get_or_insert_with(|| (path.to_string_lossy().into_owned(), miss));
        }
        found
    }
}

/// The files that are at `paths`, or that have their names in the user's places.
fn files(
    search: &DebugFileSearch,
    paths: impl Iterator<Item = PathBuf>,
) -> impl Iterator<Item = (PathBuf, Option<Elf>)> {
    let mut places = Vec::new();
    for place in paths.flat_map(|path| search.places(&path.to_string_lossy(), &[], None)) {
        if !places.contains(&place) {
            places.push(place);
        }
    }
    places.into_iter().flat_map(|place| {
        (search.read)(&place).into_iter().map(move |data| (place.clone(), Elf::parse(data)))
    })
}

fn read_packages(
    search: &DebugFileSearch,
    binaries: &[String],
) -> Vec<(PathBuf, Option<DwarfPackageSections<Bytes>>)> {
    let paths = binaries
        .iter()
        .flat_map(|it| [PathBuf::from(format!("{it}.dwp")), Path::new(it).with_extension("dwp")]);
    let package = |elf: Elf| {
        let read = |id: SectionId| sections::read(&elf, id.dwo_name()).ok_or(gimli::Error::Io);
        DwarfPackageSections::load(read).ok()
    };
    files(search, paths).map(|(place, elf)| (place, elf.and_then(package))).collect()
}

/// `None` if the package is damaged, and `Some(None)` if it lacks the unit.
fn unit_in_package<'a>(
    package: &DwarfPackageSections<Bytes>,
    load: &Load<'a>,
    sections: &'a Sections,
) -> Option<Option<Dwarf<MappedReader<'a>>>> {
    let package = package.borrow(|it| sections.keep(it.clone()), MappedReader::new(&[])).ok()?;
    package.find_cu(load.dwo_id, &load.parent).ok()
}

/// The same for a `.dwo` file. addr2line takes the first unit of the section, but type units may
/// come before it, and gcc gives each of those a section of the same name.
fn unit_in_file<'a>(
    elf: &Elf,
    load: &Load<'a>,
    sections: &'a Sections,
) -> Option<Option<Dwarf<MappedReader<'a>>>> {
    let mut dwarf = sections.load(elf, SectionId::dwo_name)?;
    dwarf.make_dwo(&load.parent);
    let object = elf.object()?;
    for section in object.sections().filter(|it| it.name_bytes() == Ok(b".debug_info.dwo")) {
        let info = sections.keep(sections::content(elf, &section)?);
        dwarf.debug_info = info.into();
        let mut headers = dwarf.units();
        while let Some(header) = headers.next().ok()? {
            if dwarf.unit(header).ok()?.dwo_id == Some(load.dwo_id) {
                dwarf.debug_info = MappedReader::new(info.bytes().get(header.offset().0..)?).into();
                return Some(Some(dwarf));
            }
        }
    }
    Some(None)
}
