//! What the first release called things. Nothing else in this crate builds on it.

#![allow(deprecated)]

use std::fmt;
use std::sync::OnceLock;
use std::time::Duration;

use crate::{Aftermath, CopiedDeep, Error, Recorded, Session, Sink, Stop, Warning};

/// Declares [`Notice`], whose variants are the [`Warning`]s of the same names.
macro_rules! notices {
    ($($name:ident $({ $($field:ident: $type:ty),* })?,)*) => {
        /// Something that the user should know, and that does not stop the recording.
        #[deprecated = "use `Warning`, which has the newer ones too"]
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub enum Notice {
            $($name $({ $($field: $type),* })?,)*
        }

        impl fmt::Display for Notice {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.clone() {
                    $(Self::$name $({ $($field),* })? => Warning::$name $({ $($field),* })?.fmt(out),)*
                }
            }
        }

        fn notices(warnings: &[Warning]) -> Vec<Notice> {
            let notice = |warning: Warning| match warning {
                $(Warning::$name $({ $($field),* })? => Some(Notice::$name $({ $($field),* })?),)*
                _ => None,
            };
            warnings.iter().cloned().filter_map(notice).collect()
        }
    };
}

notices! {
    RateLowered { asked: u64, limit: u64 },
    KernelForbidden { paranoid: Option<i64> },
    KernelUnnamed,
    RingsShrunk { ring_size: usize, stack_copy: u32 },
    LossUnknown,
    NoDescriptors,
    NoBlockingStacks,
    NotOnAllCpus { event: String, cpus: Vec<u32> },
    CpuNotRecorded { cpu: u32, cause: String },
    NotAdopted { pid: u32, cause: String },
    ForeignProcfs,
    DescendantsRemain,
    Tuned { name: &'static str, earlier: i64, value: i64 },
    NotTuned { name: &'static str, cause: String },
    NotRestored { name: &'static str, earlier: i64 },
}

/// What [`Session::notices`] lends out.
#[derive(Default)]
pub struct Notices(OnceLock<Vec<Notice>>);

/// How a recording went. Its fields are those of [`Recorded`].
#[deprecated = "use `Session::record`, which gives a `Recorded`"]
#[allow(missing_docs)]
pub struct Outcome<S> {
    pub sink: Result<S, Error>,
    pub stop: Stop,
    pub elapsed: Duration,
    pub stragglers: u64,
    pub copied_deep: Option<CopiedDeep>,
    pub workers: usize,
    pub notices: Vec<Notice>,
    pub aftermath: Aftermath,
}

impl Session {
    /// Where the recording differs from what was asked.
    #[deprecated = "use `warnings`"]
    pub fn notices(&self) -> &[Notice] {
        self.notices.0.get_or_init(|| notices(self.warnings()))
    }

    /// Starts the command, and records until there is a reason to [`Stop`].
    #[deprecated = "use `record`"]
    pub fn run<S: Sink>(self, sink: S) -> Result<Outcome<S>, Error> {
        let Recorded { sink, stop, elapsed, stragglers, copied_deep, workers, warnings, aftermath } =
            self.record(sink)?;
        let notices = notices(&warnings);
        Ok(Outcome { sink, stop, elapsed, stragglers, copied_deep, workers, notices, aftermath })
    }
}
