//! What annotated code is made from: the source files and the instructions of sampled functions.
//!
//! Each fails by itself, with a message that can stand in place of its listing.

#[cfg(feature = "disassembler")]
mod decoders;
mod disassembly;
mod source_file;
mod source_files;

pub use self::disassembly::{Disassembly, Instruction};
pub use self::source_file::SourceFile;
pub use self::source_files::SourceFiles;

#[cfg(not(feature = "disassembler"))]
mod decoders {
    pub fn decode(
        _: ringtap_proto::Arch,
        _: u64,
        _: &[u8],
    ) -> anyhow::Result<Vec<super::Instruction>> {
        anyhow::bail!("this build of ringtap has no disassembler; use the desktop's")
    }
}
