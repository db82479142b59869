//! Keeping the command's output, and our own messages, off the screen until the end.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};

use crate::terminal;

/// How many bytes of the latest output are kept.
const MAX_KEPT: usize = 256 << 10;

/// Dropping it restores the standard streams, and prints what was held.
pub struct HeldOutput {
    /// Unlike a pipe, a file neither blocks a writer, nor kills one that outlives us.
    file: File,
    kept: Vec<u8>,
    has_dropped: bool,
    /// Those of the three standard streams that were terminals, while they are redirected.
    originals: [Option<OwnedFd>; 3],
}

impl HeldOutput {
    /// Redirects the standard streams that are terminals, so that a command that is forked next
    /// takes no keys and writes nothing there.
    pub fn begin() -> Result<Self> {
        let remedy = "cannot hold back the output for the terminal; set TMPDIR to a writable directory, or use --batch";
        Self::redirect().context(remedy)
    }

    fn redirect() -> io::Result<Self> {
        fn original(stream: impl AsFd + IsTerminal) -> io::Result<Option<OwnedFd>> {
            stream.is_terminal().then(|| stream.as_fd().try_clone_to_owned()).transpose()
        }
        let file = tempfile::tempfile().or_else(|_| tempfile::tempfile_in("."))?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        let originals = [original(io::stdin())?, original(io::stdout())?, original(io::stderr())?];
        let held = Self { file, kept: Vec::new(), has_dropped: false, originals };
        let [input, output, errors] = held.originals.each_ref().map(Option::is_some);
        if input {
            dup2_stdin(File::open("/dev/null")?)?;
        }
        if output {
            dup2_stdout(&held.file)?;
        }
        if errors {
            dup2_stderr(&held.file)?;
        }
        Ok(held)
    }

    /// Takes standard input and output back. Our messages are still held.
    pub fn restore_terminal(&mut self) -> io::Result<()> {
        self.originals[0].take().map_or(Ok(()), dup2_stdin)?;
        Ok(self.originals[1].take().map_or(Ok(()), dup2_stdout)?)
    }

    /// Whether nothing has been held.
    pub fn is_empty(&self) -> bool {
        self.kept.is_empty() && self.file.metadata().is_ok_and(|it| it.len() == 0)
    }

    /// Keeps the file from filling the disk.
    pub fn trim(&mut self) {
        if self.file.metadata().is_ok_and(|it| it.len() > 4 * MAX_KEPT as u64) {
            self.keep_end();
            self.has_dropped = true;
            let _ = self.file.set_len(0); // it is tried again the next time
        }
    }

    fn keep_end(&mut self) {
        let length = self.file.metadata().map_or(0, |it| it.len());
        let mut end = vec![0; length.min(MAX_KEPT as u64) as usize];
        let offset = length - end.len() as u64;
        if self.file.read_exact_at(&mut end, offset).is_ok() {
            self.kept.extend(end);
        }
        let excess = self.kept.len().saturating_sub(MAX_KEPT);
        self.kept.drain(..excess);
        self.has_dropped |= offset > 0 || excess > 0;
    }
}

impl Drop for HeldOutput {
    /// The terminal may have gone, and then nobody can be told.
    fn drop(&mut self) {
        let _ = self.restore_terminal();
        let _ = self.originals[2].take().map(dup2_stderr);
        self.keep_end();
        if self.has_dropped {
            terminal::note(format_args!(
                "top kept the last {} KB of the command's output; redirect that to keep all",
                MAX_KEPT >> 10
            ));
        }
        let _ = io::stdout().write_all(&self.kept).and_then(|()| io::stdout().flush());
    }
}
