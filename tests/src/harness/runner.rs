//! Runs cases, and retries one only if all that failed in it were assertions marked as timing.
//!
//! A failed [`assert_timing!`] does not end its case. The case runs on, so that every unmarked
//! assertion is still checked, and a wrong frame cannot hide behind a late one.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};
use std::sync::{Mutex, RwLock};
use std::time::{Duration, Instant};

pub const MAX_ATTEMPTS: usize = 3;

thread_local! {
    /// The timing assertions that have failed in this thread's case. `None` outside a case.
    static TIMING_FAILURES: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Like `assert!`, for a condition that a busy machine can break although ringtap is right.
/// Never use it on frames, crashes, exit statuses or uncounted loss.
macro_rules! assert_timing {
    ($condition:expr, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::harness::runner::fail_timing(stringify!($condition), &format!($($message)+));
        }
    }};
}
pub(crate) use assert_timing;

#[track_caller]
pub fn fail_timing(condition: &str, message: &str) {
    let failure = format!("{}: `{condition}`: {message}", Location::caller());
    TIMING_FAILURES.with_borrow_mut(|failures| {
        failures.as_mut().expect("assert_timing! works only on a case's own thread").push(failure);
    });
}

pub fn has_failed_timing() -> bool {
    TIMING_FAILURES.with_borrow(|failures| failures.as_ref().is_some_and(|it| !it.is_empty()))
}

struct Skipped(String);

/// Ends a case that this machine cannot run.
pub fn skip(reason: impl Into<String>) -> ! {
    resume_unwind(Box::new(Skipped(reason.into())))
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Passed,
    Skipped(String),
    Failed(String),
}

pub struct Runner {
    max_attempts: usize,
    /// Cases share this lock. One that runs alone holds it exclusively.
    machine: RwLock<()>,
    /// A line for each timing assertion that caused a retry.
    retries: Mutex<Vec<String>>,
}

impl Runner {
    pub fn new(max_attempts: usize) -> Self {
        Self { max_attempts, machine: RwLock::default(), retries: Mutex::default() }
    }

    /// Runs a case, and returns how it ended and how long its last attempt took.
    /// Retries always run alone.
    pub fn run(&self, name: &str, alone: bool, case: impl Fn()) -> (Outcome, Duration) {
        let mut attempt = 1;
        loop {
            let alone = alone || attempt > 1;
            let _exclusive = alone.then(|| self.machine.write());
            let _shared = (!alone).then(|| self.machine.read());

            let start = Instant::now();
            TIMING_FAILURES.set(Some(Vec::new()));
            let outcome = match catch_unwind(AssertUnwindSafe(&case)) {
                Ok(()) => Outcome::Passed,
                Err(payload) => match payload.downcast::<Skipped>() {
                    Ok(skipped) => Outcome::Skipped(skipped.0),
                    Err(_) => Outcome::Failed("it panicked, as shown above".to_owned()),
                },
            };
            let failures = TIMING_FAILURES.take().unwrap();

            if failures.is_empty() || matches!(outcome, Outcome::Failed(_)) {
                return (outcome, start.elapsed());
            }
            if attempt == self.max_attempts {
                let message = format!("attempt {attempt} failed:\n{}", failures.join("\n"));
                return (Outcome::Failed(message), start.elapsed());
            }
            let lines = failures.iter().map(|it| format!("{name}, attempt {attempt}: {it}"));
            self.retries.lock().unwrap().extend(lines);
            attempt += 1;
        }
    }

    /// The list of retries, for the end of the run.
    pub fn summary(&self) -> String {
        let retries = self.retries.lock().unwrap();
        if retries.is_empty() {
            return "No case was retried.".to_owned();
        }
        format!(
            "These timing assertions failed, and their cases were retried:\n  {}",
            retries.join("\n  ")
        )
    }
}
