//! The members of zip archives.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use flate2::bufread::DeflateDecoder;
use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ZipArchive};

use super::limit::DecompressionLimit;
use crate::Diagnostics;
use crate::input::file::TolerateTruncation;

const LOCAL_HEADER: &[u8; 4] = b"PK\x03\x04";
const EMPTY_ARCHIVE: &[u8; 4] = b"PK\x05\x06";
/// The size of the largest data descriptor, which may lie between a member's data and the next header.
const MAX_DESCRIPTOR: usize = 24;
const DAMAGED: &str = "the archive is damaged, so copy or pack it again";

pub fn is_archive(start: &[u8]) -> bool {
    start.starts_with(LOCAL_HEADER) || start.starts_with(EMPTY_ARCHIVE)
}

pub struct Member {
    /// Its path in the archive. No file is ever created there: it only appears in messages.
    pub path: String,
    method: CompressionMethod,
    is_encrypted: bool,
}

impl Member {
    /// True for macOS's resource forks, and for prose, whose lines could be taken for folded stacks.
    pub fn is_never_a_profile(&self) -> bool {
        let name = self.path.rsplit('/').next().unwrap_or_default().to_lowercase();
        name.starts_with("._")
            || name.ends_with(".md")
            || matches!(name.split('.').next(), Some("readme" | "license"))
    }

    pub fn name_in(&self, archive: &Path) -> PathBuf {
        format!("{}/{}", archive.display(), self.path).into()
    }

    fn decompressor<'a>(&self, data: impl BufRead + 'a) -> Result<Box<dyn Read + 'a>> {
        match self.method {
            _ if self.is_encrypted => bail!("it is encrypted; unpack it first"),
            CompressionMethod::STORE => Ok(Box::new(data)),
            CompressionMethod::DEFLATE => Ok(Box::new(DeflateDecoder::new(data))),
            method => bail!("it is compressed with {method}, not deflate; unpack it first"),
        }
    }
}

type Visitor<'a> = &'a mut dyn FnMut(&Member, &mut dyn Read) -> Result<()>;

/// What is needed to read one archive.
pub struct Archive<'a> {
    pub name: &'a Path,
    /// How deep the archive itself is nested.
    pub layers: usize,
    pub limit: &'a DecompressionLimit,
    pub diagnostics: &'a Diagnostics,
}

impl Archive<'_> {
    /// Calls `visit` with each member of `file` and its decompressed content.
    pub fn for_each_member(&self, mut file: File, visit: Visitor<'_>) -> Result<()> {
        let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
        let Ok(archive) = ZipArchive::from_file(file.try_clone()?, &mut buffer) else {
            file.rewind()?;
            return self.salvage(BufReader::new(self.limit.count_input(file, self.layers)), visit);
        };
        let mut entries = archive.entries(&mut buffer);
        while let Some(record) = entries.next_entry().context(DAMAGED)? {
            let member = Member {
                path: String::from_utf8_lossy(record.file_path().as_ref()).into_owned(),
                method: record.compression_method(),
                is_encrypted: record.flags().is_encrypted(),
            };
            let entry = archive.get_entry(record.wayfinder()).context(DAMAGED)?;
            let data = BufReader::new(self.limit.count_input(entry.reader(), self.layers));
            let content = member.decompressor(data).context(member.path.clone())?;
            visit(&member, &mut self.limit.count_output(entry.verifying_reader(content)))?;
        }
        Ok(())
    }

    /// Reads a truncated archive. Its central directory is lost, so this follows the local headers.
    fn salvage(&self, mut archive: impl BufRead, visit: Visitor<'_>) -> Result<()> {
        let name = self.name.display();
        self.diagnostics.warn(format_args!("{name} is cut short, so members may be missing"));
        while let Some((member, size)) = next_header(&mut archive) {
            let content =
                member.decompressor((&mut archive).take(size)).context(member.path.clone())?;
            let member_name = member.name_in(self.name);
            let content = TolerateTruncation::new(&member_name, content, self.diagnostics);
            let mut content = self.limit.count_output(content);
            visit(&member, &mut content)?;
            io::copy(&mut content, &mut io::sink())?;
        }
        Ok(())
    }
}

/// Reads the next local header. Returns its member, and an upper bound on the size of its data. For
/// deflate there is no bound: a streaming writer leaves the size out, and the data marks its own end.
fn next_header(archive: &mut impl Read) -> Option<(Member, u64)> {
    let mut header = [0; 30];
    archive.read_exact(&mut header).ok()?;
    let gap = header.windows(4).take(MAX_DESCRIPTOR + 1).position(|it| it == LOCAL_HEADER)?;
    header.rotate_left(gap);
    archive.read_exact(&mut header[30 - gap..]).ok()?;
    let field = |at: usize| u16::from_le_bytes([header[at], header[at + 1]]);
    let (flags, method) = (field(6), CompressionMethod::from(field(8)));
    let size = u64::from(field(18)) | u64::from(field(20)) << 16;
    let (name_length, extra_length) = (usize::from(field(26)), usize::from(field(28)));
    let mut rest = vec![0; name_length + extra_length];
    archive.read_exact(&mut rest).ok()?;
    let path = String::from_utf8_lossy(&rest[..name_length]).into_owned();
    let size = if method == CompressionMethod::DEFLATE { u64::MAX } else { size };
    Some((Member { path, method, is_encrypted: flags & 1 != 0 }, size))
}
