//! The members of zip archives.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use flate2::bufread::DeflateDecoder;
use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ZipArchive};

use super::{MAX_MEMBERS, Unpacker, UntilCut};
use crate::terminal;

const LOCAL_HEADER: &[u8; 4] = b"PK\x03\x04";
const EMPTY_ARCHIVE: &[u8; 4] = b"PK\x05\x06";
/// The most that may lie between a member's data and the next header.
const MAX_DESCRIPTOR: usize = 24;
const DAMAGED: &str = "the archive is damaged, so copy or pack it again";

pub fn is_archive(start: &[u8]) -> bool {
    start.starts_with(LOCAL_HEADER) || start.starts_with(EMPTY_ARCHIVE)
}

struct Member {
    /// Within its archive. It only ever appears in messages.
    path: String,
    method: CompressionMethod,
    is_encrypted: bool,
}

impl Member {
    /// macOS's own files, and prose, whose lines could pass for folded stacks.
    fn is_clutter(&self) -> bool {
        let name = self.path.rsplit('/').next().unwrap_or_default().to_lowercase();
        name.starts_with("._")
            || name.ends_with(".md")
            || matches!(name.split('.').next(), Some("readme" | "license"))
    }

    fn name_in(&self, archive: &Path) -> PathBuf {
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

impl Unpacker {
    /// Adds the members of `file`, which was inside so many `layers`.
    pub(super) fn add_archive(&mut self, name: &Path, mut file: File, layers: usize) -> Result<()> {
        let (budget, mut buffer) = (Rc::clone(&self.budget), vec![0; RECOMMENDED_BUFFER_SIZE]);
        let Ok(archive) = ZipArchive::from_file(file.try_clone()?, &mut buffer) else {
            file.rewind()?;
            return self.salvage(name, BufReader::new(budget.packed(file, layers)), layers);
        };
        let mut entries = archive.entries(&mut buffer);
        while let Some(record) = entries.next_entry().context(DAMAGED)? {
            let member = Member {
                path: String::from_utf8_lossy(record.file_path().as_ref()).into_owned(),
                method: record.compression_method(),
                is_encrypted: record.flags().is_encrypted(),
            };
            let entry = archive.get_entry(record.wayfinder()).context(DAMAGED)?;
            let data = BufReader::new(budget.packed(entry.reader(), layers));
            let content = member.decompressor(data).context(member.path.clone())?;
            self.add_member(
                name,
                &member,
                &mut budget.unpacked(entry.verifying_reader(content)),
                layers,
            )?;
        }
        Ok(())
    }

    fn add_member(
        &mut self,
        archive: &Path,
        member: &Member,
        content: &mut dyn Read,
        layers: usize,
    ) -> Result<()> {
        self.members += 1;
        if self.members > MAX_MEMBERS {
            bail!("it has more than {MAX_MEMBERS} members; unpack it, and name the profiles");
        } else if member.is_clutter() {
            self.skipped.push(member.name_in(archive));
        } else if !member.path.ends_with('/') {
            self.add(&member.name_in(archive), content, layers + 1).context(member.path.clone())?;
        }
        Ok(())
    }

    /// An archive that is cut short has lost its directory, but each member has a header too.
    fn salvage(&mut self, name: &Path, mut archive: impl BufRead, layers: usize) -> Result<()> {
        terminal::warn(format_args!("{} is cut short, so members may be missing", name.display()));
        let budget = Rc::clone(&self.budget);
        while let Some((member, size)) = next_header(&mut archive) {
            let content =
                member.decompressor((&mut archive).take(size)).context(member.path.clone())?;
            let member_name = member.name_in(name);
            let mut content = budget.unpacked(UntilCut::new(&member_name, content));
            self.add_member(name, &member, &mut content, layers)?;
            io::copy(&mut content, &mut io::sink())?;
        }
        Ok(())
    }
}

/// A member, and the most that its data can take. Deflate marks its own end, and a header that was
/// written before its data has no size.
fn next_header(archive: &mut impl Read) -> Option<(Member, u64)> {
    let mut header = [0; 30];
    archive.read_exact(&mut header).ok()?;
    let gap = header.windows(4).take(MAX_DESCRIPTOR + 1).position(|it| it == LOCAL_HEADER)?;
    header.rotate_left(gap);
    archive.read_exact(&mut header[30 - gap..]).ok()?;
    let field = |at: usize| u16::from_le_bytes([header[at], header[at + 1]]);
    let (flags, method) = (field(6), CompressionMethod::from(field(8)));
    let (size, name_length, extra_length) = (
        u64::from(field(18)) | u64::from(field(20)) << 16,
        usize::from(field(26)),
        usize::from(field(28)),
    );
    let mut rest = vec![0; name_length + extra_length];
    archive.read_exact(&mut rest).ok()?;
    let path = String::from_utf8_lossy(&rest[..name_length]).into_owned();
    let size = if method == CompressionMethod::DEFLATE { u64::MAX } else { size };
    Some((Member { path, method, is_encrypted: flags & 1 != 0 }, size))
}
