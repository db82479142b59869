//! How far the shares of stacks by number of samples are from their shares by period.

use foldhash::HashMap;
use ringtap_proto::Sample;

/// Beyond this many groups, a sample of a new stack joins those with a similar period.
const MAX_GROUPS: usize = 10_000;

#[derive(PartialEq, Eq, Hash)]
enum Group {
    Stack(u64),
    /// The exponent and the two leading bits of the period, as a float has them.
    Magnitude(u64),
}

/// The number of samples and the sum of their periods, for each group.
#[derive(Default)]
pub struct Skew(HashMap<Group, [f64; 2]>);

impl Skew {
    pub fn add(&mut self, sample: &Sample) {
        let (count, period) = (sample.count as f64, sample.period as f64);
        let mut group = Group::Stack(sample.stack.id());
        if self.0.len() >= MAX_GROUPS && !self.0.contains_key(&group) {
            group = Group::Magnitude((period / count.max(1.0)).to_bits() >> 50);
        }
        let sums = self.0.entry(group).or_default();
        *sums = [sums[0] + count, sums[1] + period];
    }

    /// The greatest difference between the two shares of any set of stacks, from 0 to 1.
    pub fn greatest(&self) -> f64 {
        let [count, period] = [0, 1].map(|at| self.0.values().map(|it| it[at]).sum::<f64>());
        let excess = self.0.values().map(|it| it[0] / count.max(1.0) - it[1] / period.max(1.0));
        excess.filter(|&it| it > 0.0).sum()
    }
}
