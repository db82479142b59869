//! Turns samples into records, with the records that describe their threads and mappings.

use foldhash::{HashMap, HashSet};

use super::dsos::DsoTable;
use super::mappings::Mappings;
use super::record_encoder::RecordEncoder;
use crate::record::kind;
use crate::{Change, ImageKind, Sample, Shared, Thread};

/// The cgroup table is cleared at this size. A cgroup that is seen again then gets a new id.
const MAX_CGROUPS: usize = 10_000;
const MAX_DESCRIBED_STACKS: usize = 28_000;

/// A sequence of records, and what a reader knows once it has read them.
#[derive(Default)]
pub struct RecordStream {
    pub records: RecordEncoder,
    processes: HashMap<u32, WrittenProcess>,
    kernel: Mappings,
    /// The stacks whose symbols and mappings have already been written, by pid and stack id. It is
    /// cleared whenever a mapping changes.
    described_stacks: HashSet<(u32, u64)>,
    cgroups: HashMap<String, u64>,
    last_cgroup: u64,
}

/// The threads and mappings that the records so far have given to one process. Readers disagree on
/// what a child inherits, so each process gets all of its own records.
#[derive(Default)]
struct WrittenProcess {
    threads: HashMap<u32, Shared<Thread>>,
    mappings: Mappings,
}

impl RecordStream {
    fn describe_thread(&mut self, thread: &Shared<Thread>, time: u64, exec: bool) {
        let process = self.processes.entry(thread.process.pid).or_default();
        if process.threads.is_empty() && !thread.is_leader() {
            // Readers take a process's name from its main thread, so that needs a COMM record too.
            let process = thread.process.clone();
            let leader = Thread { tid: process.pid, name: process.name.clone(), process };
            self.records.comm(&leader, time, false);
        }
        if process.threads.get(&thread.tid).is_none_or(|known| known.name != thread.name) {
            process.threads.insert(thread.tid, thread.clone());
            self.records.comm(thread, time, exec);
        }
    }

    pub fn change(&mut self, thread: &Shared<Thread>, time: u64, change: Change) {
        let pid = thread.process.pid;
        let was_described = match change {
            Change::Described => true,
            _ if thread.is_leader() => {
                self.described_stacks = HashSet::default();
                self.processes.remove(&pid).is_some()
            }
            _ => {
                self.processes.get_mut(&pid).and_then(|it| it.threads.remove(&thread.tid)).is_some()
            }
        };
        match change {
            Change::Exited if was_described => return self.records.task(kind::EXIT, thread, time),
            Change::Exited => return,
            Change::Started => self.records.task(kind::FORK, thread, time),
            Change::Described | Change::Executed => {}
        }
        self.describe_thread(thread, time, change == Change::Executed);
    }

    fn cgroup_id(&mut self, path: &str) -> u64 {
        if path.is_empty() {
            return 0;
        } else if let Some(&id) = self.cgroups.get(path) {
            return id;
        } else if self.cgroups.len() >= MAX_CGROUPS {
            self.cgroups.clear();
        }
        self.last_cgroup += 1;
        self.records.cgroup(self.last_cgroup, path);
        self.cgroups.insert(path.to_owned(), self.last_cgroup);
        self.last_cgroup
    }

    pub fn sample(&mut self, sample: &Sample, dsos: &mut DsoTable) {
        let Sample { thread, stack, time, .. } = sample;
        self.describe_thread(thread, *time, false);
        let key = (thread.process.pid, stack.id());
        // An off-CPU interval may start earlier than the MMAP records that were written for its
        // stack.
        if sample.off_cpu.is_some() || !self.described_stacks.contains(&key) {
            if self.describe_stack(sample, dsos)
                || self.described_stacks.len() >= MAX_DESCRIBED_STACKS
            {
                self.described_stacks = HashSet::default();
            }
            self.described_stacks.insert(key);
        }
        let cgroup = self.cgroup_id(&thread.process.cgroup);
        self.records.sample(sample, cgroup);
    }

    /// Writes the mappings that the sample's stack needs, and collects its functions. Returns
    /// whether a mapping was written.
    fn describe_stack(
        &mut self,
        Sample { thread, stack, time, .. }: &Sample,
        dsos: &mut DsoTable,
    ) -> bool {
        let mut has_mapped = false;
        let user = &mut self.processes.entry(thread.process.pid).or_default().mappings;
        let mut previous = 0;
        for frame in &stack.frames {
            let Some(mapping) = &frame.mapping else { continue };
            if std::mem::replace(&mut previous, mapping.id()) != mapping.id() {
                let is_new = match mapping.image.kind {
                    // Perfetto stops at a second mapping of the kernel.
                    ImageKind::Kernel => {
                        !self.kernel.has_equal(mapping) && self.kernel.insert(mapping, 0)
                    }
                    _ => user.insert(mapping, *time),
                };
                if is_new {
                    has_mapped = true;
                    let file = dsos.file(mapping, frame.function.as_deref());
                    self.records.mmap(thread, *time, mapping, &file.name);
                }
            }
            dsos.add_once(frame);
        }
        has_mapped
    }
}
