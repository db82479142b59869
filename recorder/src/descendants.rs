//! Finding the running descendants of processes.

use std::fs;
use std::path::Path;

use foldhash::{HashMap, HashSet};

use crate::processes;

/// Tells the children of each process.
pub enum ProcessTree {
    /// The kernel lists them for each thread (`CONFIG_PROC_CHILDREN`).
    Listed,
    /// It does not, so every process has been asked for its parent.
    Scanned(HashMap<u32, Vec<u32>>),
}

impl ProcessTree {
    pub fn read() -> Self {
        if Path::new("/proc/thread-self/children").exists() {
            return Self::Listed;
        }
        let mut children = HashMap::<_, Vec<_>>::default();
        for pid in processes::all() {
            children.entry(processes::parent(pid).unwrap_or(0)).or_default().push(pid);
        }
        Self::Scanned(children)
    }

    fn children(&self, pid: u32) -> Vec<u32> {
        match self {
            Self::Listed => {
                let path = |tid| format!("/proc/{pid}/task/{tid}/children");
                let lists =
                    processes::threads(pid).filter_map(|it| fs::read_to_string(path(it)).ok());
                lists
                    .collect::<String>()
                    .split_whitespace()
                    .filter_map(|it| it.parse().ok())
                    .collect()
            }
            Self::Scanned(children) => children.get(&pid).cloned().unwrap_or_default(),
        }
    }

    /// The descendants of `roots` that are not among them, parents first. Our own process is left
    /// out, with all that it has started.
    pub fn descendants(&self, roots: &[u32]) -> Vec<u32> {
        let mut seen: HashSet<_> = roots.iter().copied().chain([std::process::id()]).collect();
        let (mut found, mut next) = (roots.to_vec(), 0);
        while let Some(&parent) = found.get(next) {
            found.extend(self.children(parent).into_iter().filter(|&pid| seen.insert(pid)));
            next += 1;
        }
        found.split_off(roots.len())
    }
}
