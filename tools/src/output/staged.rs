//! Writing a file so that an earlier one is replaced only by a complete one.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};

use crate::terminal::{self, quoted};

/// A file that grows under another name until it is committed.
pub struct StagedFile {
    /// As the user gave it.
    name: PathBuf,
    file: File,
    stage: Stage,
    is_recoverable: bool,
    is_worth_keeping: bool,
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

/// Where an unfinished perf.data file's names are.
pub fn journal_of(partial: &Path) -> PathBuf {
    partial.with_added_extension("names")
}

pub fn is_being_written(partial: &Path) -> bool {
    partial.is_file()
        && File::open(partial)
            .is_ok_and(|it| matches!(it.try_lock(), Err(TryLockError::WouldBlock)))
}

impl StagedFile {
    /// Fails now, before any work is done, if `name` could not be written later.
    pub fn create(name: &Path) -> io::Result<Self> {
        Self::open(name, false).map_err(|error| explain(name, error))
    }

    /// The same for data that could not be made again. It grows as `NAME.partial`, which is left
    /// for `ringtap recover` if it is not committed.
    pub fn create_recoverable(name: &Path) -> io::Result<Self> {
        Self::open(name, true).map_err(|error| explain(name, error))
    }

    /// One that never gets a name, so that nothing is left however ringtap ends.
    pub fn temporary() -> io::Result<Self> {
        Ok(Self {
            name: std::env::temp_dir(),
            file: tempfile::tempfile()?,
            stage: Stage::Committed,
            is_recoverable: false,
            is_worth_keeping: false,
        })
    }

    fn open(name: &Path, is_recoverable: bool) -> io::Result<Self> {
        let staged = |file: File, stage: Stage| Self {
            name: name.to_owned(),
            file,
            stage,
            is_recoverable,
            is_worth_keeping: false,
        };
        if name == Path::new("-") {
            return Ok(staged(tempfile::tempfile()?, Stage::Spooled(Box::new(io::stdout()))));
        }
        let (target, permissions) = match OpenOptions::new().write(true).open(name) {
            Ok(existing) if existing.metadata()?.is_file() => {
                let target =
                    if name.is_symlink() { fs::canonicalize(name)? } else { name.to_owned() };
                (target, Some(existing.metadata()?.permissions()))
            }
            Ok(stream) => {
                return Ok(staged(tempfile::tempfile()?, Stage::Spooled(Box::new(stream))));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => (name.to_owned(), None),
            Err(error) => return Err(error),
        };
        let partial =
            if is_recoverable { make_room(&target)? } else { unused_name(&target, "tmp") };
        let file = create_like(&partial, permissions)?;
        let _ = file.try_lock(); // not every file system has locks
        Ok(staged(file, Stage::Beside { partial, target }))
    }

    /// Commits what `convert` makes of this file's content instead of that content.
    pub fn commit_converted(
        &mut self,
        other_name: Option<&Path>,
        convert: impl FnOnce(File, &Self) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut converted = match std::mem::replace(&mut self.stage, Stage::Committed) {
            stage @ Stage::Beside { .. } => {
                self.stage = stage;
                Self::create(other_name.unwrap_or(&self.name))?
            }
            stage => Self { name: self.name.clone(), file: tempfile::tempfile()?, stage, ..*self },
        };
        convert(self.handle()?, &converted)?;
        converted.commit(None)?;
        self.is_worth_keeping = false;
        Ok(())
    }

    pub fn name(&self) -> &Path {
        &self.name
    }

    /// Unlike [`Self::handle`], it needs no descriptor, of which there may be none left.
    pub fn append(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.file).write_all(bytes).map_err(|error| self.explain(error))
    }

    pub fn handle(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// A second file that recovery needs, and that goes when this one is committed.
    pub fn create_journal(&self) -> io::Result<Option<File>> {
        let partial = self.partial().filter(|_| self.is_recoverable);
        partial
            .map(|partial| {
                create_like(&journal_of(partial), Some(self.file.metadata()?.permissions()))
            })
            .transpose()
    }

    fn partial(&self) -> Option<&Path> {
        if let Stage::Beside { partial, .. } = &self.stage { Some(partial) } else { None }
    }

    /// The file now holds something of worth, so it stays even if it is never committed.
    pub fn keep_if_unfinished(&mut self) {
        self.is_worth_keeping = self.is_recoverable;
    }

    /// Gives the file its name, or else `other_name`.
    pub fn commit(&mut self, other_name: Option<&Path>) -> io::Result<()> {
        let committed = match &mut self.stage {
            Stage::Beside { partial, target } => fs::rename(&partial, other_name.unwrap_or(target))
                .map(|()| _ = fs::remove_file(journal_of(partial))),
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

    /// For what can be made again. A reader that has seen enough, as `head` has, is no error.
    pub fn commit_unless_unwanted(&mut self) -> io::Result<()> {
        match self.commit(None) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            committed => committed,
        }
    }

    /// Adds the file's name and a remedy to an error.
    pub fn explain(&self, error: io::Error) -> io::Error {
        let error = explain(&self.name, error);
        let Some(partial) = self.partial().filter(|_| self.is_worth_keeping) else { return error };
        let advice =
            format!("`ringtap recover {}` saves what was written, and takes -o", quoted(partial));
        io::Error::new(error.kind(), format!("{error}; {advice}"))
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        if let Some(partial) = self.partial().filter(|_| !self.is_worth_keeping) {
            let _ = fs::remove_file(partial);
            let _ = fs::remove_file(journal_of(partial));
        }
    }
}

fn create_like(path: &Path, permissions: Option<fs::Permissions>) -> io::Result<File> {
    let file = OpenOptions::new().read(true).write(true).create_new(true).open(path)?;
    let _ = permissions.map(|it| file.set_permissions(it)); // not every file system has them
    Ok(file)
}

fn unused_name(target: &Path, extension: &str) -> PathBuf {
    let mut names =
        (1u64..).map(|number| target.with_added_extension(format!("{number}.{extension}")));
    names.find(|name| name.symlink_metadata().is_err()).unwrap_or_default()
}

/// The name of the partial file, from which what an earlier recording left has been moved away.
fn make_room(target: &Path) -> io::Result<PathBuf> {
    let partial = target.with_added_extension("partial");
    if is_being_written(&partial) {
        return Err(io::Error::new(ErrorKind::ResourceBusy, "it is being written already"));
    }
    let aside = unused_name(target, "partial");
    if fs::rename(&partial, &aside).is_ok() {
        terminal::warn(format_args!(
            "an unfinished recording was in the way; `ringtap recover {}` saves it",
            quoted(&aside)
        ));
    }
    let _ = fs::rename(journal_of(&partial), journal_of(&aside)); // there may be none
    Ok(partial)
}

fn explain(name: &Path, error: io::Error) -> io::Error {
    let remedy = match error.kind() {
        // A writer's own refusal has its remedy.
        ErrorKind::Unsupported if error.raw_os_error().is_none() => {
            return io::Error::new(
                error.kind(),
                format!("cannot write {}: {error}", name.display()),
            );
        }
        ErrorKind::NotFound | ErrorKind::NotADirectory => {
            "create its directory, or choose another path"
        }
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            "make room, or choose another disk"
        }
        ErrorKind::IsADirectory if name.extension().is_some_and(|it| it == "trace") => {
            "it looks like a document of Instruments, so choose another name"
        }
        ErrorKind::BrokenPipe => "keep its reader running until the end",
        _ => "choose another path",
    };
    io::Error::new(error.kind(), format!("cannot write {}: {error}; {remedy}", name.display()))
}
