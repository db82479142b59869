//! Making two profiles comparable, and profiles of several runs.

use anyhow::{Result, bail};
use ringtap_profile::Diagnostics;
use ringtap_profile::text::counted;
use ringtap_proto::summary::{CallTree, Details, Measure, Sum};

use crate::gate::{Gate, Run};
use crate::options::ReportOptions;
use crate::report::Totals;

/// Whether amounts of one measure can be subtracted from those of the other.
pub fn is_comparable(a: &Measure, b: &Measure) -> bool {
    a.unit == b.unit
        && (a.unit != "count" || a.event.split(':').next() == b.event.split(':').next())
}

/// Adds the totals of one more run to those of a profile.
pub fn add_run(mut totals: Totals, run: Totals) -> Result<Totals> {
    if !is_comparable(&totals.measure, &run.measure) {
        let (name, own, others) = (&run.name, &run.measure.event, &totals.measure.event);
        bail!(
            "{name} measures {own} and the first run {others}, so they cannot be averaged; leave one out"
        );
    }
    totals.sum += run.sum;
    totals.cut += run.cut;
    totals.selected = totals.selected.saturating_add(run.selected);
    totals.filtered = totals.filtered.saturating_add(run.filtered);
    totals.lost = totals.lost.saturating_add(run.lost);
    totals.records_losses &= run.records_losses;
    Ok(totals)
}

/// Turns the weights of each profile from sums into means. The numbers of samples stay sums.
pub fn average(
    tree: &mut CallTree,
    details: &mut Details,
    main: &mut Totals,
    base: Option<&mut Totals>,
) {
    let mean = |sum: u64, runs: usize| sum.saturating_add(runs as u64 / 2) / runs.max(1) as u64;
    let (main_runs, base_runs) = (main.runs, base.as_ref().map_or(1, |it| it.runs));
    let divide = |sum: &mut Sum, runs: usize| {
        (sum.weight, sum.off_cpu) = (mean(sum.weight, runs), mean(sum.off_cpu, runs));
        sum.base = mean(sum.base, base_runs);
    };
    tree.nodes
        .iter_mut()
        .flat_map(|it| [&mut it.own, &mut it.total])
        .for_each(|it| divide(it, main_runs));
    details.preempted.values_mut().for_each(|it| *it = mean(*it, main_runs));
    for totals in base.into_iter().chain([main]).filter(|it| it.runs > 1) {
        divide(&mut totals.sum, totals.runs);
        divide(&mut totals.cut, totals.runs);
        totals.name = format!("{} (mean of {} runs)", totals.name, totals.runs);
    }
}

/// Says so if the numbers of runs make the comparison misleading, or are likely to be a mistake.
pub fn note_runs(main: &Totals, base: &Totals, options: &ReportOptions, diagnostics: &Diagnostics) {
    let [own, others] = [main, base].map(|it| counted(it.runs as u64, "input", "inputs"));
    if main.runs != base.runs && !options.average && !options.normalize {
        diagnostics.note(format_args!(
            "this compares the sum of {own} with the sum of the base's {others}; if each is a run, --average compares their means"
        ));
    }
    if main.runs > 2 && base.runs == 1 {
        diagnostics
            .note("the base has one input; if it should have more, each needs its own --base");
    }
}

/// The verdict, if the options ask for one. Each side has its totals and its runs.
pub fn judge(
    options: &ReportOptions,
    [main, base]: [(&Totals, &[Run]); 2],
) -> Result<Option<Gate>> {
    let Some(limit) = options.fail_above else { return Ok(None) };
    // With a filter, the selected code may be new or gone, but not both.
    let is_empty = |it: &&Totals| {
        it.sum.samples == 0
            && (it.filtered == 0 || main.0.sum.samples == 0 && base.0.sum.samples == 0)
    };
    if let Some(Totals { name, measure, .. }) = [main.0, base.0].into_iter().find(is_empty) {
        bail!(
            "{name} has no samples of {} to judge; record for longer, or filter less",
            measure.event
        );
    } else if !options.normalize && !is_comparable(&main.0.measure, &base.0.measure) {
        let [own, others] = [main.0, base.0].map(|it| &it.measure.event);
        bail!(
            "--fail-above cannot compare {own} with the base's {others}; with --normalize it compares shares"
        );
    }
    Ok(Some(Gate::judge(main.1, base.1, limit, options.gate_min_percent, options.normalize)))
}
