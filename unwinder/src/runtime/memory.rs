//! Reading the memory of a process that runs a language runtime. None of it can be trusted.

use std::sync::Arc;

use crate::system::Inspector;

/// No read is larger. A length from the process that asks for more is taken as damaged.
const MAX_READ: usize = 16 << 20;

#[derive(Clone)]
pub struct ProcessMemory {
    pub pid: u32,
    pub inspector: Arc<dyn Inspector>,
}

impl ProcessMemory {
    /// All `size` bytes at `address`, or nothing.
    pub fn bytes(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        self.inspector.read(self.pid, address, Some(size).filter(|&it| it <= MAX_READ)?)
    }

    /// The error says why the process may not be read. One that has exited gives none.
    pub fn check_access(&self) -> Result<(), String> {
        self.inspector.why_unreadable(self.pid).map_or(Ok(()), Err)
    }

    pub fn array<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        self.bytes(address, N)?.try_into().ok()
    }

    pub fn u32(&self, address: u64) -> Option<u32> {
        self.array(address).map(u32::from_le_bytes)
    }

    pub fn u64(&self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_le_bytes)
    }
}
