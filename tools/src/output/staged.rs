//! Writing a file so that an earlier one is replaced only by a complete one.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};

use crate::terminal;

/// A file that grows under another name until it is committed.
pub struct StagedFile {
    /// As the user gave it.
    name: PathBuf,
    file: File,
    stage: Stage,
    keep_if_unfinished: bool,
}

enum Stage {
    /// `partial` will be renamed to `target`.
    Beside {
        partial: PathBuf,
        target: PathBuf,
    },
    /// A temporary file will be copied to a pipe or a device, which cannot seek or be replaced.
    Spooled(Box<dyn Write + Send>),
    Committed,
}

impl StagedFile {
    /// Fails now, before any work is done, if `name` could not be written later.
    pub fn create(name: &Path) -> io::Result<Self> {
        let (file, stage) = open(name).map_err(|error| explain(name, error))?;
        Ok(Self { name: name.to_owned(), file, stage, keep_if_unfinished: false })
    }

    pub fn handle(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// The file now holds something of worth, so it stays even if it is never committed.
    pub fn keep_if_unfinished(&mut self) {
        self.keep_if_unfinished = true;
    }

    pub fn commit(&mut self) -> io::Result<()> {
        let committed = match &mut self.stage {
            Stage::Beside { partial, target } => fs::rename(partial, target),
            Stage::Spooled(stream) => self
                .file
                .rewind()
                .and_then(|()| io::copy(&mut self.file, stream))
                .and_then(|_| stream.flush()),
            Stage::Committed => Ok(()),
        };
        committed.map_err(|error| self.explain(error))?;
        self.stage = Stage::Committed;
        Ok(())
    }

    /// Adds the file's name and a remedy to an error.
    pub fn explain(&self, error: io::Error) -> io::Error {
        explain(&self.name, error)
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        if let Stage::Beside { partial, .. } = &self.stage
            && !self.keep_if_unfinished
        {
            let _ = fs::remove_file(partial);
        }
    }
}

fn open(name: &Path) -> io::Result<(File, Stage)> {
    if name == Path::new("-") {
        return Ok((tempfile::tempfile()?, Stage::Spooled(Box::new(io::stdout()))));
    }
    let (target, permissions) = match OpenOptions::new().write(true).open(name) {
        Ok(existing) if existing.metadata()?.is_file() => {
            (fs::canonicalize(name)?, Some(existing.metadata()?.permissions()))
        }
        Ok(stream) => return Ok((tempfile::tempfile()?, Stage::Spooled(Box::new(stream)))),
        Err(error) if error.kind() == ErrorKind::NotFound => (name.to_owned(), None),
        Err(error) => return Err(error),
    };
    let partial = target.with_added_extension("partial");
    set_aside(&partial, &target)?;
    let file = OpenOptions::new().read(true).write(true).create_new(true).open(&partial)?;
    // Neither works on every file system, and the profile does not depend on them.
    let _ = file.try_lock();
    let _ = permissions.map(|permissions| file.set_permissions(permissions));
    Ok((file, Stage::Beside { partial, target }))
}

/// Moves out of the way what a recording that did not finish has left.
fn set_aside(partial: &Path, target: &Path) -> io::Result<()> {
    let Ok(metadata) = partial.symlink_metadata() else { return Ok(()) };
    if metadata.is_file()
        && matches!(File::open(partial)?.try_lock(), Err(TryLockError::WouldBlock))
    {
        return Err(io::Error::new(ErrorKind::ResourceBusy, "it is being written already"));
    }
    let mut names =
        (1..).map(|number: u32| target.with_added_extension(format!("{number}.partial")));
    let free =
        names.find(|name| name.symlink_metadata().is_err()).ok_or(ErrorKind::AlreadyExists)?;
    fs::rename(partial, &free)?;
    terminal::warn(format_args!(
        "an unfinished recording was in the way, and is now {}",
        free.display()
    ));
    Ok(())
}

fn explain(name: &Path, error: io::Error) -> io::Error {
    let remedy = match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => {
            "create its directory, or choose another path"
        }
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            "make room, or choose another disk"
        }
        ErrorKind::BrokenPipe => "keep its reader running until the end",
        _ => "choose another path",
    };
    io::Error::new(error.kind(), format!("cannot write {}: {error}; {remedy}", name.display()))
}
