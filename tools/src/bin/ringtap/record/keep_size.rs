//! `--keep-size`: bounding the rotated files of this run and of earlier ones.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Once};
use std::time::SystemTime;

use regex_lite::Regex;
use ringtap_profile::output::{Destination, WrittenFile, journal_path, remove_partial};

use crate::terminal;

/// What [`OutputPlan::stamped`](super::files::OutputPlan::stamped) puts into a name.
static STAMP: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\d{8}T\d{6}\.\d{3}Z").expect("a valid pattern"));

static WARNING: Once = Once::new();

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct OldFile {
    modified: SystemTime,
    path: PathBuf,
    bytes: u64,
    /// Whether a run that was killed has left it, as `NAME.NUMBER.partial`.
    is_partial: bool,
}

/// Deletes the oldest files that were made for `destinations`, until the rest take at most `limit`
/// bytes. The files in `newest` stay, whatever their size. Returns those that are gone.
pub fn enforce(
    limit: u64,
    destinations: &[Destination],
    newest: &[WrittenFile],
) -> HashSet<PathBuf> {
    let mut files: Vec<_> = destinations.iter().flat_map(old_files).collect();
    let mut total: u64 = files.iter().map(|it| it.bytes).sum();
    files.retain(|file| newest.iter().all(|it| it.destination.path != file.path));
    files.sort_unstable();
    let mut deleted = HashSet::new();
    for OldFile { path, bytes, is_partial, .. } in files {
        if total <= limit {
            break;
        }
        match if is_partial { remove_partial(&path) } else { fs::remove_file(&path) } {
            Err(error) if error.kind() == ErrorKind::NotFound => {} // the user has moved it away
            Err(error) => WARNING.call_once(|| {
                terminal::warn(format_args!(
                    "--keep-size cannot delete {}: {error}",
                    path.display()
                ))
            }),
            Ok(()) => _ = deleted.insert(path),
        }
        total -= bytes;
    }
    deleted
}

fn old_files(destination: &Destination) -> impl Iterator<Item = OldFile> {
    let directory = destination.path.parent().filter(|it| *it != Path::new(""));
    let entries = fs::read_dir(directory.unwrap_or(Path::new("."))).into_iter().flatten();
    entries.filter_map(|entry| {
        let entry = entry.ok()?;
        let (name, path) = (entry.file_name(), destination.path.with_file_name(entry.file_name()));
        let is_partial = is_partial_of(destination, &path);
        let is_stamped = STAMP
            .find_iter(&name.to_string_lossy())
            .any(|stamp| destination.with_suffix(stamp.as_str()).path == path);
        if !is_partial && !is_stamped {
            return None;
        }
        let metadata = entry.metadata().ok().filter(|it| it.is_file())?;
        let journal = is_partial.then(|| journal_path(&path).metadata().ok()).flatten();
        let bytes = metadata.len() + journal.map_or(0, |it| it.len());
        Some(OldFile { modified: metadata.modified().ok()?, path, bytes, is_partial })
    })
}

fn is_partial_of(destination: &Destination, path: &Path) -> bool {
    let numbered = path.with_extension("");
    let number = numbered.extension().and_then(|it| it.to_str()?.parse::<u64>().ok());
    number.is_some_and(|it| destination.path.with_added_extension(format!("{it}.partial")) == path)
}
