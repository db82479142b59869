//! The instructions of one function, each with its source lines.

use anyhow::{Result, anyhow, bail};
use ringtap_proto::{Frame, Image, ImageKind, Line, Mapping, Shared};
use ringtap_unwinder::{Miss, SymbolOptions};

use super::decoders::decode;

/// One machine instruction.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Instruction {
    /// Its address in the ELF file, as objdump gives it.
    pub address: u64,
    /// Its length in bytes.
    pub size: u64,
    /// Its assembly, in AT&T's syntax on x86-64. It may quote the name of a function that it calls.
    pub text: String,
    /// Where it leads, if it is a direct branch or call.
    pub target: Option<u64>,
    /// As in [`Frame::lines`].
    pub lines: Box<[Line]>,
}

/// The instructions of a function, and of all that was inlined into it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Disassembly {
    /// In the order of their addresses, for up to 1 MiB of code.
    pub instructions: Vec<Instruction>,
    image: Shared<Image>,
    /// From an image address to that of an instruction.
    bias: u64,
}

impl Disassembly {
    /// Disassembles the function that `frame` is in, from a file that has the recorded build id.
    pub fn of(frame: &Frame, symbols: &SymbolOptions) -> Result<Self> {
        let Some(mapping) = &frame.mapping else {
            bail!("the profile does not say which file this code is in");
        };
        let (image, symbols) = (mapping.image.clone(), symbols.with_local_lines());
        match image.kind {
            ImageKind::Kernel => bail!("the kernel's code is not recorded"),
            ImageKind::Generated | ImageKind::Dex => bail!("a runtime's code is not recorded"),
            ImageKind::Elf | ImageKind::Opaque => {}
        }
        let code = symbols.machine_code(mapping, frame.address);
        let code = code.map_err(|miss| explain(&miss, &image))?;
        let Some(arch) = code.arch else {
            bail!("only x86-64 and arm64 code is disassembled; give {} to objdump", image.path);
        };
        let mut instructions = decode(arch, code.start, &code.bytes)?;
        let frame_at = |address: u64| {
            symbols.frame_at(mapping, process_address(mapping, address.wrapping_sub(code.bias)))
        };
        let is_outside = |it: &u64| it.wrapping_sub(code.start) >= code.bytes.len() as u64;
        for instruction in &mut instructions {
            instruction.lines = frame_at(instruction.address).lines;
            let callee = instruction.target.filter(is_outside).and_then(|it| frame_at(it).function);
            if let Some(callee) = callee {
                instruction.text += &format!(" <{}>", callee.name);
            }
        }
        Ok(Self { instructions, image, bias: code.bias })
    }

    /// The index of the instruction that `frame` is at, if that is in this function.
    pub fn index_of(&self, frame: &Frame) -> Option<usize> {
        let mapping =
            frame.mapping.as_ref().filter(|it| it.image.build_id == self.image.build_id)?;
        let address = mapping.image_address(frame.address).wrapping_add(self.bias);
        let index = self.instructions.partition_point(|it| it.address <= address).checked_sub(1)?;
        let instruction = &self.instructions[index];
        (address.wrapping_sub(instruction.address) < instruction.size).then_some(index)
    }
}

fn process_address(mapping: &Mapping, image_address: u64) -> u64 {
    image_address.wrapping_sub(mapping.image_start).wrapping_add(mapping.start)
}

fn explain(miss: &Miss, image: &Image) -> anyhow::Error {
    let path = &image.path;
    match miss {
        Miss::NoBuildId => anyhow!(
            "the profile has no build id by which to find {path}; give the recording that it was made from, or link with a build id and record again"
        ),
        Miss::NotCovered(_) => anyhow!("the address lies {miss}"),
        _ => anyhow!(
            "the search for the code of {path} ended with: {miss}; name a copy of the recorded build with --symbol-paths"
        ),
    }
}
