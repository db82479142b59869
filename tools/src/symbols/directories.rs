//! The user's files, whatever they are called: ELF or Breakpad.

use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use foldhash::HashMap;
use ringtap_unwinder::{Miss, ReadFiles, SymbolFile, SymbolSource, Wanted};
use walkdir::WalkDir;

use super::reading::{progress, regular_size};
use crate::terminal;

/// How many files are opened to learn their build ids. With more, names and paths must do.
const MAX_INDEXED: usize = 100_000;
/// Linkers put the build id on the first page.
const START_SIZE: u64 = 4096;

pub struct Directories {
    roots: Vec<PathBuf>,
    read: ReadFiles,
    /// By debug id. It is made when a file is first missed.
    index: Option<HashMap<String, Vec<PathBuf>>>,
}

impl Directories {
    pub fn new(roots: Vec<PathBuf>, read: ReadFiles) -> Self {
        Self { roots, read, index: None }
    }

    /// The first file with debug information, or else the first of the right build.
    fn best(&self, paths: &[PathBuf], wanted: &Wanted<'_>) -> Result<SymbolFile, Miss> {
        let mut best = Err(Miss::NoFile);
        for path in paths {
            for data in (self.read)(path) {
                match SymbolFile::parse(data, wanted.build_id, &path.to_string_lossy()) {
                    Ok(file) if file.has_debug_info() => return Ok(file),
                    found => best = best.or(found),
                }
            }
        }
        best
    }
}

impl SymbolSource for Directories {
    fn find(&mut self, wanted: &Wanted<'_>) -> Result<SymbolFile, Miss> {
        let stored = breakpad_paths(wanted).into_iter().flat_map(|parts| {
            self.roots.iter().map(move |root| root.join(PathBuf::from_iter(&parts)))
        });
        self.best(&stored.collect::<Vec<_>>(), wanted).or_else(|miss| {
            let index = self.index.get_or_insert_with(|| index(&self.roots));
            let ids = wanted.debug_ids();
            let paths: Vec<_> =
                ids.iter().filter_map(|id| index.get(id)).flatten().cloned().collect();
            if paths.is_empty() { Err(miss) } else { self.best(&paths, wanted) }
        })
    }
}

/// The parts of each path that a Breakpad store may have the file at: `NAME/ID/NAME.sym`. There is
/// none for a name that would lead anywhere else.
pub fn breakpad_paths(wanted: &Wanted<'_>) -> Vec<[String; 3]> {
    let is_plain =
        |name: &&str| Path::new(name).components().eq([Component::Normal(name.as_ref())]);
    let Some(name) = wanted.name.filter(is_plain) else { return Vec::new() };
    let stem = name.strip_suffix(".pdb").unwrap_or(name);
    let ids = wanted.debug_ids().into_iter();
    ids.map(|id| [name.to_owned(), id, format!("{stem}.sym")]).collect()
}

fn index(roots: &[PathBuf]) -> HashMap<String, Vec<PathBuf>> {
    let entries = roots.iter().flat_map(WalkDir::new).flatten();
    let files = entries.filter(|it| !it.file_type().is_dir()).map(|it| it.into_path());
    let mut files: Vec<_> = files.take(MAX_INDEXED + 1).collect();
    let mut index = HashMap::<_, Vec<_>>::default();
    if files.len() > MAX_INDEXED {
        terminal::say(format_args!(
            "note: with over {MAX_INDEXED} files to search, one that was renamed is not found; name a directory further down"
        ));
        return index;
    }
    files.sort();
    let bar = progress("seeking", "build ids", Some(files.len() as u64 * START_SIZE));
    for path in files {
        bar.inc(START_SIZE);
        if let Some(id) = debug_id(&path) {
            index.entry(id).or_default().push(path);
        }
    }
    index
}

pub fn debug_id(path: &Path) -> Option<String> {
    let mut start = Vec::with_capacity(regular_size(path)?.min(START_SIZE) as usize);
    File::open(path).ok()?.take(START_SIZE).read_to_end(&mut start).ok()?;
    SymbolFile::debug_id(start)
}
