//! The frames of threads that were asleep already when sampling began. While a thread sleeps, its
//! frames stay as they are, so it need not be stopped.

use ringtap_unwinder::BlockedThread;
use ringtap_unwinder::cpython::{CodeCache, FrameChain, Interpreter, ThreadState};

use super::reader::memory_of;
use crate::processes;

#[derive(Default)]
pub struct Sleepers {
    /// The last process that was asked about.
    pid: u32,
    /// The address of each of its thread states, after one on that thread's stack. A sleeper's thread
    /// pointer cannot be had, so its state is found by that.
    states: Vec<(u64, u64)>,
    codes: CodeCache,
}

impl Sleepers {
    pub fn frames(
        &mut self,
        (pid, tid): (u32, u32),
        interpreter: &Interpreter,
        thread: &BlockedThread,
    ) -> Option<FrameChain> {
        if std::mem::replace(&mut self.pid, pid) != pid {
            let read = &mut memory_of(tid);
            let states = interpreter.thread_states(read);
            let place = |state: &ThreadState| {
                let chain = interpreter.chain(pid, state, &mut self.codes, read);
                Some((chain.address_on_stack()?, state.address))
            };
            self.states = states.iter().filter_map(place).collect();
        }
        let is_on_stack =
            |address: u64| address.wrapping_sub(thread.sp) < thread.stack.len() as u64;
        let &(_, address) = self.states.iter().filter(|it| is_on_stack(it.0)).min()?;
        let read = &mut memory_of(tid);
        let state = interpreter.thread_state(address, read)?;
        let chain = interpreter.chain(pid, &state, &mut self.codes, read);
        let after = processes::blocked_thread(pid, tid)?;
        // The copy may reach into other memory, which changes.
        let used = (chain.address_on_stack().filter(|&it| is_on_stack(it))? - thread.sp) as usize;
        let has_slept_on =
            after.sp == thread.sp && after.stack.get(..used) == thread.stack.get(..used);
        has_slept_on.then_some(chain)
    }
}
