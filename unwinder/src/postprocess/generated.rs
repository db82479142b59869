//! The generated code of all processes.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use ringtap_proto::Event;

use crate::address_space::Region;
use crate::generated_code::GeneratedCode;
use crate::runtime::ProcessMemory;
use crate::system::Inspector;

pub struct GeneratedCodeTable {
    by_pid: HashMap<u32, GeneratedCode>,
    /// That of programs which have ended, for as long as their samples wait. Oldest first.
    ended: VecDeque<(u32, GeneratedCode)>,
    inspector: Option<Arc<dyn Inspector>>,
    /// The name of each language runtime that a process has loaded.
    pub runtimes: Vec<&'static str>,
}

impl GeneratedCodeTable {
    pub fn new(inspector: Option<Arc<dyn Inspector>>) -> Self {
        let (by_pid, ended, runtimes) = Default::default();
        Self { by_pid, ended, inspector, runtimes }
    }

    pub fn get(&mut self, pid: u32) -> Option<&mut GeneratedCode> {
        self.by_pid.get_mut(&pid)
    }

    pub fn get_or_add(&mut self, pid: u32) -> &mut GeneratedCode {
        self.by_pid.entry(pid).or_insert_with(|| GeneratedCode::new(pid))
    }

    /// That of the oldest program of the process that has not been forgotten.
    pub fn oldest(&mut self, pid: u32) -> Option<&mut GeneratedCode> {
        let ended = self.ended.iter_mut().find(|it| it.0 == pid).map(|it| &mut it.1);
        ended.or(self.by_pid.get_mut(&pid))
    }

    /// Gives the process `pid` the functions that its `parent` has at `time`.
    pub fn inherit(&mut self, pid: u32, parent: u32, time: u64) {
        if let Some(functions) = self.get(parent).map(|code| code.jit.functions_at(time)) {
            self.get_or_add(pid).jit.inherit(functions);
        }
    }

    /// That which may name a stack of the process, brought to the `time` of the stack. A perf map or a
    /// jitdump can also name code in files, so the stack need not have any that `is_generated`.
    pub fn for_stack(
        &mut self,
        pid: u32,
        time: u64,
        is_generated: bool,
    ) -> Option<&mut GeneratedCode> {
        let code = if is_generated { self.get_or_add(pid) } else { self.get(pid)? };
        code.jit.advance(time);
        if !is_generated && code.jit.is_empty() {
            return None;
        }
        code.advance(time);
        Some(code)
    }

    /// Begins to follow the runtime whose `library` the process has loaded.
    pub fn attach_runtime(&mut self, pid: u32, library: Region) {
        let Some(runtime) = library.runtime.map(|it| it.runtime) else { return };
        if !self.runtimes.contains(&runtime.name()) {
            self.runtimes.push(runtime.name());
        }
        let Some(inspector) = self.inspector.clone() else { return };
        let code = self.get_or_add(pid);
        code.runtime = Some(runtime.attach(library, ProcessMemory { pid, inspector }));
        code.kind = Some(runtime);
    }

    /// Notes that the process has exited or runs another program. If it had generated code, this gives
    /// the last events from its files, and [`Self::forget_oldest_ended`] must follow.
    pub fn end_program(&mut self, pid: u32, time: u64) -> Option<Vec<Event>> {
        let mut code = self.by_pid.remove(&pid)?;
        let events = code.jit.poll(time, true);
        self.ended.push_back((pid, code));
        Some(events)
    }

    pub fn forget_oldest_ended(&mut self) {
        self.ended.pop_front();
    }

    /// See [`RuntimeProcess::forget_unused`](crate::runtime::RuntimeProcess::forget_unused).
    pub fn forget_unused(&mut self, since: u64) {
        let runtimes = self.by_pid.values_mut().filter_map(|code| code.runtime.as_mut());
        runtimes.for_each(|runtime| runtime.forget_unused(since));
    }

    /// The events from all that the processes have written since the last call.
    pub fn poll(&mut self, time: u64, is_last: bool) -> impl Iterator<Item = Event> {
        self.by_pid.values_mut().flat_map(move |code| code.jit.poll(time, is_last))
    }
}
