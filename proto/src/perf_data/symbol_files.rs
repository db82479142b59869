//! Generates small symbol files that hold only the sampled functions, for tools that do not read
//! symbols from perf.data: ELF files without code, perf maps and a kallsyms file.

use std::fmt::Write;

use bytes::BufMut;

use super::dsos::{Dso, DsoTable};
use super::file_feature::Symbol;
use crate::text::one_line;
use crate::{Event, Frame, Image, ImageKind};

/// Collects the functions in a stream of events, and makes symbol files of them.
#[derive(Default)]
pub struct SymbolFiles(DsoTable);

impl SymbolFiles {
    /// Adds the functions that `event` refers to.
    pub fn add(&mut self, event: &Event) {
        let mut add = |frame: &Frame| self.0.add(frame);
        match event {
            Event::Sample(sample) => sample.stack.frames.iter().for_each(|frame| add(frame)),
            Event::Names { frames, .. } => frames.iter().for_each(add),
            _ => {}
        }
    }

    /// Returns each symbol file: the paths at which tools look for it, and its content.
    ///
    /// The paths come from the profile, so the caller must not trust them to stay inside a
    /// directory. If two files have the same path, the first should win.
    pub fn files(&self) -> Vec<(Vec<String>, Vec<u8>)> {
        let (mut files, mut kernel) = (Vec::new(), Vec::new());
        for file in &self.0.files {
            let symbols = file.feature().map(|it| it.symbols).unwrap_or_default();
            let image = &file.mapping.image;
            match image.kind {
                _ if symbols.is_empty() => {}
                ImageKind::Kernel => kernel.extend(symbols),
                _ if image.is_perf_map() => {
                    files.push((vec![image.path.clone()], perf_map(&symbols)));
                }
                _ => {
                    let id = hex::encode(&image.build_id);
                    let mut paths = vec![image.path.clone()];
                    if let Some((first, rest)) = id.split_at_checked(2) {
                        paths.extend([
                            format!(".build-id/{first}/{rest}/elf"),
                            format!("{id}/{}", image.file_name()),
                        ]);
                    }
                    files.push((paths, elf(file, &symbols)));
                }
            }
        }
        let start = self.0.files.iter().find(|it| it.name == Image::KERNEL);
        if let Some(start) = start.map(|file| file.mapping.start) {
            files.push((vec!["kallsyms".to_owned()], kallsyms(start, &kernel)));
        }
        files
    }
}

fn perf_map(symbols: &[Symbol]) -> Vec<u8> {
    let lines =
        symbols.iter().map(|it| format!("{:x} {:x} {}\n", it.vaddr, it.len, one_line(&it.name)));
    lines.collect::<String>().into()
}

fn kallsyms(start: u64, symbols: &[Symbol]) -> Vec<u8> {
    let mut text = format!("{start:016x} T _stext\n");
    for symbol in symbols {
        let _ = writeln!(text, "{:016x} T {}", symbol.vaddr, one_line(&symbol.name));
    }
    text.into()
}

/// An ELF file with one executable segment that has no content, a build id, and `symbols`.
fn elf(file: &Dso, symbols: &[Symbol]) -> Vec<u8> {
    const HEADERS_SIZE: u64 = 64 + 2 * 56 + 5 * 64;
    let mapping = &file.mapping;
    let start = symbols.iter().map(|it| it.vaddr).fold(mapping.image_start, u64::min);
    let ends = symbols.iter().map(|it| it.vaddr.saturating_add(it.len.into()));
    let size = ends.fold(mapping.image_address(mapping.end), u64::max).saturating_sub(start);
    let offset = start.wrapping_sub(mapping.image_start).wrapping_add(mapping.file_offset);

    let id = &mapping.image.build_id;
    let mut note = Vec::new();
    if !id.is_empty() {
        [4, id.len() as u32, 3].into_iter().for_each(|word| note.put_u32_le(word));
        note.put_slice(&[b"GNU\0", &id[..]].concat());
    }
    let note_size = note.len().next_multiple_of(4) as u64;
    note.resize(note.len().next_multiple_of(8), 0);

    // One table has the names of both the sections and the symbols.
    let mut strings = b"\0.text\0.symtab\0.strtab\0.note.gnu.build-id\0".to_vec();
    let mut table = vec![0; 24];
    for symbol in symbols {
        table.put_u32_le(strings.len() as u32);
        table.put_slice(&[0x12, 0, 1, 0]); // a global function in section 1
        table.put_u64_le(symbol.vaddr);
        table.put_u64_le(symbol.len.into());
        strings.put_slice(&[symbol.name.as_bytes(), b"\0"].concat());
    }
    let table_offset = HEADERS_SIZE + note.len() as u64;
    let strings_offset = table_offset + table.len() as u64;

    // The ELF headers are built as 64-bit words. Smaller fields are packed in, the first one
    // lowest.
    let identity = [0x0001_0102_464c_457f, 0, 3 | 183 << 16 | 1 << 32];
    let places = [0, 64, 64 + 2 * 56, 64 << 32 | 56 << 48, 2 | 64 << 16 | 5 << 32 | 3 << 48];
    let segments = [
        [1 | 5 << 32, offset, start, start, size, size, 1],
        [4 | 4 << 32, HEADERS_SIZE, 0, 0, note_size, note_size, 4],
    ];
    let sections = [
        [0; 8],
        [1 | 8 << 32, 6, start, offset, size, 0, 1, 0],
        [7 | 2 << 32, 0, 0, table_offset, table.len() as u64, 3 | 1 << 32, 8, 24],
        [15 | 3 << 32, 0, 0, strings_offset, strings.len() as u64, 0, 1, 0],
        [23 | 7 << 32, 0, 0, HEADERS_SIZE, note_size, 0, 4, 0],
    ];
    let words = [&identity[..], &places, segments.as_flattened(), sections.as_flattened()].concat();
    words.into_iter().flat_map(u64::to_le_bytes).chain(note).chain(table).chain(strings).collect()
}
