//! The routes, which are the ways to record on a phone, and the options that are passed to them.

use std::fmt;

/// Which recorder runs on the phone, and with what privileges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// ringtap's recorder, as root.
    Root,
    /// ringtap's recorder, as the app's own user. The app must be debuggable.
    RunAs,
    /// traced_perf, the sampler of the phone's own Perfetto.
    TracedPerf,
    /// The phone's own simpleperf. The app must be profileable or debuggable.
    Simpleperf,
}

/// An option of `record`, as simpleperf spells it.
#[derive(Clone, Debug)]
pub struct Flag {
    /// The option's name with its dashes, such as `-f`.
    pub name: String,
    /// The option's value, if it takes one.
    pub value: Option<String>,
}

impl fmt::Display for Flag {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.name)?;
        self.value.iter().try_for_each(|value| write!(out, " {value}"))
    }
}

/// Options that every route supports, because they affect the phone's settings or the conversion,
/// and not the recorder.
pub const ROUTE_INDEPENDENT_FLAGS: [&str; 2] = ["--tune", "--show-art-frames"];

impl fmt::Display for Route {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl Route {
    /// All routes, best first.
    pub const ALL: [Self; 4] = [Self::Root, Self::RunAs, Self::TracedPerf, Self::Simpleperf];

    /// The route's name, as `--route` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::RunAs => "run-as",
            Self::TracedPerf => "traced-perf",
            Self::Simpleperf => "simpleperf",
        }
    }

    /// A sentence for the user on how well the route follows processes that the app starts later.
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

    /// Whether the route runs ringtap's own recorder on the phone.
    pub fn is_ours(self) -> bool {
        matches!(self, Self::Root | Self::RunAs)
    }
}
