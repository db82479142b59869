//! Recording processes that are running already.

use nix::sys::signal::Signal;

use super::sandbox::{Job, OUTPUTS};
use super::{Cgroup, Run, Sandbox, wait_for_cpu_time, wait_until};

/// The ways to record a program on the host. The whole machine is recorded only in the guest.
#[derive(Clone, Copy, Debug)]
pub enum Mode {
    Command,
    Attached,
    Cgroup,
}

impl Sandbox {
    /// Starts `PREFIX ./ringtap record ARGUMENTS`, and returns once it is sampling.
    pub fn start_sampling(&self, prefix: &str, arguments: &str) -> Job {
        self.ok("umask 0; rm -f sampling; touch sampling");
        let job = self.start(&format!(
            "exec {prefix} ./ringtap record --start_profiling_fd 3 {arguments} 3>sampling"
        ));
        wait_until("sampling to begin", || !self.text("sampling").is_empty() || job.has_ended());
        job
    }

    /// The same, into the files that [`Self::record`] writes.
    pub fn start_recording(&self, arguments: &str) -> Job {
        self.start_sampling("", &format!("{OUTPUTS} {arguments}"))
    }

    /// Records until each of the busy processes `pids` has used 200 ms more of CPU time.
    pub fn record_running(&self, arguments: &str, pids: &[u32]) -> Run {
        let mut recorder = self.start_recording(arguments);
        for &pid in pids {
            wait_for_cpu_time(pid, 200);
        }
        recorder.signal(Signal::SIGINT);
        recorder.wait().exits(0)
    }

    /// Records a shell command line from its start, until all that it started has ended.
    pub fn record_as(&self, mode: Mode, options: &str, line: &str) -> Run {
        self.write("workload", line);
        let group = matches!(mode, Mode::Cgroup).then(Cgroup::new);
        if let Mode::Command = mode {
            return self.record(&format!("{options} --duration 60 bash -e workload"));
        }
        self.ok("rm -f gate waiting; mkfifo gate");
        let enter = group.as_ref().map_or("true".to_owned(), Cgroup::enter);
        let mut workload =
            self.start(&format!("{enter}; touch waiting; read -r <gate; . ./workload"));
        self.wait_for("waiting");
        let target = match &group {
            Some(group) => format!("--cgroup {}", group.name),
            None => format!("-p {}", workload.pid()),
        };
        let mut recorder = self.start_recording(&format!("{options} {target}"));
        self.write("gate", "\n");
        workload.wait().exits(0);
        if let Some(group) = &group {
            wait_until("the control group to empty", || group.is_empty());
            recorder.signal(Signal::SIGINT);
        }
        recorder.wait().exits(0)
    }
}
