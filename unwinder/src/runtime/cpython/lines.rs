//! `co_linetable`, which gives the line of each instruction.

/// For each run of instructions on one line: the offset at which it ends, and the line or 0.
#[derive(Default)]
pub struct LineTable(Vec<(u32, u32)>);

/// How many bytes of instructions an entry covers, and by how much it changes the line, if it has one.
type Entry = (u32, Option<i32>);

impl LineTable {
    /// The format of 3.10: pairs of a size and a change, in which -128 means no line.
    pub fn of_pairs(table: &[u8], first_line: i32) -> Self {
        let entry = |&[size, change]: &[u8; 2]| {
            (size.into(), Some(change as i8).filter(|&it| it != i8::MIN).map(i32::from))
        };
        Self::new(table.as_chunks().0.iter().map(entry), first_line)
    }

    /// The format since 3.11. Only the first byte of an entry has its top bit set. That byte holds
    /// the entry's form, and a count of two-byte instructions.
    pub fn of_locations(table: &[u8], first_line: i32) -> Self {
        let entries = table.chunk_by(|_, next| next & 0x80 == 0).filter_map(|entry| {
            let (first, rest) = entry.split_first()?;
            let change = match first >> 3 & 15 {
                0..10 => Some(0),
                form @ 10..13 => Some(i32::from(form) - 10),
                13 | 14 => Some(signed_varint(rest)?),
                _ => None,
            };
            Some((2 * (u32::from(first & 7) + 1), change))
        });
        Self::new(entries, first_line)
    }

    fn new(entries: impl Iterator<Item = Entry>, mut line: i32) -> Self {
        let (mut runs, mut end) = (Vec::<(u32, u32)>::new(), 0u32);
        for (size, change) in entries {
            (end, line) = (end.saturating_add(size), line.saturating_add(change.unwrap_or(0)));
            let number = change.and(u32::try_from(line).ok()).unwrap_or(0);
            match runs.last_mut() {
                Some(last) if last.1 == number => last.0 = end,
                _ => runs.push((end, number)),
            }
        }
        Self(runs)
    }

    /// The line of the instruction at `offset`, or 0.
    pub fn line(&self, offset: u32) -> u32 {
        self.0.get(self.0.partition_point(|run| run.0 <= offset)).map_or(0, |run| run.1)
    }

    pub fn size(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

/// Six bits in each byte, lowest first, while the seventh is set. The lowest of all is the sign.
fn signed_varint(bytes: &[u8]) -> Option<i32> {
    let last = bytes.iter().take(5).position(|byte| byte & 0x40 == 0)?;
    let value = bytes[..=last].iter().rfold(0, |value, byte| value << 6 | i32::from(byte & 0x3f));
    Some(if value & 1 == 0 { value >> 1 } else { -(value >> 1) })
}
