//! Telling growth from noise, by a one-sided t-test.
//!
//! The noise of sampling is known from the number of samples. The rest, by which runs of the same
//! program differ, must be estimated from the runs, and so costs degrees of freedom.

use std::f64::consts::FRAC_PI_2;

use ringtap_proto::summary::Sum;

/// With more degrees of freedom than this, Student's distribution hardly changes.
const MAX_FREEDOM: f64 = 500.0;

/// One quantity in the runs of one profile.
pub struct Side {
    pub mean: f64,
    runs: f64,
    /// The variance of one run that sampling explains.
    sampling: f64,
    /// The squared deviations from the mean, less what sampling explains.
    excess: f64,
}

impl Side {
    /// The weight of each run is multiplied by `scale`.
    pub fn new(runs: impl Iterator<Item = Sum> + Clone, scale: f64) -> Self {
        let (count, weight) =
            (runs.clone().count().max(1) as f64, |it: Sum| it.weight as f64 * scale);
        let mean = runs.clone().map(weight).sum::<f64>() / count;
        // A count of samples has Poisson's variance, which equals the count.
        let sampling =
            runs.clone().map(|it| weight(it).powi(2) / it.samples.max(1) as f64).sum::<f64>()
                / count;
        let squares: f64 = runs.map(|it| (weight(it) - mean).powi(2)).sum();
        Self { mean, runs: count, sampling, excess: squares - (count - 1.0) * sampling }
    }
}

/// The chance that noise alone puts `after` so far above `before`.
pub fn p_value(before: &Side, after: &Side) -> f64 {
    let freedom = (before.runs + after.runs - 2.0).max(1.0);
    let between_runs = ((before.excess + after.excess) / freedom).max(0.0);
    let estimated = between_runs / before.runs + between_runs / after.runs;
    let variance = estimated + before.sampling / before.runs + after.sampling / after.runs;
    if after.mean <= before.mean || variance <= 0.0 {
        return 1.0;
    }
    // Satterthwaite's approximation.
    let freedom = (freedom * (variance / estimated).powi(2)).min(MAX_FREEDOM);
    student_tail((after.mean - before.mean) / variance.sqrt(), freedom)
}

/// The share of Student's distribution above `t`, which is not negative.
///
/// With `t = √freedom · tan θ`, the density is proportional to `cos θ` to the power `freedom − 1`.
/// That is integrated by the midpoint rule.
fn student_tail(t: f64, freedom: f64) -> f64 {
    const STEPS: u32 = 400;
    let integral_from = |start: f64| {
        let step = (FRAC_PI_2 - start) / f64::from(STEPS);
        let density =
            |at: u32| (start + step * (f64::from(at) + 0.5)).cos().max(0.0).powf(freedom - 1.0);
        step * (0..STEPS).map(density).sum::<f64>()
    };
    integral_from((t / freedom.sqrt()).atan()) / integral_from(0.0) / 2.0
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_tail_agrees_with_the_tables() {
        let tables = [
            (1.0, 31.821, 0.01),
            (2.0, 2.920, 0.05),
            (8.0, 2.896, 0.01),
            (8.0, 5.041, 0.0005),
            (500.0, 3.107, 0.001),
        ];
        for (freedom, t, tail) in tables {
            let found = super::student_tail(t, freedom);
            assert!((found / tail - 1.0).abs() < 0.01, "{found} at {t}, with {freedom}");
        }
    }
}
