//! Finding the file that holds what was stripped from an image.

use std::fmt;
use std::io::Read;
use std::panic::RefUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use object::Object;

use super::apk;
use super::file::{Elf, MAX_DECOMPRESSED};
use crate::system::ReadFiles;
use crate::text::copy_text;

/// Where the user has said that debug files and unstripped copies are.
#[derive(Debug, Default)]
pub struct SymbolPaths {
    /// Directories that are laid out as the recorded machine's root is.
    pub roots: Vec<PathBuf>,
    /// Files from anywhere, by their names.
    by_name: HashMap<String, Vec<PathBuf>>,
    index: Option<Arc<dyn BuildIdIndex>>,
}

/// Knows the user's files by their build ids, whatever their names.
pub trait BuildIdIndex: fmt::Debug + Send + Sync + RefUnwindSafe {
    /// The files that may have this build id. The first call can take long.
    fn paths(&self, build_id: &[u8]) -> Vec<PathBuf>;
}

impl SymbolPaths {
    /// Whether the user has named no place.
    pub fn is_empty(&self) -> bool {
        self.roots.is_empty() && self.by_name.is_empty()
    }

    /// Makes `path` a candidate for each image that has its name, its build id, or a link to it.
    pub fn add_file(&mut self, path: PathBuf) {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        self.by_name.entry(name).or_default().push(path);
    }

    /// `index` is asked for each file that is not found by its name.
    pub fn set_index(&mut self, index: Arc<dyn BuildIdIndex>) {
        self.index = Some(index);
    }

    /// Has the index read its files now, so that it will not hold up a recording.
    pub fn prepare_index(&self) {
        self.index.iter().for_each(|index| drop(index.paths(&[])));
    }

    /// The index is not asked until the first of these is needed.
    fn by_build_id(&self, build_id: &[u8]) -> impl Iterator<Item = PathBuf> {
        let index = self.index.iter().filter(|_| !build_id.is_empty());
        index.flat_map(|index| index.paths(unpadded(build_id)))
    }
}

/// Where to seek the files that belong to an image, and how to read them.
#[derive(Clone)]
pub struct DebugFileSearch {
    pub paths: Arc<SymbolPaths>,
    pub read: ReadFiles,
}

impl DebugFileSearch {
    /// A copy of an image that is on another machine.
    pub fn copy_of(&self, path: &str, build_id: &[u8]) -> Option<Elf> {
        if build_id.is_empty() {
            return None;
        }
        let places = self.places(path, build_id, None).into_iter();
        let places = places.chain(self.paths.by_build_id(build_id));
        let files = places.flat_map(|place| self.images_at(&place, path));
        let mut copies = files.filter_map(Elf::parse).filter(|it| is_build(&it.build_id, build_id));
        // A debug file has no code and no `.eh_frame`. It is found again for the copy that has.
        let first = copies.next()?;
        Some(if first.has_code() { first } else { copies.find(Elf::has_code).unwrap_or(first) })
    }

    /// Where the image that was recorded at `path`, or its debug file, may be.
    pub fn places(&self, path: &str, build_id: &[u8], link: Option<&str>) -> Vec<PathBuf> {
        // On Windows, a path with two slashes in front is on another machine.
        let path = match path.trim_start_matches(['/', '\\']) {
            rest if rest.len() < path.len() => &format!("/{rest}"),
            _ => path,
        };
        let archive = path.split_once('!').map(|it| Path::new(it.0));
        let places = [archive, Some(Path::new(path))].into_iter().flatten().flat_map(|path| {
            candidates(&self.paths, path, build_id, link).into_iter().chain([path.to_owned()])
        });
        places.collect()
    }

    /// Where the user has put a file that was recorded at `path`, and that no build id identifies.
    pub fn given_places(&self, path: &str) -> Vec<PathBuf> {
        let by_name = self.paths.by_name.get(file_name(path)).into_iter().flatten().cloned();
        let in_roots = self.paths.roots.iter().map(|it| it.join(path.trim_start_matches('/')));
        by_name.chain(in_roots).collect()
    }

    /// The file at `place` or, if that is an APK, those in it that may be the image at `path`.
    pub fn images_at(&self, place: &Path, path: &str) -> Vec<Bytes> {
        let (name, is_archive) = (file_name(path), !path.contains('!'));
        let images =
            (self.read)(place).into_iter().flat_map(|file| match &apk::members(&file)[..] {
                [] => vec![file],
                members => {
                    let members =
                        members.iter().filter(|it| is_archive || file_name(&it.name) == name);
                    members.filter_map(|it| it.content(&file)).collect()
                }
            });
        images.collect()
    }
}

/// The last part of an image's path. traced_perf writes `base.apk!lib.so`.
pub fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\', '!']).next().unwrap_or_default()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// perf and simpleperf fill the shorter kinds of build id with zeros, up to 20 bytes.
pub fn unpadded(build_id: &[u8]) -> &[u8] {
    let is_padded = |&size: &usize| build_id.len() == 20 && build_id[size..] == [0; 20][size..];
    [8, 16].into_iter().find(is_padded).map_or(build_id, |size| &build_id[..size])
}

/// Whether a file with the build id `own` is the one that a profile has `recorded`. perf.data keeps
/// only the first 20 bytes.
pub fn is_build(own: &[u8], recorded: &[u8]) -> bool {
    own == recorded || unpadded(&own[..own.len().min(20)]) == unpadded(recorded)
}

/// The first file that belongs to `elf` and adds to it, or else its MiniDebugInfo.
pub fn find_debug_file(elf: &Elf, path: &str, search: Option<&DebugFileSearch>) -> Option<Elf> {
    let link = elf.object().and_then(|object| object.gnu_debuglink().ok()?);
    let belongs = |other: &Elf| match link {
        _ if !elf.build_id.is_empty() && !other.build_id.is_empty() => {
            elf.build_id == other.build_id
        }
        Some((_, checksum)) => crc32fast::hash(&other.data) == checksum,
        None => false,
    };
    let adds = |other: &Elf| {
        [".symtab", ".debug_frame"]
            .into_iter()
            .any(|name| other.section_size(name) > elf.section_size(name))
    };
    let separate = search.and_then(|search| {
        let link = link.map(|link| copy_text(link.0));
        let paths = candidates(&search.paths, Path::new(path), &elf.build_id, link.as_deref());
        let paths = paths.into_iter().chain(search.paths.by_build_id(&elf.build_id));
        let mut files = paths.flat_map(|path| (search.read)(&path)).filter_map(Elf::parse);
        files.find(|other| adds(other) && belongs(other))
    });
    separate.or_else(|| mini_debug_info(elf))
}

/// The user's own places come first, and then those that gdb searches.
fn candidates(
    paths: &SymbolPaths,
    image: &Path,
    build_id: &[u8],
    link: Option<&str>,
) -> Vec<PathBuf> {
    let hex = hex(unpadded(build_id));
    let by_id =
        hex.split_at_checked(2).map(|(directory, rest)| (directory, format!("{rest}.debug")));
    let path = image.to_string_lossy();
    let name = file_name(&path);
    let link = link.and_then(|link| Path::new(link).file_name()?.to_str());
    let names =
        [Some(name), Some(&format!("{name}.debug")), link, by_id.as_ref().map(|it| it.1.as_str())];
    let mut found: Vec<_> = names
        .into_iter()
        .flatten()
        .filter_map(|it| paths.by_name.get(it))
        .flatten()
        .cloned()
        .collect();

    let image = image.strip_prefix("/").unwrap_or(image);
    let (directory, debug) = (image.parent().unwrap_or(image), Path::new("usr/lib/debug"));
    let mut usual: Vec<_> =
        by_id.iter().map(|(first, rest)| debug.join(".build-id").join(first).join(rest)).collect();
    let beside = [directory.to_owned(), directory.join(".debug"), debug.join(directory)];
    usual.extend(link.into_iter().flat_map(|link| beside.iter().map(move |it| it.join(link))));
    for root in &paths.roots {
        found.push(root.join(image));
        found.extend(usual.iter().map(|it| root.join(it)));
    }
    found.extend(usual.iter().map(|it| Path::new("/").join(it)));
    found
}

fn mini_debug_info(elf: &Elf) -> Option<Elf> {
    let (section, mut data) = (elf.section(".gnu_debugdata")?, Vec::new());
    let memory_kb = (MAX_DECOMPRESSED >> 10) as u32;
    lzma_rust2::XzReader::new_mem_limit(&section.data[..], false, memory_kb)
        .take(MAX_DECOMPRESSED)
        .read_to_end(&mut data)
        .ok()?;
    Elf::parse(data.into())
}

#[cfg(test)]
mod tests {
    use super::is_build;

    #[test]
    fn a_recorded_build_id_may_be_padded_or_cut_to_20_bytes() {
        let long: Vec<u8> = (1..=32).collect();
        let padded = [&long[..8], &[0; 12]].concat();
        assert!(is_build(&long, &long) && is_build(&long, &long[..20]));
        assert!(is_build(&long[..8], &padded));
        assert!(!is_build(&long, &padded) && !is_build(&long, &long[..16]));
        assert!(!is_build(&long, &[&long[..31], &[0]].concat()));
    }
}
