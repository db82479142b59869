use std::fs;
use std::path::{Path, PathBuf};

use super::{need_root, skip, wait_until};

/// A control group of our own, with a child called `inner`. Dropping it removes both.
pub struct Cgroup {
    pub directory: PathBuf,
    /// Its path within its hierarchy.
    pub name: String,
}

impl Cgroup {
    /// A group that can be sampled.
    pub fn new() -> Self {
        Self::under(&["/sys/fs/cgroup/perf_event", "/sys/fs/cgroup/unified", "/sys/fs/cgroup"])
    }

    pub fn with_memory_limit(bytes: u64) -> Self {
        let group = Self::under(&["/sys/fs/cgroup/memory", "/sys/fs/cgroup"]);
        let files = ["memory.max", "memory.limit_in_bytes"].map(|it| group.directory.join(it));
        if !files.iter().any(|file| fs::write(file, bytes.to_string()).is_ok()) {
            skip("control groups cannot limit memory here");
        }
        group
    }

    fn under(roots: &[&str]) -> Self {
        need_root();
        let name = format!("/ringtap-test-{:x}", fastrand::u32(..));
        let root = roots.iter().find(|root| Path::new(root).join("cgroup.procs").exists());
        let directory = root.map(|root| PathBuf::from(format!("{root}{name}")));
        match directory.filter(|it| fs::create_dir_all(it.join("inner")).is_ok()) {
            Some(directory) => Self { directory, name },
            None => skip("no control group can be made here"),
        }
    }

    /// The shell command that moves its shell into the inner group.
    pub fn enter(&self) -> String {
        format!("echo $$ >{}/inner/cgroup.procs", self.directory.display())
    }

    pub fn is_empty(&self) -> bool {
        fs::read(self.directory.join("inner/cgroup.procs")).unwrap().is_empty()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            wait_until("the control group to empty", || self.is_empty());
        }
        let _ = fs::remove_dir(self.directory.join("inner"));
        let _ = fs::remove_dir(&self.directory);
    }
}
