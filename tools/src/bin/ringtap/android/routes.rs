//! Recording by the best route, and by the next if that one fails to deliver.

use std::time::Instant;

use anyhow::{Result, anyhow, bail};
use ringtap_android::{App, Availability, Error, Phone, Progress, Request, Route};

use super::attempt::{Attempt, Observer};
use super::delivery::Delivery;
use super::phone_args::PhoneArgs;
use super::stop;
use crate::terminal::{StatusLine, note, say};

/// Our recorder's exit status for bad options. No other route would take them either.
const USAGE: i32 = 2;

pub fn record(
    phone: &mut Phone,
    options: &PhoneArgs,
    mut request: Request,
    delivery: Delivery,
) -> Result<()> {
    let choice = phone.choose_route(request.app.as_ref(), options.forced_route(), &request.flags);
    let choice = choice.map_err(|error| with_remedy(error, phone, &request))?;
    choice.notes.iter().for_each(note);
    // Setting an app's environment needs root, whichever route records. This asks for it.
    if !request.environment.is_empty() && options.route.is_some_and(|it| it != Route::Root) {
        phone.routes(None, Some(Route::Root), &[])?;
    }
    let mut route = choice.route;
    loop {
        request.binary = options.binary_for(route, phone)?;
        say(format_args!("taking the {route} route: {}", route.reach()));
        let mut printer = ProgressPrinter::new(request.app.as_ref());
        let Attempt { job, status, pulled } =
            Attempt::run(phone, route, &request, &delivery.symbol_options, &mut printer)?;
        let pulled = pulled?;
        let missed = pulled.missed_app();
        // If the main process runs but is not in the profile, that may be the fault of the route.
        let is_running = match missed {
            Some(app) => app.main_process(&phone.link)?.is_some(),
            None => false,
        };
        let has_failed = pulled.summary.is_none() && status != USAGE;
        let next =
            if has_failed || is_running { next_route(phone, route, &request)? } else { None };
        // Only a launch can be repeated. What the user did in the app meanwhile cannot.
        let is_repeatable = has_failed || request.launch.is_some();
        let may_switch = options.forced_route().is_none() && !stop::is_requested();
        if let Some(next) = next.filter(|_| is_repeatable && may_switch) {
            let fault = if has_failed { "has failed" } else { "has missed the app's main process" };
            note(format_args!("the {route} route {fault}"));
            job.remove()?;
            route = next;
            continue;
        }
        if pulled.summary.is_none() && !printer.has_explained {
            job.remove()?;
            bail!(
                "the {route} route's recorder ended with status {status}, no profile and no message; `adb logcat -d` may say why"
            );
        }
        delivery.deliver(job, &pulled, Some((route, status)))?;
        return missed.map_or(Ok(()), |app| {
            bail!(
                "the recording lacks the main process of {}: {}",
                app.package,
                why_missed(is_running, request.launch.is_some(), next)
            )
        });
    }
}

/// The best open route after `route`.
fn next_route(phone: &mut Phone, route: Route, request: &Request) -> Result<Option<Route>, Error> {
    for later in Route::ALL.into_iter().skip_while(|&it| it != route).skip(1) {
        if is_open(phone, later, request)? {
            return Ok(Some(later));
        }
    }
    Ok(None)
}

fn is_open(phone: &mut Phone, route: Route, request: &Request) -> Result<bool, Error> {
    let routes = phone.routes(request.app.as_ref(), Some(route), &request.flags)?;
    Ok(matches!(routes[..], [(_, Availability::Open)]))
}

/// Why the app's main process is not in the recording, and what to do.
fn why_missed(is_running: bool, was_launched: bool, next: Option<Route>) -> String {
    let advice = match (is_running, was_launched) {
        (false, true) => "it does not run; if it has crashed, `adb logcat -d` says why",
        (false, false) => "it does not run; start it while recording, or add --launch",
        (true, true) => "it runs, but this route missed it",
        (true, false) => "it was idle, or this route missed it; use the app while recording",
    };
    next.map_or(advice.to_owned(), |next| format!("{advice}; the {next} route is open too"))
}

/// Adds to `error` what would work on this phone instead of the user's choice.
fn with_remedy(error: Error, phone: &mut Phone, request: &Request) -> anyhow::Error {
    let is_about_root =
        matches!(error, Error::NotRooted | Error::SuDenied(_) | Error::Only32Bit(_));
    if is_about_root && request.app.is_none() {
        return anyhow!("{error}; --app PACKAGE needs no root");
    } else if !is_about_root && !matches!(error, Error::RouteClosed { .. }) {
        return error.into();
    }
    match next_route(phone, Route::Root, request) {
        Ok(Some(route)) => anyhow!("{error}; left to choose, ringtap can take the {route} route"),
        _ => error.into(),
    }
}

/// Shows a recording's progress.
struct ProgressPrinter<'a> {
    app: Option<&'a App>,
    status: StatusLine,
    start: Instant,
    /// Whether the phone has said anything that could explain a failure.
    has_explained: bool,
}

impl<'a> ProgressPrinter<'a> {
    fn new(app: Option<&'a App>) -> Self {
        Self { app, status: StatusLine::default(), start: Instant::now(), has_explained: false }
    }
}

impl Observer for ProgressPrinter<'_> {
    fn recording_ended(&mut self) {
        self.status = StatusLine::default();
    }

    fn progress(&mut self, progress: Progress) {
        match progress {
            Progress::Pushed => say("pushed ringtap to /data/local/tmp/ringtap"),
            Progress::Waiting => say(format_args!(
                "waiting for {} to start; --launch would start it",
                self.app.map_or("", |app| &app.package)
            )),
            Progress::Recording => say("recording; Ctrl-C stops it"),
            Progress::Reached(time, counts) => {
                let now = self.start.elapsed().as_nanos() as u64;
                self.status.show_progress(now, time.as_secs(), counts)
            }
            Progress::Said(line) => {
                self.status = StatusLine::default();
                let ours = line.strip_prefix("ringtap: ");
                self.has_explained |= ours.is_none_or(|it| it.starts_with("error: "));
                match ours {
                    Some(message) => say(message),
                    None => say(format_args!("phone: {line}")),
                }
            }
        }
    }
}
