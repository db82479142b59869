//! What `top` shows, and how samples, keys and signals change that.

use std::io::{self, ErrorKind, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use crossterm::event::{self, KeyCode, KeyEvent, KeyModifiers};
use nix::sys::signal::{SigSet, Signal, raise};
use ringtap_profile::output::WrittenFile;
use ringtap_proto::{Event, SideRecord};
use ringtap_report::{Order, ReportOptions, Window};

use super::GROUPINGS;
use super::held_output::HeldOutput;
use super::screen::Screen;
use crate::record::{CommandLines, Store};
use crate::terminal;

const KEYS: &str = " q quit  s sort  b by  space pause  ↑↓ scroll ";
/// The recorder reports its progress only a few times a second, and not on the dot.
const EARLY_NS: u64 = 125_000_000;
/// The signals that stop or end a process, and that the recorder leaves alone.
const SIGNALS: [Signal; 9] = [
    Signal::SIGTSTP,
    Signal::SIGQUIT,
    Signal::SIGABRT,
    Signal::SIGALRM,
    Signal::SIGVTALRM,
    Signal::SIGPROF,
    Signal::SIGXCPU,
    Signal::SIGIO,
    Signal::SIGPWR,
];

pub struct View {
    window: Window,
    command_lines: CommandLines,
    options: ReportOptions,
    /// In nanoseconds: how often the table is renewed, when next, and the recording's latest time.
    interval: u64,
    due: Option<u64>,
    time: u64,
    /// Without it, each table is printed after the last.
    screen: Option<Screen>,
    held: Option<HeldOutput>,
    /// How many rows are above the screen.
    scroll: usize,
    is_paused: bool,
    has_quit: bool,
}

impl View {
    pub fn new(window: Window, options: ReportOptions, interval: Duration) -> Self {
        let interval = interval.as_nanos() as u64;
        Self {
            window,
            command_lines: CommandLines::default(),
            options,
            interval,
            due: None,
            time: 0,
            screen: None,
            held: None,
            scroll: 0,
            is_paused: false,
            has_quit: false,
        }
    }

    pub fn close_screen(&mut self) {
        self.screen = None;
    }

    /// Prints the table that is to stay when `top` has ended.
    pub fn print_last(&mut self, max_rows: Option<usize>) -> io::Result<()> {
        self.options.max_rows = max_rows;
        self.show()
    }

    /// A reader that has had enough, or a terminal that has gone, is a request to quit.
    fn show(&mut self) -> io::Result<()> {
        let shown = if self.screen.is_some() { self.draw() } else { self.print() };
        match shown {
            Err(error)
                if error.kind() == ErrorKind::BrokenPipe
                    || error.raw_os_error() == Some(nix::libc::EIO) =>
            {
                self.has_quit = true;
                Ok(())
            }
            shown => shown.map_err(|error| {
                io::Error::new(error.kind(), format!("cannot print the table: {error}"))
            }),
        }
    }

    fn print(&self) -> io::Result<()> {
        let mut text = Vec::new();
        self.window.write(&mut text, &self.options, terminal::width())?;
        text.push(b'\n');
        io::stdout().write_all(&text)
    }

    fn draw(&mut self) -> io::Result<()> {
        let Some(screen) = &self.screen else { return Ok(()) };
        let ((columns, rows), mut options, mut text) =
            (screen.size(), self.options.clone(), Vec::new());
        options.max_rows = Some(options.max_rows.unwrap_or(usize::MAX).min(self.scroll + rows));
        self.window.write(&mut text, &options, Some(columns))?;
        let text = String::from_utf8_lossy(&text);
        let mut lines: Vec<_> = text.lines().collect();
        // The heading, a blank line and the titles of the columns do not scroll.
        let title = lines.iter().position(|it| it.is_empty()).map_or(lines.len(), |it| it + 1);
        let fixed = lines.len().min(title + 1);
        self.scroll = self.scroll.min(lines.len().saturating_sub(rows.max(fixed)));
        lines.drain(fixed..fixed + self.scroll);
        let state = match &self.held {
            _ if self.is_paused => "| paused ",
            Some(held) if !held.is_empty() => "| messages follow at the end ",
            _ => "",
        };
        screen.draw(&lines, title, &format!("{KEYS}{state}"))
    }

    fn press(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) {
        let page = self.screen.as_ref().map_or(0, |it| it.size().1 / 2);
        match code {
            KeyCode::Char('c') if modifiers == KeyModifiers::CONTROL => self.has_quit = true,
            KeyCode::Char('q' | 'Q') | KeyCode::Esc => self.has_quit = true,
            KeyCode::Char('s') => {
                self.options.order =
                    if self.options.order == Order::Own { Order::Total } else { Order::Own };
            }
            KeyCode::Char('b') => {
                let current = GROUPINGS.iter().position(|&it| it == self.options.by).unwrap_or(0);
                (self.options.by, self.scroll) = (GROUPINGS[(current + 1) % GROUPINGS.len()], 0);
            }
            KeyCode::Char(' ') => {
                self.is_paused = !self.is_paused;
                if !self.is_paused {
                    self.window.restart(self.time);
                }
            }
            KeyCode::Down => self.scroll += 1,
            KeyCode::Up => self.scroll = self.scroll.saturating_sub(1),
            KeyCode::PageDown => self.scroll += page,
            KeyCode::PageUp => self.scroll = self.scroll.saturating_sub(page),
            KeyCode::Home => self.scroll = 0,
            _ => {}
        }
    }
}

/// The view, for the recorder's output thread and those that wait for keys and for signals.
#[derive(Clone)]
pub struct SharedView(Arc<Mutex<View>>);

/// Dropping it restores the terminal, and prints the output that was held.
pub struct OnScreen(SharedView);

impl Drop for OnScreen {
    fn drop(&mut self) {
        let mut view = self.0.lock();
        view.close_screen();
        view.held = None;
    }
}

impl SharedView {
    pub fn new(view: View) -> Self {
        Self(Arc::new(Mutex::new(view)))
    }

    pub fn lock(&self) -> MutexGuard<'_, View> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Call it before the recorder starts its threads, which must inherit the blocked signals.
    /// With `exit_with_parent`, SIGUSR2 is the recorder's.
    pub fn show_on_screen(&self, held: HeldOutput, exit_with_parent: bool) -> Result<OnScreen> {
        let signals: SigSet =
            SIGNALS.into_iter().chain((!exit_with_parent).then_some(Signal::SIGUSR2)).collect();
        signals.thread_block()?;
        let on_screen = OnScreen(self.clone());
        let mut view = self.lock();
        view.held = Some(held);
        view.screen =
            Some(Screen::enter().context("cannot set up the terminal; --batch does without")?);
        view.show()?;
        let (for_keys, for_signals) = (self.clone(), self.clone());
        thread::Builder::new().name("ringtap-keys".into()).spawn(move || for_keys.follow_keys())?;
        thread::Builder::new()
            .name("ringtap-signals".into())
            .spawn(move || for_signals.follow_signals(signals))?;
        Ok(on_screen)
    }

    /// Nobody waits for this thread: the library may never return once the terminal has hung up.
    fn follow_keys(&self) -> io::Result<()> {
        loop {
            let event = event::read()?;
            let mut view = self.lock();
            if let event::Event::Key(key) = event {
                view.press(key);
            }
            if view.has_quit {
                view.close_screen();
                return Ok(());
            }
            view.draw()?;
        }
    }

    /// Lets each signal have its usual effect, but with the terminal restored.
    fn follow_signals(&self, signals: SigSet) -> io::Result<()> {
        loop {
            let signal = signals.wait()?;
            let mut view = self.lock();
            let had_screen = view.screen.take().is_some();
            let only = SigSet::from(signal);
            only.thread_unblock()
                .and_then(|()| raise(signal))
                .and_then(|()| only.thread_block())?;
            if had_screen {
                view.screen = Screen::enter().ok();
                view.has_quit |= view.draw().is_err() || view.screen.is_none();
            }
        }
    }
}

impl Store for SharedView {
    fn write(&mut self, event: &Event, _: Vec<SideRecord>) -> io::Result<()> {
        let view = &mut *self.lock();
        if let Event::Sample(sample) = event {
            let records = view.command_lines.add(&sample.thread.process);
            records.into_iter().for_each(|record| view.window.add_side_record(record));
        }
        if !view.is_paused {
            view.window.add(event);
        }
        Ok(())
    }

    fn reached(&mut self, time: u64) -> io::Result<()> {
        let view = &mut *self.lock();
        view.time = time;
        view.held.iter_mut().for_each(HeldOutput::trim);
        if view.is_paused || view.has_quit {
            return Ok(());
        }
        view.window.advance(time);
        let due = *view.due.get_or_insert(time + view.interval);
        if time + EARLY_NS < due {
            return Ok(());
        }
        view.due = Some((due + view.interval).max(time));
        view.show()
    }

    fn is_full(&self) -> bool {
        self.lock().has_quit
    }

    fn snapshot(&mut self, _time: u64) -> io::Result<()> {
        self.lock().show()
    }

    fn finish(&mut self, time: u64) -> io::Result<Vec<WrittenFile>> {
        let mut view = self.lock();
        if !view.is_paused && !view.has_quit {
            view.window.advance(time);
        }
        Ok(Vec::new())
    }
}
