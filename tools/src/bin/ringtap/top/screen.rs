//! The terminal, while the table fills it.

use std::io::{self, IsTerminal, Write};

use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::style::{Attribute, Print, SetAttribute};
use crossterm::terminal::{
    self, Clear, ClearType, DisableLineWrap, EnableLineWrap, EnterAlternateScreen,
    LeaveAlternateScreen,
};
use crossterm::{execute, queue};
use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, tcgetpgrp};

/// The alternate screen, in raw mode. Dropping it restores the terminal.
pub struct Screen(());

impl Screen {
    /// Whether standard output is a terminal that can be drawn on, whose keys we may read.
    pub fn is_available() -> bool {
        let out = io::stdout();
        // Without a controlling terminal, there is no background either.
        let has_keys = tcgetpgrp(&out).map_or(io::stdin().is_terminal(), |it| it == getpgrp());
        out.is_terminal() && has_keys && std::env::var_os("TERM").is_none_or(|it| it != "dumb")
    }

    pub fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let (screen, mut out) = (Self(()), io::stdout());
        // Ctrl-C and Ctrl-Z must still reach the command, with all of its processes.
        if tcgetpgrp(&out).is_ok() {
            let mut settings = tcgetattr(&out)?;
            settings.local_flags |= LocalFlags::ISIG;
            tcsetattr(&out, SetArg::TCSANOW, &settings)?;
        }
        execute!(out, EnterAlternateScreen, Hide, DisableLineWrap)?;
        Ok(screen)
    }

    /// The columns and the rows for [`Self::draw`]. The last column stays free, because clearing the
    /// rest of a line would clear that too. `adb shell` and serial lines may report no size.
    pub fn size(&self) -> (usize, usize) {
        let size = terminal::window_size().ok().map(|it| (it.columns, it.rows));
        let (columns, rows) = size.filter(|it| it.0 > 0 && it.1 > 0).unwrap_or((80, 24));
        (usize::from(columns) - 1, usize::from(rows) - 1)
    }

    /// Replaces the content with `lines`, of which the one at `title` stands out, and puts `footer` below.
    pub fn draw(&self, lines: &[&str], title: usize, footer: &str) -> io::Result<()> {
        let (mut frame, (columns, rows)) = (Vec::new(), self.size());
        for row in 0..=rows {
            let (style, line) = match lines.get(row) {
                _ if row == rows => (Attribute::Reverse, footer),
                Some(line) if row == title => (Attribute::Bold, *line),
                line => (Attribute::Reset, line.copied().unwrap_or_default()),
            };
            let line = console::truncate_str(line, columns, "");
            queue!(
                frame,
                MoveTo(0, row as u16),
                SetAttribute(style),
                Print(line),
                SetAttribute(Attribute::Reset),
                Clear(ClearType::UntilNewLine)
            )?;
        }
        let mut out = io::stdout().lock();
        out.write_all(&frame).and_then(|()| out.flush())
    }
}

impl Drop for Screen {
    /// Both fail only if the terminal has gone.
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), EnableLineWrap, Show, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}
