//! Holding a writer to a limit on memory, by giving it fewer and heavier samples.
//!
//! Several formats can be written only once all stacks are in memory. If those do not fit, the
//! output is made again with a higher stride, which works like a lower sampling rate.

use std::collections::BTreeMap;
use std::io;

use ringtap_proto::{Event, Sample, SideRecord, Writer};

use super::format::OutputFormat;

/// What one attempt at an output is held to.
#[derive(Clone, Copy)]
pub struct MemoryLimit {
    /// How many bytes the writer may hold.
    pub bytes: usize,
    /// How many consecutive samples of a thread become one.
    pub stride: u64,
}

/// Fails with [`io::ErrorKind::OutOfMemory`] once its writer holds too much.
pub struct Downsampler {
    writer: Box<dyn Writer>,
    limit: MemoryLimit,
    /// On a timeline, an interval off the CPU must keep its length.
    merges_off_cpu: bool,
    /// The samples that are being merged: by tid, event, and whether the thread was preempted.
    groups: BTreeMap<(u32, usize, Option<bool>), Sample>,
    random: fastrand::Rng,
}

impl Downsampler {
    /// Wraps `writer`, which writes `format`.
    pub fn new(writer: Box<dyn Writer>, format: OutputFormat, limit: MemoryLimit) -> Self {
        Self {
            writer,
            limit,
            merges_off_cpu: !format.has_times(),
            groups: BTreeMap::new(),
            random: fastrand::Rng::with_seed(0),
        }
    }

    /// Adds `sample` to its group, and returns the sample that stands for the group if that is full.
    /// Each member is chosen with a chance in proportion to its period, so no stack is favoured.
    fn merge(&mut self, sample: &Sample) -> Option<Sample> {
        let key = (sample.thread.tid, sample.event, sample.off_cpu.map(|it| it.preempted));
        let mut merged = sample.clone();
        if let Some(earlier) = self.groups.remove(&key) {
            let count = earlier.count.saturating_add(sample.count);
            let period = earlier.period.saturating_add(sample.period);
            let keeps_earlier = self.random.u64(..period.max(1)) < earlier.period;
            merged = Sample { count, period, ..if keeps_earlier { earlier } else { merged } };
        }
        if merged.count >= self.limit.stride {
            return Some(merged);
        }
        self.groups.insert(key, merged);
        None
    }

    fn pass_on(&mut self, event: &Event) -> io::Result<()> {
        self.writer.write(event)?;
        if self.writer.memory() > self.limit.bytes {
            self.writer.flush()?;
        }
        if self.writer.memory() > self.limit.bytes {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        Ok(())
    }
}

impl Writer for Downsampler {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::Sample(sample) if self.merges_off_cpu || sample.off_cpu.is_none() => {
                self.merge(sample).map_or(Ok(()), |it| self.pass_on(&Event::Sample(it)))
            }
            _ => self.pass_on(event),
        }
    }

    fn write_side_record(&mut self, record: &SideRecord) -> io::Result<()> {
        self.writer.write_side_record(record)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }

    fn size(&self) -> u64 {
        self.writer.size()
    }

    fn finish(&mut self) -> io::Result<()> {
        for sample in std::mem::take(&mut self.groups).into_values() {
            self.pass_on(&Event::Sample(sample))?;
        }
        self.writer.finish()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Sender, channel};

    use ringtap_proto::Synthesizer;

    use super::*;

    struct Collector(Sender<Sample>);

    impl Writer for Collector {
        fn write(&mut self, event: &Event) -> io::Result<()> {
            let Event::Sample(sample) = event else { return Ok(()) };
            self.0.send(sample.clone()).map_err(io::Error::other)
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
        fn size(&self) -> u64 {
            0
        }
        fn finish(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    /// The stacks alternate in step with the stride, and one has nine times the other's period.
    #[test]
    fn totals_are_exact_and_shares_follow_the_periods() {
        let (mut synthesizer, (sender, kept)) = (Synthesizer::default(), channel());
        let limit = MemoryLimit { bytes: 0, stride: 4 };
        let mut writer = Downsampler::new(Box::new(Collector(sender)), OutputFormat::Svg, limit);
        let thread = synthesizer.thread(1, "", 1, "");
        let stacks = ["light", "heavy"].map(|name| {
            let frame = synthesizer.frame("", name);
            synthesizer.stack(&[frame])
        });
        for time in 0..20_002 {
            let (stack, period) = (stacks[time % 2].clone(), [1, 9][time % 2]);
            let sample = Sample::new(time as u64, 0, 0, period, thread.clone(), stack);
            writer.write(&Event::Sample(sample)).unwrap();
        }
        writer.finish().unwrap();
        let kept: Vec<_> = kept.try_iter().collect();
        assert_eq!(kept.len(), 5001);
        assert_eq!(kept.iter().map(|it| it.count).sum::<u64>(), 20_002);
        assert_eq!(kept.iter().map(|it| it.period).sum::<u64>(), 100_010);
        let light = kept.iter().filter(|it| it.stack.id() == stacks[0].id());
        assert!(light.map(|it| it.period).sum::<u64>().abs_diff(10_001) < 1500);
    }
}
