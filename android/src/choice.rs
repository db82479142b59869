//! Finds out which routes can record on a phone, and chooses the best one.

use crate::access::Access;
use crate::error::PROFILEABLE_REMEDY;
use crate::route::ROUTE_INDEPENDENT_FLAGS;
use crate::{App, Error, Flag, Phone, Route, simpleperf, traced_perf};

/// From this API level (Android 16), `run-as` may not sample the kernel. simpleperf still may.
const RUN_AS_WITHOUT_KERNEL: u32 = 36;

/// The result of [`Phone::choose_route`].
pub struct Choice {
    /// The route to record with.
    pub route: Route,
    /// Messages for the user: why a better route was not taken, and what limits this one.
    pub notes: Vec<String>,
}

/// Whether a route can make the requested recording. Each `String` is a reason, worded to follow
/// "because".
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Availability {
    /// The route can make the recording.
    Open,
    /// The route can record, but its stacks would be of little use.
    Limited(String),
    /// The route does not support this option.
    Lacks(Flag),
    /// The app, the phone or its Android release does not offer the route.
    Closed(String),
    /// The route needs a profileable app, and the app's manifest does not make it one.
    NotProfileable,
    /// The route should work, but a command on the phone was refused or failed.
    Refused(String),
}

impl Availability {
    /// The reason why the route is not [`Self::Open`], worded to follow "because".
    pub fn cause(&self) -> Option<String> {
        match self {
            Self::Open => None,
            Self::NotProfileable => Some("the app is not profileable".to_owned()),
            Self::Lacks(flag) => Some(format!("it does not support {flag}")),
            Self::Limited(cause) | Self::Closed(cause) | Self::Refused(cause) => {
                Some(cause.clone())
            }
        }
    }
}

/// The facts about an app that decide which routes can record it.
struct AppTraits {
    debuggable: Access,
    profileable: Access,
}

impl Phone {
    /// Chooses the best route that can record `app` with `flags`, or checks the `forced` one.
    ///
    /// Without an `app`, only the root route can record. In that case, or if the root route is
    /// forced, adbd may be restarted as root.
    pub fn choose_route(
        &mut self,
        app: Option<&App>,
        forced: Option<Route>,
        flags: &[Flag],
    ) -> Result<Choice, Error> {
        if app.is_none() || forced == Some(Route::Root) {
            self.find_root(true)?;
        }
        let routes = self.routes(app, forced, flags)?;
        let is_open = |it: &(Route, Availability)| matches!(it.1, Availability::Open);
        let is_limited = |it: &(Route, Availability)| matches!(it.1, Availability::Limited(_));
        let best = routes.iter().position(is_open).or_else(|| routes.iter().position(is_limited));
        let Some(best) = best else { return Err(self.no_route_error(app, routes)) };
        let chosen = routes[best].0;
        let notes = routes[..=best].iter().filter_map(
            |(route, availability)| match availability {
                Availability::Open | Availability::Closed(_) | Availability::NotProfileable => None,
                Availability::Limited(cause) if *route == chosen => {
                    Some(format!("the stacks will be of little use, because {cause}"))
                }
                Availability::Lacks(flag) => Some(format!(
                    "the {route} route does not support {flag}; without that option, it would have followed later processes"
                )),
                Availability::Limited(cause) | Availability::Refused(cause) => {
                    Some(format!("not taking the {route} route, because {cause}"))
                }
            },
        );
        Ok(Choice { route: chosen, notes: notes.collect() })
    }

    /// Lists the availability of every route, best first, or of `only` one.
    ///
    /// Trying `su` may raise a prompt on the phone.
    pub fn routes(
        &mut self,
        app: Option<&App>,
        only: Option<Route>,
        flags: &[Flag],
    ) -> Result<Vec<(Route, Availability)>, Error> {
        let traits = app.map(|app| self.query_app(app)).transpose()?;
        let routes = Route::ALL.into_iter().filter(|&it| only.is_none_or(|only| only == it));
        let each = routes.map(|route| {
            let obstacle = match (route, app.zip(traits.as_ref())) {
                (Route::Root, _) => self.obstacle_to_root()?,
                (_, Some((app, traits))) => {
                    self.missing_feature(route).or_else(|| self.obstacle(route, app, traits))
                }
                (_, None) => {
                    self.missing_feature(route).or_else(|| closed("it records only an app"))
                }
            };
            let limitation = || self.limitation(route, flags);
            Ok((route, obstacle.or_else(limitation).unwrap_or(Availability::Open)))
        });
        each.collect()
    }

    fn query_app(&self, app: &App) -> Result<AppTraits, Error> {
        let (debuggable, profileable) = (self.debuggable(app)?, self.profileable(app)?);
        Ok(AppTraits { debuggable, profileable })
    }

    fn obstacle_to_root(&mut self) -> Result<Option<Availability>, Error> {
        match self.find_root(false) {
            Ok(()) => Ok(self.missing_feature(Route::Root)),
            Err(Error::NotRooted) if self.is_debug_build() => {
                Ok(closed("adbd does not run as root, until --root restarts it"))
            }
            Err(Error::NotRooted) => Ok(closed("the phone has no root")),
            Err(Error::SuDenied(message)) => {
                Ok(Some(Availability::Refused(format!("su denied root to the shell ({message})"))))
            }
            Err(error) => Err(error),
        }
    }

    /// Checks whether the phone itself lacks something that `route` needs, whatever the app.
    fn missing_feature(&self, route: Route) -> Option<Availability> {
        let starts_traced_perf =
            self.has_perf_hooks() || self.property("persist.traced_perf.enable") == "1";
        match (route, self.abi()) {
            (Route::Root | Route::RunAs, Err(Error::Only32Bit(abi))) => closed(format!(
                "the phone runs only 32-bit code ({abi}), and ringtap's recorder is 64-bit"
            )),
            (Route::Root | Route::RunAs, Err(Error::Failed { cause, .. })) => closed(cause),
            (Route::TracedPerf, _) if self.sdk() < 33 => closed("it needs Android 13"),
            (Route::TracedPerf, _) if !starts_traced_perf => closed(
                "the kernel has no SELinux hooks for perf events, so traced_perf never starts",
            ),
            (Route::Simpleperf, _) if self.sdk() < 29 => closed("it needs Android 10"),
            _ => None,
        }
    }

    /// Checks whether a route other than root is closed to this app.
    fn obstacle(&self, route: Route, app: &App, traits: &AppTraits) -> Option<Availability> {
        let access = if route == Route::RunAs { &traits.debuggable } else { &traits.profileable };
        match (route, access) {
            (Route::TracedPerf, _) if self.is_debug_build() => None,
            (Route::TracedPerf, Access::Failed(_)) if traits.debuggable == Access::Allowed => None,
            (Route::Simpleperf, _) if app.user() != 0 && self.sdk() < 31 => {
                closed("before Android 12, it records only the apps of the phone's first user")
            }
            (_, Access::Allowed) => None,
            (Route::RunAs, Access::Forbidden) => closed("the app is not debuggable"),
            (_, Access::Forbidden) => Some(Availability::NotProfileable),
            (_, Access::Failed(message)) => Some(Availability::Refused(message.clone())),
        }
    }

    /// Checks whether a route that is otherwise open cannot honour `flags`, or would give poor
    /// stacks.
    fn limitation(&self, route: Route, flags: &[Flag]) -> Option<Availability> {
        let needs_kernel = |flag: &Flag| match (&*flag.name, &flag.value) {
            ("-e", Some(events)) => events.split(',').any(|event| event.ends_with(":k")),
            (name, _) => name == "--trace-offcpu",
        };
        let is_taken = |flag: &Flag| {
            ROUTE_INDEPENDENT_FLAGS.contains(&&*flag.name) || simpleperf::takes(flag, self.sdk())
        };
        let limited = |cause: &str| Some(Availability::Limited(cause.to_owned()));
        match route {
            Route::TracedPerf => traced_perf::lacks(flags).cloned().map(Availability::Lacks),
            Route::Simpleperf => {
                flags.iter().find(|it| !is_taken(it)).cloned().map(Availability::Lacks)
            }
            Route::RunAs
                if self.sdk() >= RUN_AS_WITHOUT_KERNEL && flags.iter().any(needs_kernel) =>
            {
                limited(
                    "since Android 16 run-as may not sample the kernel, which is where threads block",
                )
            }
            Route::Root | Route::RunAs => None,
        }
    }

    /// The error that best explains why none of `routes` can be taken.
    fn no_route_error(&self, app: Option<&App>, routes: Vec<(Route, Availability)>) -> Error {
        let Some(App { package, .. }) = app else {
            return self.abi().err().unwrap_or(Error::NotRooted);
        };
        let (mut is_not_profileable, mut is_refused, mut unsupported) = (false, false, None);
        for (route, availability) in &routes {
            match availability {
                Availability::NotProfileable => is_not_profileable = true,
                Availability::Refused(_) => is_refused = true,
                Availability::Lacks(flag) => unsupported = Some((*route, flag.to_string())),
                Availability::Open | Availability::Limited(_) | Availability::Closed(_) => {}
            }
        }
        let cause = |availability: &Availability| availability.cause().unwrap_or_default();
        let remedy =
            if is_not_profileable { format!("; {PROFILEABLE_REMEDY}") } else { String::new() };
        match (&routes[..], unsupported) {
            (_, None) if is_not_profileable && !is_refused && !self.is_debug_build() => {
                Error::NotProfileable(package.clone())
            }
            ([(route, only)], _) => {
                Error::RouteClosed { route: *route, cause: cause(only) + &remedy }
            }
            (_, Some((route, option))) => Error::BeyondRoute { route, option },
            _ => {
                let causes =
                    routes.iter().map(|(route, it)| format!("{route}, because {}", cause(it)));
                let causes = causes.collect::<Vec<_>>().join("; ");
                Error::failed(
                    format!("record {package}"),
                    format!("every route is closed: {causes}{remedy}"),
                )
            }
        }
    }
}

fn closed(cause: impl Into<String>) -> Option<Availability> {
    Some(Availability::Closed(cause.into()))
}
