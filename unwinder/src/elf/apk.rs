//! The files that Android maps straight from an APK or another zip file, where they are stored
//! without compression.

use std::ops::Range;

use bytes::Bytes;
use rawzip::{CompressionMethod, ZipArchive, ZipFileHeaderRecord};

use crate::text::copy_text;

/// Stands between an archive's path and that of a file in it.
pub const SEPARATOR: &str = "!/";

pub struct Member {
    pub name: String,
    /// Where it is in the archive.
    pub range: Range<u64>,
}

/// Whether a file that is not at hand is one from which Android maps code.
pub fn is_archive(path: &str) -> bool {
    [".apk", ".jar", ".sdm", ".zip"].iter().any(|ending| path.ends_with(ending))
}

/// All that may be code. There are none if `archive` is no zip file.
pub fn members(archive: &[u8]) -> Vec<Member> {
    // An app has thousands of resources, and to locate a member is to read a page of the archive.
    stored(archive, |entry| !entry.file_path().as_bytes().starts_with(b"res/"))
}

/// The member around `offset`. Only its neighbours are located too.
pub fn member_at(archive: &[u8], offset: u64) -> Option<Member> {
    /// A header has 30 bytes, and then a name and padding of up to 64 KB each.
    const LONGEST_HEADER: u64 = 30 + (128 << 10);
    let is_near = |entry: &ZipFileHeaderRecord<'_>| {
        let most = entry.compressed_size_hint().saturating_add(LONGEST_HEADER);
        offset.wrapping_sub(entry.local_header_offset()) < most
    };
    stored(archive, is_near).into_iter().find(|it| it.range.contains(&offset))
}

fn stored(archive: &[u8], is_wanted: impl Fn(&ZipFileHeaderRecord<'_>) -> bool) -> Vec<Member> {
    let Some(Ok(zip)) = archive.starts_with(b"PK").then(|| ZipArchive::from_slice(archive)) else {
        return Vec::new();
    };
    let (mut entries, mut members) = (zip.entries(), Vec::new());
    while let Ok(Some(entry)) = entries.next_entry() {
        if entry.compression_method() == CompressionMethod::STORE
            && is_wanted(&entry)
            && let Ok(located) = zip.get_entry(entry.wayfinder())
        {
            let name = copy_text(entry.file_path().as_bytes());
            let (start, end) = located.compressed_data_range();
            members.push(Member { name, range: start..end });
        }
    }
    members
}

impl Member {
    pub fn content(&self, archive: &Bytes) -> Option<Bytes> {
        let range =
            usize::try_from(self.range.start).ok()?..usize::try_from(self.range.end).ok()?;
        Some(archive.slice_ref(archive.get(range)?))
    }

    pub fn path_in(&self, archive: &str) -> String {
        format!("{archive}{SEPARATOR}{}", self.name)
    }
}
