//! Dropping the second copy of each record of a thread that has the same event twice.
//!
//! A thread that starts while we attach to its process may inherit our events, and then get its own
//! as well. The kernel does not say which threads did.

use foldhash::HashMap;
use ringtap_proto::record::{Body, Record};

/// A CPU, and the index of a sampling event or `None` for the side-band event.
type EventKey = (u32, Option<usize>);

/// Of two equal events on one thread, keeps the records of the one that wrote first.
#[derive(Default)]
pub struct DuplicateFilter {
    /// By tid: the id of the first event that wrote a record.
    first_ids: HashMap<u32, HashMap<EventKey, u64>>,
}

impl DuplicateFilter {
    /// `running_tid` is the thread that was running when the kernel wrote the record.
    pub fn keeps(&mut self, record: &Record<'_>, running_tid: u32, sampler: Option<usize>) -> bool {
        let ids = self.first_ids.entry(running_tid).or_default();
        let first_id = *ids.entry((record.cpu, sampler)).or_insert(record.id);
        match record.body {
            // It counts for the whole ring, whichever event wrote it.
            Body::Lost(_) => true,
            // Applying an exit twice does no harm.
            Body::Exit => {
                self.first_ids.remove(&running_tid);
                true
            }
            _ => record.id == first_id,
        }
    }
}
