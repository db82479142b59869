//! The traced-perf route, which records with the sampler of the phone's own Perfetto.

use crate::app::pgrep;
use crate::events::perfetto_counter;
use crate::route::ROUTE_INDEPENDENT_FLAGS;
use crate::{App, Error, Flag, Job, Link, Phone, Request, files, messages};

/// The names of the two trace configurations in the job's directory.
const CONFIG: &str = "traced-perf.config";
const RETRY_CONFIG: &str = "retry.config";

/// The first of `flags` that traced_perf does not support. It samples one event, at one rate.
pub fn lacks(flags: &[Flag]) -> Option<&Flag> {
    let (mut has_event, mut has_rate) = (false, false);
    flags.iter().find(|flag| match (&*flag.name, flag.value.as_deref().unwrap_or_default()) {
        ("-e", event) => {
            std::mem::replace(&mut has_event, true) || perfetto_counter(event).is_none()
        }
        ("-f" | "-c", _) => std::mem::replace(&mut has_rate, true),
        ("-g", _) | ("--call-graph", "dwarf") => false,
        (name, _) => !ROUTE_INDEPENDENT_FLAGS.contains(&name),
    })
}

/// The script's body for the traced-perf route. init starts traced_perf only once a trace asks for
/// it, and `--background-wait` does not wait for that, so the script polls `perfetto --query`.
pub fn script() -> String {
    format!(
        "pid=$(start_trace {CONFIG} {file} --background-wait --txt) || return
         tries=0
         while sources=$(perfetto --query </dev/null) && [ \"${{sources#*perfetto.traced_perf}}\" = \"$sources\" ]; do
           if [ $((tries += 1)) -gt 50 ]; then
             echo 'traced_perf does not start' >&2
             stop_trace $pid {file}; rm -f out/{file}; return 1
           fi
           sleep 0.1
         done
         retry=$(start_trace {RETRY_CONFIG} retry --background-wait --txt)
         echo {ready}; read -r _
         stop_trace $pid {file}; status=$?
         [ -z \"$retry\" ] || {{ stop_trace $retry retry; rm -f out/retry; }}
         return $status",
        file = files::TRACED_PERF,
        ready = messages::READY
    )
}

impl Phone {
    /// The last three errors that Perfetto wrote to logcat. traced_perf reports its errors nowhere
    /// else.
    pub fn traced_perf_errors(&self) -> Result<Vec<String>, Error> {
        let output = self.link.try_run("logcat -d -v raw -s perfetto:E 2>&1 | tail -n 3")?;
        let lines = output.stdout.lines().map(str::trim).filter(|it| !it.starts_with("-----"));
        Ok(lines.map(|line| format!("logcat: {line}")).collect())
    }
}

/// Writes the trace configurations that [`script`] uses into the job's directory.
pub fn configure(job: &Job, app: &App, request: &Request) -> Result<(), Error> {
    // The desktop stops the traces. This limit, an hour longer, only matters if the connection
    // hangs.
    let limit_ms = (request.duration.as_millis() + 3_600_000).min(u32::MAX.into());
    let limit = format!("duration_ms: {limit_ms}\n");
    job.write(CONFIG, (limit.clone() + &config(&job.link, app, request)?).as_bytes())?;
    job.write(RETRY_CONFIG, (limit + &retry_config(app)).as_bytes())
}

/// The configuration of the main trace.
///
/// traced_perf decides once, at a process's first sample, whether it is in scope, and may not read
/// the name of a process that is still in zygote's SELinux domain. A scope by name would therefore
/// lose the app's start. This scope excludes only the processes that cannot become the app's, and
/// the conversion later keeps those that did.
fn config(link: &Link, app: &App, request: &Request) -> Result<String, Error> {
    let value = |name: &str| {
        request.flags.iter().rfind(|flag| flag.name == name).and_then(|flag| flag.value.as_deref())
    };
    let counter = value("-e").and_then(perfetto_counter).unwrap_or("SW_CPU_CLOCK");
    let rate = value("-c").map_or_else(
        || format!("frequency: {}", value("-f").unwrap_or("1000")),
        |it| format!("period: {it}"),
    );
    let scope: String =
        unrelated_processes(link, app)?.iter().map(|pid| format!(" exclude_pid: {pid}")).collect();
    Ok(format!(
        r#"buffers {{ size_kb: 65536 }}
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
    ))
}

/// The configuration of a second trace, which is thrown away. It gives traced_perf more chances to
/// open the memory of a new process.
///
/// Each data source asks a process for its memory only once, by a signal; on Android 13, just 50 ms
/// after its first sample. A process that is still in zygote's SELinux domain cannot answer. But an
/// answer goes to the oldest data source that lacks one, whichever source asked. So this trace has
/// sources that read their samples late, ask again, and unwind nothing.
fn retry_config(app: &App) -> String {
    let source = |(frequency, period_ms): (u32, u32)| {
        format!(
            r#"data_sources {{ config {{ name: "linux.perf" perf_event_config {{
  timebase {{ counter: SW_CPU_CLOCK frequency: {frequency} }}
  callstack_sampling {{ scope {{ target_cmdline: "{0}" target_cmdline: "{0}:*" }} }}
  ring_buffer_read_period_ms: {period_ms}
  max_enqueued_footprint_kb: 1
}} }} }}
"#,
            app.package
        )
    };
    format!("buffers {{ size_kb: 64 }}\n{}", [(40, 250), (10, 1000)].map(source).concat())
}

/// The pids of the running processes that are not the app's, and cannot become so.
///
/// The three searches run in the order of a process's life (it exists, is named zygote, has the
/// app's uid), so that one that changes in between is still found by one of the last two.
fn unrelated_processes(link: &Link, app: &App) -> Result<Vec<u32>, Error> {
    let mut all = pgrep(link, "-f .")?;
    let unspecialized = pgrep(link, "-f '^(zygote|usap)'")?;
    let own = pgrep(link, &format!("-u {} -f .", app.uid))?;
    all.retain(|pid| !unspecialized.contains(pid) && !own.contains(pid));
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_one_event_of_its_own_and_one_rate() {
        let cases = [
            ("-e cycles:u,-f 99,-g,--tune", None),
            ("-e cycles:k", Some("-e cycles:k")),
            ("-e cpu-clock,-e cycles", Some("-e cycles")),
            ("-f 99,-c 5", Some("-c 5")),
            ("--call-graph dwarf,--trace-offcpu", Some("--trace-offcpu")),
        ];
        let flag = |text: &str| {
            let (name, value) = text.split_once(' ').map_or((text, None), |it| (it.0, Some(it.1)));
            Flag { name: name.to_owned(), value: value.map(str::to_owned) }
        };
        for (options, expected) in cases {
            let flags: Vec<_> = options.split(',').map(flag).collect();
            assert_eq!(lacks(&flags).map(Flag::to_string).as_deref(), expected);
        }
    }
}
