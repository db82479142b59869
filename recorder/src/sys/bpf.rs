//! The few commands of `bpf(2)` that we use. Each takes the leading fields of `union bpf_attr`.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nix::errno::Errno;

const MAP_CREATE: i32 = 0;
const MAP_LOOKUP_ELEM: i32 = 1;
const MAP_UPDATE_ELEM: i32 = 2;
const PROG_LOAD: i32 = 5;
const PROG_RUN: i32 = 10;
const MAP_FREEZE: i32 = 22;

/// # Safety
/// Each address in `fields` must be valid for what `command` does with it.
unsafe fn bpf(command: i32, fields: &mut [u64]) -> nix::Result<i32> {
    // SAFETY: the kernel reads and writes at most the given size, and the caller answers for the rest.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_bpf, command, fields.as_mut_ptr(), size_of_val(fields))
    })
    .map(|it| it as i32)
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

pub(super) fn create_map(
    kind: u32,
    [key_size, value_size]: [u32; 2],
    entries: usize,
    flags: u32,
) -> nix::Result<OwnedFd> {
    let mut fields = [pair(kind, key_size), pair(value_size, entries as u32), flags.into()];
    // SAFETY: the fields hold no address, and the descriptor is new.
    Ok(unsafe { OwnedFd::from_raw_fd(bpf(MAP_CREATE, &mut fields)?) })
}

/// A map of one value, which programs address directly.
pub struct Cell {
    pub fd: OwnedFd,
    size: usize,
}

impl Cell {
    fn create(size: usize, flags: u32) -> nix::Result<Self> {
        const ARRAY: u32 = 2;
        Ok(Self { fd: create_map(ARRAY, [4, size as u32], 1, flags)?, size })
    }

    pub fn zeroed(size: usize) -> nix::Result<Self> {
        Self::create(size, 0)
    }

    pub fn constant(value: &[u8]) -> nix::Result<Self> {
        const READ_ONLY_FOR_PROGRAMS: u32 = 1 << 7;
        let cell = Self::create(value.len(), READ_ONLY_FOR_PROGRAMS)?;
        cell.set(value)?;
        // SAFETY: the fields hold no address.
        unsafe { bpf(MAP_FREEZE, &mut [cell.fd.as_raw_fd() as u64]) }.map(|_| cell)
    }

    pub fn set(&self, value: &[u8]) -> nix::Result<()> {
        let (fd, key, value) =
            (self.fd.as_raw_fd() as u64, 0u32, value.get(..self.size).ok_or(Errno::EINVAL)?);
        // SAFETY: the key and the value have the sizes that the map was made with.
        unsafe { bpf(MAP_UPDATE_ELEM, &mut [fd, &raw const key as u64, value.as_ptr() as u64, 0]) }
            .map(drop)
    }

    pub fn get(&self) -> nix::Result<Vec<u8>> {
        let (key, mut value) = (0u32, vec![0; self.size]);
        // SAFETY: the key and the value have the sizes that the map was made with.
        unsafe {
            bpf(
                MAP_LOOKUP_ELEM,
                &mut [
                    self.fd.as_raw_fd() as u64,
                    &raw const key as u64,
                    value.as_mut_ptr() as u64,
                    0,
                ],
            )
        }?;
        Ok(value)
    }
}

/// A program that the kernel has verified.
pub struct Program(pub OwnedFd);

impl Program {
    pub fn load(kind: u32, flags: u32, instructions: &[u64]) -> nix::Result<Self> {
        // The kernel lends most helpers only to programs whose licence is compatible with its own.
        let (code, licence) = (instructions.as_ptr() as u64, c"Dual MIT/GPL".as_ptr() as u64);
        let mut fields =
            [pair(kind, instructions.len() as u32), code, licence, 0, 0, pair(0, flags)];
        // SAFETY: the kernel reads the instructions and the string, and the descriptor is new.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(bpf(PROG_LOAD, &mut fields)?) }))
    }

    /// Runs the program once, with `context` behind its first argument.
    pub fn run(&self, mut context: u64) -> nix::Result<()> {
        let mut fields = [
            self.0.as_raw_fd() as u64,
            0,
            0,
            0,
            0,
            size_of_val(&context) as u64,
            &raw mut context as u64,
        ];
        // SAFETY: the kernel reads and writes the context, within the size that is given.
        unsafe { bpf(PROG_RUN, &mut fields) }.map(drop)
    }
}
