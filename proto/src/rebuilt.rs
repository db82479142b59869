//! What the readers of pprof's and the Firefox Profiler's files share. Both formats are tables that
//! point into each other, so a file is read whole, and a small one can stand for very much.

use std::io::Read;

use crate::{Frame, Function, Image, ImageKind, Line, Mapping, ReadError, Shared, Source};

/// The most that a file may hold, once it is decompressed.
const MAX_FILE_SIZE: u64 = 1 << 30;
/// The most bytes that may be made of its tables.
const MAX_EXPANSION: usize = 2 << 30;

pub fn read_whole(source: Source<'_>) -> Result<Vec<u8>, ReadError> {
    let mut bytes = Vec::new();
    if source()?.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_SIZE {
        return Err(ReadError::Invalid(format!(
            "it holds more than {} GiB, the limit for its format; use a shorter recording",
            MAX_FILE_SIZE >> 30
        )));
    }
    Ok(bytes)
}

/// Counts what is made of a file's tables.
#[derive(Default)]
pub struct Budget(usize);

impl Budget {
    pub fn spend(&mut self, bytes: usize) -> Result<(), ReadError> {
        self.0 = self.0.saturating_add(bytes);
        if self.0 > MAX_EXPANSION {
            return Err(ReadError::Invalid(format!(
                "its stacks and names come to more than the limit of {} GiB; use a shorter recording",
                MAX_EXPANSION >> 30
            )));
        }
        Ok(())
    }

    pub fn copy(&mut self, text: &str) -> Result<String, ReadError> {
        self.spend(text.len()).map(|()| text.to_owned())
    }
}

/// The error for a `sample` with a negative value.
pub fn negative(sample: &str) -> ReadError {
    ReadError::Invalid(format!(
        "{sample} is negative, as in the difference of two profiles; compare those two with `ringtap report --base`"
    ))
}

/// An image of the kind that its path suggests.
pub fn image(path: &str, build_id: Vec<u8>) -> Shared<Image> {
    let (path, kind) = match path {
        _ if path.starts_with(Image::KERNEL) => (Image::KERNEL, ImageKind::Kernel),
        Image::MODULES => (path, ImageKind::Kernel),
        _ if Image::is_generated(path) => (path, ImageKind::Generated),
        _ if Image::holds_dex(path) && build_id.is_empty() => (path, ImageKind::Dex),
        _ => (path, ImageKind::Elf),
    };
    Shared::new(Image { path: path.to_owned(), build_id, kind })
}

/// Neither format has to say where a function begins and ends, so it covers `address` alone.
pub fn frame(
    address: u64,
    mapping: &Shared<Mapping>,
    name: Option<String>,
    lines: Box<[Line]>,
) -> Shared<Frame> {
    let function = |start| name.map(|name| Shared::new(Function { name, start, size: 1 }));
    let frame = if mapping.contains(address) && mapping.image.kind != ImageKind::Generated {
        Frame::new(address, Some(mapping.clone()), function(mapping.image_address(address)))
    } else {
        Frame::generated(address, mapping.image.clone(), function(address))
    };
    Shared::new(Frame { lines, ..frame })
}

/// Damages `original` in many ways, and returns how many of the copies could be read to their end.
#[cfg(test)]
pub fn read_damaged(
    original: &[u8],
    alphabet: &[u8],
    open: fn(Source<'_>) -> Result<Box<dyn crate::Reader>, ReadError>,
) -> usize {
    let mut random = fastrand::Rng::with_seed(7);
    let mut attempt = || -> Result<(), ReadError> {
        let mut file = original[..random.usize(1..4 * original.len()).min(original.len())].to_vec();
        for _ in 0..random.usize(1..4) {
            *random.choice(&mut file).unwrap() = *random.choice(alphabet).unwrap();
        }
        let mut reader = open(&|| Ok(Box::new(std::io::Cursor::new(file.clone()))))?;
        while let Some(event) = reader.read()? {
            if let crate::Event::Sample(sample) = event {
                assert!(sample.event < reader.header().events.len() && sample.count > 0);
                assert!(sample.stack.frames.iter().flat_map(|it| it.names()).count() > 0);
            }
        }
        Ok(())
    };
    (0..2000).filter(|_| attempt().is_ok()).count()
}
