//! Which event wrote a record of another program's file, and how much a sample stands for.

use foldhash::HashMap;

use super::file_header::Attribute;
use crate::EventType;
use crate::record::{Layout, field, is_sample, software, source};

/// An event's index in the header, and a sample's period for it.
pub type Weight = (usize, u64);

pub struct EventTable {
    attributes: Vec<Attribute>,
    /// The index of an attribute.
    by_id: HashMap<u64, usize>,
    /// Where each attribute's event is in the header, unless it only tracks processes.
    header_indexes: Vec<Option<usize>>,
    /// By id and, if each thread counts for itself, tid: a counter's last value.
    counts: HashMap<(u64, u32), u64>,
}

impl EventTable {
    /// There is one of `events` for each attribute. Those that take no samples are removed.
    pub fn new(
        attributes: Vec<Attribute>,
        by_id: HashMap<u64, usize>,
        events: &mut Vec<EventType>,
    ) -> Self {
        let is_dummy =
            |it: &EventType| (it.source, it.config) == (source::SOFTWARE, software::DUMMY);
        let are_all_dummies = events.iter().all(is_dummy);
        let is_kept = |it: &EventType| are_all_dummies || !is_dummy(it);
        let mut free = 0..;
        let header_indexes =
            events.iter().map(|it| is_kept(it).then(|| free.next()).flatten()).collect();
        events.retain(is_kept);
        Self { attributes, by_id, header_indexes, counts: HashMap::default() }
    }

    pub fn add_id(&mut self, index: u64, id: u64) {
        if index < self.attributes.len() as u64 {
            self.by_id.insert(id, index as usize);
        }
    }

    pub fn rewind(&mut self) {
        self.counts.clear();
    }

    pub fn all_have(&self, field: u64) -> bool {
        self.attributes.iter().all(|it| it.layout.fields & field != 0)
    }

    /// The index of the attribute behind `record`, and its layout. All events keep their ids in
    /// one place, and records that the recorder made up have the first one's shape.
    #[inline]
    pub fn find(&self, record: &[u8]) -> (usize, Layout) {
        let layout = |attribute: &Attribute| {
            if attribute.sample_id_all || is_sample(record) {
                attribute.layout
            } else {
                Layout::default()
            }
        };
        let index = match &self.attributes[..] {
            [first, _, ..] => layout(first).find_id(record).and_then(|id| self.by_id.get(&id)),
            _ => None,
        };
        let index = index.copied().unwrap_or(0);
        (index, layout(&self.attributes[index]))
    }

    /// For a sample that has no counters.
    #[inline]
    pub fn weight(&self, index: usize, period: Option<u64>) -> Option<Weight> {
        let period = period.unwrap_or_else(|| self.attributes[index].event.usual_period());
        Some((self.header_indexes[index]?, period))
    }

    /// Whether the samples of this attribute stand for the growth of the counters in them.
    pub fn has_counters(&self, index: usize) -> bool {
        let layout = &self.attributes[index].layout;
        layout.fields & field::READ != 0 && layout.counters_have_ids()
    }

    /// For each counter in a sample of the thread `tid` that has grown.
    pub fn growth(
        &mut self,
        index: usize,
        tid: u32,
        record: &[u8],
    ) -> impl Iterator<Item = Weight> {
        let Attribute { layout, is_inherited, .. } = self.attributes[index];
        layout.counters(record).into_iter().flatten().filter_map(move |(id, value)| {
            let header_index = self.header_indexes[*self.by_id.get(&id)?]?;
            let before = self.counts.insert((id, if is_inherited { tid } else { 0 }), value);
            let growth = value.checked_sub(before.unwrap_or(0)).unwrap_or(value);
            (growth > 0).then_some((header_index, growth))
        })
    }
}
