//! Running cases two at a time, on a machine whose CPUs may not be its own.

use std::panic::{catch_unwind, resume_unwind};
use std::sync::RwLock;
use std::time::{Duration, Instant};

use libtest_mimic::{Completion, Failed, Trial};

use super::Sandbox;

/// Lists a module's cases. Each is a function of a fresh [`Sandbox`]. Those after `alone:` depend on
/// timing, and get the machine to themselves.
macro_rules! cases {
    ($($name:ident),* $(,)? $(; alone: $($lone:ident),* $(,)?)?) => {
        pub fn cases() -> Vec<libtest_mimic::Trial> {
            vec![
                $($crate::harness::trial(module_path!(), stringify!($name), $name, false),)*
                $($($crate::harness::trial(module_path!(), stringify!($lone), $lone, true)),*)?
            ]
        }
    };
}
pub(crate) use cases;

const SLOW: Duration = Duration::from_secs(10);
const MOST_ATTEMPTS: usize = 4;
/// A case was disturbed if the hypervisor took more than this share of a CPU meanwhile.
const TOLERABLE_THEFT: f64 = 0.01;

static MACHINE: RwLock<()> = RwLock::new(());

struct Skipped(String);

/// Ends a case that this machine cannot run.
pub fn skip(reason: impl Into<String>) -> ! {
    resume_unwind(Box::new(Skipped(reason.into())))
}

pub fn trial(module: &str, name: &str, case: fn(&Sandbox), is_lone: bool) -> Trial {
    let name = format!("{}::{name}", module.rsplit("::").next().unwrap());
    Trial::ignorable_test(name.clone(), move || run(&name, case, is_lone)).with_kind(if is_lone {
        "alone"
    } else {
        ""
    })
}

/// A case that fails while it is disturbed, by another case or by the hypervisor, says so and is run
/// again alone.
fn run(name: &str, case: fn(&Sandbox), is_lone: bool) -> Result<Completion, Failed> {
    let mut attempt = 0;
    loop {
        let is_alone = is_lone || attempt > 0;
        let _turn = (is_alone.then(|| MACHINE.write()), (!is_alone).then(|| MACHINE.read()));
        let (start, stolen) = (Instant::now(), stolen_ms());
        let outcome = catch_unwind(|| case(&Sandbox::new()));
        if start.elapsed() > SLOW {
            eprintln!("{name} took {} s", start.elapsed().as_secs());
        }
        let Err(failure) = outcome else {
            return Ok(Completion::Completed);
        };
        if let Some(Skipped(reason)) = failure.downcast_ref() {
            return Ok(Completion::ignored_with(reason));
        }
        let theft = (stolen_ms() - stolen) / 1000.0 / start.elapsed().as_secs_f64();
        attempt += 1;
        if is_alone && theft < TOLERABLE_THEFT || attempt == MOST_ATTEMPTS || is_debugging() {
            return Err(format!("attempt {attempt} failed, as shown above").into());
        }
        eprintln!("{name} was disturbed ({:.0}% stolen), and runs again", 100.0 * theft);
    }
}

/// With `ONCE=1`, a failure is final, and leaves its files.
pub fn is_debugging() -> bool {
    std::env::var_os("ONCE").is_some()
}

/// For how long the hypervisor has run something else on our CPUs.
pub fn stolen_ms() -> f64 {
    let totals = std::fs::read_to_string("/proc/stat").unwrap();
    10.0 * totals.split_whitespace().nth(8).unwrap().parse::<f64>().unwrap()
}
