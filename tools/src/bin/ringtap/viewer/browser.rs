//! Getting an address to the user's browser.

use std::env;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::terminal::{say, warn};

/// A browser that has not failed after this long is taken to have opened the address.
const START_UP: Duration = Duration::from_secs(1);

/// Opens `address`, or prints it with the ssh command that forwards our server's `port`.
pub fn visit(address: &str, port: u16) {
    if launch(address) {
        say(format_args!("opened {address}"));
    } else {
        say(format_args!("open this in a browser: {address}"));
        say(format_args!(
            "from another machine, first run: ssh -N -L {port}:127.0.0.1:{port} {}",
            ssh_destination()
        ));
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|it| !it.is_empty())
}

/// Returns whether a browser started. `BROWSER` is used even over ssh, where
/// editors set it to reach the user's own machine.
fn launch(address: &str) -> bool {
    if let Some(browsers) = variable("BROWSER") {
        let mut commands =
            env::split_paths(&browsers).filter_map(|it| command(it.to_str()?, address));
        let has_started = commands.any(starts);
        if !has_started {
            warn(format_args!("BROWSER is {browsers:?}, which does not start"));
        }
        return has_started;
    }
    let has_screen = cfg!(any(windows, target_os = "macos"))
        || ["DISPLAY", "WAYLAND_DISPLAY", "WSL_DISTRO_NAME"]
            .into_iter()
            .any(|it| variable(it).is_some());
    has_screen
        && variable("SSH_CONNECTION").is_none()
        && open::that_detached_with_timeout(address, START_UP).is_ok()
}

/// An entry of `BROWSER` is a program, or a command line in which `%s` may stand for the address.
fn command(entry: &str, address: &str) -> Option<Command> {
    let is_program = std::path::Path::new(entry).is_file();
    let mut words = if is_program { vec![entry.to_owned()] } else { shlex::split(entry)? };
    let mut command = Command::new(words.first()?);
    if !entry.contains("%s") {
        words.push("%s".to_owned());
    }
    command.args(words[1..].iter().map(|word| word.replace("%s", address)));
    Some(command)
}

fn starts(mut browser: Command) -> bool {
    // The Ctrl-C that ends ringtap must not end the browser.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut browser, 0);
    browser.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let (Ok(mut child), start) = (browser.spawn(), Instant::now()) else { return false };
    while start.elapsed() < START_UP {
        if let Ok(Some(status)) = child.try_wait() {
            return status.success();
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    true
}

/// The arguments with which the user's ssh reaches this machine.
fn ssh_destination() -> String {
    let user = variable("SUDO_USER").or_else(|| variable("USER"));
    let user = user.map_or(String::new(), |name| format!("{name}@"));
    match variable("SSH_CONNECTION").unwrap_or_default().split(' ').collect::<Vec<_>>()[..] {
        [_, _, host, "22"] => format!("{user}{host}"),
        [_, _, host, port] => format!("-p {port} {user}{host}"),
        _ => format!("{user}THIS-MACHINE"),
    }
}
