//! ringtap's use of `res`, the reserved 32-bit field that follows the CPU number in each record.
//!
//! It holds what perf.data has no field for: how a stack's unwinding ended, the off-CPU state, and
//! the kind of a loss. The kernel leaves it 0, and other readers ignore it.

use crate::{OffCpu, Verdict};

/// In a LOST record: [`Loss::Shed`](crate::Loss::Shed).
pub const SHED: u32 = 1;
/// In a LOST record: [`Loss::SideBand`](crate::Loss::SideBand).
pub const SIDE_BAND: u32 = 2;

// In a SAMPLE record: the bits of the verdict, and the flags of an off-CPU interval.
const VERDICT: u32 = 0xff;
const OFF_CPU: u32 = 1 << 8;
const PREEMPTED: u32 = 1 << 9;
const CONTINUES: u32 = 1 << 10;

fn verdict_code(verdict: Verdict) -> u32 {
    match verdict {
        Verdict::Whole => 0,
        Verdict::Joined => 0x80,
        Verdict::Cut(reason) => reason as u32,
    }
}

pub fn of_sample(verdict: Verdict, off_cpu: Option<OffCpu>) -> u32 {
    let state = off_cpu.map_or(0, |OffCpu { preempted, continues }| {
        OFF_CPU | (u32::from(preempted) * PREEMPTED) | (u32::from(continues) * CONTINUES)
    });
    verdict_code(verdict) | state
}

pub fn verdict(reserved: u32) -> Option<Verdict> {
    Verdict::all().find(|&verdict| verdict_code(verdict) == reserved & VERDICT)
}

pub fn off_cpu(reserved: u32) -> Option<OffCpu> {
    (reserved & OFF_CPU != 0).then_some(OffCpu {
        preempted: reserved & PREEMPTED != 0,
        continues: reserved & CONTINUES != 0,
    })
}
