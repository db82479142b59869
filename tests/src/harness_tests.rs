//! Tests of the harness itself: what it retries, and which tier it gives a case.

#[allow(dead_code, reason = "the end-to-end tests use the rest")]
mod harness {
    pub mod runner;
    pub mod tiers;
}

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use harness::runner::{MAX_ATTEMPTS, Outcome, Runner, assert_timing, skip};
use harness::tiers::{Tier, Tiers};

/// Runs a case that is told the number of its attempt. Returns the outcome, the number of
/// attempts and the summary.
fn run(case: impl Fn(usize)) -> (Outcome, usize, String) {
    let (runner, attempts) = (Runner::new(MAX_ATTEMPTS), Cell::new(0));
    let (outcome, _) = runner.run("module::case", false, || {
        attempts.set(attempts.get() + 1);
        case(attempts.get());
    });
    (outcome, attempts.get(), runner.summary())
}

#[test]
fn an_unmarked_failure_is_final_at_once() {
    let (outcome, attempts, summary) = run(|attempt| assert!(attempt > 1, "a wrong frame"));
    assert!(matches!(outcome, Outcome::Failed(_)));
    assert_eq!((attempts, summary.as_str()), (1, "No case was retried."));
}

#[test]
fn a_timing_failure_is_retried_and_listed() {
    let (outcome, attempts, summary) =
        run(|attempt| assert_timing!(attempt > 1, "{attempt} s late"));
    assert_eq!((outcome, attempts), (Outcome::Passed, 2));
    let lines: Vec<_> = summary.lines().skip(1).collect();
    assert_eq!(lines.len(), 1, "{summary}");
    assert!(lines[0].starts_with(&format!("  module::case, attempt 1: {}:", file!())), "{summary}");
    assert!(lines[0].ends_with("`attempt > 1`: 1 s late"), "{summary}");
}

#[test]
fn retries_are_bounded() {
    let (outcome, attempts, summary) = run(|attempt| assert_timing!(attempt > 100, "late"));
    assert!(matches!(outcome, Outcome::Failed(message) if message.ends_with("late")));
    assert_eq!(attempts, MAX_ATTEMPTS);
    assert_eq!(summary.matches("module::case").count(), MAX_ATTEMPTS - 1);
}

#[test]
fn a_timing_failure_does_not_hide_an_unmarked_one_after_it() {
    let (outcome, attempts, _) = run(|attempt| {
        assert_timing!(attempt > 1, "late");
        assert!(attempt > 1, "a wrong frame");
    });
    assert!(matches!(outcome, Outcome::Failed(_)));
    assert_eq!(attempts, 1);
}

#[test]
fn an_unmarked_failure_in_a_retry_is_final() {
    let (outcome, attempts, _) = run(|attempt| {
        assert_timing!(attempt > 1, "late");
        assert_ne!(attempt, 2, "a wrong frame");
    });
    assert!(matches!(outcome, Outcome::Failed(_)));
    assert_eq!(attempts, 2);
}

#[test]
fn a_skip_has_its_reason_and_hides_no_timing_failure() {
    assert_eq!(run(|_| skip("no root")).0, Outcome::Skipped("no root".to_owned()));
    let (outcome, ..) = run(|attempt| {
        assert_timing!(attempt > 100, "late");
        skip("no root");
    });
    assert!(matches!(outcome, Outcome::Failed(_)));
}

#[test]
fn a_retry_waits_until_other_cases_have_ended() {
    let (runner, other_runs) = (&Runner::new(2), &AtomicBool::new(true));
    let (started, wait_for_start) = mpsc::channel();
    let (failed, wait_for_failure) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            runner.run("other", false, || {
                started.send(()).unwrap();
                wait_for_failure.recv().unwrap();
                std::thread::sleep(Duration::from_millis(200)); // time for a retry that does not wait
                other_runs.store(false, Ordering::SeqCst);
            })
        });
        wait_for_start.recv().unwrap();
        let (outcome, _) = runner.run("retried", false, || {
            assert_timing!(!other_runs.load(Ordering::SeqCst), "it is not alone");
            let _ = failed.send(());
        });
        assert_eq!(outcome, Outcome::Passed);
    });
    assert_eq!(runner.summary().matches("retried, attempt 1").count(), 1);
}

#[test]
fn a_cases_entry_overrides_its_modules() {
    let tiers = Tiers { quick: &["a"], default: &["a::slow"], full: &["b::slowest", "b::gone"] };
    let cases = ["a::fast", "a::slow", "ab::other", "b::slowest"];
    let expected = [Tier::Quick, Tier::Default, Tier::Default, Tier::Full];
    assert_eq!(cases.map(|case| tiers.of(case)), expected);
    assert_eq!(tiers.unknown_entries(&cases), ["b::gone"]);
}
