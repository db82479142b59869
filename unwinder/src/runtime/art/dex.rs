//! Finding the method around an instruction of a dex file: standard, compact, or one of several in
//! a container.

mod lines;

use std::ops::Range;

use bytes::Bytes;
use gimli::{EndianSlice, LittleEndian, Reader};

/// That of a compact file, which has the longest.
pub const HEADER_SIZE: usize = 0x88;
/// The format allows 65,536 of each. A damaged file could list the same ones again and again.
const MAX_FIELDS_AND_METHODS: u32 = 1 << 18;
const MAX_NAME: usize = 2048;

fn u32_at(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
}

fn u16_at(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u16::from_le_bytes(*bytes.get(offset..)?.first_chunk()?).into())
}

/// The parts of a header that we use. Offsets count from the start of the container, if there is one.
#[derive(Clone, Copy)]
pub struct Header {
    /// Where the header itself is.
    pub offset: usize,
    /// Up to the end of all that the file refers to.
    pub size: usize,
    compact: Option<CompactHeader>,
    strings: usize,
    string_count: usize,
    types: usize,
    methods: usize,
    classes: usize,
    class_count: usize,
}

#[derive(Clone, Copy)]
struct CompactHeader {
    /// What the offsets of strings, classes and code count from, and those below.
    data: usize,
    debug_info_blocks: usize,
    /// From the blocks on.
    debug_info_index: usize,
    debug_info_base: usize,
    /// The bounds of the data that no earlier file has.
    owned_data: (usize, usize),
}

impl Header {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let at = |offset: usize| u32_at(bytes, offset);
        let (offset, size, compact) = match bytes.split_first_chunk()? {
            (b"cdex", _) => {
                let compact = CompactHeader {
                    data: at(108)?,
                    debug_info_blocks: at(116)?,
                    debug_info_index: at(120)?,
                    debug_info_base: at(124)?,
                    owned_data: (at(128)?, at(132)?),
                };
                (0, at(32)?.max(compact.data + at(104)?), Some(compact))
            }
            (b"dex\n", version) if version.get(..3)? >= &b"041"[..] => (at(116)?, at(112)?, None),
            (b"dex\n", _) => (0, at(32)?, None),
            _ => return None,
        };
        let (strings, types, methods) = (at(60)?, at(68)?, at(92)?);
        Some(Self {
            offset,
            size,
            compact,
            strings,
            string_count: at(56)?,
            types,
            methods,
            classes: at(100)?,
            class_count: at(96)?,
        })
    }
}

pub struct Dex {
    header: Header,
    bytes: Bytes,
    /// In order.
    code: Vec<MethodCode>,
}

/// The instructions of a method, its number, and the number of its class's definition.
struct MethodCode {
    range: Range<u32>,
    method: u32,
    class: u32,
}

impl Dex {
    /// Takes the classes up to the first that is damaged.
    pub fn new(header: Header, bytes: Bytes) -> Self {
        let (mut dex, mut allowance) =
            (Self { header, bytes, code: Vec::new() }, MAX_FIELDS_AND_METHODS);
        let classes = (0..header.class_count).map_while(|index| dex.class(index, &mut allowance));
        let mut code: Vec<_> = classes.flatten().collect();
        code.sort_unstable_by_key(|it| (it.range.start, it.method));
        dex.code = code;
        dex
    }

    fn data(&self, offset: usize) -> Option<EndianSlice<'_, LittleEndian>> {
        Some(EndianSlice::new(
            self.bytes.get(self.header.compact.map_or(0, |it| it.data) + offset..)?,
            LittleEndian,
        ))
    }

    fn class(&self, index: usize, allowance: &mut u32) -> Option<Vec<MethodCode>> {
        let offset = u32_at(&self.bytes, self.header.classes + 32 * index + 24)?;
        let (mut data, mut code) = (self.data(offset)?, Vec::new());
        if offset == 0 {
            return Some(code);
        }
        let mut number = || data.read_uleb128_u32().ok();
        let counts = [number()?, number()?, number()?, number()?];
        *allowance = counts.iter().try_fold(*allowance, |left, &count| left.checked_sub(count))?;
        let [static_fields, instance_fields, direct_methods, virtual_methods] = counts;
        (0..2 * (static_fields + instance_fields)).try_for_each(|_| number().map(drop))?;
        for count in [direct_methods, virtual_methods] {
            let mut method = 0u32;
            for _ in 0..count {
                method = method.checked_add(number()?)?;
                let (_access, item) = (number()?, number()?);
                let range = self.instructions(item as usize);
                code.extend(range.map(|range| MethodCode { range, method, class: index as u32 }));
            }
        }
        Some(code)
    }

    fn instructions(&self, item: usize) -> Option<Range<u32>> {
        const HAS_LONG_SIZE: usize = 1 << 4;
        let bytes = &self.bytes;
        let (start, units) = match self.header.compact {
            _ if item == 0 => return None,
            None => (item + 16, u32_at(bytes, item + 12)?),
            Some(CompactHeader { data: base, .. }) => {
                let (item, packed) = (base + item, u16_at(bytes, base + item + 2)?);
                let before = |distance: usize| u16_at(bytes, item.checked_sub(distance)?);
                let more =
                    if packed & HAS_LONG_SIZE == 0 { 0 } else { before(2)? + (before(4)? << 16) };
                (item + 4, (packed >> 5) + more)
            }
        };
        Some(start.try_into().ok()?..(start + 2 * units).try_into().ok()?)
    }

    fn code_at(&self, offset: u64) -> Option<&MethodCode> {
        let after = self.code.partition_point(|it| u64::from(it.range.start) <= offset);
        self.code[..after].last().filter(|it| offset < it.range.end.into())
    }

    /// The bounds of the method's instructions around `offset`, and its number.
    pub fn method_at(&self, offset: u64) -> Option<(Range<u64>, u32)> {
        let MethodCode { range, method, .. } = self.code_at(offset)?;
        Some((range.start.into()..range.end.into(), *method))
    }

    fn string(&self, index: usize) -> Option<String> {
        let mut data = self.data(u32_at(&self.bytes, self.header.strings + 4 * index)?)?;
        let _length = data.read_uleb128().ok()?;
        let text: Vec<_> =
            data.iter().copied().take(MAX_NAME).take_while(|&byte| byte != 0).collect();
        Some(String::from_utf8_lossy(&text).into_owned())
    }

    /// As `package.Class.method`.
    pub fn name(&self, method: u32) -> Option<String> {
        let entry = self.header.methods + 8 * method as usize;
        let class =
            self.string(u32_at(&self.bytes, self.header.types + 4 * u16_at(&self.bytes, entry)?)?)?;
        let class = class.strip_prefix('L')?.strip_suffix(';')?.replace('/', ".");
        Some(format!("{class}.{}", self.string(u32_at(&self.bytes, entry + 4)?)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `a.B` with the methods `one` and `two`, of 3 and 5,000 units, as the format's text lays it out.
    /// It is R8's, its source file is `one` too, and only that method has lines.
    /// Also gives where their instructions start.
    fn file(magic: &[u8; 8]) -> (Vec<u8>, [u64; 2]) {
        let (is_compact, header) =
            (magic.starts_with(b"c"), if magic.ends_with(b"41\0") { 0x40 } else { 0 });
        let (mut file, base) = (vec![0; 0x3000], if is_compact { 0x200 } else { 0 });
        let mut put = |at: usize, words: &[usize]| {
            let bytes: Vec<_> = words.iter().flat_map(|&it| (it as u32).to_le_bytes()).collect();
            file[at..][..bytes.len()].copy_from_slice(&bytes);
        };
        put(header + 32, &[if is_compact { 0x200 } else { 0x3000 - header }]);
        put(
            header + 56,
            &[4, 0x100, 1, 0x110, 0, 0, 0, 0, 2, 0x120, 1, 0x140, 0x2e00, 0x200, 0x3000, header],
        );
        put(0x100, &[0x210, 0x220, 0x230, 0x238].map(|it| it - base));
        put(0x120, &[0, 1, 0, 2]);
        put(0x140 + 24, &[0x240 - base]);
        put(0x140 + 16, &[1]);
        if is_compact {
            put(116, &[0x260 - base, 4, 0x250 - base, 0, 0x2e00]);
            put(0x260, &[1 << 8, 0]);
            put(0x280, &[3 << 21]);
            put(0x2fc, &[4999 << 16, (1 << 5 | 1 << 4) << 16]);
        } else {
            put(0x280 + 8, &[0x250, 3]);
            put(0x300 + 12, &[5000]);
        }
        let [one, two] = [0x280, 0x300].map(|item: usize| ((item - base) >> 7) as u8);
        let class = [1, 0, 1, 1, 0, 0, 0, 1, 0x80, one, 1, 1, 0x80, two];
        for (at, bytes) in [
            (header, &magic[..]),
            (0x210, b"\x05La/B;"),
            (0x220, b"\x03one"),
            (0x230, b"\x03two"),
            (0x238, b"\x05~~R8{"),
            (0x240, &class),
            // From line 7, with one parameter: a row, a variable, 2 lines on, and a row 2 units on.
            (0x250, &[7, 1, 0, 0x0e, 3, 0, 0, 0, 2, 2, 0x0e + 30, 0]),
        ] {
            file[at..][..bytes.len()].copy_from_slice(bytes);
        }
        (file, [0x280, 0x300].map(|item| item + if is_compact { 4 } else { 16 }))
    }

    fn open(file: &[u8]) -> Option<Dex> {
        let header = Header::parse(file).or_else(|| Header::parse(&file[0x40..]))?;
        Some(Dex::new(header, Bytes::copy_from_slice(file)))
    }

    #[test]
    fn finds_methods_in_each_kind_of_file() {
        for magic in [b"dex\n035\0", b"cdex001\0", b"dex\n041\0"] {
            let (file, [one, two]) = file(magic);
            let dex = open(&file).unwrap();
            let names = [one - 1, one, one + 5, one + 6, two + 9999, two + 10_000]
                .map(|it| dex.name(dex.method_at(it)?.1));
            let expected = [None, Some("a.B.one"), Some("a.B.one"), None, Some("a.B.two"), None];
            assert_eq!(
                (dex.header.size, names.each_ref().map(Option::as_deref)),
                (0x3000, expected)
            );
        }
    }

    #[test]
    fn finds_lines_in_each_kind_of_file() {
        for magic in [b"dex\n035\0", b"cdex001\0", b"dex\n041\0"] {
            let (file, [one, two]) = file(magic);
            let dex = open(&file).unwrap();
            let lines = [one, one + 1, one + 2, one + 4, two, two + 24].map(|offset| {
                dex.line(offset).map_or(String::new(), |it| format!("{}:{}", it.file, it.number))
            });
            assert_eq!(lines, ["", "one:7", "one:7", "one:9", "", "[dex pc]:12"]);
        }
    }

    #[test]
    fn damage_costs_only_names() {
        let (mut random, mut named) = (fastrand::Rng::with_seed(5), 0);
        for round in 0..3000 {
            let (mut file, [one, _]) = file([b"dex\n035\0", b"cdex001\0"][round % 2]);
            (0..12).for_each(|_| file[random.usize(..0x320)] = random.u8(..));
            open(&file).and_then(|dex| dex.line(one + 2));
            named +=
                usize::from(open(&file).and_then(|dex| dex.name(dex.method_at(one)?.1)).is_some());
        }
        assert!((500..2900).contains(&named), "{named}");
    }
}
