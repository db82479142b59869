//! The few commands of `bpf(2)` that we use. Each passes the leading fields of `union bpf_attr`, as
//! 64-bit words.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;

const BPF_MAP_CREATE: i32 = 0;
const BPF_MAP_LOOKUP_ELEM: i32 = 1;
const BPF_MAP_UPDATE_ELEM: i32 = 2;
const BPF_MAP_DELETE_ELEM: i32 = 3;
const BPF_PROG_LOAD: i32 = 5;
const BPF_PROG_RUN: i32 = 10;
const BPF_MAP_FREEZE: i32 = 22;

const BPF_MAP_TYPE_HASH: u32 = 1;
const BPF_MAP_TYPE_ARRAY: u32 = 2;
const BPF_MAP_TYPE_PROG_ARRAY: u32 = 3;
const BPF_MAP_TYPE_PERCPU_ARRAY: u32 = 6;
const BPF_F_RDONLY_PROG: u32 = 1 << 7;

/// # Safety
/// Each address in `attr` must be valid for what `command` does with it.
unsafe fn bpf(command: i32, attr: &mut [u64]) -> nix::Result<i32> {
    // SAFETY: the kernel accesses `attr` within the given size. The caller answers for its addresses.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, attr.as_mut_ptr(), size_of_val(attr)) };
    Errno::result(result).map(|it| it as i32)
}

/// Two adjacent 32-bit fields, on a little-endian machine.
fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

pub(super) fn create_map(
    map_type: u32,
    key_size: u32,
    value_size: u32,
    max_entries: u32,
    map_flags: u32,
) -> nix::Result<OwnedFd> {
    let mut attr = [pair(map_type, key_size), pair(value_size, max_entries), map_flags.into()];
    // SAFETY: `attr` holds no address. The descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(bpf(BPF_MAP_CREATE, &mut attr)?) })
}

/// A global variable of a program: an array map of one element, which the program addresses directly.
pub struct Global {
    fd: OwnedFd,
    /// The map's `value_size`.
    size: u32,
}

impl Global {
    fn create(size: usize, flags: u32) -> nix::Result<Self> {
        let size = u32::try_from(size).map_err(|_| Errno::E2BIG)?;
        Ok(Self { fd: create_map(BPF_MAP_TYPE_ARRAY, 4, size, 1, flags)?, size })
    }

    pub fn zeroed(size: usize) -> nix::Result<Self> {
        Self::create(size, 0)
    }

    /// A frozen, read-only value. The verifier demands that of a format string.
    pub fn constant(value: &[u8]) -> nix::Result<Self> {
        let global = Self::create(value.len(), BPF_F_RDONLY_PROG)?;
        global.set(value)?;
        // SAFETY: the only field is the descriptor.
        unsafe { bpf(BPF_MAP_FREEZE, &mut [global.fd.as_raw_fd() as u64]) }?;
        Ok(global)
    }

    pub fn set(&self, value: &[u8]) -> nix::Result<()> {
        let (key, value) = (0u32, value.get(..self.size as usize).ok_or(Errno::EINVAL)?);
        // map_fd, key, value, flags
        let mut attr =
            [self.fd.as_raw_fd() as u64, &raw const key as u64, value.as_ptr() as u64, 0];
        // SAFETY: the key and the value have the sizes that the map was made with.
        unsafe { bpf(BPF_MAP_UPDATE_ELEM, &mut attr) }.map(drop)
    }

    pub fn get(&self) -> nix::Result<Vec<u8>> {
        let (key, mut value) = (0u32, vec![0; self.size as usize]);
        // map_fd, key, value, flags
        let mut attr =
            [self.fd.as_raw_fd() as u64, &raw const key as u64, value.as_mut_ptr() as u64, 0];
        // SAFETY: the key and the value have the sizes that the map was made with.
        unsafe { bpf(BPF_MAP_LOOKUP_ELEM, &mut attr) }?;
        Ok(value)
    }
}

impl AsFd for Global {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// A hash table whose keys and values are two words each.
pub struct Table(OwnedFd);

impl Table {
    pub fn new(capacity: u32) -> nix::Result<Self> {
        create_map(BPF_MAP_TYPE_HASH, 16, 16, capacity, 0).map(Self)
    }

    pub fn insert(&self, key: [u64; 2], value: [u64; 2]) -> nix::Result<()> {
        let mut attr = [self.0.as_raw_fd() as u64, key.as_ptr() as u64, value.as_ptr() as u64, 0];
        // SAFETY: the key and the value have the sizes that the map was made with.
        unsafe { bpf(BPF_MAP_UPDATE_ELEM, &mut attr) }.map(drop)
    }

    pub fn remove(&self, key: [u64; 2]) -> nix::Result<()> {
        let mut attr = [self.0.as_raw_fd() as u64, key.as_ptr() as u64];
        // SAFETY: the key has the size that the map was made with.
        unsafe { bpf(BPF_MAP_DELETE_ELEM, &mut attr) }.map(drop)
    }
}

impl AsFd for Table {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// An array of one element, of which each CPU has its own. That can hold up to 32 KB.
pub fn per_cpu_buffer(size: u32) -> nix::Result<OwnedFd> {
    create_map(BPF_MAP_TYPE_PERCPU_ARRAY, 4, size, 1, 0)
}

/// The programs that others can end in a tail call to.
pub struct ProgramArray(OwnedFd);

impl ProgramArray {
    pub fn new(length: u32) -> nix::Result<Self> {
        create_map(BPF_MAP_TYPE_PROG_ARRAY, 4, 4, length, 0).map(Self)
    }

    pub fn set(&self, index: u32, program: &Program) -> nix::Result<()> {
        let value = program.0.as_raw_fd();
        let mut attr =
            [self.0.as_raw_fd() as u64, &raw const index as u64, &raw const value as u64, 0];
        // SAFETY: the key and the value have the sizes that the map was made with.
        unsafe { bpf(BPF_MAP_UPDATE_ELEM, &mut attr) }.map(drop)
    }
}

impl AsFd for ProgramArray {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A program that the kernel has verified.
pub struct Program(OwnedFd);

impl Program {
    pub fn load(prog_type: u32, prog_flags: u32, instructions: &[u64]) -> nix::Result<Self> {
        // The kernel offers most helpers only to programs whose licence is compatible with its own.
        let licence = c"Dual MIT/GPL";
        let mut attr = [
            pair(prog_type, instructions.len() as u32),
            instructions.as_ptr() as u64,
            licence.as_ptr() as u64,
            0, // log_level and log_size
            0, // log_buf
            pair(0, prog_flags),
        ];
        // SAFETY: the kernel only reads the instructions and the string. The descriptor is new, so
        // nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(bpf(BPF_PROG_LOAD, &mut attr)?) }))
    }

    /// Runs the program once, with a pointer to `context` as its argument.
    pub fn run(&self, mut context: u64) -> nix::Result<()> {
        let mut attr = [
            self.0.as_raw_fd() as u64,
            0, // data_size_in and data_size_out
            0, // data_in
            0, // data_out
            0, // repeat and duration
            size_of_val(&context) as u64,
            &raw mut context as u64,
        ];
        // SAFETY: the kernel reads and writes the context, within the size that is given.
        unsafe { bpf(BPF_PROG_RUN, &mut attr) }.map(drop)
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
