//! The ways to record on a phone.

use std::fmt;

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

/// They concern the phone's settings or the conversion, so every route has them.
pub const ROUTE_INDEPENDENT_FLAGS: [&str; 2] = ["--tune", "--show-art-frames"];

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
}
