//! Code objects, which give frames their names, files and lines.

use std::mem::take;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringtap_proto::{Language, Shared};

use super::chain::FrameKind;
use super::layout::{Layout, int, word};
use super::lines::LineTable;
use super::reader::ReadMemory;
use crate::runtime::SourceFunction;

/// A [`CodeCache`] holds twice this many bytes at most.
const GENERATION_SIZE: usize = 4 << 20;
/// At this age, a generation ends with the next insertion. So the code of processes that have exited
/// does not pile up.
const GENERATION_TIME: Duration = Duration::from_secs(30);

/// Copies of a code object and of the objects that it points to. Each may be cut short, or be
/// followed by other bytes.
pub struct CodeCopy<'a> {
    /// Where the code object is.
    pub address: u64,
    /// The code object.
    pub object: &'a [u8],
    /// The string of [`Layout::code_shown_name`].
    pub name: &'a [u8],
    /// The string of its file.
    pub file: &'a [u8],
    /// The bytes of its line table.
    pub lines: &'a [u8],
}

impl CodeCopy<'_> {
    /// How many bytes of a name are copied at most, with the object's header.
    pub const MAX_NAME: u16 = 640;
    /// The same for a file.
    pub const MAX_FILE: u16 = 1152;
    /// The same for a line table. That is enough for some 500 lines.
    pub const MAX_LINES: u16 = 20 << 10;
}

/// What is kept of a code object.
pub struct Code {
    function: Shared<SourceFunction>,
    lines: LineTable,
    /// There is none in 3.10, where a frame has the index of its instruction.
    bytecode: Option<Bytecode>,
}

struct Bytecode {
    address: u64,
    size: u64,
    /// The offset of the first `RESUME`. Until then, a frame is being set up.
    start: u64,
}

impl Code {
    /// `None` if it is no code object.
    pub fn parse(layout: &Layout, copy: &CodeCopy<'_>) -> Option<Self> {
        let name = text(layout, copy.name).filter(|it| !it.is_empty())?;
        let file = text(layout, copy.file).unwrap_or_default().into();
        let first_line = int(copy.object, layout.code_first_line)?;
        let table = copy.lines.get(Layout::BYTES_DATA.into()..)?;
        let table = &table[..word(copy.lines, Layout::LENGTH)?.min(table.len() as u64) as usize];
        let (lines, bytecode) = match layout.code_bytecode.zip(layout.code_first_traceable) {
            Some((instructions, first_traceable)) => {
                let bytecode = Bytecode {
                    address: copy.address.checked_add(instructions.into())?,
                    size: word(copy.object, Layout::LENGTH)?.checked_mul(2)?,
                    start: 2 * u64::try_from(int(copy.object, first_traceable)?).ok()?,
                };
                (LineTable::of_locations(table, first_line), Some(bytecode))
            }
            None => (LineTable::of_pairs(table, first_line), None),
        };
        let function = Shared::new(SourceFunction { language: Language::Python, name, file });
        Some(Self { function, lines, bytecode })
    }

    /// Reads the code object at `address`.
    pub fn read(layout: &Layout, address: u64, read: &mut ReadMemory<'_>) -> Option<Self> {
        let object = read(address, layout.code_size().into())?;
        let mut string = |field, limit: u16| {
            let address = word(&object, field)?;
            let header = read(address, layout.ascii_text.into())?;
            let size = Text::of(layout, &header).map_or(0, |it| it.end());
            read(address, size.min(limit.into()))
        };
        let name = string(layout.code_shown_name(), CodeCopy::MAX_NAME)?;
        let file = string(layout.code_file, CodeCopy::MAX_FILE)?;
        let table = word(&object, layout.code_lines)?;
        let length = word(&read(table, Layout::BYTES_DATA.into())?, Layout::LENGTH)?;
        let size = length.saturating_add(Layout::BYTES_DATA.into()).min(CodeCopy::MAX_LINES.into());
        let lines = read(table, size as usize)?;
        Self::parse(
            layout,
            &CodeCopy { address, object: &object, name: &name, file: &file, lines: &lines },
        )
    }

    /// What a frame is that runs this code, given the word at [`Layout::frame_instruction`].
    pub fn frame(&self, instruction: u64) -> FrameKind {
        let offset = match &self.bytecode {
            // It is -1 until the first instruction has begun.
            None => 2 * (instruction as i32).max(0) as u64,
            Some(Bytecode { address, size, start }) => match instruction.wrapping_sub(*address) {
                offset if (*start..*size).contains(&offset) => offset,
                offset if offset.wrapping_add(2) < start + 2 => return FrameKind::Incomplete,
                _ => return FrameKind::Unreadable,
            },
        };
        let line = u32::try_from(offset).map_or(0, |it| self.lines.line(it));
        FrameKind::Running(self.function.clone(), line)
    }

    fn size(&self) -> usize {
        const OVERHEAD: usize = 256;
        OVERHEAD + self.function.name.len() + self.function.file.len() + self.lines.size()
    }
}

/// Where the characters of a string are.
struct Text {
    start: usize,
    length: usize,
    /// Of one character: 1, 2 or 4 bytes.
    width: usize,
}

impl Text {
    /// `None` for an instance of a subclass of `str`, whose characters are elsewhere.
    fn of(layout: &Layout, object: &[u8]) -> Option<Self> {
        let state = *object.get(usize::from(Layout::STRING_STATE))?;
        let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 0x20 != 0, state & 0x40 != 0);
        let start = if is_ascii { layout.ascii_text } else { layout.other_text }.into();
        let length = usize::try_from(word(object, Layout::LENGTH)?).ok()?;
        (is_compact && matches!(width, 1 | 2 | 4)).then_some(Self {
            start,
            length,
            width: width.into(),
        })
    }

    fn end(&self) -> usize {
        self.length.saturating_mul(self.width).saturating_add(self.start)
    }
}

fn text(layout: &Layout, object: &[u8]) -> Option<String> {
    let Text { start, length, width } = Text::of(layout, object)?;
    let characters = object.get(start..)?.chunks_exact(width).take(length).map(|bytes| {
        let number = bytes.iter().rfold(0, |number, &byte| number << 8 | u32::from(byte));
        char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
    });
    Some(characters.collect())
}

/// Code objects, by a hash of their process, their address and their [`Layout::code_identity`].
#[derive(Default)]
pub struct CodeCache {
    recent: HashMap<u64, Code>,
    recent_size: usize,
    recent_since: Option<Instant>,
    older: HashMap<u64, Code>,
}

impl CodeCache {
    /// The code object with this hash.
    pub fn get(&self, id: u64) -> Option<&Code> {
        self.recent.get(&id).or_else(|| self.older.get(&id))
    }

    /// Returns whether a generation has ended. All that is not inserted again within the next is lost.
    pub fn insert(&mut self, id: u64, code: Code) -> bool {
        let size = code.size();
        if self.recent.insert(id, code).is_none() {
            self.recent_size += size;
        }
        let has_ended = self.recent_size >= GENERATION_SIZE
            || self.recent_since.get_or_insert_with(Instant::now).elapsed() >= GENERATION_TIME;
        if has_ended {
            *self = Self { older: take(&mut self.recent), ..Self::default() };
        }
        has_ended
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code() -> Code {
        let (name, file) = ("f".into(), "f.py".into());
        let function = Shared::new(SourceFunction { language: Language::Python, name, file });
        Code { function, lines: LineTable::of_pairs(&[], 1), bytecode: None }
    }

    #[test]
    fn code_that_is_not_inserted_for_a_whole_generation_is_forgotten() {
        let mut cache = CodeCache::default();
        let end_generation = |cache: &mut CodeCache, id| {
            cache.recent_since = Some(Instant::now() - GENERATION_TIME);
            assert!(cache.insert(id, code()));
        };
        assert!(!cache.insert(1, code()));
        end_generation(&mut cache, 2);
        assert!(cache.get(1).is_some() && cache.get(2).is_some());
        end_generation(&mut cache, 2);
        assert!(cache.get(1).is_none() && cache.get(2).is_some());
    }
}
