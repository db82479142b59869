//! Reading the frames of a thread that does not run. The recorder's BPF program takes the same steps.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use ringtap_proto::Arch;

use super::chain::{ChainFrame, FrameChain, FrameKind, MAX_FRAMES};
use super::code::{Code, CodeCache};
use super::layout::{Layout, word};
use super::library::Interpreter;

/// How many interpreters and thread states are looked at.
const MAX_STATES: usize = 4096;

/// Gives so many bytes at an address of the process, or nothing.
pub type ReadMemory<'a> = dyn FnMut(u64, usize) -> Option<Vec<u8>> + 'a;

/// A `PyThreadState`.
#[derive(Clone, Copy)]
pub struct ThreadState {
    /// Where it is.
    pub address: u64,
    next: u64,
    /// `pthread_self()`
    id: u64,
    cframe: u64,
    frame: u64,
}

impl ThreadState {
    /// How far a thread's `pthread_self()` is below its thread pointer at most. On arm64, that is the
    /// size of the C library's structure, and another thread's structure is further away.
    pub const fn max_id_distance(arch: Arch) -> u16 {
        if matches!(arch, Arch::X86_64) { 0 } else { 4095 }
    }

    /// Whether it is that of the thread with this thread pointer, and has frames. A thread may have
    /// other states without any: in other interpreters, and for the threads that it is starting.
    pub fn is_running_on(&self, arch: Arch, thread_pointer: u64) -> bool {
        self.frame != 0
            && thread_pointer.wrapping_sub(self.id) <= Self::max_id_distance(arch).into()
    }
}

fn pointer(read: &mut ReadMemory<'_>, base: u64, offset: u16) -> Option<u64> {
    word(&read(base.checked_add(offset.into())?, 8)?, 0)
}

impl Interpreter {
    /// The thread states of all its interpreters.
    pub fn thread_states(&self, read: &mut ReadMemory<'_>) -> Vec<ThreadState> {
        let (mut states, mut next) = (Vec::new(), 0);
        let mut interpreter = pointer(read, self.first_link, 0).unwrap_or(0);
        for _ in 0..MAX_STATES {
            if let Some(state) = self.thread_state(next, read) {
                next = state.next;
                states.push(state);
            } else if interpreter != 0 {
                next = pointer(read, interpreter, self.layout.interpreter_threads).unwrap_or(0);
                interpreter = pointer(read, interpreter, self.layout.interpreter_next).unwrap_or(0);
            } else {
                break;
            }
        }
        states
    }

    /// The one at `address`.
    pub fn thread_state(&self, address: u64, read: &mut ReadMemory<'_>) -> Option<ThreadState> {
        let layout = &self.layout;
        let state = read(Some(address).filter(|&it| it != 0)?, layout.thread_size().into())?;
        let cframe = layout.thread_cframe.map_or(Some(0), |it| word(&state, it))?;
        let frame = match layout.cframe_frame {
            Some(offset) => pointer(read, cframe, offset).unwrap_or(0),
            None => word(&state, layout.thread_frame?)?,
        };
        let (next, id) = (word(&state, layout.thread_next)?, word(&state, layout.thread_id)?);
        Some(ThreadState { address, next, id, cframe, frame })
    }

    /// The frames of a thread of the process `pid`.
    pub fn chain(
        &self,
        pid: u32,
        state: &ThreadState,
        codes: &mut CodeCache,
        read: &mut ReadMemory<'_>,
    ) -> FrameChain {
        let chain = self.chain_from(state.frame, pid, state.cframe, codes, read);
        // A `_PyCFrame` is linked in just before it gets its frame. Until then, the last one's count.
        let outer = self.layout.cframe_previous.zip(self.layout.cframe_frame).and_then(
            |(previous, frame)| {
                let cframe = pointer(read, state.cframe, previous)?;
                pointer(read, cframe, frame).filter(|&it| it != 0)
            },
        );
        match outer.filter(|&outer| chain.frames.iter().all(|it| it.address != outer)) {
            Some(outer) if chain.frames.len() < MAX_FRAMES => {
                self.chain_from(outer, pid, state.cframe, codes, read)
            }
            _ => chain,
        }
    }

    fn chain_from(
        &self,
        mut address: u64,
        pid: u32,
        cframe: u64,
        codes: &mut CodeCache,
        read: &mut ReadMemory<'_>,
    ) -> FrameChain {
        let (layout, mut frames) = (self.layout, Vec::new());
        while address != 0
            && frames.len() < MAX_FRAMES
            && let Some(frame) = read(address, layout.frame_size().into())
        {
            let kind = self.frame(pid, &frame, codes, read).unwrap_or(FrameKind::Unreadable);
            frames.push(ChainFrame { address, kind });
            address = word(&frame, layout.frame_previous).unwrap_or(0);
        }
        FrameChain { layout, cframe, frames, is_complete: address == 0, stack: None }
    }

    fn frame(
        &self,
        pid: u32,
        frame: &[u8],
        codes: &mut CodeCache,
        read: &mut ReadMemory<'_>,
    ) -> Option<FrameKind> {
        let layout = &self.layout;
        let owner = layout.frame_owner.and_then(|it| frame.get(usize::from(it)));
        if owner.is_some_and(|&it| it >= Layout::ENTRY_OWNER) {
            return Some(FrameKind::Entry);
        }
        let address = word(frame, layout.frame_code)? & !7;
        let object = read(address, layout.code_size().into())?;
        let mut identity: Vec<_> = layout.code_identity().map(|it| word(&object, it)).collect();
        if layout.code_version.is_none() {
            identity.push(pointer(read, word(&object, layout.code_name)?, Layout::STRING_HASH));
        }
        let id = FixedState::default().hash_one((pid, address, identity));
        if codes.get(id).is_none() {
            codes.insert(id, Code::read(layout, address, read)?);
        }
        Some(codes.get(id)?.frame(word(frame, layout.frame_instruction)?))
    }
}
