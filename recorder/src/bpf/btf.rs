//! Finding the offsets of fields in the kernel's structures, from its BTF (BPF Type Format).

use std::fs::{self, File};

use bytes::Bytes;

use crate::sys;

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

const MAGIC_AND_VERSION: u32 = 0x0001_eb9f;
const BTF_KIND_STRUCT: u32 = 4;
const BTF_KIND_UNION: u32 = 5;
/// The structures that we look for have at least this many bytes.
const LARGE_STRUCT_SIZE: u32 = 512;

pub struct Btf {
    types: Bytes,
    strings: Bytes,
    /// The offset of each type in `types`. The first has the id 1.
    starts: Vec<u32>,
}

fn words<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u32; N]> {
    Some(bytes.get(offset..)?.as_chunks().0.first_chunk()?.map(u32::from_ne_bytes))
}

/// A `struct btf_type`.
struct Type {
    /// An offset into the strings.
    name: u32,
    kind: u32,
    size: u32,
    /// The offset of the data that follows it, such as its members.
    data: usize,
    /// How many members, values or parameters it has.
    vlen: usize,
}

impl Type {
    /// The offset of the next type. `None` for a kind that is newer than we know.
    fn end(&self) -> Option<usize> {
        let size = match self.kind {
            1 | 14 | 17 => 4,                                             // INT, VAR, DECL_TAG
            3 => 12,                                                      // ARRAY
            6 | 13 => 8 * self.vlen,                                      // ENUM, FUNC_PROTO
            BTF_KIND_STRUCT | BTF_KIND_UNION | 15 | 19 => 12 * self.vlen, // and DATASEC, ENUM64
            0..20 => 0,
            _ => return None,
        };
        Some(self.data + size)
    }
}

impl Btf {
    pub fn of_kernel() -> Option<Self> {
        // It can be mapped since Linux 6.16. Reading it takes a thousand system calls.
        let data = sys::map_file(&File::open(PATH).ok()?)
            .or_else(|| fs::read(PATH).ok().map(Bytes::from))?;
        let [MAGIC_AND_VERSION, header, types, types_size, strings, strings_size] =
            words(&data, 0)?
        else {
            return None;
        };
        let section = |offset: u32, size: u32| {
            let bytes = data.get(header as usize + offset as usize..)?.get(..size as usize)?;
            Some(data.slice_ref(bytes))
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

    /// The id of a large structure. Comparing the names of the small ones too would take milliseconds.
    pub fn large_struct(&self, name: &str) -> Option<u32> {
        let mut types = (1..).map_while(|id| Some((id, self.get(id)?)));
        let (id, _) = types.find(|(_, it)| {
            it.kind == BTF_KIND_STRUCT
                && it.size >= LARGE_STRUCT_SIZE
                && self.is_named(it.name, name)
        })?;
        Some(id)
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
            data: start + 12,
            vlen: info as usize & 0xffff,
        })
    }

    fn get(&self, id: u32) -> Option<Type> {
        self.at(*self.starts.get(id.checked_sub(1)? as usize)? as usize)
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        let text = self.strings.get(offset as usize..=offset as usize + name.len());
        text.and_then(|text| text.strip_suffix(&[0])) == Some(name.as_bytes())
    }

    /// The type id and the bit offset of a member, which may be inside an anonymous struct or union.
    fn member(&self, id: u32, wanted: &str) -> Option<(u32, u32)> {
        let outer =
            self.get(id).filter(|it| matches!(it.kind, BTF_KIND_STRUCT | BTF_KIND_UNION))?;
        (0..outer.vlen).find_map(|index| {
            let [name, id, place] = words(&self.types, outer.data + 12 * index)?;
            let bits = place & 0xff_ffff; // the rest is a bit field's width
            match name {
                0 => self.member(id, wanted).map(|(id, inner)| (id, bits + inner)),
                _ => self.is_named(name, wanted).then_some((id, bits)),
            }
        })
    }
}
