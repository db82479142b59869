//! `ringtap android --check`: a short recording by each route, and a table of how it went.

use std::io::Write;
use std::sync::atomic::Ordering;

use anyhow::{Result, anyhow, bail};
use ringtap_android::{Availability, Error, Link, Phone, Progress, Request, Route};
use ringtap_proto::summary::{grouped, printable};
use ringtap_unwinder::Naming;

use super::pulled::{Named, Pulled, Survey};
use super::{PhoneOptions, STOP};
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
struct Trial {
    /// The columns between the route and the result, if there was a profile.
    figures: Option<[String; 5]>,
    /// Why it did not work, or was not tried.
    failure: Option<String>,
    /// What limits it, and what the phone said meanwhile.
    remarks: Vec<String>,
}

pub fn run(
    phone: &mut Phone,
    options: &PhoneOptions,
    mut request: Request,
    naming: &Naming,
) -> Result<()> {
    let mut about = vec![("ringtap", env!("CARGO_PKG_VERSION").to_owned())];
    about.extend(phone.description()?);
    about
        .extend(request.app.iter().map(|app| ("app", format!("{}, uid {}", app.package, app.uid))));
    if options.root {
        phone.choose_route(None, Some(Route::Root), &request.flags)?;
    }
    let warn = |warning| about.push(("warning", warning));
    let routes =
        phone.routes(request.app.as_ref(), options.forced_route(), &request.flags, warn)?;
    let (mut rows, mut any_works) = (Vec::new(), false);
    for (route, availability) in routes {
        let mut trial = Trial::default();
        match (&availability, availability.cause()) {
            (Availability::Open | Availability::Limited(_), limit) => {
                trial.remarks.extend(limit);
                let tried = trial.record(phone, options, route, &mut request, naming);
                trial.failure = tried.err().map(|error| format!("failed: {error:#}"));
            }
            (_, cause) => trial.failure = cause.map(|cause| format!("closed: {cause}")),
        }
        any_works |= trial.failure.is_none();
        rows.push(trial.row(route));
    }
    let about: String =
        about.iter().map(|(key, value)| format!("- {key}: {}\n", printable(value))).collect();
    let mut report = format!("{about}\n{}", table(&rows));
    // adb's errors quote the serial number, and the report is meant for others.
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

impl Trial {
    fn record(
        &mut self,
        phone: &Phone,
        options: &PhoneOptions,
        route: Route,
        request: &mut Request,
        naming: &Naming,
    ) -> Result<()> {
        if STOP.load(Ordering::Relaxed) {
            return Err(Error::Interrupted.into());
        }
        terminal::say(match request.app.as_ref().filter(|_| request.launch.is_some()) {
            Some(app) => format!("trying the {route} route, which restarts {}", app.package),
            None => format!("trying the {route} route"),
        });
        request.binary = options.binary_for(route, phone)?;
        let mut busy_process = Ok(None);
        let (job, status) = phone.record(route, request, &STOP, |progress| match progress {
            Progress::Recording if request.app.is_none() => {
                busy_process = phone.run_busy_process().map(Some)
            }
            // Of our own lines, the summary is in the table, and changes to settings are no result.
            Progress::Said(line) => match line.strip_prefix("ringtap: ") {
                Some(ours) if !ours.starts_with("warning: ") && !ours.starts_with("error: ") => {
                    terminal::say(ours)
                }
                ours => self.remarks.push(ours.unwrap_or(&line).to_owned()),
            },
            _ => {}
        })?;
        let pulled = Pulled::new(&job, naming);
        job.remove()?;
        let pulled = pulled.map_err(|error| anyhow!("{}", error.root_cause()))?;
        let Some(survey) = &pulled.survey else {
            if route == Route::TracedPerf {
                self.remarks.extend(phone.traced_perf_errors()?);
            }
            bail!("the recorder ended with status {status}, and no profile");
        };
        let later = match &request.app {
            Some(app) => {
                let main = app.main_process(&phone.link)?;
                let running =
                    app.processes(&phone.link)?.into_iter().filter(|&pid| Some(pid) != main);
                running.chain(survey.sampled.difference(&survey.main_processes).copied()).collect()
            }
            None => busy_process?.into_iter().collect(),
        };
        self.figures = Some(figures(survey, later));
        if pulled.missed_app().is_some() {
            bail!("the app's main process is missing");
        } else if status != 0 {
            bail!("the recorder ended with status {status}");
        } else if survey.stats.samples == 0 {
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

/// `later` are the processes that are known to have run besides the main one.
fn figures(survey: &Survey, later: std::collections::BTreeSet<u32>) -> [String; 5] {
    let stats = &survey.stats;
    let part =
        |part: u64, all: u64| if all == 0 { "none seen".to_owned() } else { share(part, all) };
    let names = |frames: &Named| part(frames.named, frames.all);
    [
        match stats.lost() {
            0 => grouped(stats.samples),
            lost => format!("{} ({} lost)", grouped(stats.samples), grouped(lost)),
        },
        part(stats.whole + stats.joined, stats.samples),
        names(&survey.native_frames),
        names(&survey.java_frames),
        match later.len() {
            0 => "none started".to_owned(),
            all => format!("{} of {all}", later.intersection(&survey.sampled).count()),
        },
    ]
}

/// In Markdown. The last column is not padded, since it may be long.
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
