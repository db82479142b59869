//! The script that runs a job on the phone.
//!
//! It records until its standard input closes, which also happens when the cable is pulled, and then
//! finishes by itself. Its standard output has the [`messages`], and its standard error is for the user.

use crate::job::{Job, files};
use crate::link::quote;
use crate::paths::BINARY;
use crate::{App, Phone, Request, Route, messages, simpleperf, traced_perf};

/// The file with the configuration of the user's system trace.
pub const SYSTEM_CONFIG: &str = "system.config";

/// Only traced may write to its directory, and perfetto may read a configuration only from a pipe.
const FUNCTIONS: &str = r#"
traces=/data/misc/perfetto-traces
start_trace() {
  config=$1; name=$2; shift 2
  pid=$(cat $config | perfetto "$@" -c - -o $traces/ringtap-$job-$name) && echo $pid && return
  [ -z "$pid" ] || kill $pid
  rm -f $traces/ringtap-$job-$name; return 1
}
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
        (Route::Simpleperf, Some(app)) => simpleperf::script(app, request, &directory),
        (Route::TracedPerf, _) => traced_perf::script(),
        _ => {
            let line = format!(
                "umask 022; cd {directory}/out && exec {BINARY} {}",
                our_arguments(request)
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
           [ ! -e undo ] || {{ sh undo >/dev/null 2>&1 && rm undo; }}
           echo {} $status )
        ",
        messages::ENDED
    )
}

fn our_arguments(request: &Request) -> String {
    // With `=`, a value that starts with a dash stays a value.
    let flags = request.flags.iter().map(|flag| {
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
    let (run_as, home) = (app.command_prefix("run-as"), format!("ringtap-{job}"));
    let line = format!("cd {home}/out && exec ../ringtap {} --in-app", our_arguments(request));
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
