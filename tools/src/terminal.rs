//! Everything that ringtap says goes to standard error, through here.
//!
//! A closed or full standard error must not cost the recording, so its errors are ignored.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stderr};
use std::path::Path;

use ringtap_proto::summary::{grouped, printable};

/// A line of the summary. Control characters, which names may hold, are escaped.
pub fn say(message: impl Display) {
    let line = format!("ringtap: {}\n", printable(&message.to_string()));
    let _ = stderr().write_all(line.as_bytes());
}

pub fn warn(message: impl Display) {
    say(format_args!("warning: {message}"));
}

pub fn error(message: impl Display) {
    say(format_args!("error: {message}"));
}

/// A live status at the right edge of a terminal. It leaves the cursor where it was, because the
/// recorded command may be writing there too.
#[derive(Default)]
pub struct StatusLine {
    width: usize,
    /// When it may next be drawn, in nanoseconds.
    due: u64,
}

impl StatusLine {
    /// Lets a moment pass from `time`, so that it neither flickers nor shows for a short run.
    pub fn pause(&mut self, time: u64) {
        self.due = time + 450_000_000;
    }

    /// `counts` are the samples that were kept, and those that were lost.
    pub fn show_progress(&mut self, time: u64, seconds: u64, counts: Option<(u64, u64)>) {
        let counts = counts.map(|(samples, lost)| {
            format!(", {}, {lost} lost", counted(samples, "sample", "samples"))
        });
        self.show(time, &format!("[ringtap: {seconds} s{}]", counts.unwrap_or_default()));
    }

    fn show(&mut self, time: u64, status: &str) {
        if time >= self.due && stderr().is_terminal() {
            self.pause(time);
            self.width = self.width.max(status.len());
            let width = self.width;
            let _ = stderr().write_all(
                format!("\x1b7\x1b[999C\x1b[{width}D\x1b[2m{status:>width$}\x1b8").as_bytes(),
            );
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        if self.width > 0 {
            self.show(self.due, "");
        }
    }
}

/// `path` as it would be typed in a shell.
pub fn quoted(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}

/// Rounded down, so that only all of them make 100%.
pub fn share(part: u64, all: u64) -> String {
    let permille = (u128::from(part) * 1000).checked_div(all.into()).unwrap_or(0);
    format!("{}.{}%", permille / 10, permille % 10)
}

/// `count` with its thousands apart, and the noun that fits it.
pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", grouped(count), if count == 1 { one } else { many })
}
