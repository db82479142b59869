//! The gate for CI: whether a profile has grown too much from its base.

mod statistics;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use ringtap_proto::summary::{CallTree, Kind, Measure, Shape, Sum, Summarizer, Tally};
use serde_json::{Value, json};

use self::statistics::Side;

/// A function matters from this share of the total, unless the user sets another.
const DEFAULT_MIN_PERCENT: f64 = 2.0;
/// A function with this share of both totals, such as `main`, would only repeat their verdict.
const NEARLY_ALL: f64 = 0.95;
/// The chance that noise alone passes for growth of the total. All functions together get as much.
const SIGNIFICANCE: f64 = 0.01;
/// How many regressions are put into words.
const MAX_DESCRIBED: usize = 10;

/// The sums of one run, by the name of each function.
pub(crate) struct Run {
    total: Sum,
    functions: BTreeMap<String, Tally>,
}

impl Run {
    /// What adds up the samples for [`Self::new`].
    pub fn summarizer() -> Summarizer {
        Summarizer::new(Shape { compares: true, ..Shape::default() })
    }

    /// Unnamed code is left out: its addresses change with each build.
    pub fn new(tree: &CallTree) -> Self {
        let tallies =
            tree.by_place().into_iter().map(|(place, tally)| (&tree.places[place], tally));
        let named = tallies.filter(|it| !matches!(it.0.kind, Kind::Unnamed | Kind::Label));
        Self {
            total: tree.total(),
            functions: named.map(|(place, tally)| (place.title(), tally)).collect(),
        }
    }

    fn sum(&self, quantity: &Quantity) -> Sum {
        let tally = |name: &String| self.functions.get(name).copied().unwrap_or_default();
        match quantity {
            Quantity::Whole => self.total,
            Quantity::Own(name) => tally(name).own,
            Quantity::Total(name) => tally(name).total,
        }
    }
}

/// What is compared.
enum Quantity {
    Whole,
    /// A function itself.
    Own(String),
    /// A function with all that it calls.
    Total(String),
}

struct Change {
    quantity: Quantity,
    before: u64,
    after: u64,
    /// If it is above the limit: the chance of so much growth from noise alone.
    p_value: Option<f64>,
}

impl Change {
    fn is_regression(&self, significance: f64) -> bool {
        self.p_value.is_some_and(|it| it < significance)
    }

    fn describe(&self, measure: &Measure) -> String {
        let what = match &self.quantity {
            Quantity::Whole => "the total".to_owned(),
            Quantity::Own(name) => name.clone(),
            Quantity::Total(name) => format!("{name}, with all that it calls,"),
        };
        let [before, after] = [self.before, self.after].map(|it| measure.amount(it));
        if self.before == 0 {
            return format!("{what} is new, with {after}");
        }
        let growth = 100.0 * (self.after as f64 / self.before as f64 - 1.0);
        format!("{what} went from {before} to {after} ({growth:+.1}%)")
    }
}

/// The verdict on a profile, for [`ReportOptions::fail_above`](crate::ReportOptions).
pub struct Gate {
    limit_percent: f64,
    whole: Change,
    /// Those of functions, largest first.
    regressions: Vec<Change>,
}

impl Gate {
    /// With `normalize`, the base is scaled to the same total.
    pub(crate) fn judge(
        main: &[Run],
        base: &[Run],
        limit_percent: f64,
        min_percent: Option<f64>,
        normalize: bool,
    ) -> Self {
        let side = |runs: &[Run], quantity: &Quantity, scale: f64| {
            Side::new(runs.iter().map(|it| it.sum(quantity)), scale)
        };
        let [after, before] = [main, base].map(|runs| side(runs, &Quantity::Whole, 1.0).mean);
        let scale = if normalize { after / before.max(1.0) } else { 1.0 };
        let change = |quantity: Quantity| {
            let (before, after) = (side(base, &quantity, scale), side(main, &quantity, 1.0));
            // Only growth beyond the limit is worth the test.
            let exceeds = 100.0 * after.mean > (100.0 + limit_percent) * before.mean;
            let p_value = exceeds.then(|| statistics::p_value(&before, &after));
            Change {
                quantity,
                before: before.mean.round() as u64,
                after: after.mean.round() as u64,
                p_value,
            }
        };

        let least = after / 100.0 * min_percent.unwrap_or(DEFAULT_MIN_PERCENT);
        let names: BTreeSet<_> = main.iter().flat_map(|it| it.functions.keys()).collect();
        let mut changes = Vec::new();
        for name in names {
            if side(main, &Quantity::Total(name.clone()), 1.0).mean < least {
                continue;
            }
            let [own, total] = [Quantity::Own, Quantity::Total].map(|it| change(it(name.clone())));
            let is_all = total.after as f64 >= NEARLY_ALL * after
                && total.before as f64 >= NEARLY_ALL * before * scale;
            let calls_others = (own.before, own.after) != (total.before, total.after);
            changes.extend(
                [Some(own), (calls_others && !is_all).then_some(total)]
                    .into_iter()
                    .flatten()
                    .filter(|it| it.after as f64 >= least),
            );
        }
        // Bonferroni's correction: each of many functions has its chance to be unlucky.
        let significance = SIGNIFICANCE / changes.len() as f64;
        changes.retain(|it| it.is_regression(significance));
        changes.sort_by_key(|it| {
            (matches!(it.quantity, Quantity::Total(_)), Reverse(it.after - it.before))
        });
        Self { limit_percent, whole: change(Quantity::Whole), regressions: changes }
    }

    fn all_regressions(&self) -> impl Iterator<Item = &Change> {
        let whole = Some(&self.whole).filter(|it| it.is_regression(SIGNIFICANCE));
        whole.into_iter().chain(&self.regressions)
    }

    /// Whether the total, or a function that matters, grew by more than the limit and the noise.
    pub fn has_failed(&self) -> bool {
        self.all_regressions().next().is_some()
    }

    /// The verdict in words, a line at a time.
    pub fn describe(&self, measure: &Measure) -> Vec<String> {
        let (limit, whole) = (self.limit_percent, self.whole.describe(measure));
        if self.has_failed() {
            let mut lines =
                vec![format!("failed: more than {limit}% of growth, and more than noise")];
            lines.extend(
                self.all_regressions()
                    .take(MAX_DESCRIBED)
                    .map(|it| format!("  {}", it.describe(measure))),
            );
            let more = self.all_regressions().skip(MAX_DESCRIBED).count();
            lines.extend((more > 0).then(|| format!("  and {more} more, which --json lists")));
            lines
        } else if self.whole.p_value.is_some() {
            vec![format!(
                "passed: {whole}, but that may be noise; more samples or more runs would tell"
            )]
        } else {
            vec![format!(
                "passed: {whole}, and no function grew by more than {limit}% and the noise"
            )]
        }
    }

    pub(crate) fn json(&self) -> Value {
        let regression = |Change { quantity, before, after, p_value }: &Change| {
            let (name, of) = match quantity {
                Quantity::Whole => (None, "total"),
                Quantity::Own(name) => (Some(name), "self"),
                Quantity::Total(name) => (Some(name), "total"),
            };
            json!({"name": name, "of": of, "before": before, "after": after, "p_value": p_value})
        };
        let regressions: Value = self.all_regressions().map(regression).collect();
        json!({"failed": self.has_failed(), "limit_percent": self.limit_percent, "regressions": regressions})
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn normal(random: &mut Rng) -> f64 {
        (0..12).map(|_| random.f64()).sum::<f64>() - 6.0
    }

    /// A run of about 1,000 samples on a machine whose speed varies by `noise`. Each function has
    /// half as much noise of its own, and that of sampling. See [`failures`] for `factors`.
    fn run(random: &mut Rng, noise: f64, factors: [f64; 3]) -> Run {
        let speed = factors[0] * (1.0 + noise * normal(random));
        let usual = [
            450.0 * factors[1],
            100.0 * factors[2],
            200.0,
            80.0,
            50.0,
            40.0,
            30.0,
            25.0,
            20.0,
            5.0,
        ];
        let mut run = Run { total: Sum::default(), functions: BTreeMap::new() };
        for (index, usual) in usual.into_iter().enumerate() {
            let expected = usual * speed * (1.0 + noise / 2.0 * normal(random));
            let samples = (expected + expected.sqrt() * normal(random)) as u64;
            let sum = Sum { weight: samples * 1_000_000, samples, ..Sum::default() };
            run.total += sum;
            run.functions.insert(format!("f{index}"), Tally { own: sum, total: sum });
        }
        run
    }

    /// In how many of 1,000 trials the gate fails. `factors` are for all, for `f0` and for `f1`.
    fn failures(runs: usize, noise: f64, factors: [f64; 3]) -> usize {
        let mut random = Rng::with_seed(1);
        let mut trial = || {
            let [main, base] = [factors, [1.0; 3]]
                .map(|it| (0..runs).map(|_| run(&mut random, noise, it)).collect::<Vec<_>>());
            Gate::judge(&main, &base, 10.0, None, false).has_failed()
        };
        (0..1000).filter(|_| trial()).count()
    }

    #[test]
    fn noise_fails_at_most_once_in_20_however_much_of_it_there_is() {
        for (runs, noise) in [(1, 0.0), (5, 0.0), (5, 0.05), (5, 0.15)] {
            let failures = failures(runs, noise, [1.0; 3]);
            assert!(failures <= 50, "{failures} with {runs} runs and a noise of {noise}");
        }
    }

    #[test]
    fn growth_beyond_the_limit_fails_and_growth_within_it_passes() {
        assert!(failures(5, 0.05, [1.3, 1.0, 1.0]) >= 995);
        assert!(failures(1, 0.0, [1.3, 1.0, 1.0]) >= 995);
        // One function doubles, while the total shrinks.
        assert!(failures(5, 0.05, [1.0, 0.7, 2.0]) >= 995);
        assert!(failures(20, 0.0, [1.03, 1.0, 1.0]) <= 50);
    }
}
