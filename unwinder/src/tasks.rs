//! The table of processes and threads. Every change to it goes out as an event.

use foldhash::HashMap;
use ringtap_proto::{Change, Event, Process, Shared, Thread};

use crate::address_space::{AddressSpace, Region};
use crate::batch::Batch;
use crate::jit::Confirmed;
use crate::system::Details;

/// A thread still runs, and can be sampled, for a while after its EXIT record.
const AFTERLIFE_NS: u64 = 2_000_000_000;

pub struct ProcessState {
    pub process: Shared<Process>,
    pub space: AddressSpace,
    /// The living ones, which need not include the leader.
    pub threads: HashMap<u32, Shared<Thread>>,
    /// From `exec` until the new program is first seen, the user registers are the old one's.
    pub is_loading: bool,
    pub generated: Generated,
    /// When its [`Details`] must next be read.
    pub details_due: u64,
    /// When it began, or last changed its name.
    pub changed_at: u64,
}

/// What a process has done about generating code since it began its program.
#[derive(Default)]
pub struct Generated {
    pub has_code: bool,
    /// If it has a jitdump.
    pub dump: Option<Confirmed>,
    /// How many bytes of that code have been copied.
    pub copied: u64,
    /// What tells apart the files that are being followed.
    pub followed: Vec<u64>,
    pub libart: Option<Region>,
}

struct Departed {
    time: u64,
    thread: Shared<Thread>,
    space: AddressSpace,
    was_sampled: bool,
}

#[derive(Default)]
pub struct Tasks {
    pub processes: HashMap<u32, ProcessState>,
    departed: HashMap<u32, Departed>,
}

/// Chooses the threads that a recording is about.
pub type Filter = Box<dyn Fn(&Thread) -> bool + Send>;

/// Where and when changes are reported.
pub struct Log<'a> {
    pub time: u64,
    pub batch: &'a mut Batch,
    pub filter: &'a Filter,
}

impl Log<'_> {
    fn report(&mut self, thread: &Shared<Thread>, change: Change) {
        if change == Change::Exited || (self.filter)(thread) {
            self.batch.push(Event::Thread { time: self.time, thread: thread.clone(), change });
        }
    }
}

impl ProcessState {
    pub fn set_thread(&mut self, tid: u32, name: String, change: Change, log: &mut Log<'_>) {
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

    pub fn set_details(&mut self, details: Details, log: &mut Log<'_>) {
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

    /// The leader always has its process's name.
    fn replace(&mut self, process: Process) {
        self.process = Shared::new(process);
        for thread in self.threads.values_mut() {
            let name = if thread.is_leader() { &self.process.name } else { &thread.name }.clone();
            *thread = Shared::new(Thread { tid: thread.tid, name, process: self.process.clone() });
        }
    }

    /// Ends every thread but the leader, which ends only with its process.
    fn end_followers(&mut self, log: &mut Log<'_>) {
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
            threads: HashMap::default(),
            is_loading: false,
            generated: Generated::default(),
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
    pub fn fork(&mut self, (pid, tid): (u32, u32), parent: (u32, u32), log: &mut Log<'_>) {
        self.departed.remove(&tid);
        let Some(creator) = self.processes.get(&parent.0) else { return };
        let name = creator.threads.get(&parent.1).map_or(&creator.process.name, |it| &it.name);
        let (name, space, inherited) =
            (name.clone(), creator.space.clone(), creator.process.clone());
        if pid == tid {
            self.end_process(pid, log); // its pid is being reused, and its exit was lost
            self.add(Process {
                pid,
                parent: parent.0,
                name: name.clone(),
                ..Process::clone(&inherited)
            })
            .space = space;
        }
        if let Some(state) = self.processes.get_mut(&pid) {
            state.set_thread(tid, name, Change::Started, log);
        }
    }

    /// Whichever thread calls `exec` takes the leader's id, and no record says that its own ended.
    pub fn exec(&mut self, pid: u32, name: String, log: &mut Log<'_>) {
        self.departed.remove(&pid);
        let state = self.add(Process { pid, ..Process::default() });
        state.end_followers(log);
        state.space = AddressSpace::default();
        state.is_loading = true;
        state.generated = Generated::default();
        state.set_thread(pid, name, Change::Executed, log);
    }

    pub fn exit(&mut self, pid: u32, tid: u32, log: &mut Log<'_>) {
        let Some(state) = self.processes.get_mut(&pid) else { return };
        let Some(thread) = state.threads.remove(&tid) else { return };
        if !thread.is_leader() {
            log.report(&thread, Change::Exited);
        }
        let space = state.space.clone();
        self.departed.insert(tid, Departed { time: log.time, thread, space, was_sampled: false });
        if state.threads.is_empty() {
            self.end_process(pid, log);
        }
    }

    pub fn end_process(&mut self, pid: u32, log: &mut Log<'_>) {
        let Some(mut state) = self.processes.remove(&pid) else { return };
        state.end_followers(log);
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
        let departed = self.departed.get_mut(&tid).filter(|it| it.thread.process.pid == pid)?;
        departed.was_sampled = true;
        Some((departed.thread.clone(), departed.space.clone()))
    }

    /// Forgets threads that exited a while ago. If one was sampled since, writers know it again,
    /// and are told of its end again.
    pub fn sweep(&mut self, log: &mut Log<'_>) {
        let now = log.time;
        for (tid, departed) in
            self.departed.extract_if(|_, it| now.saturating_sub(it.time) > AFTERLIFE_NS)
        {
            if departed.was_sampled && !self.processes.contains_key(&tid) {
                log.report(&departed.thread, Change::Exited);
            }
        }
    }
}
