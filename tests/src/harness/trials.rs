//! Turns the modules' cases into a test run.

use std::path::Path;
use std::process::ExitCode;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use libtest_mimic::{Arguments, Completion, Failed, Trial};

use super::Sandbox;
use super::runner::{MAX_ATTEMPTS, Outcome, Runner};
use super::tiers::{TIERS, Tier};

/// Lists a module's cases. Each is a function of a fresh [`Sandbox`]. Cases run two at a time, but
/// those after `alone:` get the machine to themselves. `tiers.rs` says which runs include them.
macro_rules! cases {
    ($($name:ident),* $(,)? $(; alone: $($lone:ident),* $(,)?)?) => {
        pub fn cases() -> Vec<$crate::harness::Case> {
            vec![
                $($crate::harness::Case::new(module_path!(), stringify!($name), $name, false),)*
                $($($crate::harness::Case::new(module_path!(), stringify!($lone), $lone, true)),*)?
            ]
        }
    };
}
pub(crate) use cases;

static RUNNER: LazyLock<Runner> =
    LazyLock::new(|| Runner::new(if is_debugging() { 1 } else { MAX_ATTEMPTS }));
static TIMES: Mutex<Vec<(Duration, Tier, String)>> = Mutex::new(Vec::new());

pub struct Case {
    /// `module::function`.
    name: String,
    function: fn(&Sandbox),
    alone: bool,
}

impl Case {
    pub fn new(module_path: &str, name: &str, function: fn(&Sandbox), alone: bool) -> Self {
        let module = module_path.rsplit("::").next().unwrap();
        Self { name: format!("{module}::{name}"), function, alone }
    }

    fn run(&self) -> Result<Completion, Failed> {
        let tier = TIERS.of(&self.name);
        if tier > Tier::of_this_run() {
            return Ok(Completion::ignored_with(format!(
                "{tier} tier: {} runs it",
                tier.command()
            )));
        }
        let (outcome, time) =
            RUNNER.run(&self.name, self.alone, || (self.function)(&Sandbox::new()));
        TIMES.lock().unwrap().push((time, tier, self.name.clone()));
        match outcome {
            Outcome::Passed => Ok(Completion::Completed),
            Outcome::Skipped(reason) => Ok(Completion::ignored_with(reason)),
            Outcome::Failed(message) => Err(message.into()),
        }
    }
}

pub fn run_all(mut cases: Vec<Case>) -> ExitCode {
    let names: Vec<_> = cases.iter().map(|case| case.name.as_str()).collect();
    assert_eq!(TIERS.unknown_entries(&names), [""; 0], "tiers.rs lists what does not exist");

    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(2);
    cases.sort_by_key(|case| case.alone);
    let trials = cases.into_iter().map(|case| {
        let kind = if case.alone { "alone" } else { "" };
        Trial::ignorable_test(case.name.clone(), move || case.run()).with_kind(kind)
    });
    let conclusion = libtest_mimic::run(&arguments, trials.collect());
    if !arguments.list {
        write_times();
        let summary = RUNNER.summary() + "\n";
        println!("{summary}");
        // `tools/test` repeats it after the output of the other tests.
        std::fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join("retries.txt"), summary)
            .unwrap();
    }
    conclusion.exit_code()
}

/// Writes each case's time and tier, slowest first, for whoever rebalances the tiers.
fn write_times() {
    let mut times = TIMES.lock().unwrap();
    times.sort();
    let lines = times.iter().rev().map(|(time, tier, name)| {
        format!("{:7.1} s  {:8} {name}\n", time.as_secs_f64(), tier.to_string())
    });
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("case-times.txt");
    std::fs::write(&path, lines.collect::<String>()).unwrap();
    println!("The time of each case is in {}.", path.display());
}

/// With `ONCE=1`, nothing is retried, and a case that fails leaves its files.
pub fn is_debugging() -> bool {
    std::env::var_os("ONCE").is_some()
}
