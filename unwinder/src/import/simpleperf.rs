//! The images of simpleperf's recordings: what the file lists, and any copies that are here.

use std::io::Cursor;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use ringtap_proto::perf_data::Listing;
use ringtap_proto::record::Mmap;
use ringtap_proto::{ArtPart, Function, Image, ImageKind, Shared};

use super::kernel::KernelRecords;
use super::place;
use crate::address_space::Region;
use crate::image::{Code, Content, Search, apk};
use crate::names::{Kallsyms, Kernel, Listed};
use crate::system::GrowingFile;

pub struct ListedImages {
    listings: HashMap<String, Listing>,
    search: Search,
    /// Whether there are stacks to unwind. If not, the names in the recording are all that is needed.
    needs_files: bool,
    known: HashMap<String, (Shared<Image>, Listed)>,
    /// By path, and whether it is mapped as data.
    codes: HashMap<(String, bool), Arc<Code>>,
    /// By the path of an archive.
    members: HashMap<String, Vec<apk::Member>>,
}

/// The text of `/proc/kallsyms`, with addresses of 16 digits even if the kernel printed 8.
fn widened(kallsyms: &[u8]) -> Vec<u8> {
    let lines = kallsyms.split_inclusive(|&it| it == b'\n');
    let padding = |line: &[u8]| if line.get(8) == Some(&b' ') { &b"00000000"[..] } else { &[] };
    lines.flat_map(|line| [padding(line), line]).collect::<Vec<_>>().concat()
}

impl ListedImages {
    pub fn new(listings: HashMap<String, Listing>, search: Search, needs_files: bool) -> Self {
        let (known, codes, members) = Default::default();
        Self { listings, search, needs_files, known, codes, members }
    }

    /// A jitdump or marker file.
    pub fn note(&self, path: &str) -> Option<GrowingFile> {
        Some(Box::new(Cursor::new((self.search.read)(Path::new(path)).pop()?)))
    }

    pub fn kernel(&mut self, records: KernelRecords) -> Kernel {
        let own = self.listings.remove(Image::KERNEL).unwrap_or_default();
        let (mut functions, mut start) = (own.functions, records.lowest_address());
        let KernelRecords { mappings, kallsyms, .. } = records;
        for mmap in mappings {
            let path = String::from_utf8_lossy(&mmap.path);
            if path.starts_with(Image::KERNEL) {
                start = start.max(mmap.start);
            } else if let Some(module) = self.listings.remove(&*path) {
                let bias = mmap.start.wrapping_sub(module.image_start(0));
                functions.extend(
                    module
                        .functions
                        .into_iter()
                        .map(|it| Function { start: it.start.wrapping_add(bias), ..it }),
                );
            }
        }
        match kallsyms.filter(|_| functions.is_empty()) {
            Some(text) => Kernel::new(
                start,
                own.build_id,
                Box::new(Kallsyms::new(Box::new(Cursor::new(widened(&text))))),
            ),
            None => Kernel::new(start, own.build_id, Box::new(Listed::new(functions))),
        }
    }

    /// The member of an archive that `mmap` shows, and the offset in that. simpleperf works this out only
    /// when it unwinds.
    fn member(&mut self, path: &str, mmap: &Mmap<'_>) -> Option<(String, u64)> {
        let members = self.members.entry(path.to_owned()).or_insert_with(|| {
            let roots = self.search.paths.roots.iter();
            let mut copies =
                roots.flat_map(|root| (self.search.read)(&root.join(path.trim_start_matches('/'))));
            apk::members(&copies.next().unwrap_or_default())
        });
        let member = members.iter().find(|it| it.range.contains(&mmap.file_offset))?;
        Some((member.path_in(path), mmap.file_offset - member.range.start))
    }

    pub fn region(&mut self, mmap: &Mmap<'_>) -> Region {
        let path = String::from_utf8_lossy(&mmap.path).into_owned();
        let member = (apk::is_archive(&path) && !mmap.is_data).then(|| self.member(&path, mmap));
        let (path, file_offset) = member.flatten().unwrap_or((path, mmap.file_offset));
        let code = self.code(&path, mmap.is_data);
        let listing = self.listings.get(&path).filter(|it| it.kind.is_some());
        match listing {
            // Its symbols have the addresses that the code runs at.
            _ if code.art_part == Some(ArtPart::Jit) || code.is_generated() => {
                code.region_at(mmap.start..mmap.end, mmap.start, mmap.start)
            }
            Some(listing) => {
                code.region_at(mmap.start..mmap.end, file_offset, listing.image_start(file_offset))
            }
            None => place(&code, &Mmap { file_offset, ..mmap.clone() }),
        }
    }

    /// The names that a JIT has given to a process's code, in a file for simpleperf. No record maps it.
    pub fn symbol_map(&mut self, pid: u32) -> Option<Arc<Code>> {
        let path = format!("perf-{pid}.map");
        self.listings.contains_key(&path).then(|| self.code(&path, false))
    }

    /// Anonymous memory with code in it. simpleperf leaves the records of such mappings out.
    pub fn generated(&mut self, range: Range<u64>) -> Region {
        self.code("//anon", false).region_at(range.clone(), range.start, range.start)
    }

    fn code(&mut self, path: &str, is_data: bool) -> Arc<Code> {
        let code = self.codes.entry((path.to_owned(), is_data)).or_insert_with(|| {
            let listing = self.listings.entry(path.to_owned()).or_default();
            let (image, listed) = self.known.entry(path.to_owned()).or_insert_with(|| {
                let kind =
                    listing.kind.filter(|&it| it == ImageKind::Dex).unwrap_or(ImageKind::Elf);
                let image =
                    Image { path: path.to_owned(), build_id: listing.build_id.clone(), kind };
                (Shared::new(image), Listed::new(std::mem::take(&mut listing.functions)))
            });
            let content = match listing.content.clone() {
                _ if is_data => Content::Data,
                _ if path == "//anon" && listing.kind.is_none() => Content::Generated(None),
                Some(stored) => Content::of_file(Some(stored)),
                None if self.needs_files || listing.kind.is_none() => self
                    .search
                    .copy_of(path, &image.build_id)
                    .map_or(Content::Unreadable, Content::Elf),
                None => Content::Unreadable,
            };
            let mut code = Code::of_image(image.clone(), content, Some(self.search.clone()));
            code.symbols.listed = listed.clone();
            Arc::new(code)
        });
        Arc::clone(code)
    }
}
