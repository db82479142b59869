//! A JVM's memory, with what it takes to understand that.

use std::ops::{Range, RangeInclusive};

use ringtap_proto::Arch;

use super::layout::Layout;
use super::vm_structs::{Field, VmStructs};
use crate::runtime::ProcessMemory;

/// Parts of a frame's layout are in no table, so a later release may have changed them unseen.
const RELEASES: RangeInclusive<u32> = 11..=25;
const MAX_TEXT: u64 = 80;
const PAGE_SIZE: u64 = 4096;

pub struct Target {
    pub memory: ProcessMemory,
    pub arch: Arch,
    pub release: u32,
    pub layout: Layout,
    /// That of the sample.
    pub time: u64,
}

impl Target {
    /// An error says why the JVM is not understood.
    pub fn new(memory: ProcessMemory, arch: Arch, vm: &VmStructs) -> Result<Self, String> {
        let version = |name| vm.static_address(&format!("Abstract_VM_Version::{name}"));
        let release = version("_vm_major_version").and_then(|it| memory.u32(it));
        match (release.filter(|it| RELEASES.contains(it)), Layout::new(vm)) {
            (Some(release), Some(layout)) => Ok(Self { memory, arch, release, layout, time: 0 }),
            _ => {
                let name = version("_s_vm_release").and_then(|it| text(&memory, memory.u64(it)?));
                let (oldest, newest) = RELEASES.into_inner();
                Err(format!(
                    "ringtap knows the JVMs of OpenJDK {oldest} to {newest}, and not version {}",
                    name.unwrap_or_default().escape_debug()
                ))
            }
        }
    }

    pub fn read(&self, field: Field, address: u64) -> Option<u64> {
        field.read(&self.memory, address)
    }

    pub fn bytes(&self, range: Range<u64>) -> Option<Vec<u8>> {
        match range.end.checked_sub(range.start)? {
            0 => Some(Vec::new()),
            size => self.memory.bytes(range.start, size.try_into().ok()?),
        }
    }

    pub fn bytes_at(&self, address: u64, size: u64) -> Option<Vec<u8>> {
        self.bytes(address..address.checked_add(size)?)
    }

    /// The start of the C string at `address`.
    pub fn text(&self, address: u64) -> Option<String> {
        text(&self.memory, address)
    }
}

fn text(memory: &ProcessMemory, address: u64) -> Option<String> {
    let within_page = || memory.bytes(address, (PAGE_SIZE - address % PAGE_SIZE) as usize);
    let bytes = memory.bytes(address, MAX_TEXT as usize).or_else(within_page)?;
    Some(String::from_utf8_lossy(bytes.split(|&it| it == 0).next()?).into_owned())
}
