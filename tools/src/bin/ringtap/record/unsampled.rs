//! Why CPU time has no samples, and what would help.

use ringtap_proto::{Stats, Unsampled};
use ringtap_recorder::is_android;

use super::advice::RecordingSetup;
use crate::record_args::RecordArgs;
use crate::statistics::{is_notable, seconds, share, unsampled_ns};
use crate::terminal::{note, warn};

/// Whether [`explain`] tells why a recording has no samples.
pub fn explains_absence(stats: &Stats) -> bool {
    !stats.privileged_programs.is_empty() || is_notable(unsampled_ns(stats), stats)
}

/// Prints a line for each reason that matters. If only their sum does, that is the largest.
pub fn explain(stats: &Stats, arguments: &RecordArgs, setup: &RecordingSetup) {
    let is_root = nix::unistd::geteuid().is_root();
    let cpu_wide = match (is_root, is_android()) {
        (true, true) => "-a",
        (true, false) => "-a or --cgroup",
        (false, true) => "-a as root",
        (false, false) => "-a or --cgroup as root",
    };
    let amount = |nanoseconds| {
        let all = stats.cpu_ns.unwrap_or(0);
        format!("{} of CPU time ({})", seconds(nanoseconds), share(nanoseconds, all))
    };
    if !stats.privileged_programs.is_empty() {
        let names: Vec<_> = stats.privileged_programs.iter().map(String::as_str).collect();
        let time = stats.unsampled_ns.get(&Unsampled::Privileged).copied().unwrap_or(0);
        warn(format_args!(
            "no samples of {}, for {} of CPU time: the kernel stops sampling a process that runs \
             a setuid or unreadable program; record with {cpu_wide}",
            names.join(", "),
            seconds(time)
        ));
    }

    let largest = stats.unsampled_ns.values().copied().max();
    let matters = |time: u64| {
        is_notable(time, stats) || Some(time) == largest && is_notable(unsampled_ns(stats), stats)
    };
    let is_cpu_wide = arguments.cgroup.is_some() || arguments.cgroup_of.is_some();
    let or_cpu_wide = format!(", or record with {}", if is_cpu_wide { "-a" } else { cpu_wide });
    for (reason, &time) in stats.unsampled_ns.iter().filter(|(_, time)| matters(**time)) {
        let time = amount(time);
        match reason {
            Unsampled::ShortThreads => warn(format_args!(
                "{time} has no samples, because threads ran for less than a sampling period; \
                 {}{or_cpu_wide}",
                setup.faster()
            )),
            Unsampled::StartAndExit => warn(format_args!(
                "{time} has no samples, because threads have no events while they start and exit; \
                 record with {cpu_wide}"
            )),
            // The user has asked for that, or has been warned at the start, with the remedy.
            Unsampled::ExcludedMode if arguments.events.iter().any(|it| it.ends_with(":k")) => {
                note(format_args!("{time} was in user mode, which was not sampled"));
            }
            Unsampled::ExcludedMode => {
                note(format_args!("{time} was in the kernel, which was not sampled"));
            }
            Unsampled::LateTimer => note(format_args!(
                "{time} has no samples, because the kernel's timer fired late, as it does in a \
                 virtual machine on a busy host"
            )),
            // Privileged programs and throttling have warnings of their own.
            _ => {}
        }
    }
}
