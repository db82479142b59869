//! The way to a phone's shell and files.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use crate::Error;

/// Ends each reply, since adb's own failures cannot be told from a command's by the exit status.
const END: &str = "\nringtap-status ";

/// A connection to a phone.
#[derive(Clone, Debug)]
pub enum Link {
    /// Through adb, to the device with this serial number.
    Adb(String),
    /// We run on it.
    Local,
}

pub struct Reply {
    pub is_ok: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Reply {
    /// All that it said, on one line.
    pub fn words(&self) -> String {
        self.stderr
            .split_whitespace()
            .chain(self.stdout.split_whitespace())
            .collect::<Vec<_>>()
            .join(" ")
    }
}

/// `text` as one word of a shell.
pub fn quote(text: &str) -> String {
    shlex::try_quote(&text.replace('\0', "")).unwrap_or_default().into_owned()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace("\r\n", "\n")
}

/// In a group of its own, it does not get the terminal's Ctrl-C, which would cut the connection.
fn shielded(program: &str) -> Command {
    let mut command = Command::new(program);
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    #[cfg(windows)]
    std::os::windows::process::CommandExt::creation_flags(&mut command, 0x200);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

impl Link {
    /// The device with this serial number, or else the only one.
    pub fn find(serial: Option<&str>) -> Result<Self, Error> {
        let listing = shielded("adb").arg("devices").output().map_err(Error::NoAdb)?;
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
        let mut command = shielded("adb");
        command.args(["-s", serial]);
        Some(command)
    }

    pub(crate) fn shell(&self, script: &str) -> Command {
        let (mut command, verb) =
            self.adb().map_or_else(|| (shielded("sh"), "-c"), |adb| (adb, "shell"));
        command.args([verb, script]);
        command
    }

    pub(crate) fn ask(&self, script: &str) -> Result<Reply, Error> {
        self.ask_with_input(script, &[])
    }

    fn ask_with_input(&self, script: &str, input: &[u8]) -> Result<Reply, Error> {
        let script = format!("({script}\n); echo \"{END}$?\"");
        let mut child = self.shell(&script).stdin(Stdio::piped()).spawn().map_err(Error::NoAdb)?;
        let _ = child.stdin.take().map(|mut pipe| pipe.write_all(input)); // the reply tells of a failure
        let Output { stdout, stderr, .. } = child.wait_with_output().map_err(Error::NoAdb)?;
        let (stdout, stderr) = (text(&stdout), text(&stderr));
        let (stdout, status) =
            stdout.rsplit_once(END).ok_or_else(|| Error::Disconnected(stderr.trim().to_owned()))?;
        Ok(Reply { is_ok: status.trim() == "0", stdout: stdout.to_owned(), stderr })
    }

    /// Runs a script that must succeed.
    pub(crate) fn run(&self, action: &str, script: &str) -> Result<String, Error> {
        let reply = self.ask(script)?;
        if reply.is_ok { Ok(reply.stdout) } else { Err(Error::failed(action, reply.words())) }
    }

    pub(crate) fn write(&self, path: &str, content: &[u8]) -> Result<(), Error> {
        let reply = self.ask_with_input(&format!("cat >{}", quote(path)), content)?;
        reply
            .is_ok
            .then_some(())
            .ok_or_else(|| Error::failed(format!("write {path} on the phone"), reply.words()))
    }

    /// A file that the shell may read.
    pub fn read(&self, path: &str) -> Option<Vec<u8>> {
        let output = self.shell(&format!("[ -f {0} ] && cat {0}", quote(path))).output().ok()?;
        output.status.success().then_some(output.stdout)
    }

    /// `verb` is adb's `push` or `pull`.
    pub(crate) fn copy(&self, verb: &str, from: &Path, to: &Path) -> Result<(), Error> {
        let (mut command, verb) =
            self.adb().map_or_else(|| (shielded("cp"), "-R"), |adb| (adb, verb));
        let Output { status, stdout, stderr } =
            command.arg(verb).args([from, to]).output().map_err(Error::NoAdb)?;
        let cause = text(&stdout) + &text(&stderr);
        status.success().then_some(()).ok_or_else(|| Error::Failed {
            action: format!("copy {}", from.display()),
            cause: cause.trim().to_owned(),
        })
    }
}
