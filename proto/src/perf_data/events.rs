//! The events of a perf or simpleperf file: which one wrote a record, and what a sample weighs.

use foldhash::HashMap;

use super::file_header::Attribute;
use crate::EventType;
use crate::record::{Layout, field, is_sample, software, source};

/// What one sample counts for: an index into [`Header::events`](crate::Header::events), and the
/// sample's period for that event.
pub type Weight = (usize, u64);

/// The attributes of a file's events, and the ids by which records refer to them.
pub struct EventTable {
    attributes: Vec<Attribute>,
    /// The index in `attributes` for each event id.
    by_id: HashMap<u64, usize>,
    /// For each attribute, its event's index in the header. `None` for a dummy event, which only
    /// carries side-band records.
    header_indexes: Vec<Option<usize>>,
    /// Each counter's last value, by event id and tid. The tid is 0 unless the event is inherited,
    /// in which case each thread has its own count.
    counts: HashMap<(u64, u32), u64>,
}

impl EventTable {
    /// `events` has one entry for each attribute. Dummy events are removed from it, unless there
    /// are no others.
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

    /// The index of the attribute that `record` belongs to, and the record's layout.
    ///
    /// The id is at the same position for all events, so the first event's layout can find it.
    /// Records that the recorder synthesized have the first event's layout.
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

    /// The index in the header of the attribute's event. `None` for a dummy event.
    pub fn header_index(&self, index: usize) -> Option<usize> {
        self.header_indexes[index]
    }

    /// The weight of a sample that has no counter values. `None` for a dummy event.
    #[inline]
    pub fn weight(&self, index: usize, period: Option<u64>) -> Option<Weight> {
        let period = period.unwrap_or_else(|| self.attributes[index].event.usual_period());
        Some((self.header_indexes[index]?, period))
    }

    /// Whether this attribute's samples carry counter values (`PERF_SAMPLE_READ`). Their weights
    /// are then the counters' increases since the previous sample.
    pub fn has_counters(&self, index: usize) -> bool {
        let layout = &self.attributes[index].layout;
        layout.fields & field::READ != 0 && layout.counters_have_ids()
    }

    /// The weight for each counter in a sample of the thread `tid` that has increased.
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
