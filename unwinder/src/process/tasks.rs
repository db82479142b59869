//! The table of processes and threads. Every change to it goes out as an event.

use foldhash::HashMap;
use ringtap_proto::{Change, Event, Process, Shared, Thread};

use super::remapped_code::FileCode;
use crate::address_space::{AddressSpace, Region};
use crate::batch::Batch;
use crate::jit::VerifiedStacks;
use crate::system::Details;

/// A thread still runs, and can be sampled, for a while after its EXIT record.
const KEPT_AFTER_EXIT_NS: u64 = 2_000_000_000;

pub struct ProcessState {
    pub process: Shared<Process>,
    pub space: AddressSpace,
    pub file_code: FileCode,
    /// The living ones, which need not include the leader.
    pub threads: HashMap<u32, Shared<Thread>>,
    /// From `exec` until the new program is first seen, the user registers are the old one's.
    pub is_loading: bool,
    pub jit: JitState,
    /// When its [`Details`] must next be read.
    pub details_due: u64,
    /// When it began, or last changed its name.
    pub changed_at: u64,
}

/// What a process has done about generating code since it began its program.
#[derive(Default)]
pub struct JitState {
    pub has_generated_code: bool,
    /// If it has a jitdump.
    pub verified_stacks: Option<VerifiedStacks>,
    /// How many bytes of that code have been copied.
    pub copied: u64,
    /// A hash of the path and the inode of each file that is being followed.
    pub followed: Vec<u64>,
    /// The library of its language runtime.
    pub runtime: Option<Region>,
}

struct ExitedThread {
    time: u64,
    thread: Shared<Thread>,
    space: AddressSpace,
    was_sampled: bool,
}

#[derive(Default)]
pub struct Tasks {
    pub processes: HashMap<u32, ProcessState>,
    exited: HashMap<u32, ExitedThread>,
}

/// Chooses the threads that a recording is about.
pub type Filter = Box<dyn Fn(&Thread) -> bool + Send>;

/// Where and when changes are reported.
pub struct EventLog<'a> {
    pub time: u64,
    pub batch: &'a mut Batch,
    pub filter: &'a Filter,
}

impl EventLog<'_> {
    fn report(&mut self, thread: &Shared<Thread>, change: Change) {
        if change == Change::Exited || (self.filter)(thread) {
            self.batch.push(Event::Thread { time: self.time, thread: thread.clone(), change });
        }
    }
}

impl ProcessState {
    pub fn set_thread(&mut self, tid: u32, name: String, change: Change, log: &mut EventLog<'_>) {
        if change == Change::Described && self.threads.get(&tid).is_some_and(|it| it.name == name) {
            return;
        }
        if tid == self.process.pid && name != self.process.name {
            self.replace(Process { name: name.clone(), ..Process::clone(&self.process) });
        }
        let thread = Shared::new(Thread { tid, name, process: self.process.clone() });
        log.report(&thread, change);
        self.threads.insert(tid, thread);
    }

    pub fn set_details(&mut self, details: Details, log: &mut EventLog<'_>) {
        let name = details.full_name.unwrap_or_else(|| self.process.name.clone());
        // In version 1 of control groups, a process that is exiting seems to be in the root.
        let cgroup =
            if details.cgroup.is_empty() { self.process.cgroup.clone() } else { details.cgroup };
        let process = Process { name, uid: Some(details.uid), cgroup, ..*self.process };
        if process != *self.process {
            self.replace(process);
            self.threads.values().for_each(|thread| log.report(thread, Change::Described));
        }
    }

    /// Puts the process and its `thread` in the control group at `path`, and gives the thread as it is
    /// then. Each of its other threads moves when it is next sampled.
    pub fn move_to_cgroup(
        &mut self,
        thread: &Thread,
        path: &str,
        log: &mut EventLog<'_>,
    ) -> Shared<Thread> {
        if self.process.cgroup != path {
            self.process =
                Shared::new(Process { cgroup: path.to_owned(), ..Process::clone(&self.process) });
        }
        let thread = Shared::new(Thread { process: self.process.clone(), ..thread.clone() });
        if let Some(living) = self.threads.get_mut(&thread.tid) {
            *living = thread.clone();
            log.report(&thread, Change::Described);
        }
        thread
    }

    /// Adds a mapping. Samples that are still in the batch keep the mappings as they were.
    pub fn map(&mut self, region: Region, batch: &mut Batch) {
        batch.held_bytes += self.space.insert(region);
    }

    /// The leader always has its process's name.
    fn replace(&mut self, process: Process) {
        self.process = Shared::new(process);
        for thread in self.threads.values_mut() {
            let name = if thread.is_leader() { &self.process.name } else { &thread.name }.clone();
            *thread = Shared::new(Thread { tid: thread.tid, name, process: self.process.clone() });
        }
    }

    /// Ends every thread but the leader, which ends only with its process.
    fn end_other_threads(&mut self, log: &mut EventLog<'_>) {
        for (_, thread) in self.threads.drain().filter(|(_, thread)| !thread.is_leader()) {
            log.report(&thread, Change::Exited);
        }
    }
}

impl Tasks {
    /// The process `process.pid`, which is added if it is not known.
    pub fn add(&mut self, process: Process) -> &mut ProcessState {
        self.processes.entry(process.pid).or_insert_with(|| ProcessState {
            process: Shared::new(process),
            space: AddressSpace::default(),
            file_code: FileCode::default(),
            threads: HashMap::default(),
            is_loading: false,
            jit: JitState::default(),
            details_due: 0,
            changed_at: 0,
        })
    }

    /// `pid`, followed by its known ancestors.
    pub fn lineage(&self, pid: u32) -> Vec<u32> {
        let parent =
            |pid: &u32| Some(self.processes.get(pid)?.process.parent).filter(|&it| it != 0);
        std::iter::successors(Some(pid), parent).take(4).collect()
    }

    /// The process `parent.0` must be known.
    pub fn fork(&mut self, (pid, tid): (u32, u32), parent: (u32, u32), log: &mut EventLog<'_>) {
        self.exited.remove(&tid);
        let Some(creator) = self.processes.get(&parent.0) else { return };
        let name = creator.threads.get(&parent.1).map_or(&creator.process.name, |it| &it.name);
        let (name, inherited) = (name.clone(), creator.process.clone());
        let mappings = (creator.space.clone(), creator.file_code.clone());
        if pid == tid {
            self.end_process(pid, log); // its pid is being reused, and its exit was lost
            let child = self.add(Process {
                pid,
                parent: parent.0,
                name: name.clone(),
                ..Process::clone(&inherited)
            });
            (child.space, child.file_code) = mappings;
        }
        if let Some(state) = self.processes.get_mut(&pid) {
            state.set_thread(tid, name, Change::Started, log);
        }
    }

    /// Whichever thread calls `exec` takes the leader's id, and no record says that its own ended.
    pub fn exec(&mut self, pid: u32, name: String, log: &mut EventLog<'_>) {
        self.exited.remove(&pid);
        let state = self.add(Process { pid, ..Process::default() });
        state.end_other_threads(log);
        (state.space, state.file_code) = Default::default();
        state.is_loading = true;
        state.jit = JitState::default();
        state.set_thread(pid, name, Change::Executed, log);
    }

    pub fn exit(&mut self, pid: u32, tid: u32, log: &mut EventLog<'_>) {
        let Some(state) = self.processes.get_mut(&pid) else { return };
        let Some(thread) = state.threads.remove(&tid) else { return };
        if !thread.is_leader() {
            log.report(&thread, Change::Exited);
        }
        let space = state.space.clone();
        self.exited.insert(tid, ExitedThread { time: log.time, thread, space, was_sampled: false });
        if state.threads.is_empty() {
            self.end_process(pid, log);
        }
    }

    pub fn end_process(&mut self, pid: u32, log: &mut EventLog<'_>) {
        let Some(mut state) = self.processes.remove(&pid) else { return };
        state.end_other_threads(log);
        let leader = Thread { tid: pid, name: state.process.name.clone(), process: state.process };
        log.report(&Shared::new(leader), Change::Exited);
    }

    pub fn living(&self, pid: u32, tid: u32) -> Option<&Shared<Thread>> {
        self.processes.get(&pid)?.threads.get(&tid)
    }

    /// A thread that is alive or has just exited, with its mappings.
    pub fn sampled(&mut self, pid: u32, tid: u32) -> Option<(Shared<Thread>, AddressSpace)> {
        if let Some(state) = self.processes.get(&pid)
            && let Some(thread) = state.threads.get(&tid)
        {
            return Some((thread.clone(), state.space.clone()));
        }
        let exited = self.exited.get_mut(&tid).filter(|it| it.thread.process.pid == pid)?;
        exited.was_sampled = true;
        Some((exited.thread.clone(), exited.space.clone()))
    }

    /// Forgets threads that exited a while ago. If one was sampled since, writers know it again,
    /// and are told of its end again.
    pub fn sweep(&mut self, log: &mut EventLog<'_>) {
        let now = log.time;
        for (tid, exited) in
            self.exited.extract_if(|_, it| now.saturating_sub(it.time) > KEPT_AFTER_EXIT_NS)
        {
            if exited.was_sampled && !self.processes.contains_key(&tid) {
                log.report(&exited.thread, Change::Exited);
            }
        }
    }
}
