//! The simpleperf route. `simpleperf_app_runner` starts the phone's own simpleperf as the app's
//! user.

use std::collections::BTreeSet;

use crate::events::simpleperf_events;
use crate::link::quote;
use crate::route::ROUTE_INDEPENDENT_FLAGS;
use crate::{App, Flag, Request, files, messages};

/// The options of ringtap that the runner accepts, each with the first API level at which it does.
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

/// The message of Android 10's and 11's runner for an app that is not profileable.
pub const NOT_PROFILEABLE: &str = "package isn't profileable from shell";

/// Whether the runner accepts `flag` at the API level `sdk`.
pub fn takes(flag: &Flag, sdk: u32) -> bool {
    OPTIONS.iter().any(|&(name, since)| name == flag.name && since <= sdk)
        || flag.name == "--clockid" && flag.value.as_deref() == Some("monotonic")
}

/// The script's body for the simpleperf route. Several quirks shape it.
///
/// The runner accepts only paths under /data/local/tmp, and no `--option=value`. The only inherited
/// descriptors that work on every release are files opened with `>`, and the reading ends of pipes.
///
/// simpleperf aborts on an empty line in the list of tracepoints, even at its end. It cannot be
/// stopped while it waits for the app, so it runs in the background. Its advice about
/// `kptr_restrict` applies only to root, and is filtered out.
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

/// The names of the tracepoints whose ids the script must look up for simpleperf, since an app may
/// not read them. Only the requested ones are listed: the shell is denied many others, and each
/// denial would go into the audit log.
fn tracepoints(flags: &[Flag]) -> String {
    let lists = flags.iter().filter(|flag| flag.name == "-e").filter_map(|it| it.value.as_deref());
    let named = lists.flat_map(|list| list.split(',')).filter_map(|event| {
        let mut parts = event.split(':');
        Some(format!("{}:{}", parts.next()?, parts.next()?))
    });
    let names: BTreeSet<_> = named.chain(["sched:sched_switch".to_owned()]).collect();
    names.iter().map(|name| quote(name)).collect::<Vec<_>>().join(" ")
}

/// simpleperf's options for the `given` flags. ringtap's defaults are added, because simpleperf's
/// differ.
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
