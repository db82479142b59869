//! Keeping the [`Tasks`] and their mappings in step with records and, where those leave a gap,
//! with the system.

use ringtap_proto::record::{Body, Mmap, Record};
use ringtap_proto::{Change, Process};

use crate::image::Images;
use crate::system::System;
use crate::tasks::{Log, ProcessState, Tasks};

/// No record tells of a new user or control group, so a running process is asked this often.
const DETAILS_INTERVAL_NS: u64 = 1_000_000_000;

pub struct ProcessTable<S> {
    system: S,
    pub tasks: Tasks,
    images: Images,
    /// Processes that are new or have a new name, and whose details have not been read since.
    changed: Vec<u32>,
    /// How many processes there were after the last search for dead ones.
    survivors: usize,
}

/// A process of which nothing has been learnt.
pub fn unknown_process(pid: u32) -> Process {
    Process { pid, name: "[unknown]".to_owned(), ..Process::default() }
}

impl<S: System> ProcessTable<S> {
    pub fn new(system: S) -> Self {
        let (tasks, images, changed, survivors) = Default::default();
        Self { system, tasks, images, changed, survivors }
    }

    pub fn apply(&mut self, record: &Record<'_>, log: &mut Log<'_>) {
        let Record { pid, tid, time, .. } = *record;
        match record.body {
            Body::Mmap(ref mmap) => {
                self.known_process(pid, log);
                return self.map(pid, mmap, time);
            }
            Body::Comm { name, exec } => {
                let name = String::from_utf8_lossy(name).into_owned();
                if exec {
                    self.tasks.exec(pid, name, log);
                } else {
                    self.known_process(pid, log).set_thread(tid, name, Change::Described, log);
                }
            }
            Body::Fork { parent_pid, parent_tid } => {
                self.known_process(parent_pid, log);
                self.tasks.fork((pid, tid), (parent_pid, parent_tid), log);
            }
            Body::Exit => return self.tasks.exit(pid, tid, log),
            _ => return,
        }
        if let Some(state) = self.tasks.processes.get_mut(&pid).filter(|_| pid == tid) {
            state.details_due = 0;
            self.changed.push(pid);
        }
    }

    pub fn settle(&mut self, log: &mut Log<'_>) {
        while let Some(pid) = self.changed.pop() {
            self.update_details(pid, log);
        }
    }

    pub fn sweep(&mut self, log: &mut Log<'_>) {
        self.tasks.sweep(log);
        // A process that leaves a recorded control group, or whose record is lost, never exits.
        if self.tasks.processes.len() > 2 * self.survivors + 1024 {
            for pid in self.tasks.processes.keys().copied().collect::<Vec<_>>() {
                if self.system.thread_name(pid, pid).is_none() {
                    self.tasks.end_process(pid, log);
                }
            }
            self.survivors = self.tasks.processes.len();
        }
    }

    fn map(&mut self, pid: u32, mmap: &Mmap<'_>, time: u64) {
        let found = self.system.find_file(mmap, time, &self.tasks.lineage(pid));
        let region = self.images.get(mmap, found).region(mmap);
        if let Some(state) = self.tasks.processes.get_mut(&pid) {
            state.space.insert(region);
        }
    }

    pub fn update_details(&mut self, pid: u32, log: &mut Log<'_>) {
        let Some(state) =
            self.tasks.processes.get_mut(&pid).filter(|it| it.details_due <= log.time)
        else {
            return;
        };
        state.details_due = log.time.saturating_add(DETAILS_INTERVAL_NS);
        if let Some(details) = self.system.details(pid, &state.process.name) {
            state.set_details(details, log);
        }
    }

    fn known_process(&mut self, pid: u32, log: &mut Log<'_>) -> &mut ProcessState {
        if !self.tasks.processes.contains_key(&pid) {
            self.read_process(pid, log);
        }
        self.tasks.add(unknown_process(pid))
    }

    pub fn meet_thread(&mut self, pid: u32, tid: u32, log: &mut Log<'_>) {
        let name = self.system.thread_name(pid, tid);
        let state = self.known_process(pid, log);
        if !state.threads.contains_key(&tid) {
            let name = name.unwrap_or_else(|| state.process.name.clone());
            state.set_thread(tid, name, Change::Described, log);
        }
    }

    pub fn read_process(&mut self, pid: u32, log: &mut Log<'_>) {
        let Some(snapshot) = self.system.process(pid) else { return };
        let process =
            Process { pid, parent: snapshot.parent, name: snapshot.name, ..Process::default() };
        self.tasks.add(process).details_due = 0;
        self.update_details(pid, log);
        for mmap in &snapshot.mappings {
            self.map(pid, mmap, u64::MAX);
        }
        let Some(state) = self.tasks.processes.get_mut(&pid) else { return };
        for (tid, name) in snapshot.threads {
            let name = if tid == pid && state.process.name.contains(&name) {
                state.process.name.clone()
            } else {
                name
            };
            state.set_thread(tid, name, Change::Described, log);
        }
    }
}
