//! The script that runs a job on the phone.
//!
//! It records until its standard input closes, which also happens when the cable is pulled, and then
//! finishes by itself. Its standard output has the [`messages`], and its standard error is for the user.

use crate::events::{perfetto_counter, simpleperf_events};
use crate::job::{Job, files};
use crate::link::quote;
use crate::phone::BINARY;
use crate::route::NOT_THE_RECORDERS;
use crate::{App, Flag, Phone, Request, Route, messages};

/// The file with the configuration of the user's system trace, and of traced_perf's.
pub const SYSTEM_CONFIG: &str = "system.config";
pub const TRACED_PERF_CONFIG: &str = "traced-perf.config";

/// Only traced may write to its directory, and perfetto may read a configuration only from a pipe.
const FUNCTIONS: &str = r#"
traces=/data/misc/perfetto-traces
start_trace() { config=$1; name=$2; shift 2; cat $config | perfetto "$@" -c - -o $traces/ringtap-$job-$name; }
stop_trace() {
  kill $1
  while grep -qs '^State:.[^Z]' /proc/$1/status; do sleep 0.1; done
  cat $traces/ringtap-$job-$2 >out/$2 && rm -f $traces/ringtap-$job-$2
}
"#;

pub fn script(phone: &Phone, job: &Job, route: Route, request: &Request) -> String {
    let (directory, name) = (job.directory(), &job.name);
    let background = if phone.sdk() >= 33 { "--background-wait" } else { "--background" };
    let (start_system, stop_system) = request.system_trace.as_ref().map_or_else(Default::default, |trace| {
        let (file, text) = (files::SYSTEM_TRACE, if trace.is_text { " --txt" } else { "" });
        (
            format!("system=$(start_trace {SYSTEM_CONFIG} {file} {background}{text}) || {{ echo 'cannot start perfetto for --with-trace' >&2; exit 1; }}"),
            format!("stop_trace $system {file}"),
        )
    });
    let record = match (route, &request.app) {
        (Route::RunAs, Some(app)) => run_as(app, request, name),
        (Route::Simpleperf, Some(app)) => simpleperf(app, request, &directory),
        (Route::TracedPerf, _) => format!(
            "pid=$(start_trace {TRACED_PERF_CONFIG} {0} {background} --txt) || return
             echo {1}; read -r _; stop_trace $pid {0}",
            files::TRACED_PERF,
            messages::READY
        ),
        _ => {
            let line = format!(
                "umask 022; cd {directory}/out && exec {BINARY} {}",
                our_arguments(request, true)
            );
            phone.root.map_or(line.clone(), |root| root.wrap(&line))
        }
    };
    // SELinux lets an app read a pipe of the shell's. `read` holds this one open until the desktop
    // closes its side. A `cat` may splice, which keeps the pipe locked and its reader unkillable.
    format!(
        "trap '' HUP PIPE
         cd {directory} || exit
         job={name}; echo $$ >pid
         {FUNCTIONS}
         record() {{
         {record}
         }}
         read -r _ | ( ( {start_system}
           record; status=$?
           {stop_system}
           exit $status ); status=$?
           [ ! -e undo ] || {{ sh undo >/dev/null 2>&1; rm undo; }}
           echo {} $status )
        ",
        messages::ENDED
    )
}

fn our_arguments(request: &Request, is_root: bool) -> String {
    let flags = request.flags.iter().filter(|flag| is_root || flag.name != "--tune");
    // With `=`, a value that starts with a dash stays a value.
    let flags = flags.map(|flag| {
        quote(
            &flag
                .value
                .as_ref()
                .map_or(flag.name.clone(), |value| format!("{}={value}", flag.name)),
        )
    });
    let app = request.app.iter().map(|app| quote(&format!("--app={}", app.package)));
    let outputs = request.files.iter().map(|file| format!("-o {file}"));
    let words: Vec<_> = flags.chain(app).chain(outputs).collect();
    format!(
        "record --driven --duration {} --stats {} {}",
        request.duration.as_secs_f64(),
        files::STATS,
        words.join(" ")
    )
}

/// An app may run and write only what is in its own directory, where `run-as` starts.
fn run_as(app: &App, request: &Request, job: &str) -> String {
    let (run_as, home) = (app.through("run-as"), format!("ringtap-{job}"));
    let line =
        format!("cd {home}/out && exec ../ringtap {} --in-app", our_arguments(request, false));
    format!(
        "{run_as} sh -c 'mkdir -p {home}/out && cp {BINARY} {home}' </dev/null && {run_as} sh -c {}
         status=$?; set -o pipefail
         save() {{
           files=$({run_as} ls {home}/out) || return
           for file in $files; do {run_as} cat {home}/out/$file | cat >out/$file || return; done
         }}
         save </dev/null || {{ echo 'cannot copy the recording, which stays in {home}/out among the files of the app' >&2; return 1; }}
         {run_as} rm -rf {home} </dev/null
         return $status",
        quote(&line)
    )
}

/// The runner allows no defaults of ours, no path of the shell's but under /data/local/tmp, and no `=`.
/// An empty line in the list of tracepoints, even at its end, aborts simpleperf.
fn simpleperf(app: &App, request: &Request, directory: &str) -> String {
    let mut flags: Vec<_> =
        request.flags.iter().filter(|it| !NOT_THE_RECORDERS.contains(&&*it.name)).collect();
    let count =
        |names: &[&str]| request.flags.iter().filter(|it| names.contains(&&*it.name)).count();
    if count(&["-f", "-c"]) == 1 {
        flags.sort_by_key(|flag| flag.name == "-e"); // a single rate governs all events
    }
    let unless =
        |names: &[&str], default: &'static str| if count(names) == 0 { default } else { "" };
    let words = flags.into_iter().map(simpleperf_option);
    let options = [
        unless(&["-f", "-c"], "-f 1000"),
        &words.collect::<Vec<_>>().join(" "),
        unless(&["-e"], "-e cpu-clock"),
        unless(&["-g", "--call-graph"], "-g"),
    ];
    format!(
        "known=$(for id in /sys/kernel/tracing/events/*/*/id /sys/kernel/debug/tracing/events/*/*/id; do
           name=${{id#*/events/}}; name=${{name%/id}}
           {{ read -r number <$id && echo ${{name%/*}}:${{name#*/}} $number; }} 2>/dev/null
         done)
         printf %s \"$known\" >tracepoints
         echo {}
         {} record --in-app --log warning ${{known:+--tracepoint-events {directory}/tracepoints}} --out-fd 3 --stop-signal-fd 4 \\
           --duration {} {} 3>out/{} 4<&0 </dev/null >&2",
        messages::READY,
        app.through("simpleperf_app_runner"),
        request.duration.as_secs_f64(),
        options.join(" "),
        files::SIMPLEPERF
    )
}

fn simpleperf_option(Flag { name, value }: &Flag) -> String {
    match value {
        Some(events) if name == "-e" => format!("-e {}", quote(&simpleperf_events(events))),
        Some(value) => format!("{name} {}", quote(value)),
        None => name.clone(),
    }
}

/// traced_perf judges a process once, perhaps while it still has zygote's name. So those names are
/// recorded too, and the conversion keeps what became the app's.
pub fn traced_perf_config(app: &App, request: &Request) -> String {
    let value = |name: &str| {
        request.flags.iter().rfind(|flag| flag.name == name).and_then(|flag| flag.value.as_deref())
    };
    let counter = value("-e").and_then(perfetto_counter).unwrap_or("SW_CPU_CLOCK");
    let rate = value("-c").map_or_else(
        || format!("frequency: {}", value("-f").unwrap_or("1000")),
        |it| format!("period: {it}"),
    );
    let names =
        [&*app.package, &format!("{}:*", app.package), "zygote64", "usap64", "<pre-initialized>"];
    let scope: String = names.iter().map(|name| format!(" target_cmdline: {name:?}")).collect();
    // The desktop ends the trace. Its own limit is for a connection that hangs.
    let limit_ms = (request.duration.as_millis() + 3_600_000).min(u32::MAX.into());
    format!(
        r#"duration_ms: {limit_ms}
buffers {{ size_kb: 65536 }}
write_into_file: true
file_write_period_ms: 2000
data_sources {{ config {{ name: "linux.perf" perf_event_config {{
  timebase {{ counter: {counter} {rate} }}
  callstack_sampling {{ scope {{{scope} }} }}
  ring_buffer_pages: 2048
  ring_buffer_read_period_ms: 20
}} }} }}
data_sources {{ config {{ name: "linux.ftrace" ftrace_config {{
  ftrace_events: "task/task_newtask"
  ftrace_events: "task/task_rename"
}} }} }}
data_sources {{ config {{ name: "linux.process_stats" process_stats_config {{
  scan_all_processes_on_start: true
  record_thread_names: true
}} }} }}
"#
    )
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
            assert_eq!(shlex::split(&simpleperf_option(&flag)).unwrap(), [name, expected]);
        }
        assert_eq!(perfetto_counter("cycles:u"), Some("HW_CPU_CYCLES"));
        assert_eq!(perfetto_counter("cycles:k"), None);
    }
}
