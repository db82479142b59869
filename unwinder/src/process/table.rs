//! Keeping the [`Tasks`] and their mappings in step with records and, where those leave a gap,
//! with the system.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use ringtap_proto::record::{Body, Mmap, Record};
use ringtap_proto::{Change, Process, Shared, Thread};

use super::listed_modules::ListedModules;
use super::module_cache::ModuleCache;
use super::remapped_code::neighbours_of_memory;
use super::tasks::{EventLog, ProcessState, Tasks};
use crate::address_space::{AddressSpace, Region};
use crate::batch::Item;
use crate::elf::Section;
use crate::jit::JitFileKind;
use crate::module::{Content, Module};
use crate::range_map::Ranged;
use crate::runtime::Role;
use crate::system::{GrowingFile, System};

/// No record tells of a new user, control group or command line, so a running process is asked: soon
/// after a change, when zygote's children get theirs, and then ever less often.
const DETAILS_INTERVAL_NS: RangeInclusive<u64> = 20_000_000..=1_000_000_000;
/// Processes at the longest interval take turns this far apart, which caps the cost on a busy machine.
const DETAILS_TURN_NS: u64 = 100_000_000;
/// No process waits longer for its turn.
const MAX_DETAILS_WAIT_NS: u64 = 30_000_000_000;

/// For how long a child is taken to have its parent's details.
const INHERITED_FOR_NS: u64 = 3_000_000;

/// How much generated code is copied from one mapping, and from one process.
const MAX_CODE_COPY: u64 = 1 << 20;
const MAX_CODE_COPIES: u64 = 8 << 20;

/// Through how many generations a process that was running already inherits generated code.
const MAX_ANCESTORS: usize = 4;

/// Where the module of a mapping comes from.
pub enum Modules {
    /// From its file, which the system finds.
    Files(ModuleCache),
    /// From the list in a recording of simpleperf's.
    Listed(ListedModules),
}

pub struct ProcessTable<S> {
    system: S,
    pub tasks: Tasks,
    pub modules: Modules,
    /// The path of each control group, by its id.
    cgroups: HashMap<u64, String>,
    /// Processes that have a new program or name, and whose details have not been read since.
    changed: Vec<u32>,
    /// When the last of the turns to read details is due.
    last_details_turn: u64,
    /// How many processes there were after the last search for dead ones.
    processes_after_sweep: usize,
    /// See [`Tracker::take_max_delay`](crate::Tracker::take_max_delay).
    pub max_delay: Option<u64>,
}

/// A process of which nothing has been learnt.
pub fn unknown_process(pid: u32) -> Process {
    let name = if pid == 0 { "swapper" } else { "[unknown]" };
    Process { pid, name: name.to_owned(), ..Process::default() }
}

impl<S: System> ProcessTable<S> {
    pub fn new(system: S, modules: Modules) -> Self {
        Self {
            system,
            tasks: Tasks::default(),
            modules,
            cgroups: HashMap::default(),
            changed: Vec::new(),
            last_details_turn: 0,
            processes_after_sweep: 0,
            max_delay: None,
        }
    }

    /// Lowers [`Self::max_delay`] to `delay`.
    pub fn limit_delay(&mut self, delay: Option<u64>) {
        self.max_delay = self.max_delay.into_iter().chain(delay).min();
    }

    pub fn apply(&mut self, record: &Record<'_>, log: &mut EventLog<'_>) {
        let Record { pid, tid, time, .. } = *record;
        match record.body {
            Body::Mmap(ref mmap) => {
                // Mappings that were there from the start may be told before their threads.
                self.meet_thread(pid, tid, log);
                return self.map((pid, tid), mmap, time, log);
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
                if pid == tid {
                    self.inherit_generated_code(pid, parent_pid, log);
                }
            }
            Body::Exit => return self.tasks.exit(pid, tid, log),
            Body::Cgroup { id, path } => {
                // The root has no name, as in `Details`.
                let path = if path == b"/" { "".into() } else { String::from_utf8_lossy(path) };
                self.cgroups.insert(id, path.into_owned());
                return;
            }
            _ => return,
        }
        if let Some(state) = self.tasks.processes.get_mut(&pid).filter(|_| pid == tid) {
            state.changed_at = time;
            // A child has its parent's details, and most soon run another program.
            if matches!(record.body, Body::Fork { .. }) {
                state.details_due = time.saturating_add(INHERITED_FOR_NS);
            } else {
                state.details_due = 0;
                self.changed.push(pid);
            }
        }
    }

    pub fn settle(&mut self, log: &mut EventLog<'_>) {
        while let Some(pid) = self.changed.pop() {
            self.update_details(pid, log);
        }
    }

    pub fn sweep(&mut self, log: &mut EventLog<'_>) {
        self.tasks.sweep(log);
        // A process that leaves a recorded control group, or whose record is lost, never exits.
        if self.system.is_live()
            && self.tasks.processes.len() > 2 * self.processes_after_sweep + 1024
        {
            for pid in self.tasks.processes.keys().copied().collect::<Vec<_>>() {
                if self.system.thread_name(pid, pid).is_none() {
                    self.tasks.end_process(pid, log);
                }
            }
            self.processes_after_sweep = self.tasks.processes.len();
        }
    }

    /// The thread of a sample, which is added if it is not known, and its mappings. `cgroup` is the
    /// id of the control group that the sample was taken in, or 0.
    pub fn sampled(
        &mut self,
        (pid, tid): (u32, u32),
        cgroup: u64,
        log: &mut EventLog<'_>,
    ) -> Option<(Shared<Thread>, AddressSpace)> {
        if let Some(state) =
            self.tasks.processes.get_mut(&pid).filter(|it| it.details_due <= log.time)
        {
            for copy in state.file_code.late_copies(tid, &mut self.system) {
                state.map(copy, log.batch);
            }
            self.update_details(pid, log);
        }
        let (mut thread, space) = self.tasks.sampled(pid, tid).or_else(|| {
            self.meet_thread(pid, tid, log);
            self.tasks.sampled(pid, tid)
        })?;
        if let Some(path) = self.cgroups.get(&cgroup).filter(|it| **it != thread.process.cgroup)
            && let Some(state) = self.tasks.processes.get_mut(&pid)
        {
            thread = state.move_to_cgroup(&thread, path, log);
        }
        Some((thread, space))
    }

    /// A thread of which no records come, and which therefore stays out of the table.
    pub fn unrecorded_thread(&mut self, pid: u32, tid: u32) -> Thread {
        let mut name_of = |tid| self.system.thread_name(pid, tid).unwrap_or_default();
        let name = name_of(tid);
        let process_name = if tid == pid { name.clone() } else { name_of(pid) };
        let process = Shared::new(Process { pid, name: process_name, ..Process::default() });
        Thread { tid, name, process }
    }

    fn map(&mut self, (pid, tid): (u32, u32), mmap: &Mmap<'_>, time: u64, log: &mut EventLog<'_>) {
        if let Some(kind) =
            self.tasks.processes.get(&pid).and_then(|it| jit_file_kind(it, tid, mmap))
        {
            return self.follow_jit_file(pid, kind, mmap, log);
        }
        if mmap.is_data && matches!(self.modules, Modules::Files(_)) {
            return;
        }
        let mut region = self.region(pid, mmap, time);
        let Some(state) = self.tasks.processes.get_mut(&pid) else { return };
        region.is_reused = state.space.is_reused_by(&region);
        state.file_code.add(&region, mmap.is_data);
        let copies = match region.module.content {
            Content::Elf(_) | Content::Data => Vec::new(),
            _ => state.file_code.copies(mmap, tid, &mut self.system),
        };
        let is_all_copied = copies.iter().any(|copy| copy.range() == region.range());
        let own = (!is_all_copied).then(|| self.follow_code((pid, tid), mmap, region, log));
        if let Some(state) = self.tasks.processes.get_mut(&pid) {
            own.into_iter().chain(copies).for_each(|region| state.map(region, log.batch));
        }
    }

    /// Begins to follow whatever can tell more about the code in a new `region`.
    fn follow_code(
        &mut self,
        (pid, tid): (u32, u32),
        mmap: &Mmap<'_>,
        region: Region,
        log: &mut EventLog<'_>,
    ) -> Region {
        if may_have_generated_code(&region.module, mmap) {
            self.follow_perf_map(pid, log);
        }
        if region.module.is_generated() {
            return self.copy_fixed_code((pid, tid), mmap, &region.module).unwrap_or(region);
        }
        if region.role() == Some(Role::Library) {
            self.follow_runtime(pid, region.clone(), log);
        }
        region
    }

    fn region(&mut self, pid: u32, mmap: &Mmap<'_>, time: u64) -> Region {
        match &mut self.modules {
            Modules::Files(cache) => {
                cache.region(mmap, self.system.find_file(mmap, time, &self.tasks.lineage(pid)))
            }
            Modules::Listed(listed) => listed.region(mmap),
        }
    }

    /// Generated code that is private and read-only cannot change without a new record. A copy of its
    /// instructions can then show the way out of functions that have neither a table nor a frame
    /// pointer, such as Python's trampolines.
    fn copy_fixed_code(
        &mut self,
        (pid, tid): (u32, u32),
        mmap: &Mmap<'_>,
        module: &Module,
    ) -> Option<Region> {
        let copied = &mut self.tasks.processes.get_mut(&pid)?.jit.copied;
        let size = mmap.end.saturating_sub(mmap.start);
        if mmap.inode != 0 || mmap.is_writable || size > MAX_CODE_COPY || *copied >= MAX_CODE_COPIES
        {
            return None;
        }
        *copied += size;
        let copy = Section { address: mmap.start, data: self.system.read_memory(tid, mmap)? };
        let module = Module::new(module.image.path.clone(), Content::Generated(Some(copy)));
        Some(Region::new(&Arc::new(module), mmap))
    }

    fn inherit_generated_code(&mut self, pid: u32, parent: u32, log: &mut EventLog<'_>) {
        let Some(ProcessState { jit, .. }) = self.tasks.processes.get(&parent) else { return };
        let (has_generated_code, has_jitdump) =
            (jit.has_generated_code, jit.verified_stacks.is_some());
        if let Some(library) = jit.runtime.clone() {
            self.follow_runtime(pid, library, log);
        }
        if has_generated_code || has_jitdump {
            log.batch.items.push(Item::JitFork { time: log.time, pid, parent });
            self.follow_perf_map(pid, log);
        }
        if has_jitdump {
            self.expect_jitdump_tables(pid, log);
        }
    }

    /// For a process that was forked before the recording. Its ancestors need not be recorded.
    fn inherit_perf_maps(&mut self, pid: u32, log: &mut EventLog<'_>) {
        let lineage = std::iter::successors(Some(pid), |&pid| self.system.forked_from(pid));
        let lineage: Vec<_> = lineage.take(1 + MAX_ANCESTORS).collect();
        for (&pid, &parent) in lineage.iter().zip(&lineage[1..]).rev() {
            if let Some(file) = self.system.perf_map(parent) {
                self.report_jit_file(parent, JitFileKind::PerfMap, file, log);
                log.batch.items.push(Item::JitFork { time: log.time, pid, parent });
            }
        }
    }

    fn follow_runtime(&mut self, pid: u32, library: Region, log: &mut EventLog<'_>) {
        if let Some(state) =
            self.tasks.processes.get_mut(&pid).filter(|it| it.jit.runtime.is_none())
        {
            state.jit.runtime = Some(library.clone());
            self.limit_delay(library.runtime.and_then(|it| it.runtime.max_delay()));
            log.batch.items.push(Item::Runtime { pid, library });
        }
    }

    fn follow_perf_map(&mut self, pid: u32, log: &mut EventLog<'_>) {
        let Some(state) = self.tasks.processes.get_mut(&pid) else { return };
        if !std::mem::replace(&mut state.jit.has_generated_code, true)
            && let Some(file) = self.system.perf_map(pid)
        {
            self.report_jit_file(pid, JitFileKind::PerfMap, file, log);
        }
    }

    fn follow_jit_file(
        &mut self,
        pid: u32,
        kind: JitFileKind,
        mmap: &Mmap<'_>,
        log: &mut EventLog<'_>,
    ) {
        // simpleperf gives no inodes for the mappings that were there before it.
        let id = FixedState::default().hash_one((mmap.plain_path(), mmap.inode));
        let lineage = self.tasks.lineage(pid);
        let Some(ProcessState { jit, .. }) = self.tasks.processes.get_mut(&pid) else { return };
        if !jit.followed.contains(&id)
            && let Some(file) = self.system.follow_file(mmap, &lineage)
        {
            jit.followed.push(id);
            if matches!(kind, JitFileKind::Jitdump) {
                self.expect_jitdump_tables(pid, log);
            }
            self.report_jit_file(pid, kind, file, log);
        }
    }

    fn expect_jitdump_tables(&mut self, pid: u32, log: &mut EventLog<'_>) {
        let Some(ProcessState { jit, .. }) = self.tasks.processes.get_mut(&pid) else { return };
        let stacks = jit.verified_stacks.get_or_insert_default().clone();
        // Which stacks have been verified depends on how far ahead the unwinders are. A file must
        // give the same result each time, so none of its stacks ever is.
        log.batch
            .items
            .extend(self.system.is_live().then_some(Item::VerifiedStacks { pid, stacks }));
    }

    fn report_jit_file(
        &self,
        pid: u32,
        kind: JitFileKind,
        file: GrowingFile,
        log: &mut EventLog<'_>,
    ) {
        log.batch.items.push(Item::JitFile {
            pid,
            kind,
            file,
            is_complete: !self.system.is_live(),
        });
    }

    fn update_details(&mut self, pid: u32, log: &mut EventLog<'_>) {
        let Some(state) =
            self.tasks.processes.get_mut(&pid).filter(|it| it.details_due <= log.time)
        else {
            return;
        };
        let (shortest, longest) = DETAILS_INTERVAL_NS.into_inner();
        let interval = log.time.saturating_sub(state.changed_at).clamp(shortest, longest);
        state.details_due = log.time.saturating_add(interval);
        if interval == longest && !state.file_code.awaits_copies() {
            let turn = self.last_details_turn.saturating_add(DETAILS_TURN_NS);
            state.details_due =
                turn.clamp(state.details_due, log.time.saturating_add(MAX_DETAILS_WAIT_NS));
            self.last_details_turn = state.details_due;
        }
        if let Some(details) = self.system.details(pid, &state.process.name) {
            state.set_details(details, log);
        }
    }

    fn known_process(&mut self, pid: u32, log: &mut EventLog<'_>) -> &mut ProcessState {
        if !self.tasks.processes.contains_key(&pid) {
            self.read_process(pid, log);
        }
        self.tasks.add(unknown_process(pid))
    }

    /// Adds the thread and its process, unless they are known.
    pub fn meet_thread(&mut self, pid: u32, tid: u32, log: &mut EventLog<'_>) {
        if self.tasks.living(pid, tid).is_some() {
            return;
        }
        let name = self.system.thread_name(pid, tid);
        let state = self.known_process(pid, log);
        if !state.threads.contains_key(&tid) {
            let name = name.unwrap_or_else(|| state.process.name.clone());
            state.set_thread(tid, name, Change::Described, log);
        }
    }

    pub fn read_process(&mut self, pid: u32, log: &mut EventLog<'_>) {
        let Some(snapshot) = self.system.process(pid) else { return };
        let process =
            Process { pid, parent: snapshot.parent, name: snapshot.name, ..Process::default() };
        let state = self.tasks.add(process);
        (state.details_due, state.changed_at) = (0, log.time);
        self.update_details(pid, log);
        let reader = snapshot.threads.first().map_or(pid, |thread| thread.0);
        let Some(state) = self.tasks.processes.get_mut(&pid) else { return };
        for (tid, name) in snapshot.threads {
            let name = if tid == pid && state.process.name.contains(&name) {
                state.process.name.clone()
            } else {
                name
            };
            state.set_thread(tid, name, Change::Described, log);
        }
        let had_generated_code = state.jit.has_generated_code;
        for mmap in neighbours_of_memory(&snapshot.mappings) {
            let region = self.region(pid, mmap, u64::MAX);
            let Some(state) = self.tasks.processes.get_mut(&pid) else { return };
            state.file_code.add(&region, mmap.is_data);
        }
        for mmap in &snapshot.mappings {
            self.map((pid, reader), mmap, u64::MAX, log);
        }
        if !had_generated_code
            && self.tasks.processes.get(&pid).is_some_and(|it| it.jit.has_generated_code)
        {
            self.inherit_perf_maps(pid, log);
        }
    }
}

/// Whether a perf map is worth seeking for the sake of `mmap`, which shows `module`.
fn may_have_generated_code(module: &Module, mmap: &Mmap<'_>) -> bool {
    // The kernel's own code, such as `[vsyscall]`, is foreign too.
    let is_foreign_file = module.is_foreign() && !mmap.path.starts_with(b"[");
    !mmap.is_data && (module.is_generated() || is_foreign_file || mmap.is_writable)
}

/// A process announces a jitdump or a marker file by mapping it: as code or, on Android, as data.
fn jit_file_kind(state: &ProcessState, tid: u32, mmap: &Mmap<'_>) -> Option<JitFileKind> {
    let path = mmap.plain_path();
    let name = str::from_utf8(path.rsplit(|&byte| byte == b'/').next()?).ok()?;
    if name.starts_with("jit-") && name.ends_with(".dump") {
        return Some(JitFileKind::Jitdump);
    }
    // `marker-PID-TID.txt` names its thread. Any other belongs to the thread that maps it.
    let ids = name.strip_prefix("marker-")?.strip_suffix(".txt")?;
    let named = ids.split('-').nth(1).and_then(|tid| state.threads.get(&tid.parse().ok()?));
    Some(JitFileKind::Markers(named.or_else(|| state.threads.get(&tid))?.clone()))
}
