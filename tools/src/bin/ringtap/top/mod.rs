//! `ringtap top`.

mod held_output;
mod screen;
mod view;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, ValueEnum};
use ringtap_recorder::Stop;
use ringtap_report::{By, Order, ReportOptions, Window};
use ringtap_unwinder::SymbolOptions;

use self::held_output::HeldOutput;
use self::screen::Screen;
use self::view::{SharedView, View};
use crate::error::usage;
use crate::record::{self, Extras, RecordingSink};
use crate::record_args::{FLEET, OUTPUT, RecordArgs, values};
use crate::terminal;

pub const EXAMPLES: &str = "\
Examples:
  ringtap top -p 1234
  ringtap top -- ./server --port 8080
  ringtap top -a --by process
  ringtap top -p 1234 --interval 10 --window 10 >top.log

Keys: q quits, s sorts by self or total, b changes what is added up, space pauses, arrows scroll";

const DISPLAY: &str = "Display";
/// The options of `record` that need a file, besides those under [`OUTPUT`] and [`FLEET`].
const NEEDS_FILE: [&str; 5] =
    ["size_limit", "export_symbols", "debuginfod", "breakpad_symbol_server", "symbol_cache"];

#[derive(Args)]
pub struct Arguments {
    /// What to add up by
    #[arg(long, value_enum, default_value = "function", value_name = "WHAT", help_heading = DISPLAY)]
    by: ByArg,
    /// What to rank by: the time in a function itself, or with all that it calls
    #[arg(long, value_parser = ["self", "total"], default_value = "self", value_name = "BY", help_heading = DISPLAY)]
    sort: String,
    /// How many rows to show, or 0 for all [default: all on a terminal, else 20]
    #[arg(short = 'n', long, value_name = "ROWS", help_heading = DISPLAY)]
    limit: Option<usize>,
    /// How often the table is renewed
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = values::seconds, help_heading = DISPLAY)]
    interval: Duration,
    /// How far back it reaches [default: 5, or the interval if that is longer]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds, help_heading = DISPLAY)]
    window: Option<Duration>,
    /// Print one table after another, as without a terminal
    #[arg(long, help_heading = DISPLAY)]
    batch: bool,
    #[command(flatten)]
    record: RecordArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum ByArg {
    Function,
    Library,
    Thread,
    Process,
    Container,
}

/// The values of [`ByArg`], in its order.
const GROUPINGS: [By; 5] = [By::Function, By::Library, By::Thread, By::Process, By::Container];

fn needs_file(option: &Arg) -> bool {
    matches!(option.get_help_heading(), Some(OUTPUT | FLEET))
        || NEEDS_FILE.contains(&option.get_id().as_str())
}

/// Leaves those options of `record` out of the help that [`run`] refuses.
pub fn hide_if_refused(option: Arg) -> Arg {
    if needs_file(&option) { option.hide(true) } else { option }
}

impl Arguments {
    fn report_options(&self, has_screen: bool) -> ReportOptions {
        let mut options = ReportOptions::default();
        options.by = GROUPINGS[self.by as usize];
        options.order = if self.sort == "total" { Order::Total } else { Order::Own };
        options.max_rows = self.limit.or((!has_screen).then_some(20)).filter(|&it| it > 0);
        options
    }
}

pub fn run(mut arguments: Arguments, matches: &ArgMatches) -> Result<ExitCode> {
    for option in
        RecordArgs::augment_args(Command::new("record")).get_arguments().filter(|it| needs_file(it))
    {
        if matches.value_source(option.get_id().as_str()) == Some(ValueSource::CommandLine) {
            let name = option.get_long().unwrap_or_default();
            return usage(format!(
                "--{name} is about files or servers, and top writes to none; use `ringtap record`"
            ));
        }
    }
    arguments.record.all |= !arguments.record.has_target();
    let record = &arguments.record;
    if let Some(package) = record.app_to_find().filter(|_| !nix::unistd::geteuid().is_root()) {
        return usage(format!(
            "top needs root to watch {package}; without, use `ringtap record --app`, and then report"
        ));
    }
    let (symbol_options, with_lines) = record.symbols.recording_symbol_options()?;
    let (options, app, mut tuned) = record::prepare(record, matches, &symbol_options)?;

    let has_screen = !arguments.batch && Screen::is_available();
    let mut held = has_screen.then(HeldOutput::begin).transpose()?;
    let session = record::open_session(options, record)?;
    held.iter_mut().try_for_each(HeldOutput::restore_terminal)?;
    let length = arguments.window.unwrap_or(arguments.interval.max(Duration::from_secs(5)));
    // The sink restores Java's names, and does nothing slow.
    let for_window = with_lines.unwrap_or_else(|| SymbolOptions {
        proguard: Arc::default(),
        symbolizer: None,
        ..symbol_options.clone()
    });
    let window = Window::new(session.header(), for_window, length);
    let view = SharedView::new(View::new(
        window,
        arguments.report_options(has_screen),
        arguments.interval,
    ));
    let on_screen =
        held.map(|held| view.show_on_screen(held, record.exit_with_parent)).transpose()?;

    let extras = Extras { app, ..Extras::default() };
    let sink = RecordingSink::new(Box::new(view.clone()), extras, &symbol_options, record);
    let mut outcome = session.record(sink.without_progress())?;
    view.lock().close_screen();
    record::restore_settings(&mut tuned);
    // What the command says as it ends is shown too, unless that would be long in coming.
    let on_screen = on_screen.filter(|_| !outcome.child.runs_on());
    let status = record::wait_for_command(outcome.child);
    drop(on_screen);
    outcome.warnings.iter().for_each(terminal::warn);
    outcome.sink?;
    view.lock().print_last(arguments.report_options(false).max_rows)?;
    if outcome.stop == Stop::Memory {
        anyhow::bail!("top reached its ceiling on memory; raise --max-memory, or shorten --window");
    }
    Ok(status.into())
}
