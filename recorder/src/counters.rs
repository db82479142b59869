//! The open events of a recording.

use foldhash::HashMap;
use nix::errno::Errno;
use ringtap_proto::EventType;
use ringtap_proto::record::Layout;

use crate::rings::{CpuRing, Lane, Rings};
use crate::sys::{Attributes, PerfEvent};
use crate::{Error, Notice, attributes, machine};

/// One event of the header, as it is opened on each CPU.
pub struct Sampler {
    pub event: EventType,
    attributes: Attributes,
}

impl Sampler {
    pub fn layout(&self) -> Layout {
        attributes::layout(&self.attributes)
    }
}

struct Counter {
    cpu: u32,
    lane: Lane,
    event: PerfEvent,
}

pub struct Counters {
    pub samplers: Vec<Sampler>,
    side_band: Attributes,
    open: Vec<Counter>,
    /// The index in `samplers` of each open sampling event, by its id.
    by_id: HashMap<u64, usize>,
}

impl Counters {
    pub fn new(events: Vec<EventType>, stack_copy: u32) -> Self {
        let samplers = events
            .into_iter()
            .map(|event| Sampler { attributes: attributes::sampler(&event, stack_copy), event });
        Self {
            samplers: samplers.collect(),
            side_band: attributes::side_band(),
            open: Vec::new(),
            by_id: HashMap::default(),
        }
    }

    /// Follows the process `pid` and its descendants, from its next `exec`.
    pub fn open(
        &mut self,
        pid: i32,
        rings: &Rings,
        notices: &mut Vec<Notice>,
    ) -> Result<(), Error> {
        for CpuRing { cpu, lane, ring } in &rings.all {
            let (cpu, lane) = (*cpu, *lane);
            let mut open = |attributes: &mut Attributes| {
                attributes.set_inherit(1);
                attributes.set_enable_on_exec(1);
                let event = open_with_what_is_allowed(attributes, pid, cpu)?;
                event.redirect(&ring.owner)?;
                let id = event.id()?;
                self.open.push(Counter { cpu, lane, event });
                Ok(id)
            };
            if lane == Lane::SideBand {
                open(&mut self.side_band)
                    .map_err(|errno| Error::Open { event: "dummy".to_owned(), errno })?;
                continue;
            }
            for (index, Sampler { event, attributes }) in self.samplers.iter_mut().enumerate() {
                let id = open(attributes)
                    .map_err(|errno| Error::Open { event: event.name.clone(), errno })?;
                self.by_id.insert(id, index);
                if event.kernel && attributes.exclude_kernel() == 1 {
                    event.kernel = false;
                    event.name.push_str(":u");
                    notices.push(Notice::KernelForbidden {
                        paranoid: machine::sysctl("perf_event_paranoid"),
                    });
                }
            }
        }
        Ok(())
    }

    /// The index of the sampler that records with this id come from.
    pub fn sampler_of(&self, id: u64) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    pub fn disable(&self) {
        for counter in &self.open {
            let _ = counter.event.disable(); // it fails only for an event that is dead already
        }
    }

    /// How many records did not fit into a ring, if the kernel can tell (6.0 and later).
    pub fn lost(&self, cpu: u32, lane: Lane) -> Option<u64> {
        let counters = self.open.iter().filter(|it| it.cpu == cpu && it.lane == lane);
        counters.map(|counter| counter.event.lost()).sum()
    }
}

/// Settings and capabilities are too many to predict, so the kernel is asked, and what it refuses
/// is taken out of `attributes` for good.
fn open_with_what_is_allowed(
    attributes: &mut Attributes,
    pid: i32,
    cpu: u32,
) -> nix::Result<PerfEvent> {
    let mut attempt = *attributes;
    loop {
        match PerfEvent::open(&attempt, pid, cpu) {
            Err(Errno::EINVAL) if attempt.read_format != 0 => attempt.read_format = 0,
            Err(Errno::EACCES) if attempt.exclude_kernel() == 0 && attempt.exclude_user() == 0 => {
                attributes::exclude_kernel(&mut attempt);
            }
            result => return result.inspect(|_| *attributes = attempt),
        }
    }
}
