//! The program that a recording runs.

use std::ffi::{CString, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::Error;
use crate::sys::{Forked, fork_held, reap};

/// A child process, which is held before `exec` until its events are open.
pub struct Command {
    program: String,
    pid: Pid,
    held: Option<(PipeWriter, PipeReader)>,
    status: Option<u8>,
}

impl Command {
    /// Forks the child, which then waits for [`Self::release`].
    pub fn fork(arguments: &[OsString], divert_stdout: bool) -> Result<Self, Error> {
        let fork = || -> io::Result<_> {
            let program = arguments.first().ok_or(io::ErrorKind::InvalidInput)?;
            let arguments = arguments.iter().map(|argument| CString::new(argument.as_bytes()));
            Ok((program, fork_held(&arguments.collect::<Result<Vec<_>, _>>()?, divert_stdout)?))
        };
        let (program, Forked { pid, release, report }) =
            fork().map_err(Error::system("start the command"))?;
        Ok(Self {
            program: program.to_string_lossy().into_owned(),
            pid,
            held: Some((release, report)),
            status: None,
        })
    }

    /// Lets the command run, and waits to learn whether it could.
    pub fn release(&mut self) -> Result<(), Error> {
        let Some((mut release, mut report)) = self.held.take() else { return Ok(()) };
        release.write_all(&[0]).map_err(Error::system("start the command"))?;
        let mut errno = [0; 4];
        if report.read_exact(&mut errno).is_err() {
            return Ok(());
        }
        self.status = reap(self.pid, true);
        Err(Error::Exec {
            program: self.program.clone(),
            errno: Errno::from_raw(i32::from_ne_bytes(errno)),
        })
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.pid.as_raw() as u32
    }

    /// Its exit status as a shell gives it, if it has ended.
    pub fn status(&mut self) -> Option<u8> {
        self.status = self.status.or_else(|| reap(self.pid, false));
        self.status
    }

    /// Returns whether it was still running. Until it is reaped, its pid is no other process's.
    pub fn signal(&mut self, signal: Signal) -> bool {
        self.status().is_none() && kill(self.pid, signal).is_ok()
    }
}

impl Drop for Command {
    /// A command that was never released exits without having run.
    fn drop(&mut self) {
        if self.held.take().is_some() {
            reap(self.pid, true);
        }
    }
}
