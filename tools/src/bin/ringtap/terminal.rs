//! Every message and progress bar goes to standard error, through here.
//!
//! A closed or full standard error must not cost the recording, so its errors are ignored.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stderr};
use std::sync::{Arc, LazyLock};

use console::Term;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ringtap_profile::text::counted;
use ringtap_profile::{Activity, Diagnostics, Level, Listener, ProgressCallback};
use ringtap_proto::summary::printable;

/// Prints one line. Control characters, which names may hold, are escaped.
pub fn say(message: impl Display) {
    let line = format!("ringtap: {}\n", printable(&message.to_string()));
    let _ = stderr().write_all(line.as_bytes());
}

pub fn note(message: impl Display) {
    say(format_args!("note: {message}"));
}

pub fn warn(message: impl Display) {
    say(format_args!("warning: {message}"));
}

pub fn error(message: impl Display) {
    say(format_args!("error: {message}"));
}

/// The columns of standard output. A pipe or a file has no width, and so gets whole names,
/// unless `COLUMNS` is set.
pub fn width() -> Option<usize> {
    let asked = std::env::var("COLUMNS").ok().and_then(|it| it.parse().ok()).filter(|&it| it > 0);
    asked.or_else(|| Some(Term::stdout().size_checked()?.1.into()))
}

/// Prints what `ringtap-profile` and `ringtap-report` have to say.
pub fn diagnostics() -> &'static Diagnostics {
    static DIAGNOSTICS: LazyLock<Diagnostics> =
        LazyLock::new(|| Diagnostics::new(Arc::new(Terminal)));
    &DIAGNOSTICS
}

struct Terminal;

impl Listener for Terminal {
    fn message(&self, level: Level, text: &str) {
        match level {
            Level::Warning => warn(text),
            Level::Note => note(text),
            _ => say(text),
        }
    }

    /// indicatif draws the bar only on a terminal, and clears it when the callback is dropped.
    fn progress(&self, activity: Activity<'_>, total_bytes: Option<u64>) -> ProgressCallback {
        let mut bar = total_bytes.map_or_else(ProgressBar::no_length, ProgressBar::new);
        let template = if let Activity::LoadingSymbols { action, object } = activity {
            let object: String = object.escape_debug().take(40).collect();
            bar = bar.with_message(format!("{action} {object}"));
            match total_bytes {
                Some(_) => "ringtap: {msg} {wide_bar} {decimal_bytes} of {decimal_total_bytes}",
                None => "ringtap: {msg} {decimal_bytes}",
            }
        } else {
            match total_bytes {
                Some(_) => "ringtap: downloaded {bytes} of {total_bytes}, {eta} left",
                None => "ringtap: downloaded {bytes}",
            }
        };
        let style = ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_bar());
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        Box::new(move |bytes| bar.inc(bytes))
    }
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
    /// Draws nothing for a moment after `time`, so that it neither flickers nor shows for a short run.
    pub fn pause(&mut self, time: u64) {
        self.due = time + 450_000_000;
    }

    /// `counts` are the numbers of samples kept and lost, if they are known.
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
