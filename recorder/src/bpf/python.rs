//! Loading the [programs](super::copy_program::python) that read CPython's frames, and decoding
//! their records.

use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno;
use ringtap_unwinder::cpython::{
    ChainFrame, Code, CodeCache, CodeCopy, FrameChain, FrameKind, Interpreter, Layout,
};

use super::copy_program::python::{self as program, *};
use super::copy_program::{Maps, Offsets};
use super::deep_copy::BPF_PROG_TYPE_PERF_EVENT;
use crate::processes;
use crate::sys::bpf::{Global, Program, ProgramArray, Table, per_cpu_buffer};

/// How many programs can be followed at once. All that one has forked count as one with it.
const MAX_PROGRAMS: u32 = 4096;

/// What the kernel knows a running program by: where its stack starts, and where its code ends.
pub type ProgramKey = [u64; 2];

pub struct PythonPrograms {
    processes: Table,
    chain: OwnedFd,
    code: OwnedFd,
    described: Global,
    hints: Global,
    /// Those that have programs, by their numbers.
    layouts: Vec<Layout>,
    codes: CodeCache,
}

fn install(programs: &ProgramArray, index: u32, instructions: &[u64]) -> nix::Result<()> {
    programs.set(index, &Program::load(BPF_PROG_TYPE_PERF_EVENT, 0, instructions)?)
}

fn word(record: &[u8], offset: i16) -> Option<u64> {
    Some(u64::from_ne_bytes(*record.get(offset as usize..)?.first_chunk()?))
}

impl PythonPrograms {
    pub fn load(maps: &Maps<'_>, offsets: &Offsets, programs: &ProgramArray) -> nix::Result<Self> {
        let python = Self {
            processes: Table::new(MAX_PROGRAMS)?,
            chain: per_cpu_buffer(LARGEST_RECORD as u32)?,
            code: per_cpu_buffer(CODE_SIZE as u32)?,
            described: Global::zeroed(DESCRIBED_SIZE)?,
            hints: Global::zeroed(HINTS_SIZE)?,
            layouts: Vec::new(),
            codes: CodeCache::default(),
        };
        install(programs, FIRST_PROGRAM, &program::find_process(maps, &python.maps(), offsets))?;
        Ok(python)
    }

    fn maps(&self) -> PythonMaps<'_> {
        PythonMaps {
            processes: self.processes.as_fd(),
            chain: self.chain.as_fd(),
            code: self.code.as_fd(),
            described: self.described.as_fd(),
            hints: self.hints.as_fd(),
        }
    }

    pub fn follow(
        &mut self,
        key: ProgramKey,
        Interpreter { layout, first_link }: &Interpreter,
        maps: &Maps<'_>,
        programs: &ProgramArray,
    ) -> nix::Result<()> {
        let known = self.layouts.iter().position(|it| it == layout);
        let number = known.unwrap_or(self.layouts.len()) as u32;
        if number >= MAX_LAYOUTS {
            return Err(Errno::E2BIG);
        } else if known.is_none() {
            let [search, walk] = program_indexes(number);
            install(programs, search, &program::search(maps, &self.maps(), layout, number))?;
            install(programs, walk, &program::walk(maps, &self.maps(), layout, number))?;
            self.layouts.push(*layout);
        }
        self.processes.insert(key, [*first_link, number.into()])
    }

    pub fn forget(&self, key: ProgramKey) {
        let _ = self.processes.remove(key); // it fails only if it was never followed
    }

    fn layout(&self, record: &[u8]) -> Option<Layout> {
        self.layouts.get(word(record, RECORD_LAYOUT)? as usize).copied()
    }

    /// Takes a [`CODE_RECORD`].
    pub fn add_code(&mut self, record: &[u8]) {
        let parse = || {
            let part = |start: i16, end: i16| record.get(start as usize..end as usize);
            let copy = CodeCopy {
                address: word(record, CODE_ADDRESS)?,
                object: part(CODE_OBJECT, CODE_NAME)?,
                name: part(CODE_NAME, CODE_FILE)?,
                file: part(CODE_FILE, CODE_LINES)?,
                lines: record.get(CODE_LINES as usize..)?,
            };
            Some((word(record, CODE_ID)?, Code::parse(&self.layout(record)?, &copy)?))
        };
        // What is still in use must be described again, before the cache drops it.
        if parse().is_some_and(|(id, code)| self.codes.insert(id, code)) {
            let _ = self.described.set(&vec![0; DESCRIBED_SIZE]);
        }
    }

    /// Decodes a [`CHAIN_RECORD`] of the thread `tid`.
    pub fn chain(&self, tid: u32, record: &[u8]) -> Option<FrameChain> {
        let layout = self.layout(record)?;
        let frames = record.get(CHAIN_FRAMES as usize..)?.chunks_exact(FRAME_SIZE as usize);
        let frames = frames.map(|frame| {
            let instruction = word(frame, 16)?;
            let kind = match word(frame, 8)? {
                0 if layout.frame_owner.is_some() => Some(FrameKind::Entry),
                id if id & 1 == 1 => self.codes.get(id).map(|code| code.frame(instruction)),
                // What is not resident has not been touched for long, so it is not about to be
                // freed. Reading it brings it in, and the program can describe it the next time.
                address => {
                    let mut read = |address, size| processes::read_all(tid, address, size);
                    Code::read(&layout, address, &mut read).map(|code| code.frame(instruction))
                }
            };
            Some(ChainFrame {
                address: word(frame, 0)?,
                kind: kind.unwrap_or(FrameKind::Unreadable),
            })
        });
        Some(FrameChain {
            layout,
            cframe: word(record, CHAIN_CFRAME)?,
            frames: frames.collect::<Option<_>>()?,
            is_complete: word(record, CHAIN_NEXT)? == 0,
            stack: None,
        })
    }
}
