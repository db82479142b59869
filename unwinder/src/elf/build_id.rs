//! The note that identifies one build of an ELF file.

use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, elf};
use ringtap_proto::Image;

/// Go's build id has 83 characters. A shorter one was chosen by hand, and need not be unique.
const LONGEST_GO_BUILD_ID: usize = 128;

/// The GNU build id, or else Go's, which is all that Go's linker wrote before 1.24. Since then it
/// also writes a GNU one, but outside `PT_NOTE`.
pub fn find<'a, Header: FileHeader<Endian = LE>>(
    header: &Header,
    file: &'a [u8],
) -> Option<&'a [u8]> {
    let segments = header.program_headers(LE, file).unwrap_or_default();
    let in_segments = || segments.iter().filter_map(|it| it.notes(LE, file).ok()?);
    let in_sections = || {
        let sections = header.section_headers(LE, file).unwrap_or_default();
        sections.iter().filter_map(|it| it.notes(LE, file).ok()?)
    };
    in_segments()
        .find_map(gnu)
        .or_else(|| in_sections().find_map(gnu))
        .or_else(|| in_segments().find_map(go))
}

fn gnu<'a>(notes: NoteIterator<'a, impl FileHeader<Endian = LE>>) -> Option<&'a [u8]> {
    let mut notes = notes.map_while(Result::ok);
    let note = notes.find(|it| it.name() == b"GNU" && it.n_type(LE) == elf::NT_GNU_BUILD_ID)?;
    Some(note.desc()).filter(|id| (1..=Image::LONGEST_GNU_BUILD_ID).contains(&id.len()))
}

fn go<'a>(notes: NoteIterator<'a, impl FileHeader<Endian = LE>>) -> Option<&'a [u8]> {
    let mut notes = notes.map_while(Result::ok);
    let note = notes.find(|it| it.name() == b"Go" && it.n_type(LE) == elf::NT_GO_BUILD_ID)?;
    let lengths = Image::LONGEST_GNU_BUILD_ID + 1..=LONGEST_GO_BUILD_ID;
    Some(note.desc()).filter(|id| lengths.contains(&id.len()))
}
