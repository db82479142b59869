//! Finding source files: at their recorded paths, in the user's directories, and with debuginfod.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail};
use foldhash::HashMap;
use ringtap_proto::{Header, Image};
use ringtap_unwinder::SymbolOptions;
use walkdir::WalkDir;

use super::SourceFile;
use crate::own_code::is_system_source;
use crate::symbols::{escaped, existing, regular_size, without_user};
use crate::text::{cannot_read, hex};
use crate::{Diagnostics, UsageError, network};

/// How many files of the user's directories are listed.
const MAX_LISTED: usize = 1_000_000;

/// Where source files are sought. It keeps those that it has found.
pub struct SourceFiles {
    directories: Vec<PathBuf>,
    /// The files below them, by name. They are listed when one is first needed.
    by_name: OnceLock<HashMap<OsString, Vec<PathBuf>>>,
    /// The debuginfod servers that have not failed.
    servers: Mutex<Vec<String>>,
    found: Mutex<HashMap<FileKey, Result<Arc<SourceFile>, String>>>,
    diagnostics: Diagnostics,
}

/// The build id of a program, and the path that it has for the file.
type FileKey = (Vec<u8>, String);

impl SourceFiles {
    /// Fails if one of `directories` does not exist.
    pub fn new(
        directories: &[PathBuf],
        debuginfod: &[String],
        diagnostics: &Diagnostics,
    ) -> Result<Self, UsageError> {
        let directories = directories.iter().map(|it| existing("--source-paths", it));
        Ok(Self {
            directories: directories.collect::<Result<_, _>>()?,
            by_name: OnceLock::new(),
            servers: Mutex::new(debuginfod.to_vec()),
            found: Mutex::default(),
            diagnostics: diagnostics.clone(),
        })
    }

    /// The file that `image` has as `path`, in the recording that `header` describes. If it is newer
    /// than the program, that gets a warning.
    pub fn find(
        &self,
        path: &str,
        image: Option<&Image>,
        header: &Header,
        symbols: &SymbolOptions,
    ) -> Result<Arc<SourceFile>> {
        let build_id = image.map_or(&[][..], |it| &it.build_id);
        let mut found = self.found.lock().unwrap_or_else(PoisonError::into_inner);
        let file = found.entry((build_id.to_vec(), path.to_owned())).or_insert_with(|| {
            let built = built_by(image, header, symbols);
            let file = self.search(path, build_id, built).map_err(|error| format!("{error:#}"))?;
            if file.is_newer && self.diagnostics.is_first(&file.origin) {
                self.diagnostics.warn(format_args!(
                    "{} is newer than the program that was recorded, so its lines may have moved; build and record again, or give the older source to --source-paths",
                    file.origin
                ));
            }
            Ok(Arc::new(file))
        });
        file.clone().map_err(|message| anyhow!(message))
    }

    /// A file at the recorded path that has changed is the last resort.
    fn search(&self, path: &str, build_id: &[u8], built: Option<SystemTime>) -> Result<SourceFile> {
        let is_newer = |path: &Path| modified(path).zip(built).is_some_and(|it| it.0 > it.1);
        let read = |path: &Path| {
            let origin = path.display().to_string();
            let file = File::open(path).and_then(|it| SourceFile::read(it, origin));
            let mut file = file.with_context(|| cannot_read(path))?;
            file.is_newer = is_newer(path);
            Ok(file)
        };
        // On Windows, a path with two slashes in front is on another machine.
        let is_local = !matches!(path.as_bytes(), [b'/' | b'\\', b'/' | b'\\', ..]);
        let recorded = Path::new(path.strip_prefix("file://").unwrap_or(path));
        let recorded = Some(recorded).filter(|it| is_local && regular_size(it).is_some());
        if let Some(unchanged) = recorded.filter(|it| !is_newer(it)) {
            return read(unchanged);
        }
        let copies = self.copies_of(path);
        if let [only] = copies[..] {
            return read(only);
        }
        match (self.download(path, build_id), recorded, &copies[..]) {
            (Some(file), ..) => Ok(file),
            (_, Some(changed), _) => read(changed),
            (_, _, [first, second, ..]) => bail!(
                "{path} could be {} or {}; give --source-paths a directory with only the right one",
                first.display(),
                second.display()
            ),
            _ => bail!("{path} was not found; give a directory that has it to --source-paths"),
        }
    }

    /// The files in the user's directories whose paths end most like `path`.
    fn copies_of(&self, path: &str) -> Vec<&Path> {
        let parts = normalized(path);
        let Some(name) = parts.last() else { return Vec::new() };
        let likeness = |file: &Path| {
            let common = file.iter().rev().zip(parts.iter().rev()).take_while(|it| it.0 == *it.1);
            // Among equals, the nearest to the top is least likely a vendored or generated copy.
            (common.count(), Reverse(file.iter().count()))
        };
        // A dependency's `src/lib.rs` is not the user's.
        let least = if is_system_source(path) { parts.len().min(3) } else { 1 };
        let files = self.by_name.get_or_init(|| self.list()).get(&OsString::from(name));
        let files = files.into_iter().flatten().map(PathBuf::as_path);
        let best = files.clone().map(likeness).max().filter(|it| it.0 >= least);
        files.filter(|it| Some(likeness(it)) == best).collect()
    }

    fn list(&self) -> HashMap<OsString, Vec<PathBuf>> {
        let entries = self.directories.iter().flat_map(WalkDir::new).flatten();
        let mut files = entries.filter(|it| it.file_type().is_file() || it.path().is_file());
        let mut by_name = HashMap::<_, Vec<_>>::default();
        for file in files.by_ref().take(MAX_LISTED) {
            let paths = by_name.entry(file.file_name().to_owned()).or_default();
            if !paths.iter().any(|it| it == file.path()) {
                paths.push(file.into_path());
            }
        }
        if files.next().is_some() {
            self.diagnostics.warn(format_args!(
                "--source-paths holds more than {MAX_LISTED} files, and the rest are not searched; name a directory further down"
            ));
        }
        by_name
    }

    /// debuginfod knows files only by their absolute paths.
    fn download(&self, path: &str, build_id: &[u8]) -> Option<SourceFile> {
        if !path.starts_with('/') || !(1..=Image::LONGEST_GNU_BUILD_ID).contains(&build_id.len()) {
            return None;
        }
        let parts: Vec<_> = normalized(path).into_iter().map(escaped).collect();
        let request = format!("buildid/{}/source/{}", hex(build_id), parts.join("/"));
        let mut file = None;
        self.servers.lock().unwrap_or_else(PoisonError::into_inner).retain(|server| {
            let server = server.trim_end_matches('/');
            let shown = without_user(server);
            let mut fetch = || {
                if file.is_none()
                    && let Some(download) = network::get(&format!("{server}/{request}"))?
                {
                    file = Some(SourceFile::read(download.body, format!("{path} on {shown}"))?);
                }
                anyhow::Ok(())
            };
            let Err(error) = fetch() else { return true };
            let cause = format!("{error:#}").replace(server, &shown);
            self.diagnostics.warn(format_args!("cannot get source from {shown}: {cause}"));
            false
        });
        file
    }
}

/// The parts of a path of any system, without `.` and `..`.
fn normalized(path: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    for part in path.split(['/', '\\']) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

/// The earliest time at which the program is known to have existed.
fn built_by(image: Option<&Image>, header: &Header, symbols: &SymbolOptions) -> Option<SystemTime> {
    let places = image.zip(symbols.symbolizer.as_ref()).map(|(image, it)| it.places(image));
    let files = places.into_iter().flatten().filter_map(|it| modified(it.as_ref()));
    let started = Some(header.start.realtime).filter(|&it| it > 0).map(Duration::from_nanos);
    files.chain(started.and_then(|it| UNIX_EPOCH.checked_add(it))).min()
}
