//! Which of the options that were given go to the phone.

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command};
use ringtap_android::Flag;
use ringtap_profile::UsageError;

use crate::args::{FormatArgs, SymbolArgs};
use crate::record_args::RecordArgs;
use crate::viewer::ViewerArgs;

/// The options that the desktop handles itself, besides those of [`kept_groups`].
const KEPT: [&str; 6] = ["app", "duration", "outputs", "stats", "with_trace", "open"];
/// The one option of those groups that the phone's recorder needs too.
const SHARED: &str = "show_art_frames";
/// The options that make sense only when `record` is run on the phone itself.
const REFUSED: [&str; 11] = [
    "command",
    "rotate",
    "keep",
    "keep_size",
    "push",
    "last",
    "keep_failed",
    "started_fd",
    "exit_with_parent",
    "driven",
    "in_app",
];

/// The options that act on a finished recording.
fn kept_groups() -> Command {
    [FormatArgs::augment_args, SymbolArgs::augment_args, ViewerArgs::augment_args]
        .into_iter()
        .fold(Command::new("desktop"), |command, add| add(command))
}

/// The spelling that simpleperf knows too: the short form of these few, and the long one of the rest.
fn spelling(option: &Arg) -> String {
    match (option.get_short().filter(|it| "aptefcgm".contains(*it)), option.get_long()) {
        (Some(short), _) => format!("-{short}"),
        (_, Some(long)) => format!("--{long}"),
        _ => "a command".to_owned(),
    }
}

/// The options for the phone's recorder. Their order is kept, since `-f` applies to the `-e` after it.
pub fn forwarded(matches: &ArgMatches) -> Result<Vec<Flag>, UsageError> {
    let (mut flags, kept_groups) = (Vec::new(), kept_groups());
    for option in RecordArgs::augment_args(Command::new("record")).get_arguments() {
        let (id, name) = (option.get_id().as_str(), spelling(option));
        // An id that starts with a dash is one of simpleperf's options that ringtap does not use.
        if matches.value_source(id) != Some(ValueSource::CommandLine)
            || KEPT.contains(&id)
            || (id != SHARED && kept_groups.get_arguments().any(|it| it.get_id() == id))
            || id.starts_with('-')
        {
            continue;
        } else if REFUSED.contains(&id) {
            return Err(UsageError::new(format!(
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_acts_on_the_finished_recording_stays_on_the_desktop() {
        let line = "record -a --open --viewer firefox --ui http://localhost:4242 --port 0 -f 99 \
                    --weight period --symfs dir --show-art-frames -o a.data";
        let matches =
            RecordArgs::augment_args(Command::new("record")).get_matches_from(line.split(' '));
        let flags: Vec<_> = forwarded(&matches).unwrap().iter().map(Flag::to_string).collect();
        assert_eq!(flags, ["-a", "-f 99", "--show-art-frames"]);
    }
}
