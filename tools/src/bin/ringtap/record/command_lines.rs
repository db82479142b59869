//! The command lines that tell a file's processes apart.
//!
//! Arguments may hold secrets, so a process whose name is enough gets none.

use std::collections::{HashMap, HashSet};

use ringtap_proto::{Process, SideRecord};

/// The bytes that are kept of each.
const MAX_SIZE: u64 = 200;
/// Later processes of a file get none.
const MAX_PROCESSES: usize = 2000;

#[derive(Default)]
pub struct CommandLines {
    by_name: HashMap<String, Namesakes>,
    processes: usize,
}

#[derive(Default)]
struct Namesakes {
    pids: HashSet<u32>,
    /// The first is read at once, because its process may have exited when a second appears.
    unwritten: Vec<SideRecord>,
}

impl CommandLines {
    /// Takes the process of each sample, and returns the records that are due.
    pub fn add(&mut self, Process { pid, name, .. }: &Process) -> Vec<SideRecord> {
        if self.processes >= MAX_PROCESSES
            || self.by_name.get(name).is_some_and(|it| it.pids.contains(pid))
        {
            return Vec::new();
        }
        self.processes += 1;
        let Namesakes { pids, unwritten } = self.by_name.entry(name.clone()).or_default();
        pids.insert(*pid);
        let text = ringtap_recorder::command_line(*pid, name, MAX_SIZE);
        unwritten.extend(text.map(|text| SideRecord::CommandLine {
            pid: *pid,
            name: name.clone(),
            text,
        }));
        if pids.len() > 1 { std::mem::take(unwritten) } else { Vec::new() }
    }
}
