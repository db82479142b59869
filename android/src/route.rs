//! The ways to record on a phone, and choosing the best that is open.

use std::fmt;

use crate::app::Access;
use crate::events::perfetto_counter;
use crate::{App, Error, Phone};

/// A way to record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// Our recorder, as root.
    Root,
    /// Our recorder, as the app's own user.
    RunAs,
    /// The system's Perfetto.
    TracedPerf,
    /// The system's simpleperf.
    Simpleperf,
}

/// An option of `record`, as simpleperf spells it.
#[derive(Clone, Debug)]
pub struct Flag {
    /// With its dashes.
    pub name: String,
    /// If it takes one.
    pub value: Option<String>,
}

impl fmt::Display for Flag {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.name)?;
        self.value.iter().try_for_each(|value| write!(out, " {value}"))
    }
}

/// A route, and why no better one was taken.
pub struct Choice {
    /// The route.
    pub route: Route,
    /// What the user should know of the choice.
    pub notes: Vec<String>,
}

/// They concern the phone's settings or the conversion, so every route has them.
pub const NOT_THE_RECORDERS: [&str; 2] = ["--tune", "--show-art-frames"];
const SIMPLEPERFS: [&str; 12] = [
    "-e",
    "-f",
    "-c",
    "-g",
    "-m",
    "--call-graph",
    "--trace-offcpu",
    "--cpu",
    "--size-limit",
    "--add-meta-info",
    "--include-thread-name",
    "--exclude-thread-name",
];

impl fmt::Display for Route {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl Route {
    /// The best first.
    pub const ALL: [Self; 4] = [Self::Root, Self::RunAs, Self::TracedPerf, Self::Simpleperf];

    /// As `--route` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::RunAs => "run-as",
            Self::TracedPerf => "traced-perf",
            Self::Simpleperf => "simpleperf",
        }
    }

    /// What it does about an app's later processes.
    pub fn reach(self) -> &'static str {
        match self {
            Self::Root => "it follows every process, however late it starts",
            Self::RunAs => {
                "it finds the app's later processes within milliseconds, but no isolated ones"
            }
            Self::TracedPerf => {
                "it follows the app's later processes, but no isolated ones, and brief ones may lose stacks"
            }
            Self::Simpleperf => "processes that start later are not recorded",
        }
    }

    /// Whether it runs ringtap on the phone.
    pub fn is_ours(self) -> bool {
        matches!(self, Self::Root | Self::RunAs)
    }

    /// The first of `flags` that it cannot honour.
    fn lacks(self, flags: &[Flag]) -> Option<&Flag> {
        let (mut events, mut rates) = (0, 0);
        flags.iter().filter(|flag| !NOT_THE_RECORDERS.contains(&&*flag.name)).find(|flag| {
            let (name, value) = (&*flag.name, flag.value.as_deref().unwrap_or_default());
            events += usize::from(name == "-e");
            rates += usize::from(name == "-f" || name == "-c");
            !match self {
                Self::Root | Self::RunAs => true,
                Self::Simpleperf => {
                    SIMPLEPERFS.contains(&name) || (name, value) == ("--clockid", "monotonic")
                }
                Self::TracedPerf if name == "-e" => {
                    events == 1 && perfetto_counter(value).is_some()
                }
                Self::TracedPerf => {
                    rates <= 1
                        && matches!(
                            (name, value),
                            ("-f" | "-c" | "-g", _) | ("--call-graph", "dwarf")
                        )
                }
            }
        })
    }

    /// Why it cannot be taken for an app, if so.
    fn obstacle(self, access: Access, sdk: u32) -> Option<&'static str> {
        match self {
            Self::Root => Some("there is no root"),
            Self::RunAs if access != Access::Debuggable => Some("the app is not debuggable"),
            Self::TracedPerf if sdk < 33 => Some("it needs Android 13"),
            Self::Simpleperf if sdk < 29 => Some("it needs Android 10"),
            _ => None,
        }
    }
}

impl Phone {
    /// Without an `app`, only root will do.
    pub fn choose_route(
        &mut self,
        app: Option<&App>,
        forced: Option<Route>,
        flags: &[Flag],
    ) -> Result<Choice, Error> {
        let mut notes = Vec::new();
        let app = app.filter(|_| forced != Some(Route::Root));
        if app.is_none() || forced.is_none() {
            match self.find_root(app.is_none()) {
                Ok(()) => return Ok(Choice { route: Route::Root, notes }),
                Err(Error::NotRooted) if app.is_some() => {}
                Err(Error::SuDenied(_)) if app.is_some() => {
                    notes.push("su denied root to the shell".to_owned())
                }
                Err(error) => return Err(error),
            }
        }
        let app = app.ok_or(Error::NotRooted)?;
        let access = app.access(&self.link, self.sdk())?;
        let mut refusal = Error::NotProfileable(app.package.clone());
        for route in Route::ALL
            .into_iter()
            .filter(|&it| access != Access::Closed && forced.is_none_or(|forced| forced == it))
        {
            match (route.obstacle(access, self.sdk()), route.lacks(flags)) {
                (None, None) => return Ok(Choice { route, notes }),
                (Some(cause), _) if forced.is_some() => {
                    refusal = Error::RouteClosed { route, cause: cause.to_owned() }
                }
                (None, Some(flag)) if forced.is_some() => {
                    refusal = Error::RouteClosed { route, cause: format!("{flag} is beyond it") }
                }
                (Some(_), _) => {}
                (None, Some(flag)) => {
                    notes.push(format!("{flag} is beyond the {route} route, which would have followed later processes"));
                    refusal = Error::BeyondRoute { route, option: flag.to_string() };
                }
            }
        }
        Err(refusal)
    }
}
