//! The simpleperf route: the system's own, which `simpleperf_app_runner` starts as the app's user.

use std::collections::BTreeSet;

use crate::events::simpleperf_events;
use crate::link::quote;
use crate::route::ROUTE_INDEPENDENT_FLAGS;
use crate::{App, Flag, Request, files, messages};

/// Our options that the runner lets through, each with the first API level at which it does.
const OPTIONS: [(&str, u32); 12] = [
    ("-e", 29),
    ("-f", 29),
    ("-c", 29),
    ("-g", 29),
    ("-m", 29),
    ("--call-graph", 29),
    ("--trace-offcpu", 29),
    ("--cpu", 29),
    ("--size-limit", 29),
    ("--add-meta-info", 31),
    ("--include-thread-name", 31),
    ("--exclude-thread-name", 31),
];

/// What the runner of Android 10 and 11 says of an app that is not profileable.
pub const NOT_PROFILEABLE: &str = "package isn't profileable from shell";

pub fn takes(flag: &Flag, sdk: u32) -> bool {
    OPTIONS.iter().any(|&(name, since)| name == flag.name && since <= sdk)
        || flag.name == "--clockid" && flag.value.as_deref() == Some("monotonic")
}

/// The runner allows no path of the shell's but under /data/local/tmp, and no `=`. Of the shell's
/// descriptors, every release leaves it only files that are opened with `>`, and pipes to read.
/// An empty line in the list of tracepoints, even at its end, aborts simpleperf. Its advice on
/// `kptr_restrict` is for root, and is not passed on. While it waits for the app, nothing stops it,
/// so it runs in the background.
pub fn script(app: &App, request: &Request, directory: &str) -> String {
    format!(
        "known=$(for name in {tracepoints}; do
           for tracefs in /sys/kernel/tracing /sys/kernel/debug/tracing; do
             read -r id 2>/dev/null <\"$tracefs/events/${{name%:*}}/${{name#*:}}/id\" && echo \"$name $id\" && break
           done
         done)
         printf %s \"$known\" >tracepoints
         exec 5<&0
         {{ {runner} record --in-app --log info ${{known:+--tracepoint-events {directory}/tracepoints}} \
             --out-fd 3 --stop-signal-fd 4 --duration {seconds} {options} 3>out/{file} 4<&5 5<&- >log 2>&1
           echo $? >status; }} </dev/null >/dev/null 2>&1 &
         simpleperf=$!
         {{ read -r _ <&5; : >stopped; }} >/dev/null 2>&1 &
         is_waiting() {{ grep -qs 'Waiting for process' log && ! grep -qs 'Got process' log; }}
         until [ -e status ] || is_waiting || {is_running} >/dev/null; do sleep 0.05; done
         [ -e status ] || echo {ready}
         while [ ! -e status ] && is_waiting; do
           if [ -e stopped ]; then
             echo 'the app has not started; simpleperf ends when it next does' >&2
             return 1
           fi
           sleep 0.2
         done
         wait $simpleperf
         grep -v -e '^simpleperf I ' -e kptr_restrict log >&2
         return $(cat status)",
        tracepoints = tracepoints(&request.flags),
        is_running = app.process_search(),
        ready = messages::READY,
        runner = app.command_prefix("simpleperf_app_runner"),
        seconds = request.duration.as_secs_f64(),
        options = options(&request.flags),
        file = files::SIMPLEPERF,
    )
}

/// An app may not read the ids of tracepoints. The shell looks up only those that are wanted, since
/// each of the many that are closed to it would be an audited denial.
fn tracepoints(flags: &[Flag]) -> String {
    let lists = flags.iter().filter(|flag| flag.name == "-e").filter_map(|it| it.value.as_deref());
    let named = lists.flat_map(|list| list.split(',')).filter_map(|event| {
        let mut parts = event.split(':');
        Some(format!("{}:{}", parts.next()?, parts.next()?))
    });
    let names: BTreeSet<_> = named.chain(["sched:sched_switch".to_owned()]).collect();
    names.iter().map(|name| quote(name)).collect::<Vec<_>>().join(" ")
}

/// With our defaults, which are not simpleperf's.
fn options(given: &[Flag]) -> String {
    let mut flags: Vec<_> =
        given.iter().filter(|it| !ROUTE_INDEPENDENT_FLAGS.contains(&&*it.name)).collect();
    let count = |names: &[&str]| given.iter().filter(|it| names.contains(&&*it.name)).count();
    if count(&["-f", "-c"]) == 1 {
        flags.sort_by_key(|flag| flag.name == "-e"); // a single rate governs all events
    }
    let unless =
        |names: &[&str], default: &'static str| if count(names) == 0 { default } else { "" };
    let words: Vec<_> = flags.into_iter().map(option).collect();
    [
        unless(&["-f", "-c"], "-f 1000"),
        &words.join(" "),
        unless(&["-e"], "-e cpu-clock"),
        unless(&["-g", "--call-graph"], "-g"),
    ]
    .join(" ")
}

fn option(Flag { name, value }: &Flag) -> String {
    match value {
        Some(events) if name == "-e" => format!("-e {}", quote(&simpleperf_events(events))),
        Some(value) => format!("{name} {}", quote(value)),
        None => name.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_events_get_simpleperfs_names() {
        let cases = [
            ("-e", "cycles", "cpu-cycles"),
            ("-e", "instructions,cycles:u,ref-cycles", "instructions,cpu-cycles:u,ref-cycles"),
            ("-e", "cycles-t,sched:cycles", "cycles-t,sched:cycles"),
            ("--include-thread-name", "cycles-worker", "cycles-worker"),
            ("--exclude-thread-name", "cycles", "cycles"),
        ];
        for (name, given, expected) in cases {
            let flag = Flag { name: name.to_owned(), value: Some(given.to_owned()) };
            assert_eq!(shlex::split(&option(&flag)).unwrap(), [name, expected]);
        }
    }
}
