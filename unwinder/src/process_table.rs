//! Keeping the [`Tasks`] and their mappings in step with records and, where those leave a gap,
//! with the system.

use std::ops::RangeInclusive;
use std::sync::Arc;

use ringtap_proto::record::{Body, Mmap, Record};
use ringtap_proto::{ArtPart, Change, Process};

use crate::address_space::Region;
use crate::batch::Item;
use crate::image::{Code, Content, Images, Section, SymbolPaths};
use crate::jit::Note;
use crate::system::System;
use crate::tasks::{Log, ProcessState, Tasks};

/// No record tells of a new user, control group or command line, so a running process is asked: soon
/// after a change, when zygote's children get theirs, and then ever less often.
const DETAILS_INTERVAL_NS: RangeInclusive<u64> = 20_000_000..=1_000_000_000;

const INHERITED_FOR_NS: u64 = 3_000_000;

/// How much generated code is copied from one mapping, and from one process.
const MAX_CODE_COPY: u64 = 1 << 20;
const MAX_CODE_COPIES: u64 = 8 << 20;

pub struct ProcessTable<S> {
    system: S,
    pub tasks: Tasks,
    images: Images,
    /// Processes that have a new program or name, and whose details have not been read since.
    changed: Vec<u32>,
    /// How many processes there were after the last search for dead ones.
    survivors: usize,
}

/// A process of which nothing has been learnt.
pub fn unknown_process(pid: u32) -> Process {
    Process { pid, name: "[unknown]".to_owned(), ..Process::default() }
}

impl<S: System> ProcessTable<S> {
    pub fn new(system: S, symbol_paths: Arc<SymbolPaths>) -> Self {
        let (tasks, changed, survivors) = Default::default();
        Self { system, tasks, images: Images::new(symbol_paths), changed, survivors }
    }

    pub fn apply(&mut self, record: &Record<'_>, log: &mut Log<'_>) {
        let Record { pid, tid, time, .. } = *record;
        match record.body {
            Body::Mmap(ref mmap) => {
                self.known_process(pid, log);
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
                if let Some(parent) = self.tasks.processes.get(&parent_pid).filter(|_| pid == tid) {
                    let (has_code, libart) =
                        (parent.generated.has_code, parent.generated.libart.clone());
                    libart.into_iter().for_each(|libart| self.follow_art(pid, libart, log));
                    if has_code {
                        self.follow_perf_map(pid, log);
                    }
                }
            }
            Body::Exit => return self.tasks.exit(pid, tid, log),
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

    fn map(&mut self, (pid, tid): (u32, u32), mmap: &Mmap<'_>, time: u64, log: &mut Log<'_>) {
        let note =
            self.tasks.processes.get(&pid).and_then(|state| announced_note(state, tid, mmap));
        if mmap.is_data && note.is_none() {
            return;
        }
        let lineage = self.tasks.lineage(pid);
        let Some(state) = self.tasks.processes.get_mut(&pid) else { return };
        if let Some(note) = note {
            if !state.generated.followed.contains(&mmap.inode)
                && let Some(file) = self.system.follow_file(mmap, &lineage)
            {
                state.generated.followed.push(mmap.inode);
                if matches!(note, Note::Dump) {
                    let confirmed = state.generated.dump.get_or_insert_default().clone();
                    log.batch.items.push(Item::Dump { pid, confirmed });
                }
                log.batch.items.push(Item::Note { pid, note, file });
            }
            return;
        }
        let mut region = self.images.get(mmap, self.system.find_file(mmap, time, &lineage));
        // Such code cannot change without a new record. Its instructions can then show the way out of
        // functions that have neither a table nor a frame pointer, such as Python's trampolines.
        let size = mmap.end.saturating_sub(mmap.start);
        let is_fixed = region.code.is_generated() && mmap.inode == 0 && !mmap.is_writable;
        if is_fixed && size <= MAX_CODE_COPY && state.generated.copied < MAX_CODE_COPIES {
            state.generated.copied += size;
            let copy = self
                .system
                .read_memory(tid, mmap)
                .map(|data| Section { address: mmap.start, data });
            region = Arc::new(Code::new(region.code.image.path.clone(), Content::Generated(copy)))
                .region(mmap);
        }
        state.space.insert(region.clone());
        if region.code.is_generated() {
            self.follow_perf_map(pid, log);
        } else if region.code.art_part == Some(ArtPart::Runtime) {
            self.follow_art(pid, region, log);
        }
    }

    fn follow_art(&mut self, pid: u32, libart: Region, log: &mut Log<'_>) {
        if let Some(state) =
            self.tasks.processes.get_mut(&pid).filter(|it| it.generated.libart.is_none())
        {
            state.generated.libart = Some(libart.clone());
            log.batch.items.push(Item::Art { pid, libart });
        }
    }

    fn follow_perf_map(&mut self, pid: u32, log: &mut Log<'_>) {
        if let Some(state) = self.tasks.processes.get_mut(&pid).filter(|it| !it.generated.has_code)
        {
            state.generated.has_code = true;
            log.batch.items.extend(self.system.perf_map(pid).map(|file| Item::Note {
                pid,
                note: Note::PerfMap,
                file,
            }));
        }
    }

    pub fn update_details(&mut self, pid: u32, log: &mut Log<'_>) {
        let Some(state) =
            self.tasks.processes.get_mut(&pid).filter(|it| it.details_due <= log.time)
        else {
            return;
        };
        let (shortest, longest) = DETAILS_INTERVAL_NS.into_inner();
        state.details_due = log
            .time
            .saturating_add(log.time.saturating_sub(state.changed_at).clamp(shortest, longest));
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
        for mmap in &snapshot.mappings {
            self.map((pid, reader), mmap, u64::MAX, log);
        }
    }
}

/// A process announces a jitdump or a marker file by mapping it: as code or, on Android, as data.
pub fn announced_note(state: &ProcessState, tid: u32, mmap: &Mmap<'_>) -> Option<Note> {
    let path = mmap.plain_path();
    let name = str::from_utf8(path.rsplit(|&byte| byte == b'/').next()?).ok()?;
    if name.starts_with("jit-") && name.ends_with(".dump") {
        return Some(Note::Dump);
    }
    // `marker-PID-TID.txt` names its thread. Any other belongs to the thread that maps it.
    let ids = name.strip_prefix("marker-")?.strip_suffix(".txt")?;
    let named = ids.split('-').nth(1).and_then(|tid| state.threads.get(&tid.parse().ok()?));
    Some(Note::Markers(named.or_else(|| state.threads.get(&tid))?.clone()))
}
