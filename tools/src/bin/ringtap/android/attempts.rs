//! Recording by the best route, and by the next if that one fails to deliver.

use std::sync::atomic::Ordering;
use std::time::Instant;

use anyhow::{Result, anyhow, bail};
use ringtap_android::{App, Availability, Error, Phone, Progress, Request, Route};

use super::delivery::Delivery;
use super::pulled::Pulled;
use super::{PhoneOptions, STOP};
use crate::terminal::{StatusLine, say};

/// The status with which our recorder refuses its options. No other route would take them either.
const USAGE: i32 = 2;

pub fn record(
    phone: &mut Phone,
    options: &PhoneOptions,
    mut request: Request,
    delivery: Delivery,
) -> Result<()> {
    let choice = phone.choose_route(request.app.as_ref(), options.forced_route(), &request.flags);
    let choice = choice.map_err(|error| with_remedy(error, phone, &request))?;
    choice.notes.iter().for_each(|note| say(format_args!("note: {note}")));
    // Only root may give an app its variables, whichever route records.
    if !request.environment.is_empty() && options.route.is_some_and(|it| it != Route::Root) {
        phone.routes(None, Some(Route::Root), &[], drop)?;
    }
    let mut route = choice.route;
    loop {
        request.binary = options.binary_for(route, phone)?;
        say(format_args!("taking the {route} route: {}", route.reach()));
        let mut reporter = Reporter::new(request.app.as_ref());
        let (job, status) = phone.record(route, &request, &STOP, |it| reporter.tell(it))?;
        reporter.status = StatusLine::default();
        let pulled = Pulled::new(&job, &delivery.naming)?;
        if route == Route::TracedPerf && pulled.survey.is_none() {
            phone
                .traced_perf_errors()?
                .into_iter()
                .for_each(|it| reporter.tell(Progress::Said(it)));
        }
        let missed = pulled.missed_app();
        // A main process that runs, and is not in the profile, may be the route's fault.
        let is_running =
            missed.map(|app| app.main_process(&phone.link)).transpose()?.flatten().is_some();
        let has_failed = pulled.survey.is_none() && status != USAGE;
        let next =
            if has_failed || is_running { next_route(phone, route, &request)? } else { None };
        // Only a launch can be repeated. What the user did in the app meanwhile cannot.
        let is_repeatable = has_failed || request.launch.is_some();
        let is_free = options.forced_route().is_none() && !STOP.load(Ordering::Relaxed);
        if let Some(next) = next.filter(|_| is_repeatable && is_free) {
            let fault = if has_failed { "has failed" } else { "has missed the app's main process" };
            say(format_args!("note: the {route} route {fault}"));
            job.remove()?;
            route = next;
            continue;
        }
        if pulled.survey.is_none() && !reporter.has_spoken {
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
    let routes = phone.routes(request.app.as_ref(), Some(route), &request.flags, drop)?;
    Ok(matches!(routes[..], [(_, Availability::Open)]))
}

fn why_missed(is_running: bool, was_launched: bool, next: Option<Route>) -> String {
    let advice = match (is_running, was_launched) {
        (false, true) => "it does not run; if it has crashed, `adb logcat -d` says why",
        (false, false) => "it does not run; start it while recording, or add --launch",
        (true, true) => "it runs, but this route missed it",
        (true, false) => "it was idle, or this route missed it; use the app while recording",
    };
    next.map_or(advice.to_owned(), |next| format!("{advice}; the {next} route is open too"))
}

/// Adds what else would work on this phone, if the user's choice does not.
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
struct Reporter<'a> {
    app: Option<&'a App>,
    status: StatusLine,
    start: Instant,
    /// Whether the phone has said anything that could explain a failure.
    has_spoken: bool,
}

impl<'a> Reporter<'a> {
    fn new(app: Option<&'a App>) -> Self {
        Self { app, status: StatusLine::default(), start: Instant::now(), has_spoken: false }
    }

    fn tell(&mut self, progress: Progress) {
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
                self.has_spoken |= ours.is_none_or(|it| it.starts_with("error: "));
                ours.map_or_else(|| say(format_args!("phone: {line}")), say);
            }
        }
    }
}
