//! Where the kernel keeps the fields of its structures, from its own description of its types.

use std::fs::{self, File};

use bytes::Bytes;

use crate::sys;

const PATH: &str = "/sys/kernel/btf/vmlinux";

const MAGIC_AND_VERSION: u32 = 0x0001_eb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const LARGE: u32 = 512;

pub struct Btf {
    types: Bytes,
    strings: Bytes,
    /// Where each type starts. The first has the id 1.
    starts: Vec<u32>,
}

fn words<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u32; N]> {
    Some(bytes.get(offset..)?.as_chunks().0.first_chunk()?.map(u32::from_ne_bytes))
}

struct Type {
    name: u32,
    kind: u32,
    size: u32,
    /// Where its members, or whatever its kind has, start, and how many there are.
    items: usize,
    count: usize,
}

impl Type {
    fn end(&self) -> Option<usize> {
        let size = match self.kind {
            1 | 14 | 17 => 4,                            // integer, variable, tag
            3 => 12,                                     // array
            6 | 13 => 8 * self.count,                    // enumeration, prototype
            STRUCT | UNION | 15 | 19 => 12 * self.count, // and section, wide enumeration
            0..20 => 0,
            _ => return None,
        };
        Some(self.items + size)
    }
}

impl Btf {
    pub fn of_kernel() -> Option<Self> {
        // It can be mapped since Linux 6.16. Reading it takes a thousand calls.
        let data = sys::map_file(&File::open(PATH).ok()?)
            .or_else(|| fs::read(PATH).ok().map(Bytes::from))?;
        let [MAGIC_AND_VERSION, header, types, types_size, strings, strings_size] =
            words(&data, 0)?
        else {
            return None;
        };
        let section =
            |offset: u32, size: u32| {
                Some(data.slice_ref(
                    data.get(header as usize + offset as usize..)?.get(..size as usize)?,
                ))
            };
        let mut btf = Self {
            types: section(types, types_size)?,
            strings: section(strings, strings_size)?,
            starts: Vec::new(),
        };
        let starts = std::iter::successors(Some(0), |&start| btf.at(start)?.end());
        btf.starts = starts.map(|start| start as u32).collect();
        Some(btf)
    }

    /// The id of one of the kernel's large structures. Comparing the names of all would take milliseconds.
    pub fn large_structure(&self, name: &str) -> Option<u32> {
        let mut types = (1..).map_while(|id| Some((id, self.get(id)?)));
        Some(
            types
                .find(|(_, it)| {
                    it.kind == STRUCT && it.size >= LARGE && self.is_named(it.name, name)
                })?
                .0,
        )
    }

    /// The offset of a field in a structure. Each name in `path` is a member of the one before.
    pub fn offset(&self, id: u32, path: &[&str]) -> Option<i16> {
        let (_, bits) = path.iter().try_fold((id, 0), |(id, outer), name| {
            self.member(id, name).map(|(id, bits)| (id, outer + bits))
        })?;
        i16::try_from(bits / 8).ok()
    }

    fn at(&self, start: usize) -> Option<Type> {
        let [name, info, size] = words(&self.types, start)?;
        Some(Type {
            name,
            size,
            kind: info >> 24 & 0x1f,
            items: start + 12,
            count: info as usize & 0xffff,
        })
    }

    fn get(&self, id: u32) -> Option<Type> {
        self.at(*self.starts.get(id.checked_sub(1)? as usize)? as usize)
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        let text = self.strings.get(offset as usize..=offset as usize + name.len());
        text.and_then(|text| text.strip_suffix(&[0])) == Some(name.as_bytes())
    }

    /// A member's type, and its offset in bits. It may be inside one that has no name.
    fn member(&self, id: u32, wanted: &str) -> Option<(u32, u32)> {
        let outer = self.get(id).filter(|it| matches!(it.kind, STRUCT | UNION))?;
        (0..outer.count).find_map(|index| {
            let [name, id, place] = words(&self.types, outer.items + 12 * index)?;
            let bits = place & 0xff_ffff; // the rest is a bit field's width
            match name {
                0 => self.member(id, wanted).map(|(id, inner)| (id, bits + inner)),
                _ => self.is_named(name, wanted).then_some((id, bits)),
            }
        })
    }
}
