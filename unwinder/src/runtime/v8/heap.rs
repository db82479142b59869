//! Reading objects from V8's heap. The collector runs meanwhile, so any pointer may be stale.

use foldhash::HashMap;

use super::layout::Layout;
use crate::runtime::ProcessMemory;

/// All fields that are needed lie within this many bytes of an object's start. So do most names of
/// functions, which saves their system calls.
const OBJECT_SIZE: usize = 128;
pub const PAGE_SIZE: u64 = 4096;
const MAP_INSTANCE_TYPE: u64 = 12;
/// Past this many maps, all are forgotten.
const MAX_MAPS: usize = 4096;

/// A tagged pointer to an object.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pointer(u64);

impl Pointer {
    /// `None` if `word` is a small integer, or no value of V8's at all.
    pub fn new(word: u64) -> Option<Self> {
        (word & 7 == 1 && (PAGE_SIZE..1 << 48).contains(&word)).then_some(Self(word))
    }

    pub fn address(self) -> u64 {
        self.0 - 1
    }
}

/// The value of `word`, if it is a small integer that is not negative.
pub fn smi(word: u64) -> Option<u32> {
    (word as u32 == 0 && word >> 63 == 0).then_some((word >> 32) as u32)
}

/// A copy of the start of an object.
#[derive(Clone)]
pub struct Object {
    pub pointer: Pointer,
    pub instance_type: u16,
    bytes: Vec<u8>,
}

impl Object {
    pub fn u32(&self, offset: usize) -> Option<u32> {
        Some(u32::from_le_bytes(*self.bytes.get(offset..)?.first_chunk()?))
    }

    pub fn word(&self, offset: usize) -> Option<u64> {
        Some(u64::from_le_bytes(*self.bytes.get(offset..)?.first_chunk()?))
    }

    pub fn field(&self, offset: usize) -> Option<Pointer> {
        Pointer::new(self.word(offset)?)
    }

    pub fn smi(&self, offset: usize) -> Option<u32> {
        smi(self.word(offset)?)
    }
}

pub struct Heap {
    pub layout: Layout,
    pub memory: ProcessMemory,
    /// The instance type of each map. Those that matter are read-only, and never move.
    types: HashMap<Pointer, u16>,
}

impl Heap {
    pub fn new(layout: Layout, memory: ProcessMemory) -> Self {
        Self { layout, memory, types: HashMap::default() }
    }

    pub fn instance_type(&mut self, map: Pointer) -> Option<u16> {
        if let Some(&known) = self.types.get(&map) {
            return Some(known);
        }
        let found = u16::from_le_bytes(self.memory.array(map.address() + MAP_INSTANCE_TYPE)?);
        if self.types.len() >= MAX_MAPS {
            self.types.clear();
        }
        self.types.insert(map, found);
        Some(found)
    }

    /// `None` if it has moved: its map has then become an untagged address.
    pub fn object(&mut self, pointer: Pointer) -> Option<Object> {
        let address = pointer.address();
        // A small object may be the last before a page that is not mapped.
        let in_page =
            Some((PAGE_SIZE - address % PAGE_SIZE) as usize).filter(|&it| it < OBJECT_SIZE);
        let bytes = self
            .memory
            .bytes(address, OBJECT_SIZE)
            .or_else(|| self.memory.bytes(address, in_page?))?;
        let map = Pointer::new(u64::from_le_bytes(*bytes.first_chunk()?))?;
        Some(Object { pointer, instance_type: self.instance_type(map)?, bytes })
    }

    pub fn object_of_type(&mut self, pointer: Pointer, instance_type: u16) -> Option<Object> {
        self.object(pointer).filter(|it| it.instance_type == instance_type)
    }

    /// The `size` bytes at `address`, from the copy of `object` if that has them.
    pub fn bytes_near(&self, object: &Object, address: u64, size: usize) -> Option<Vec<u8>> {
        let offset = address.wrapping_sub(object.pointer.address()) as usize;
        let copied = object.bytes.get(offset..).and_then(|rest| rest.get(..size));
        copied.map(<[u8]>::to_vec).or_else(|| self.memory.bytes(address, size))
    }

    /// One field of an object whose type is not checked.
    pub fn field(&self, object: Pointer, offset: usize) -> Option<Pointer> {
        Pointer::new(self.memory.u64(object.address() + offset as u64)?)
    }

    /// The `SharedFunctionInfo` of a closure. One that has moved keeps its fields at its old place
    /// until that is used again, and from then on this gives anything, even another function's.
    pub fn shared_of(&self, closure: Pointer) -> Option<Pointer> {
        self.field(closure, self.layout.closure_shared)
    }
}
