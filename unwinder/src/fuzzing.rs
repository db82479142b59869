//! Each function gives any bytes to one private parser, and uses all that comes of them.

use std::io::Cursor;
use std::sync::Arc;

use bytes::Bytes;
use ringtap_proto::Arch;
use ringtap_proto::record::{Mmap, UserState};

use crate::address_space::{AddressSpace, Region};
use crate::elf::{Elf, GoTable};
use crate::isa::Isa;
use crate::jit::{JitCode, JitFileKind};
use crate::module::{Content, Module};
use crate::options::Stepper;
use crate::runtime::art::descriptor::Descriptor;
use crate::runtime::art::dex::{Dex, Header};
use crate::runtime::art::dex_files::DexFiles;
pub use crate::runtime::hotspot::fuzzing::hotspot;
use crate::symbols::breakpad::{self, Breakpad};
use crate::system::Inspector;
use crate::unwind::{StackMemory, UserCopy, Walker};

/// The input's own words, as likely addresses.
fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.windows(8).take(512).filter_map(|word| Some(u64::from_le_bytes(*word.first_chunk()?)))
}

pub fn jitdump(bytes: &[u8]) {
    let kind = if bytes.starts_with(b"DTiJ") { JitFileKind::Jitdump } else { JitFileKind::PerfMap };
    let mut jit = JitCode::new(1);
    jit.follow(kind, Box::new(Cursor::new(bytes.to_vec())), false);
    for time in [1 << 40, u64::MAX] {
        jit.advance(time);
        words(bytes).for_each(|address| drop((jit.function(address), jit.row(address))));
    }
    jit.poll(u64::MAX, true);
}

/// An ELF file with Go's table of functions.
pub fn go(bytes: &[u8]) {
    let Some(elf) = Elf::parse(Bytes::copy_from_slice(bytes)) else { return };
    let Some(table) = GoTable::find(&elf) else { return };
    table.has_callbacks();
    let code = elf.code_segments().flat_map(|(code, _)| code.step_by(4)).take(512);
    for address in code.chain([u64::MAX]) {
        let Some(function) = table.function(address) else { continue };
        assert!(function.range.contains(&address));
        let _ = (function.name(), function.is_top_frame(), function.writes_sp());
        let _ = (function.frame_size(address), function.lines(address));
    }
}

pub fn dex(bytes: &[u8]) {
    let Some(header) = Header::parse(bytes) else { return };
    let dex = Dex::new(header, Bytes::copy_from_slice(bytes));
    for offset in (0..bytes.len() as u64).step_by(4) {
        dex.method_at(offset).and_then(|(_, method)| dex.name(method));
        dex.line(offset);
    }
}

/// A process whose memory starts at address 0.
pub(crate) struct Process(pub Vec<u8>);

impl Inspector for Process {
    fn now(&self) -> u64 {
        0
    }

    fn read(&self, _: u32, address: u64, size: usize) -> Option<Vec<u8>> {
        Some(self.0.get(usize::try_from(address).ok()?..)?.get(..size)?.to_vec())
    }

    fn mapping_at(&self, _: u32, _: u64) -> Option<(Mmap<'static>, Option<Bytes>)> {
        Some((Mmap { end: self.0.len() as u64, ..Mmap::default() }, None))
    }
}

pub fn art(bytes: &[u8]) {
    // The byte is that of the descriptor's last action, which no reader needs.
    let isa = [Isa::X86_64, Isa::Arm, Isa::X86][usize::from(bytes.get(4).unwrap_or(&0) % 3)];
    let (process, mut descriptor) = (Process(bytes.to_vec()), Descriptor::new(1, isa, 0));
    let entries = descriptor.changed_entries(&process).unwrap_or_default();
    entries.iter().take(64).for_each(|entry| drop(descriptor.file(&process, entry)));
    let mut files = DexFiles::new(1);
    files.update(&entries);
    for address in (0..bytes.len() as u64).step_by(16).chain(words(bytes).step_by(8)) {
        files.frame(&process, address).and_then(|frame| files.line(&frame));
    }
}

pub fn v8(bytes: &[u8]) {
    crate::runtime::v8::fuzzing::name_frames(bytes);
}

pub fn cpython(bytes: &[u8]) {
    crate::runtime::cpython::fuzzing::read_frames(bytes);
}

pub fn breakpad(bytes: &[u8]) {
    breakpad::module_id(bytes);
    let mut symbols = Breakpad::parse(&Bytes::copy_from_slice(bytes));
    for address in (0..0x1100).step_by(8).chain([u64::MAX - 1, u64::MAX]) {
        symbols.find(address, true);
    }
}

/// The address of the content of an [`arm_file`].
pub(crate) const ARM_CONTENT: u32 = 116;

/// A file for 32-bit ARM. The first `index_size` bytes of its `content` are its `.ARM.exidx`.
pub(crate) fn arm_file(content: &[u8], index_size: usize) -> Vec<u8> {
    let (start, index_size) = (ARM_CONTENT, index_size as u32);
    let size = start + content.len() as u32;
    let header = [0x464c_457f, 0x01_0101, 0, 0, 3 | 40 << 16, 1, 0, 52, 0, 0, 52 | 32 << 16, 2, 0];
    let load = [1, 0, 0, 0, size, size, 5, 4];
    let index = [0x7000_0001, start, start, start, index_size, index_size, 4, 4];
    let headers = header.into_iter().chain(load).chain(index).flat_map(u32::to_le_bytes);
    headers.chain(content.iter().copied()).collect()
}

/// The input is a table, the code that it describes, and a stack.
pub fn exidx(bytes: &[u8]) {
    let file = arm_file(bytes, bytes.len().min(64));
    let (end, mut space) = (file.len() as u64, AddressSpace::default());
    let module = Arc::new(Module::new(String::new(), Content::of_file(Some(file.into()))));
    space.insert(Region::new(&module, &Mmap { end, ..Mmap::default() }));
    let mut walker = Walker::new(Arch::Arm64, Stepper::default());
    for pc in (ARM_CONTENT.into()..end).step_by(2).take(256) {
        let registers = [(7, 0x1010), (11, 0x1020), (13, 0x1000), (14, end - pc), (32, pc)];
        let copy = UserCopy::from_parts(&registers, bytes.to_vec(), true);
        let (user, pages) = (UserState { is_32_bit: true, ..copy.state() }, &copy.pages[..]);
        walker.walk_blocking(&space, None, &user, StackMemory::new(Arch::Arm64, &user, &pages));
    }
}
