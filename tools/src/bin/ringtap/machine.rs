//! `ringtap doctor` and `ringtap list`. Both ignore write errors, such as a pipe closed by `head`.

use std::io::{Write, stdout};
use std::process::ExitCode;

use crate::terminal;

pub fn doctor() -> ExitCode {
    let findings = ringtap_recorder::diagnose();
    let width = findings.iter().map(|finding| finding.topic.len()).max().unwrap_or(0);
    for finding in &findings {
        let _ = writeln!(stdout(), "{:width$}  {}", finding.topic, finding.state);
        if let Some(remedy) = &finding.remedy {
            let _ = writeln!(stdout(), "    {remedy}");
        }
    }
    let can_record = findings.first().is_some_and(|finding| finding.remedy.is_none());
    if can_record { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

pub fn list(words: &[String]) -> ExitCode {
    let mut is_empty = true;
    for (kind, names) in ringtap_recorder::available_events() {
        // simpleperf's names for the kinds.
        let short = match kind {
            "hardware" => "hw",
            "software" => "sw",
            "pmu" => "raw",
            other => other,
        };
        let is_wanted = |name: &&String| {
            words.is_empty()
                || words.iter().any(|it| it == kind || it == short || name.contains(it))
        };
        for name in names.iter().filter(is_wanted) {
            is_empty = false;
            let _ = writeln!(stdout(), "{name:40} {kind}");
        }
    }
    if is_empty {
        terminal::say(
            "none of the events that can be sampled here matches; `ringtap doctor` says which kinds are missing",
        );
    }
    ExitCode::SUCCESS
}
