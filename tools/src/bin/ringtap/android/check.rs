//! `ringtap android --check`: a short recording by each route, and a table of how it went.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::{Result, anyhow, bail};
use ringtap_android::{Availability, Error, Link, Phone, Progress, Request, Route};
use ringtap_proto::summary::{grouped, printable};
use ringtap_unwinder::SymbolOptions;

use super::attempt::{Attempt, Observer};
use super::phone_args::PhoneArgs;
use super::pulled::{FrameCounts, ProfileSummary};
use super::stop;
use crate::statistics::share;
use crate::terminal;

const COLUMNS: [&str; 7] = [
    "route",
    "samples",
    "complete stacks",
    "native names",
    "Java names",
    "later processes",
    "result",
];

/// How one route went.
#[derive(Default)]
struct RouteCheck {
    /// The columns between the route and the result, if there was a profile.
    figures: Option<[String; 5]>,
    /// Why it did not work, or was not tried.
    failure: Option<String>,
    /// What limits it, and what the phone said meanwhile.
    remarks: Vec<String>,
}

pub fn run(
    phone: &mut Phone,
    options: &PhoneArgs,
    mut request: Request,
    symbol_options: &SymbolOptions,
) -> Result<()> {
    let mut about = vec![("ringtap", env!("CARGO_PKG_VERSION").to_owned())];
    about.extend(phone.description()?);
    about
        .extend(request.app.iter().map(|app| ("app", format!("{}, uid {}", app.package, app.uid))));
    if options.root {
        phone.choose_route(None, Some(Route::Root), &request.flags)?;
    }
    let routes = phone.routes(request.app.as_ref(), options.forced_route(), &request.flags)?;
    let (mut rows, mut any_works) = (Vec::new(), false);
    for (route, availability) in routes {
        let mut check = RouteCheck::default();
        match (&availability, availability.cause()) {
            (Availability::Open | Availability::Limited(_), limit) => {
                check.remarks.extend(limit);
                let tried = check.record(phone, options, route, &mut request, symbol_options);
                check.failure = tried.err().map(|error| format!("failed: {error:#}"));
            }
            (_, cause) => check.failure = cause.map(|cause| format!("closed: {cause}")),
        }
        any_works |= check.failure.is_none();
        rows.push(check.row(route));
    }
    let about: String =
        about.iter().map(|(key, value)| format!("- {key}: {}\n", printable(value))).collect();
    let mut report = format!("{about}\n{}", table(&rows));
    // adb's errors quote the serial number, and the report is meant to be shared.
    if let Link::Adb(serial) = &phone.link {
        report = report.replace(serial, "SERIAL");
    }
    std::io::stdout().write_all(report.as_bytes())?;
    match (any_works, &request.app) {
        (true, _) => Ok(()),
        (false, Some(_)) => bail!("no route works; the table gives each cause"),
        (false, None) => {
            bail!("no route records the whole phone; to try the others, name an app with --app")
        }
    }
}

impl RouteCheck {
    fn record(
        &mut self,
        phone: &Phone,
        options: &PhoneArgs,
        route: Route,
        request: &mut Request,
        symbol_options: &SymbolOptions,
    ) -> Result<()> {
        if stop::is_requested() {
            return Err(Error::Interrupted.into());
        }
        terminal::say(match request.app.as_ref().filter(|_| request.launch.is_some()) {
            Some(app) => format!("trying the {route} route, which restarts {}", app.package),
            None => format!("trying the {route} route"),
        });
        request.binary = options.binary_for(route, phone)?;
        let mut observer = CheckObserver {
            phone,
            is_system_wide: request.app.is_none(),
            busy_process: Ok(None),
            remarks: &mut self.remarks,
        };
        let Attempt { job, status, pulled } =
            Attempt::run(phone, route, request, symbol_options, &mut observer)?;
        job.remove()?;
        let pulled = pulled.map_err(|error| anyhow!("{}", error.root_cause()))?;
        let Some(summary) = &pulled.summary else {
            bail!("the recorder ended with status {status}, and no profile");
        };
        let later = match &request.app {
            Some(app) => {
                let main = app.main_process(&phone.link)?;
                let running =
                    app.processes(&phone.link)?.into_iter().filter(|&pid| Some(pid) != main);
                running
                    .chain(summary.sampled.difference(&summary.main_processes).copied())
                    .collect()
            }
            None => observer.busy_process?.into_iter().collect(),
        };
        self.figures = Some(figures(summary, later));
        if pulled.missed_app().is_some() {
            bail!("the app's main process is missing");
        } else if status != 0 {
            bail!("the recorder ended with status {status}");
        } else if summary.stats.samples == 0 {
            bail!("there are no samples");
        }
        Ok(())
    }

    fn row(self, route: Route) -> Vec<String> {
        let verdict = self.failure.unwrap_or_else(|| "works".to_owned());
        let result = [verdict].into_iter().chain(self.remarks).collect::<Vec<_>>().join("; ");
        [route.to_string()]
            .into_iter()
            .chain(self.figures.unwrap_or_default())
            .chain([result])
            .collect()
    }
}

/// Collects remarks. In a system-wide check it also starts a process, to see whether the route
/// follows processes that start during the recording.
struct CheckObserver<'a> {
    phone: &'a Phone,
    is_system_wide: bool,
    /// The pid of that process, once it has been started.
    busy_process: Result<Option<u32>, Error>,
    remarks: &'a mut Vec<String>,
}

impl Observer for CheckObserver<'_> {
    fn progress(&mut self, progress: Progress) {
        match progress {
            Progress::Recording if self.is_system_wide => {
                self.busy_process = self.phone.run_busy_process().map(Some);
            }
            // Our recorder's warnings and errors go into the table. Its other lines are only shown.
            Progress::Said(line) => match line.strip_prefix("ringtap: ") {
                Some(ours) if !ours.starts_with("warning: ") && !ours.starts_with("error: ") => {
                    terminal::say(ours)
                }
                ours => self.remarks.push(ours.unwrap_or(&line).to_owned()),
            },
            _ => {}
        }
    }
}

/// The middle columns. `later` are the processes that are known to have run besides the main one.
fn figures(summary: &ProfileSummary, later: BTreeSet<u32>) -> [String; 5] {
    let stats = &summary.stats;
    let part =
        |part: u64, all: u64| if all == 0 { "none seen".to_owned() } else { share(part, all) };
    let names = |frames: &FrameCounts| part(frames.named, frames.all);
    [
        match stats.lost() {
            0 => grouped(stats.samples),
            lost => format!("{} ({} lost)", grouped(stats.samples), grouped(lost)),
        },
        part(stats.whole + stats.joined, stats.samples),
        names(&summary.native_frames),
        names(&summary.java_frames),
        match later.len() {
            0 => "none started".to_owned(),
            all => format!("{} of {all}", later.intersection(&summary.sampled).count()),
        },
    ]
}

/// Formats `rows` as a Markdown table. The last column is not padded, since it may be long.
fn table(rows: &[Vec<String>]) -> String {
    let rule = COLUMNS.map(|title| "-".repeat(title.len()));
    let escaped = |cell: &String| {
        printable(cell).replace('\\', "\\\\").replace('|', "\\|").replace('<', "\\<")
    };
    let rows = rows.iter().map(|row| row.iter().map(escaped).collect());
    let rows: Vec<Vec<String>> =
        [COLUMNS.map(str::to_owned).into(), rule.into()].into_iter().chain(rows).collect();
    let width = |column: usize| {
        let padded = rows.iter().filter(|_| column + 1 < COLUMNS.len());
        padded.map(|row| row[column].len()).max().unwrap_or(0)
    };
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(at, cell)| format!("| {cell:0$} ", width(at)));
        cells.collect::<String>() + "|\n"
    };
    rows.iter().map(line).collect()
}
