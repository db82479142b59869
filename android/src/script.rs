//! Generates the shell script that runs a job on the phone.
//!
//! The script records until its standard input closes, which also happens when the cable is pulled.
//! It then finishes the files and undoes the job's changes by itself. It prints [`messages`] to its
//! standard output, and text for the user to its standard error.

use crate::job::{Job, files};
use crate::link::quote;
use crate::paths::BINARY;
use crate::{App, Phone, Request, Route, messages, simpleperf, traced_perf};

/// The name of the file in the job's directory that holds the system trace's configuration.
pub const SYSTEM_CONFIG: &str = "system.config";

/// Shell functions that start and stop a Perfetto trace. Under SELinux, traced can write only to
/// its own directory, and `perfetto` can read a configuration only from a pipe.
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

/// The whole script for one job.
pub fn script(phone: &Phone, job: &Job, route: Route, request: &Request) -> String {
    let (directory, name) = (job.directory(), &job.name);
    let background = if phone.sdk() >= 33 { "--background-wait" } else { "--background" };
    let mut start_system = String::new();
    let mut stop_system = String::new();
    if let Some(trace) = &request.system_trace {
        let file = files::SYSTEM_TRACE;
        let text = if trace.is_text { " --txt" } else { "" };
        start_system = format!(
            "system=$(start_trace {SYSTEM_CONFIG} {file} {background}{text}) || {{ echo 'cannot start perfetto for --with-trace' >&2; exit 1; }}"
        );
        stop_system = format!("stop_trace $system {file}");
    }
    let record = match (route, &request.app) {
        (Route::RunAs, Some(app)) => run_as(app, request, name),
        (Route::Simpleperf, Some(app)) => simpleperf::script(app, request, &directory),
        (Route::TracedPerf, _) => traced_perf::script(),
        _ => {
            let line = format!(
                "umask 022; cd {directory}/out && exec {BINARY} {}",
                our_arguments(request)
            );
            phone.as_root_if_possible(&line)
        }
    };
    // SELinux lets an app read a pipe that the shell made, so the recorder's input is one. `read`
    // holds it open until the desktop closes the script's input. `cat` cannot be used for that: it
    // may call `splice`, which keeps the pipe locked and makes its reader unkillable.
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

/// The command line of ringtap's own recorder, without the program's name.
fn our_arguments(request: &Request) -> String {
    // Joining with `=` keeps a value that starts with a dash from being taken for an option.
    let flags = request.flags.iter().map(|flag| match &flag.value {
        Some(value) => quote(&format!("{}={value}", flag.name)),
        None => quote(&flag.name),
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

/// The script's body for the run-as route. An app can execute and write files only in its own data
/// directory, where `run-as` starts. So the binary is copied in, and the results are copied out.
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
