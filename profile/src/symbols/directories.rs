//! Searching the user's directories for ELF and Breakpad files by build id, whatever their names.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::panic::AssertUnwindSafe;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use ringtap_unwinder::{BuildIdIndex, Miss, ReadFiles, SymbolFile, SymbolSource, Wanted};
use walkdir::WalkDir;

use super::reading::regular_size;
use crate::{Activity, Diagnostics};

/// How many files are opened to learn their build ids. With more, files are found only by name.
const MAX_INDEXED: usize = 100_000;
/// Linkers put the build id on the first page.
const START_SIZE: u64 = 4096;

pub struct Directories {
    index: Arc<Index>,
    read: ReadFiles,
}

/// The files below some directories.
pub struct Index {
    roots: Vec<PathBuf>,
    /// Their paths by debug id. It is built when a file is first not found by its name.
    paths: OnceLock<HashMap<String, Vec<PathBuf>>>,
    diagnostics: AssertUnwindSafe<Diagnostics>,
}

impl Index {
    pub fn new(roots: Vec<PathBuf>, diagnostics: Diagnostics) -> Self {
        Self { roots, paths: OnceLock::new(), diagnostics: AssertUnwindSafe(diagnostics) }
    }
}

impl BuildIdIndex for Index {
    fn paths(&self, build_id: &[u8]) -> Vec<PathBuf> {
        let paths = self.paths.get_or_init(|| index(&self.roots, &self.diagnostics));
        let ids = Wanted { build_id, name: None, takes_stripped: true }.debug_ids();
        ids.iter().filter_map(|id| paths.get(id)).flatten().cloned().collect()
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.roots.fmt(out)
    }
}

impl Directories {
    pub fn new(index: Arc<Index>, read: ReadFiles) -> Self {
        Self { index, read }
    }

    /// The first file with debug information, or else the first with the right build id.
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
            self.index.roots.iter().map(move |root| root.join(PathBuf::from_iter(&parts)))
        });
        self.best(&stored.collect::<Vec<_>>(), wanted).or_else(|miss| {
            let paths = self.index.paths(wanted.build_id);
            if paths.is_empty() { Err(miss) } else { self.best(&paths, wanted) }
        })
    }

    fn find_code(&mut self, wanted: &Wanted<'_>) -> Result<SymbolFile, Miss> {
        let paths = self.index.paths(wanted.build_id);
        let mut files = paths.chunks(1).filter_map(|path| self.best(path, wanted).ok());
        files.find(SymbolFile::has_code).ok_or(Miss::NoFile)
    }
}

/// The paths, as components, at which a Breakpad store may have the file: `NAME/ID/NAME.sym`. There
/// are none if the name is not a plain file name, since it could lead out of the store.
pub fn breakpad_paths(wanted: &Wanted<'_>) -> Vec<[String; 3]> {
    let is_plain =
        |name: &&str| Path::new(name).components().eq([Component::Normal(name.as_ref())]);
    let Some(name) = wanted.name.filter(is_plain) else { return Vec::new() };
    let stem = name.strip_suffix(".pdb").unwrap_or(name);
    let ids = wanted.debug_ids().into_iter();
    ids.map(|id| [name.to_owned(), id, format!("{stem}.sym")]).collect()
}

fn index(roots: &[PathBuf], diagnostics: &Diagnostics) -> HashMap<String, Vec<PathBuf>> {
    let entries = roots.iter().flat_map(WalkDir::new).flatten();
    let files = entries.filter(|it| !it.file_type().is_dir()).map(|it| it.into_path());
    let mut files: Vec<_> = files.take(MAX_INDEXED + 1).collect();
    let mut index = HashMap::<_, Vec<_>>::default();
    if files.len() > MAX_INDEXED {
        diagnostics.note(format_args!(
            "with over {MAX_INDEXED} files to search, one that was renamed is not found; name a directory further down"
        ));
        return index;
    }
    files.sort();
    let activity = Activity::LoadingSymbols { action: "seeking", object: "build ids" };
    let mut progress = diagnostics.progress(activity, Some(files.len() as u64 * START_SIZE));
    for path in files {
        progress(START_SIZE);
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
