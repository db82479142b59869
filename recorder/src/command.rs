//! The program that a recording runs.

use std::ffi::{CString, OsString};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::error::Error;
use crate::sys::{Forked, fork_held, reap};

/// A child process, which waits before `exec` until its events are open.
pub struct Command {
    program: String,
    pid: Pid,
    /// The pipes to the child, until it is released.
    held: Option<Forked>,
    status: Option<u8>,
}

impl Command {
    /// Forks the child, which then waits for [`Self::release`].
    pub fn fork(arguments: &[OsString], divert_stdout: bool) -> Result<Self, Error> {
        let c_strings = arguments.iter().map(|argument| CString::new(argument.as_bytes()));
        let c_strings: Vec<_> =
            c_strings.collect::<Result<_, _>>().map_err(Error::system("start the command"))?;
        let child =
            fork_held(&c_strings, divert_stdout).map_err(Error::system("start the command"))?;
        let program = arguments[0].to_string_lossy().into_owned(); // `fork_held` has checked it
        Ok(Self { program, pid: child.pid, held: Some(child), status: None })
    }

    /// Lets the child call `exec`, and waits to learn whether that worked.
    pub fn release(&mut self) -> Result<(), Error> {
        let Some(mut child) = self.held.take() else { return Ok(()) };
        child.release.write_all(&[0]).map_err(Error::system("start the command"))?;
        let mut errno = [0; 4];
        if child.exec_error.read_exact(&mut errno).is_err() {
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

    /// Sends it a signal, and returns whether it was still running. Its pid cannot have been reused,
    /// because we have not reaped it.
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
