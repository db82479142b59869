//! Going from a debugging information entry to those that it refers to, and to its parent.

use std::sync::Arc;

use foldhash::HashMap;
use gimli::{
    AttributeValue, DebugInfoOffset, DebuggingInformationEntry, DwAt, DwLang, Dwarf, Reader,
    Section, Unit, UnitHeader, UnitOffset, UnitRef, constants::*,
};

use super::mapped_reader::MappedReader;

/// Tells an entry from all others, in whichever file they are: it is the entry's place in memory.
pub fn id(unit: &UnitHeader<MappedReader<'_>>, offset: UnitOffset) -> u64 {
    unit.range_from(offset..).map_or(0, |it| it.offset_id().0)
}

/// The units that have been needed so far.
#[derive(Default)]
pub struct Units<'a> {
    /// By the [`id`] of their roots.
    indexed: HashMap<u64, Option<Arc<IndexedUnit<'a>>>>,
    /// All units of a `.debug_info`, by its place in memory.
    headers: HashMap<u64, Vec<UnitHeader<MappedReader<'a>>>>,
}

struct IndexedUnit<'a> {
    unit: Unit<MappedReader<'a>>,
    /// Each namespace, type and function that lies within another, and that other. Sorted.
    parents: Vec<(UnitOffset, UnitOffset)>,
    has_types: bool,
}

#[derive(Clone)]
pub struct Entry<'d, 'a> {
    dwarf: &'d Dwarf<MappedReader<'a>>,
    unit: Arc<IndexedUnit<'a>>,
    entry: DebuggingInformationEntry<MappedReader<'a>>,
}

impl<'a> Units<'a> {
    pub fn entry<'d>(
        &mut self,
        unit: UnitRef<'d, MappedReader<'a>>,
        offset: UnitOffset,
    ) -> Option<Entry<'d, 'a>> {
        self.entry_in(unit.dwarf, unit.header, offset)
    }

    /// The entry that `attribute` refers to. After LTO or dwz, it can be in another unit or file.
    pub fn follow<'d>(&mut self, from: &Entry<'d, 'a>, attribute: DwAt) -> Option<Entry<'d, 'a>> {
        match from.entry.attr_value(attribute)? {
            AttributeValue::UnitRef(offset) => from.at(offset),
            AttributeValue::DebugInfoRef(offset) => self.entry_at(from.dwarf, offset),
            AttributeValue::DebugInfoRefSup(offset) => self.entry_at(from.dwarf.sup()?, offset),
            _ => None,
        }
    }

    fn entry_at<'d>(
        &mut self,
        dwarf: &'d Dwarf<MappedReader<'a>>,
        offset: DebugInfoOffset,
    ) -> Option<Entry<'d, 'a>> {
        let headers = self.headers.entry(dwarf.debug_info.reader().offset_id().0);
        let headers = headers.or_insert_with(|| dwarf.units().map_while(Result::ok).collect());
        let header = *headers[..headers.partition_point(|it| it.offset().0 <= offset.0)].last()?;
        self.entry_in(dwarf, header, offset.to_unit_offset(&header)?)
    }

    fn entry_in<'d>(
        &mut self,
        dwarf: &'d Dwarf<MappedReader<'a>>,
        header: UnitHeader<MappedReader<'a>>,
        offset: UnitOffset,
    ) -> Option<Entry<'d, 'a>> {
        let index = || Some(Arc::new(IndexedUnit::new(dwarf.unit(header).ok()?).ok()?));
        let unit = self.indexed.entry(id(&header, header.root_offset())).or_insert_with(index);
        let unit = unit.clone()?;
        Some(Entry { dwarf, entry: unit.unit.entry(offset).ok()?, unit })
    }
}

impl<'a> IndexedUnit<'a> {
    fn new(unit: Unit<MappedReader<'a>>) -> gimli::Result<Self> {
        let (mut parents, mut has_types) = (Vec::new(), false);
        let (mut entries, mut open) = (unit.entries_raw(None)?, Vec::<(isize, UnitOffset)>::new());
        while !entries.is_empty() {
            let (depth, offset) = (entries.next_depth(), entries.next_offset());
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            entries.skip_attributes(abbreviation.attributes())?;
            while open.pop_if(|it| it.0 >= depth).is_some() {}
            has_types |= abbreviation.attributes().iter().any(|it| it.name() == DW_AT_type);
            if is_scope(abbreviation.tag()) {
                parents.extend(open.last().map(|it| (offset, it.1)));
                open.push((depth, offset));
            }
        }
        Ok(Self { unit, parents, has_types })
    }
}

fn is_scope(tag: DwTag) -> bool {
    [DW_TAG_namespace, DW_TAG_module, DW_TAG_subprogram, DW_TAG_enumeration_type].contains(&tag)
        || [DW_TAG_class_type, DW_TAG_structure_type, DW_TAG_union_type].contains(&tag)
}

impl<'a> Entry<'_, 'a> {
    fn at(&self, offset: UnitOffset) -> Option<Self> {
        let entry = self.unit.unit.entry(offset).ok()?;
        Some(Self { dwarf: self.dwarf, unit: Arc::clone(&self.unit), entry })
    }

    pub fn tag(&self) -> DwTag {
        self.entry.tag()
    }

    pub fn has(&self, attribute: DwAt) -> bool {
        self.entry
            .attr_value(attribute)
            .is_some_and(|it| !matches!(it, AttributeValue::Flag(false)))
    }

    pub fn number(&self, attribute: DwAt) -> Option<u64> {
        self.entry.attr(attribute)?.udata_value()
    }

    pub fn string(&self, attribute: DwAt) -> Option<&'a [u8]> {
        Some(
            self.dwarf
                .attr_string(&self.unit.unit, self.entry.attr_value(attribute)?)
                .ok()?
                .bytes(),
        )
    }

    /// The namespace, type or function that it lies in.
    pub fn parent(&self) -> Option<Self> {
        let parents = &self.unit.parents;
        self.at(parents[parents.binary_search_by_key(&self.entry.offset(), |it| it.0).ok()?].1)
    }

    pub fn children(&self) -> impl Iterator<Item = Self> {
        let mut cursor = self.unit.unit.entries_at_offset(self.entry.offset()).ok();
        let (mut is_first, has_children) = (true, self.entry.has_children());
        std::iter::from_fn(move || {
            let cursor = cursor.as_mut().filter(|_| has_children)?;
            let entry = if std::mem::take(&mut is_first) {
                (cursor.next_entry().ok()? && cursor.next_entry().ok()?)
                    .then(|| cursor.current())?
            } else {
                cursor.next_sibling().ok()?
            };
            Some(Self { dwarf: self.dwarf, unit: Arc::clone(&self.unit), entry: entry?.clone() })
        })
    }

    /// That of its unit. dwz's partial units have none.
    pub fn language(&self) -> Option<DwLang> {
        match self.at(self.unit.unit.header.root_offset())?.entry.attr_value(DW_AT_language)? {
            AttributeValue::Language(language) => Some(language),
            _ => None,
        }
    }

    /// Whether its unit describes types and parameters at all. With `-g1` it does not.
    pub fn unit_has_types(&self) -> bool {
        self.unit.has_types
    }
}
