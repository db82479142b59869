//! Which of the options that were given go to the phone.

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command};
use ringtap_android::Flag;

use crate::Usage;
use crate::options::Arguments;

/// The desktop deals with these itself.
const KEPT: [&str; 10] = [
    "app",
    "duration",
    "outputs",
    "weight",
    "stats",
    "with_trace",
    "symbol_paths",
    "symfs",
    "proguard_mapping",
    "export_symbols",
];
/// These make sense only where the recorder runs.
const REFUSED: [&str; 9] = [
    "command",
    "rotate",
    "keep",
    "last",
    "keep_failed",
    "started_fd",
    "exit_with_parent",
    "driven",
    "in_app",
];

/// simpleperf has only the short forms of these, and only the long ones of the rest.
fn spelling(option: &Arg) -> String {
    match (option.get_short().filter(|it| "aptefcgm".contains(*it)), option.get_long()) {
        (Some(short), _) => format!("-{short}"),
        (_, Some(long)) => format!("--{long}"),
        _ => "a command".to_owned(),
    }
}

/// In the order in which they were given, since a rate governs the events after it.
pub fn forwarded(matches: &ArgMatches) -> Result<Vec<Flag>, Usage> {
    let mut flags = Vec::new();
    for option in Arguments::augment_args(Command::new("record")).get_arguments() {
        let (id, name) = (option.get_id().as_str(), spelling(option));
        // Those of simpleperf's that have nothing to do here go by their spelling.
        if matches.value_source(id) != Some(ValueSource::CommandLine)
            || KEPT.contains(&id)
            || id.starts_with('-')
        {
            continue;
        } else if REFUSED.contains(&id) {
            return Err(Usage(format!(
                "{name} works only on the phone itself: run `ringtap record` there, from adb shell"
            )));
        }
        let values =
            matches.get_raw(id).into_iter().flatten().map(|it| it.to_string_lossy().into_owned());
        let values = values.map(|value| option.get_action().takes_values().then_some(value));
        flags.extend(
            matches
                .indices_of(id)
                .into_iter()
                .flatten()
                .zip(values.map(|value| Flag { name: name.clone(), value })),
        );
    }
    flags.sort_by_key(|flag| flag.0);
    Ok(flags.into_iter().map(|flag| flag.1).collect())
}
