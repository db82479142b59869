//! The options of `simpleperf record` that ringtap does not need or support. None is silently ignored.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use ringtap_profile::UsageError;

use crate::terminal;

#[derive(Clone, Copy)]
enum Treatment {
    NotNeeded(&'static str),
    Refused(&'static str),
}
use Treatment::{NotNeeded, Refused};

/// Groups of options, each with its treatment. After a name, `=` means that it takes a value, and `?`
/// that it may take one.
const OPTIONS: [(&[&str], Treatment); 17] = [
    (&["--exclude-perf"], NotNeeded("ringtap leaves itself out unless --include-self is given")),
    (&["--post-unwind?"], NotNeeded("stacks are always unwound while recording")),
    (&["--no-cut-samples"], NotNeeded("stack copies never shrink under load")),
    (
        &["--user-buffer-size="],
        NotNeeded("samples are unwound in the kernel's rings; see -m and --max-memory"),
    ),
    (&["--keep-failed-unwinding-result"], NotNeeded("each cut stack always has its reason")),
    (
        &["--callchain-joiner-min-matching-nodes="],
        NotNeeded("stacks are joined on evidence, not on matching frames"),
    ),
    (&["--use-cmd-exit-code"], NotNeeded("the exit status is always the command's")),
    (
        &["--cpu-percent="],
        NotNeeded("ringtap changes no setting of the kernel unless --tune is given"),
    ),
    (&["--log=", "--log-to-android-buffer"], NotNeeded("all messages go to standard error")),
    (
        &["-z?"],
        NotNeeded(
            "perf.data stays uncompressed, for every reader's sake; a .pftrace is compressed",
        ),
    ),
    (&["--no-unwind"], Refused("raw stacks are never stored")),
    (
        &["--keep-failed-unwinding-debug-info"],
        Refused("--keep-failed DIR saves cut stacks beside the profile"),
    ),
    (
        &["--no-dump-symbols", "--no-dump-kernel-symbols", "--no-dump-build-id"],
        Refused("names and build ids always go into the file"),
    ),
    (
        &["--group=", "--add-counter="],
        Refused("each event is sampled by itself; list them with -e"),
    ),
    (
        &["--kprobe=", "--uprobe=", "--tp-filter=", "--tracepoint-events="],
        Refused("set the tracepoint up in tracefs, and name it with -e"),
    ),
    (
        &[
            "-b",
            "-j=",
            "--addr-filter=",
            "--aux-buffer-size=",
            "--binary=",
            "--cycle-threshold=",
            "--decode-etm",
            "--etm-flush-interval=",
            "--record-cycles",
            "--record-timestamp",
        ],
        Refused("branches are not recorded; simpleperf and perf can do that"),
    ),
    (
        &["--stdio-controls-profiling", "--out-fd=", "--stop-signal-fd="],
        Refused("write with -o FORMAT:-, and stop with a signal"),
    ),
];

/// The name, the spelling in [`OPTIONS`] and the treatment of each option.
fn options() -> impl Iterator<Item = (&'static str, &'static str, Treatment)> {
    let spellings =
        OPTIONS.iter().flat_map(|(names, treatment)| names.iter().map(|name| (*name, *treatment)));
    spellings
        .map(|(spelling, treatment)| (spelling.trim_end_matches(['=', '?']), spelling, treatment))
}

/// Which of these options were given.
pub struct SimpleperfOptions(Vec<(&'static str, Treatment)>);

impl SimpleperfOptions {
    /// Notes each option that is not needed, and fails at the first that is not supported.
    pub fn check(&self) -> Result<(), UsageError> {
        self.0.iter().try_for_each(|(name, treatment)| match treatment {
            Refused(reason) => {
                Err(UsageError::new(format!("simpleperf's {name} is not supported: {reason}")))
            }
            NotNeeded(reason) => {
                terminal::note(format_args!("{name} is not needed: {reason}"));
                Ok(())
            }
        })
    }
}

impl Args for SimpleperfOptions {
    fn augment_args(command: Command) -> Command {
        command.args(options().map(|(name, spelling, _)| {
            let option = match name.strip_prefix("--") {
                Some(long) => Arg::new(name).long(long),
                None => Arg::new(name).short(name.chars().next_back()),
            };
            let option = option.hide(true).action(ArgAction::Append);
            if spelling.ends_with('=') {
                option
            } else {
                option.num_args(0..=1).require_equals(true)
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for SimpleperfOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(
            options()
                .filter(|it| matches.contains_id(it.0))
                .map(|(name, _, treatment)| (name, treatment))
                .collect(),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}
