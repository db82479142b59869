//! The files of an unfinished recording: `OUT.partial`, and those beside it.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use super::format::OutputFormat;
use crate::Diagnostics;
use crate::text::quoted;

/// The path of the journal beside an unfinished perf.data file, which holds its symbols.
pub fn journal_path(partial: &Path) -> PathBuf {
    partial.with_added_extension("names")
}

/// The path of the file that names the output's format, where its extension does not. The partial
/// file cannot say that itself, because outputs of several formats may share it.
fn format_path(partial: &Path) -> PathBuf {
    partial.with_added_extension("format")
}

const SIDE_FILES: [fn(&Path) -> PathBuf; 2] = [journal_path, format_path];

pub(super) fn note_format(partial: &Path, format: OutputFormat) -> io::Result<()> {
    writeln!(File::create_new(format_path(partial))?, "{}", format.name())
}

/// The format that `partial` was going to get, if that was chosen by `FORMAT:FILE`.
pub fn noted_format(partial: &Path) -> Option<OutputFormat> {
    let (path, mut name) = (Some(format_path(partial)).filter(|it| it.is_file())?, String::new());
    File::open(path).ok()?.take(64).read_to_string(&mut name).ok()?;
    OutputFormat::from_name(name.trim())
}

/// Whether a running recording holds the lock on `partial`.
pub fn is_being_written(partial: &Path) -> bool {
    partial.is_file()
        && File::open(partial)
            .is_ok_and(|it| matches!(it.try_lock(), Err(TryLockError::WouldBlock)))
}

/// Deletes `partial`, and the files beside it.
pub fn remove_partial(partial: &Path) -> io::Result<()> {
    fs::remove_file(partial).map(|()| remove_side_files(partial))
}

pub(super) fn remove_side_files(partial: &Path) {
    SIDE_FILES.iter().for_each(|path| _ = fs::remove_file(path(partial))); // there may be none
}

pub(super) fn unused_name(target: &Path, extension: &str) -> PathBuf {
    let mut names =
        (1u64..).map(|number| target.with_added_extension(format!("{number}.{extension}")));
    names.find(|name| name.symlink_metadata().is_err()).unwrap_or_default()
}

/// Returns `TARGET.partial`, after moving aside any such file that an earlier recording left.
pub(super) fn free_name(target: &Path, diagnostics: &Diagnostics) -> io::Result<PathBuf> {
    let partial = target.with_added_extension("partial");
    if is_being_written(&partial) {
        return Err(io::Error::new(ErrorKind::ResourceBusy, "it is being written already"));
    }
    let aside = unused_name(target, "partial");
    if fs::rename(&partial, &aside).is_ok() {
        diagnostics.warn(format_args!(
            "an unfinished recording was in the way; `ringtap recover {}` saves it",
            quoted(&aside)
        ));
    }
    SIDE_FILES.iter().for_each(|path| _ = fs::rename(path(&partial), path(&aside)));
    Ok(partial)
}
