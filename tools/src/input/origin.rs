//! Where inputs come from, and what they are packed in.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use flate2::read::MultiGzDecoder;

use super::probe;

/// No input may be larger once it is decompressed, or if it comes through a pipe.
const MAX_SPOOLED: u64 = 32 << 30;

/// The plain files that `name` stands for, each with a name for messages. `-` is standard input.
pub fn unpack(name: &Path) -> Result<Vec<(PathBuf, File)>> {
    let mut file =
        if name == Path::new("-") { spool(io::stdin())? } else { seekable(File::open(name)?)? };
    if probe(&mut file)?.starts_with(b"\x1f\x8b") {
        file = spool(MultiGzDecoder::new(file)).context("it cannot be decompressed")?;
    }
    Ok(vec![(name.to_owned(), file)])
}

fn seekable(file: File) -> Result<File> {
    if file.metadata()?.is_file() { Ok(file) } else { spool(file) }
}

fn spool(source: impl Read) -> Result<File> {
    let mut file = tempfile::tempfile()?;
    if io::copy(&mut source.take(MAX_SPOOLED), &mut file)? == MAX_SPOOLED {
        bail!("it is larger than {} GB; write it to a plain file first", MAX_SPOOLED >> 30);
    }
    file.rewind()?;
    Ok(file)
}
