//! Running `perfetto` beside a recording: `--with-trace`.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use ringtap_profile::input::Input;
use tempfile::TempDir;

use crate::args::input_options;
use crate::trace_config;

/// A shell script that starts the trace, prints a line, and stops the trace when its standard input
/// closes. That also happens if ringtap is killed.
const SUPERVISOR: &str = r#"
pid=$(perfetto --background-wait "$@" </dev/null) || { [ -z "$pid" ] || kill "$pid"; exit 1; }
echo started
read -r _
kill "$pid" 2>/dev/null
while [ -e "/proc/$pid/exe" ]; do sleep 0.05; done
"#;

/// Android's tracing service may write only here.
const ANDROID_DIRECTORY: &str = "/data/misc/perfetto-traces";

pub struct SystemTrace {
    supervisor: Child,
    directory: TempDir,
}

impl SystemTrace {
    /// Returns once the trace's data sources have started.
    pub fn start(config: Option<&Path>) -> Result<Self> {
        let ringtap_android::SystemTrace { config, is_text } = trace_config::read(config)?;
        let parent = if Path::new(ANDROID_DIRECTORY).is_dir() {
            ANDROID_DIRECTORY.into()
        } else {
            env::temp_dir()
        };
        let directory = TempDir::with_prefix_in("ringtap-", parent)?;
        let file = |name: &str| directory.path().join(name);
        fs::write(file("config"), config)?;

        let mut command = Command::new("sh");
        command
            .args(["-c", SUPERVISOR, "sh"])
            .args(is_text.then_some("--txt"))
            .arg("-c")
            .arg(file("config"))
            .arg("-o")
            .arg(file("trace"));
        // In a group of its own, it does not get the terminal's Ctrl-C.
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(fs::File::create(file("log"))?);
        let mut trace = Self {
            supervisor: command.spawn().context("cannot run sh for --with-trace")?,
            directory,
        };
        let first_line =
            trace.supervisor.stdout.take().and_then(|out| BufReader::new(out).lines().next());
        if first_line.is_none() {
            let path = env::var_os("PATH").unwrap_or_default();
            let remedy = if env::split_paths(&path).any(|it| it.join("perfetto").is_file()) {
                "check its configuration, and that traced and traced_probes are running"
            } else {
                "put `perfetto` on the PATH"
            };
            bail!("--with-trace cannot start perfetto: {}; {remedy}", trace.log());
        }
        Ok(trace)
    }

    pub fn stop(mut self) -> Result<Input> {
        self.supervisor.wait()?; // `wait` closes its standard input first
        input_options()
            .open_recording(&self.directory.path().join("trace"))
            .with_context(|| format!("perfetto said: {}", self.log()))
    }

    /// What perfetto has printed, as one line.
    fn log(&self) -> String {
        let log = fs::read(self.directory.path().join("log")).unwrap_or_default();
        String::from_utf8_lossy(&log).split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

impl Drop for SystemTrace {
    fn drop(&mut self) {
        let _ = self.supervisor.wait();
    }
}
