//! The tracepoint that tells which thread woke a sleeping one: `sched:sched_waking`.
//!
//! It fires in the waker, whereas `sched_wakeup` may fire on the CPU of the thread that is woken.
//! Older kernels give it to the per-thread events of both, and so show wakers outside the target too.
//! Newer ones, such as 6.12.117, take no sample for a thread that is not running.

use std::fs;
use std::os::unix::fs::MetadataExt;

use ringtap_proto::record::{field, source};
use ringtap_proto::{EventType, Rate};
use ringtap_unwinder::Waking;

use crate::attributes::{self, Attributes};
use crate::events::tracepoints;
use crate::privilege::{Capability, Privilege};
use crate::{machine, remedy};

/// Wakeups come up to twice as often as sleeps, and share their ring.
const MAX_STACK_COPY: u32 = 16 << 10;
/// The offset of `common_flags` in the fields of every tracepoint.
const FLAGS_OFFSET: usize = 2;
/// The inode of the initial pid namespace.
const PROC_PID_INIT_INO: u64 = 0xEFFF_FFFC;

#[derive(Clone, Copy)]
pub struct WakingTracepoint {
    id: u64,
    /// The offset of its field `pid`.
    tid_offset: usize,
}

impl WakingTracepoint {
    /// `Err` says what would allow its use.
    pub fn find() -> Result<Self, String> {
        let directory = tracepoints::directory().ok_or_else(remedy::tracefs)?;
        let format = fs::read_to_string(directory.join("sched/sched_waking/format"));
        let tid_offset = format.ok().and_then(|format| offset_of_pid(&format));
        let privilege = Privilege::own();
        if !privilege.has(Capability::Perfmon) && machine::sysctl("perf_event_paranoid") != Some(-1)
        {
            return Err(privilege.remedy("CAP_PERFMON"));
        }
        // Its ids are those of the initial namespace, and those in records are our own.
        if fs::metadata("/proc/self/ns/pid").is_ok_and(|it| it.ino() != PROC_PID_INIT_INO) {
            return Err("record from outside this pid namespace".to_owned());
        }
        let found = tracepoints::find("sched", "sched_waking").ok().zip(tid_offset);
        let (id, tid_offset) =
            found.ok_or("they need a kernel with the tracepoint sched:sched_waking")?;
        Ok(Self { id, tid_offset })
    }

    pub fn event(self) -> EventType {
        EventType {
            name: "sched:sched_waking".to_owned(),
            source: source::TRACEPOINT,
            config: self.id,
            rate: Rate::Period(1),
            user: true,
            kernel: true,
            unit: None,
        }
    }

    /// `stack_copy` is that of the other samples.
    pub fn attributes(self, stack_copy: u32) -> Attributes {
        let mut attributes = attributes::sampler(&self.event(), stack_copy.min(MAX_STACK_COPY));
        attributes.sample_type |= field::RAW;
        attributes
    }

    pub fn decode(self, fields: &[u8]) -> Option<Waking> {
        let tid = u32::from_ne_bytes(*fields.get(self.tid_offset..)?.first_chunk()?);
        Some(Waking::new(tid, *fields.get(FLAGS_OFFSET)?))
    }
}

fn offset_of_pid(format: &str) -> Option<usize> {
    let (_, rest) = format.split_once(" pid;")?;
    rest.trim_start().strip_prefix("offset:")?.split_once(';')?.0.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_woken_thread_is_not_the_running_one() {
        let format = "\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n\
                      \tfield:pid_t pid;\toffset:12;\tsize:4;\tsigned:1;\n";
        let tracepoint = WakingTracepoint { id: 0, tid_offset: offset_of_pid(format).unwrap() };
        let fields = [0x09_0000, 5, 0, 6].map(u32::to_le_bytes);
        let waking = tracepoint.decode(fields.as_flattened()).unwrap();
        assert_eq!((waking.tid, waking.in_hardirq, waking.in_softirq), (6, true, false));
        assert_eq!(tracepoint.decode(fields[..3].as_flattened()), None);
    }
}
