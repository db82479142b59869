//! The configuration of `--with-trace`.

use std::path::Path;

use anyhow::{Context, Result};
use ringtap_android::SystemTrace;
use ringtap_profile::text::cannot_read;

/// Scheduling, CPU frequencies and process names.
const DEFAULT_CONFIG: &str = r#"
buffers { size_kb: 65536 }
write_into_file: true
file_write_period_ms: 2000
flush_period_ms: 10000
data_sources { config { name: "linux.ftrace" ftrace_config {
  ftrace_events: "sched/sched_switch"
  ftrace_events: "sched/sched_waking"
  ftrace_events: "sched/sched_process_free"
  ftrace_events: "task/task_newtask"
  ftrace_events: "task/task_rename"
  ftrace_events: "power/cpu_frequency"
  ftrace_events: "power/cpu_idle"
  compact_sched { enabled: true }
} } }
data_sources { config { name: "linux.process_stats" process_stats_config { scan_all_processes_on_start: true } } }
"#;

/// Reads a Perfetto TraceConfig, as text or as binary protobuf. Without a path, gives the default.
pub fn read(path: Option<&Path>) -> Result<SystemTrace> {
    let config = match path {
        Some(path) => std::fs::read(path).with_context(|| cannot_read(path))?,
        None => DEFAULT_CONFIG.into(),
    };
    // The tags and lengths of binary protobuf are control characters, which text does not have.
    if let Ok(text) = str::from_utf8(&config)
        && text.chars().all(|it| !it.is_control() || it.is_whitespace())
    {
        let config = text.trim_start_matches('\u{feff}').into();
        return Ok(SystemTrace { config, is_text: true });
    }
    Ok(SystemTrace { config, is_text: false })
}
