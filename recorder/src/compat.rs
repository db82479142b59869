//! The first release's names and entry points, as deprecated aliases and adapters. Nothing else in
//! this crate uses them.

#![allow(deprecated)]

use std::ops::ControlFlow;
use std::time::Duration;
use std::{fmt, io};

use ringtap_proto::Event;
use ringtap_unwinder::Failure;

use crate::sizing::MAX_TIMER_RATE;
use crate::{ChildHandle, DeepCopyStats, Error, Mark, Session, Sink, Stop, Warning};

/// The former name of [`ChildHandle`].
#[deprecated = "use `ChildHandle`"]
pub type Aftermath = ChildHandle;

/// The former name of [`DeepCopyStats`].
#[deprecated = "use `DeepCopyStats`"]
pub type CopiedDeep = DeepCopyStats;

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
                Warning::ClockRateLowered { asked } => Some(Notice::RateLowered { asked, limit: MAX_TIMER_RATE }),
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

/// The result of [`Session::run`]. [`Recorded`](crate::Recorded) describes its fields.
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
    /// The ways in which the recording will differ from what the options asked for.
    #[deprecated = "use `warnings`"]
    pub fn notices(&self) -> &[Notice] {
        // A session has nowhere to keep them, and a caller asks once, for a handful.
        notices(self.warnings()).leak()
    }

    /// Starts the command, and records until there is a reason to [`Stop`].
    #[deprecated = "use `record`"]
    pub fn run<S: Sink>(self, sink: S) -> Result<Outcome<S>, Error> {
        let recorded = self.record(ExpectsArt(sink))?;
        Ok(Outcome {
            sink: recorded.sink.map(|ExpectsArt(sink)| sink),
            stop: recorded.stop,
            elapsed: recorded.elapsed,
            stragglers: recorded.out_of_order,
            copied_deep: recorded.deep_copy,
            workers: recorded.workers,
            notices: notices(&recorded.warnings),
            aftermath: recorded.child,
        })
    }
}

/// Adapts a sink of the first release, which relies on [`Sink::expect_art`] being called.
struct ExpectsArt<S>(S);

impl<S: Sink> Sink for ExpectsArt<S> {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        self.0.event(event)
    }

    fn failure(&mut self, failure: &Failure) {
        self.0.failure(failure);
    }

    fn reached(&mut self, time: u64) -> io::Result<ControlFlow<()>> {
        self.0.reached(time)
    }

    fn mark(&mut self, time: u64, mark: Mark) -> io::Result<()> {
        self.0.mark(time, mark)
    }

    fn runtime_loaded(&mut self, name: &str) {
        self.0.runtime_loaded(name);
        if name == "ART" {
            self.0.expect_art();
        }
    }
}
