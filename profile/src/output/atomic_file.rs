//! Writing a file so that an earlier one is replaced only by a complete one.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Seek, Write};
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::thread;

use super::destination::Destination;
use super::format::OutputFormat;
use super::partial::{self, journal_path, remove_side_files, unused_name};
use super::stream::Stream;
use crate::Diagnostics;
use crate::text::quoted;

/// A file that is written under a temporary name, and gets its real name when it is committed. If it
/// is dropped before that, it is deleted.
pub struct AtomicFile {
    /// The real name, as the user gave it.
    name: PathBuf,
    file: File,
    state: State,
    is_recoverable: bool,
    /// Whether the partial file stays if it is never committed.
    is_worth_keeping: bool,
}

enum State {
    /// `partial` will be renamed to `target`.
    ToRename {
        partial: PathBuf,
        target: PathBuf,
    },
    /// A temporary file will be copied to a pipe or a device, which cannot seek or be replaced.
    ToCopy(Stream),
    Committed,
}

impl AtomicFile {
    /// Fails now, before any work is done, if `name` could not be written later.
    pub fn create(name: &Path) -> io::Result<Self> {
        Self::open(name, None).map_err(|error| explain(name, error))
    }

    /// Creates a file for a recording, which cannot be made again. It is written as `NAME.partial`,
    /// which [`Self::keep_if_unfinished`] can leave for `ringtap recover`.
    pub fn create_recoverable(
        Destination { format, path }: &Destination,
        diagnostics: &Diagnostics,
    ) -> io::Result<Self> {
        let file = Self::open(path, Some(diagnostics)).map_err(|error| explain(path, error))?;
        // Through a symbolic link, the partial file has another name than the one that was given.
        if let State::ToRename { partial, target } = &file.state
            && OutputFormat::from_file_name(target) != Some(*format)
        {
            partial::note_format(partial, *format).map_err(|error| explain(path, error))?;
        }
        Ok(file)
    }

    /// Creates an anonymous file, so that nothing is left behind however the process ends.
    pub fn temporary() -> io::Result<Self> {
        Ok(Self {
            name: std::env::temp_dir(),
            file: tempfile::tempfile()?,
            state: State::Committed,
            is_recoverable: false,
            is_worth_keeping: false,
        })
    }

    /// The file is recoverable if `recovery` is given, which is told of an earlier partial file.
    fn open(name: &Path, recovery: Option<&Diagnostics>) -> io::Result<Self> {
        let new = |file: File, state: State| Self {
            name: name.to_owned(),
            file,
            state,
            is_recoverable: recovery.is_some(),
            is_worth_keeping: false,
        };
        if name == Path::new("-") {
            return Ok(new(spool()?, State::ToCopy(Stream::Stdout)));
        }
        if name.metadata().is_ok_and(|it| !it.is_file()) {
            let stream = Stream::open(name)?;
            return Ok(new(spool()?, State::ToCopy(stream)));
        }
        let (target, permissions) = match OpenOptions::new().write(true).open(name) {
            Ok(existing) => {
                let target =
                    if name.is_symlink() { fs::canonicalize(name)? } else { name.to_owned() };
                (target, Some(existing.metadata()?.permissions()))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => (name.to_owned(), None),
            Err(error) => return Err(error),
        };
        let partial = match recovery {
            Some(diagnostics) => partial::free_name(&target, diagnostics)?,
            None => unused_name(&target, "tmp"),
        };
        let file = create_with_permissions(&partial, permissions)?;
        let _ = file.try_lock(); // not every file system has locks
        Ok(new(file, State::ToRename { partial, target }))
    }

    /// Makes this empty file a second name for the content of `owner`, by a hard link, so that one
    /// recording is written once and can be recovered under either name. Such a file must be
    /// finished through a [`Self::replacement`].
    ///
    /// If it fails, as it does across file systems and on FAT, the file is as it was.
    pub fn share_content_of(&mut self, owner: &Self) -> io::Result<()> {
        let content = owner.handle()?;
        if let State::ToRename { partial, target } = &self.state {
            let link = unused_name(target, "tmp");
            fs::hard_link(owner.partial().ok_or(ErrorKind::Unsupported)?, &link)?;
            fs::rename(&link, partial).inspect_err(|_| _ = fs::remove_file(&link))?;
        }
        self.file = content;
        Ok(())
    }

    /// An empty file that is committed in place of this one, under `other_name` if there is one.
    pub fn replacement(&mut self, other_name: Option<&Path>) -> io::Result<Self> {
        if !self.is_stream() {
            return Self::create(other_name.unwrap_or(&self.name));
        }
        let file = spool().map_err(|error| self.add_context(error))?;
        let state = std::mem::replace(&mut self.state, State::Committed);
        Ok(Self { name: self.name.clone(), file, state, ..*self })
    }

    /// Deletes the file, even if it was to be kept.
    pub fn discard(mut self) {
        self.is_worth_keeping = false;
    }

    /// Whether committing it copies it to a pipe or a device, and so may wait for a reader.
    pub fn is_stream(&self) -> bool {
        matches!(self.state, State::ToCopy(_))
    }

    /// The real name, as the user gave it.
    pub fn name(&self) -> &Path {
        &self.name
    }

    /// Appends `bytes`. Unlike [`Self::handle`], this works when file descriptors have run out.
    pub fn append(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.file).write_all(bytes).map_err(|error| self.add_context(error))
    }

    /// Another descriptor for the file. All of them share one position.
    pub fn handle(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// Creates the journal, if the file is recoverable. It is deleted when the file is committed.
    pub(crate) fn create_journal(&self) -> io::Result<Option<File>> {
        let Some(partial) = self.partial().filter(|_| self.is_recoverable) else { return Ok(None) };
        create_with_permissions(&journal_path(partial), Some(self.file.metadata()?.permissions()))
            .map(Some)
    }

    fn partial(&self) -> Option<&Path> {
        if let State::ToRename { partial, .. } = &self.state { Some(partial) } else { None }
    }

    /// From now on, a recoverable file stays on disk even if it is never committed.
    pub fn keep_if_unfinished(&mut self) {
        self.is_worth_keeping = self.is_recoverable;
    }

    /// Gives the file its real name, or `other_name` if there is one.
    pub fn commit(&mut self, other_name: Option<&Path>) -> io::Result<()> {
        let committed = match &mut self.state {
            State::ToRename { partial, target } => {
                fs::rename(&partial, other_name.unwrap_or(target))
                    .map(|()| remove_side_files(partial))
            }
            State::ToCopy(stream) => {
                self.file.rewind().and_then(|()| stream.copy_from(&mut self.file))
            }
            State::Committed => Ok(()),
        };
        committed.map_err(|error| self.add_context(error))?;
        self.state = State::Committed;
        Ok(())
    }

    /// Commits an output that can be made again, so it is no error if a pipe's reader has left early.
    pub fn commit_ignoring_broken_pipe(&mut self) -> io::Result<()> {
        match self.commit(None) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            committed => committed,
        }
    }

    /// Calls `commit` for each of `files`. The streams go last and side by side, so that one whose
    /// reader is slow or absent holds up no other file.
    pub fn commit_all(files: Vec<Self>, commit: fn(&mut Self) -> io::Result<()>) -> io::Result<()> {
        let (streams, plain): (Vec<_>, Vec<_>) = files.into_iter().partition(Self::is_stream);
        plain.into_iter().try_for_each(|mut file| commit(&mut file))?;
        thread::scope(|scope| {
            let start =
                |mut file| thread::Builder::new().spawn_scoped(scope, move || commit(&mut file));
            let copies: Vec<_> = streams.into_iter().map(start).collect();
            copies.into_iter().try_for_each(|it| it?.join().unwrap_or_else(|it| resume_unwind(it)))
        })
    }

    /// Adds the file's name and a remedy to an error.
    pub fn add_context(&self, error: io::Error) -> io::Error {
        let error = explain(&self.name, error);
        let Some(command) = self.recovery_command() else { return error };
        let advice = format!("{command} saves what was written, and takes -o");
        io::Error::new(error.kind(), format!("{error}; {advice}"))
    }

    /// The command that finishes the file, in backquotes, if it stays on disk when it is dropped.
    pub fn recovery_command(&self) -> Option<String> {
        let partial = self.partial().filter(|_| self.is_worth_keeping)?;
        Some(format!("`ringtap recover {}`", quoted(partial)))
    }
}

impl Drop for AtomicFile {
    fn drop(&mut self) {
        if let Some(partial) = self.partial().filter(|_| !self.is_worth_keeping) {
            let _ = partial::remove_partial(partial);
        }
    }
}

fn create_with_permissions(path: &Path, permissions: Option<fs::Permissions>) -> io::Result<File> {
    let file = OpenOptions::new().read(true).write(true).create_new(true).open(path)?;
    let _ = permissions.map(|it| file.set_permissions(it)); // not every file system has them
    Ok(file)
}

/// The file that holds a stream's content until it is complete.
fn spool() -> io::Result<File> {
    tempfile::tempfile().map_err(|error| {
        let directory = std::env::temp_dir();
        let cause = format!("no temporary file can be made in {}: {error}", directory.display());
        io::Error::new(ErrorKind::Unsupported, format!("{cause}; set TMPDIR"))
    })
}

fn explain(name: &Path, error: io::Error) -> io::Error {
    let remedy = match error.kind() {
        // This error comes from one of our writers, and has a remedy already.
        ErrorKind::Unsupported if error.raw_os_error().is_none() => {
            return io::Error::new(
                error.kind(),
                format!("cannot write {}: {error}", name.display()),
            );
        }
        ErrorKind::NotFound | ErrorKind::NotADirectory => {
            "create its directory, or choose another path"
        }
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "make room, or choose another disk",
        ErrorKind::FileTooLarge => {
            "raise `ulimit -f` if that is set, or else choose a file system for larger files"
        }
        ErrorKind::IsADirectory if name.extension().is_some_and(|it| it == "trace") => {
            "it looks like a document of Instruments, so choose another name"
        }
        ErrorKind::BrokenPipe => "keep its reader running until the end",
        _ => "choose another path",
    };
    io::Error::new(error.kind(), format!("cannot write {}: {error}; {remedy}", name.display()))
}
