//! Runs shell commands on a phone and copies files, through adb or locally.

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

use crate::Error;
use crate::paths::BINARY;

/// Printed after each command's output, with its exit status. adb's own exit status does not tell a
/// failed command from a lost connection.
const END: &str = "\nringtap-status ";

/// The transport to a phone's shell and files.
#[derive(Clone, Debug)]
pub enum Link {
    /// Through adb, to the device with this serial number.
    Adb(String),
    /// This process is running on the phone, and uses `sh` and `cp` directly.
    Local,
}

/// The exit status and the output of a shell command.
pub struct ShellOutput {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl ShellOutput {
    pub fn is_ok(&self) -> bool {
        self.status == 0
    }

    /// The command's stderr and stdout on one line, for an error message. The stack trace of a Java
    /// exception is left out.
    pub fn message(&self) -> String {
        let lines = self.stderr.lines().chain(self.stdout.lines());
        let lines = lines.filter(|line| !line.starts_with("\tat "));
        let words: Vec<_> = lines.flat_map(str::split_whitespace).collect();
        if words.is_empty() {
            return format!("it ended with status {}, and said nothing", self.status);
        }
        words.join(" ")
    }
}

/// Quotes `text` as a single shell word. NUL characters are dropped.
pub fn quote(text: &str) -> String {
    shlex::try_quote(&text.replace('\0', "")).unwrap_or_default().into_owned()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace("\r\n", "\n")
}

/// A local temporary path, which is valid until the returned directory is dropped.
fn scratch_file() -> Result<(TempDir, PathBuf), Error> {
    let directory = TempDir::new().map_err(scratch_error)?;
    let path = directory.path().join("file");
    Ok((directory, path))
}

fn scratch_error(cause: std::io::Error) -> Error {
    Error::Failed {
        action: "use a temporary file".to_owned(),
        cause: format!("{cause}; set TMPDIR"),
    }
}

/// A command that runs in a process group of its own. Otherwise the terminal's Ctrl-C would reach
/// adb, and cut the connection.
fn command_in_own_group(program: &str) -> Command {
    let mut command = Command::new(program);
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    #[cfg(windows)]
    std::os::windows::process::CommandExt::creation_flags(&mut command, 0x200);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

impl Link {
    /// Finds the adb device with this serial number or, if none is given, the only device.
    pub fn find(serial: Option<&str>) -> Result<Self, Error> {
        let listing = command_in_own_group("adb").arg("devices").output().map_err(Error::NoAdb)?;
        if !listing.status.success() {
            return Err(Error::failed("list the devices with adb", text(&listing.stderr)));
        }
        let listing = text(&listing.stdout);
        let all = listing.lines().filter_map(|line| line.split_once('\t'));
        let devices: Vec<_> = all.filter(|device| serial.is_none_or(|it| it == device.0)).collect();
        match devices[..] {
            [] => Err(serial.map_or(Error::NoDevice, |it| Error::NoSuchDevice(it.to_owned()))),
            [(serial, "device")] => Ok(Self::Adb(serial.to_owned())),
            [(serial, "unauthorized" | "authorizing")] => {
                Err(Error::Unauthorized(serial.to_owned()))
            }
            [(serial, "offline" | "connecting")] => Err(Error::Offline(serial.to_owned())),
            [(serial, state)] => {
                Err(Error::NotReady { serial: serial.to_owned(), state: state.to_owned() })
            }
            _ => Err(Error::SeveralDevices(devices.iter().map(|it| it.0.to_owned()).collect())),
        }
    }

    pub(crate) fn adb(&self) -> Option<Command> {
        let Self::Adb(serial) = self else { return None };
        let mut command = command_in_own_group("adb");
        command.args(["-s", serial]);
        Some(command)
    }

    pub(crate) fn shell(&self, script: &str) -> Command {
        let (mut command, verb) =
            self.adb().map_or_else(|| (command_in_own_group("sh"), "-c"), |adb| (adb, "shell"));
        command.args([verb, script]);
        command
    }

    /// The error for a program that could not be started: adb, or without adb, `local_program`.
    pub(crate) fn spawn_error(&self, local_program: &str, cause: std::io::Error) -> Error {
        match self {
            Self::Adb(_) => Error::NoAdb(cause),
            Self::Local if cause.kind() == std::io::ErrorKind::NotFound => Error::failed(
                format!("run {local_program}"),
                format!("{cause}; put it on the PATH"),
            ),
            Self::Local => Error::failed(format!("run {local_program}"), cause),
        }
    }

    /// Runs a script, and returns its output whatever its exit status. Use it for text only: on
    /// Windows, `adb shell` changes line endings.
    pub(crate) fn try_run(&self, script: &str) -> Result<ShellOutput, Error> {
        let script = format!("({script}\n); echo \"{END}$?\"");
        let Output { stdout, stderr, .. } =
            self.shell(&script).output().map_err(|cause| self.spawn_error("sh", cause))?;
        let (stdout, stderr) = (text(&stdout), text(&stderr));
        let ending = stdout.rsplit_once(END).and_then(|it| Some((it.0, it.1.trim().parse().ok()?)));
        let (stdout, status) =
            ending.ok_or_else(|| Error::Disconnected(stderr.trim().to_owned()))?;
        Ok(ShellOutput { status, stdout: stdout.to_owned(), stderr })
    }

    /// Runs a script that must succeed, and returns its stdout. `action` describes it in an error.
    pub(crate) fn run(&self, action: &str, script: &str) -> Result<String, Error> {
        let output = self.try_run(script)?;
        if output.is_ok() {
            Ok(output.stdout)
        } else {
            Err(Error::failed(action, output.message()))
        }
    }

    /// Runs a command that works like `grep`. Returns `None` if it found nothing, which it shows by
    /// exiting with 1 and printing no error.
    pub(crate) fn search(&self, action: &str, script: &str) -> Result<Option<String>, Error> {
        match self.try_run(script)? {
            ShellOutput { status: 0, stdout, .. } => Ok(Some(stdout)),
            ShellOutput { status: 1, stderr, .. } if stderr.trim().is_empty() => Ok(None),
            output => Err(Error::failed(action, output.message())),
        }
    }

    pub(crate) fn has_command(&self, name: &str) -> Result<bool, Error> {
        let script = format!("command -v {name} || exit 1");
        Ok(self.search(&format!("look for {name} on the phone"), &script)?.is_some())
    }

    pub(crate) fn write(&self, path: &str, content: &[u8]) -> Result<(), Error> {
        let (_directory, here) = scratch_file()?;
        std::fs::write(&here, content).map_err(scratch_error)?;
        self.copy("push", &here, path.as_ref()).map_err(|error| match error {
            Error::Failed { cause, .. } => {
                Error::failed(format!("write {path} on the phone"), cause)
            }
            other => other,
        })
    }

    /// Reads a file on the phone as the shell user.
    pub fn fetch(&self, path: &str) -> Result<Vec<u8>, Error> {
        // The shell can read files that adbd cannot, so the shell makes a copy for adb to pull.
        let there = format!("{BINARY}.{}.fetched", std::process::id());
        let (_directory, here) = scratch_file()?;
        let copy = format!("[ ! -e {0} -o -f {0} ] && cat {0} >{there}", quote(path));
        let pulled = self
            .run(&format!("read {path} on the phone"), &copy)
            .and_then(|_| self.copy("pull", there.as_ref(), &here));
        self.run("delete a temporary file on the phone", &format!("rm -f {there}"))?;
        pulled.and_then(|()| std::fs::read(&here).map_err(scratch_error))
    }

    /// Copies a file or a directory. `verb` is adb's `push` or `pull`.
    pub(crate) fn copy(&self, verb: &str, from: &Path, to: &Path) -> Result<(), Error> {
        let (mut command, verb) =
            self.adb().map_or_else(|| (command_in_own_group("cp"), "-R"), |adb| (adb, verb));
        let Output { status, stdout, stderr } = command
            .arg(verb)
            .args([from, to])
            .output()
            .map_err(|cause| self.spawn_error("cp", cause))?;
        let cause = text(&stdout) + &text(&stderr);
        status.success().then_some(()).ok_or_else(|| Error::Failed {
            action: format!("copy {}", from.display()),
            cause: cause.trim().to_owned(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No program can be started with a NUL in an argument.
    #[test]
    fn the_program_that_cannot_start_is_named() {
        for (link, shell, copier) in
            [(Link::Local, "sh", "cp"), (Link::Adb("one".to_owned()), "adb", "adb")]
        {
            let error = link.run("test", "\0").unwrap_err().to_string();
            assert!(error.starts_with(&format!("cannot run {shell}: ")), "{error}");
            let error = link.copy("push", "\0".as_ref(), "\0".as_ref()).unwrap_err().to_string();
            assert!(error.starts_with(&format!("cannot run {copier}: ")), "{error}");
        }
    }
}
