use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use super::runner::has_failed_timing;
use super::trials::is_debugging;
use super::{Profile, Reader, is_root, repository, stdout, tool, wait_until};

pub const OUTPUTS: &str = "-o p.data -o p.pftrace --stats stats.json";

/// A directory with `./ringtap` in it, which any user may work in.
pub struct Sandbox {
    directory: TempDir,
    stolen_at_start: f64,
    counts_depend_on_timing: AtomicBool,
}

/// A command that has ended.
#[derive(Debug)]
pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "{text:?} is not in:\n{}", self.stderr);
        self
    }
}

/// A command in the background. Dropping it kills its process group.
pub struct Job {
    child: Child,
    logs: PathBuf,
}

impl Job {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    /// Signals its whole process group, as a terminal does.
    pub fn signal_group(&self, signal: Signal) {
        killpg(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn has_ended(&self) -> bool {
        self.proc("stat").contains(") Z ")
    }

    /// Reads one of its files in `/proc/PID`.
    pub fn proc(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.pid())).unwrap()
    }

    /// Waits until its standard error has `text`.
    #[track_caller]
    pub fn wait_for_stderr(&self, text: &str) {
        let said = || fs::read_to_string(self.logs.with_extension("err")).unwrap();
        wait_until(text, || self.has_ended() || said().contains(text));
        assert!(said().contains(text), "{}", said());
    }

    pub fn wait(&mut self) -> Run {
        let start = std::time::Instant::now();
        while self.child.try_wait().unwrap().is_none() {
            assert!(start.elapsed().as_secs() < 400, "a command hangs: see {:?}", self.logs);
            std::thread::sleep((start.elapsed() / 16).min(std::time::Duration::from_millis(20)));
        }
        let status = self.child.wait().unwrap();
        let log = |name| {
            String::from_utf8_lossy(&fs::read(self.logs.with_extension(name)).unwrap()).into_owned()
        };
        Run {
            status: status.code().unwrap_or_else(|| -status.signal().unwrap()),
            stdout: log("out"),
            stderr: log("err"),
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.pid() as i32), Signal::SIGKILL);
        let _ = self.child.wait();
    }
}

/// The binary that `RINGTAP` names, or else a fresh release build.
fn binary_under_test() -> &'static PathBuf {
    static BINARY: OnceLock<PathBuf> = OnceLock::new();
    BINARY.get_or_init(|| {
        if let Some(other) = std::env::var_os("RINGTAP") {
            return std::path::absolute(other).unwrap();
        }
        let arguments = ["build", "--release", "--message-format=json", "--package=ringtap"];
        let messages =
            stdout(Command::new(env!("CARGO")).args(arguments).current_dir(repository()));
        let messages = messages.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        messages.filter_map(|it| it["executable"].as_str().map(PathBuf::from)).next_back().unwrap()
    })
}

/// The machine's steal time: how long the hypervisor has run something else on our CPUs.
fn stolen_ms() -> f64 {
    let totals = fs::read_to_string("/proc/stat").unwrap();
    10.0 * totals.split_whitespace().nth(8).unwrap().parse::<f64>().unwrap()
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if (std::thread::panicking() || has_failed_timing()) && is_debugging() {
            self.directory.disable_cleanup(true);
            eprintln!("its files are in {}", self.directory.path().display());
        }
    }
}

impl Sandbox {
    pub fn new() -> Self {
        let directory = TempDir::with_prefix("ringtap-test-").unwrap();
        let sandbox = Self {
            directory,
            stolen_at_start: stolen_ms(),
            counts_depend_on_timing: AtomicBool::new(false),
        };
        fs::set_permissions(sandbox.path(""), Permissions::from_mode(0o777)).unwrap();
        // If this process wrote the copy, another case's child could inherit the descriptor, and
        // running the copy would fail with ETXTBSY.
        stdout(Command::new("cp").arg(binary_under_test()).arg(sandbox.path("ringtap")));
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// The files that a shell pattern matches, in order.
    pub fn files(&self, pattern: &str) -> Vec<String> {
        self.ok(&format!("compgen -G '{pattern}' | sort"))
            .stdout
            .lines()
            .map(str::to_owned)
            .collect()
    }

    pub fn wait_for(&self, name: &str) {
        wait_until(name, || self.path(name).exists());
    }

    /// Starts a shell command line, in which `$W` is the workloads' directory, and `$USER_RUN`
    /// runs what follows it without privilege.
    pub fn start(&self, line: &str) -> Job {
        static JOBS: AtomicU32 = AtomicU32::new(0);
        let logs = self.path(&format!("job{}", JOBS.fetch_add(1, Ordering::Relaxed)));
        let log = |name| File::create(logs.with_extension(name)).unwrap();
        let user_run =
            if is_root() { "setpriv --reuid=65534 --regid=65534 --clear-groups" } else { "" };
        // A test run that was started in the background ignores SIGINT, and its jobs must not.
        let mut command = Command::new("env");
        command
            .args(["--default-signal", "bash", "-ec", line])
            .current_dir(self.directory.path())
            .process_group(0);
        command.env("W", repository().join("tests/workloads")).env("USER_RUN", user_run);
        command.env_remove("DEBUGINFOD_URLS");
        Job {
            child: command
                .stdin(Stdio::null())
                .stdout(log("out"))
                .stderr(log("err"))
                .spawn()
                .unwrap(),
            logs,
        }
    }

    pub fn run(&self, line: &str) -> Run {
        self.start(line).wait()
    }

    /// Runs a command line that must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> Run {
        self.run(line).exits(0)
    }

    /// Builds `workloads/NAME.c` without frame pointers, as `./NAME`.
    pub fn build(&self, name: &str) {
        self.compile("gcc", &format!("$W/{name}.c -o {name} -ldl"));
    }

    pub fn compile(&self, compiler: &str, arguments: &str) {
        self.ok(&format!(
            "{} -O2 -fomit-frame-pointer -pthread {arguments}",
            tool(compiler).display()
        ));
    }

    /// Builds libraries for `host`, each with a working function called `NAME_work`.
    pub fn build_plugins(&self, names: &[&str]) {
        for name in names {
            self.compile(
                "gcc",
                &format!("-shared -fPIC -DWORK={name}_work $W/plugin.c -o {name}.so"),
            );
        }
    }

    /// Records into `p.data`, `p.pftrace` and `stats.json`.
    #[track_caller]
    pub fn record(&self, arguments: &str) -> Run {
        self.ok(&format!("./ringtap record {OUTPUTS} {arguments}"))
    }

    /// Records into `p.folded` too, and reads that.
    #[track_caller]
    pub fn fold(&self, arguments: &str) -> Profile {
        self.record(&format!("-o p.folded {arguments}"));
        self.read(Reader::Folded, "p.folded")
    }

    /// Checks that at least this share of the last recording's stacks is whole.
    #[track_caller]
    pub fn assert_whole(&self, share: f64) {
        assert!(
            self.stat("/stacks/whole") as f64 >= share * self.stat("/samples") as f64,
            "{}",
            self.stats()
        );
    }

    /// Compares milliseconds, with a relative tolerance. Steal time is allowed for, because it is
    /// sampled although it is no thread's CPU time. This is not a timing assertion: `expected`
    /// must be a time that the workload fixed or measured.
    #[track_caller]
    pub fn assert_time(&self, found: f64, expected: f64, tolerance: f64, what: &str) {
        let stolen = stolen_ms() - self.stolen_at_start;
        let is_near = (found - expected).abs() <= tolerance * expected + stolen;
        assert!(is_near, "{what}: {found}, and not {expected}, with {stolen} ms stolen");
    }

    pub fn perf(&self, arguments: &str) -> String {
        self.ok(&format!("{} {arguments}", tool("perf").display())).stdout
    }

    pub fn stats(&self) -> Value {
        serde_json::from_str(&self.text("stats.json")).unwrap()
    }

    /// A number in `stats.json`, by its JSON pointer.
    pub fn stat(&self, pointer: &str) -> usize {
        self.stats().pointer(pointer).map_or(0, |it| it.as_u64().unwrap() as usize)
    }

    /// Marks the minimum counts of samples in this case as timing assertions. This is for a workload
    /// that runs for wall-clock time. In the guest, even CPU time is the host's wall-clock time.
    pub fn mark_counts_as_timing(&self) {
        self.counts_depend_on_timing.store(true, Ordering::Relaxed);
    }

    pub fn read(&self, reader: Reader, file: &str) -> Profile {
        let count_depends_on_timing = self.counts_depend_on_timing.load(Ordering::Relaxed);
        Profile { count_depends_on_timing, ..reader.read(&self.path(file)) }
    }

    /// The last recording, as one reader of each format sees it.
    pub fn both_formats(&self) -> [Profile; 2] {
        [self.read(Reader::Simpleperf, "p.data"), self.read(Reader::Perfetto, "p.pftrace")]
    }

    /// The last recording, as every reader sees it.
    pub fn all_readers(&self) -> Vec<Profile> {
        let others =
            [Reader::Perf, Reader::Samply, Reader::Perfetto].map(|it| self.read(it, "p.data"));
        others.into_iter().chain(self.both_formats()).collect()
    }
}
