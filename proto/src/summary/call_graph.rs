//! Writes the call graph in Graphviz's DOT language.

use std::cmp::Reverse;
use std::io::{self, Write};

use foldhash::HashSet;

use super::{CallTree, FileNames, Measure, Tally, grouped, percent, printable, shortened};

/// As in pprof: a function needs 1/200 of the total to be drawn, and a direct call 1/1000.
const FUNCTION_DIVISOR: u64 = 200;
const CALL_DIVISOR: u64 = 1000;
const MAX_FUNCTIONS: usize = 80;
/// The most edges to draw. With many more, `dot` takes minutes.
const MAX_CALLS: usize = 240;
/// The length of one line of a function's label, and of its whole name, in characters.
const LINE_LENGTH: usize = 32;
const NAME_LENGTH: usize = 3 * LINE_LENGTH;

struct Call {
    caller: usize,
    callee: usize,
    weight: u64,
    /// Whether any of the calls passes through functions that are not drawn.
    is_indirect: bool,
}

/// Writes a Graphviz graph of the heaviest functions in `tree`, and of the calls between them.
pub fn write_call_graph(out: &mut dyn Write, tree: &CallTree, measure: &Measure) -> io::Result<()> {
    let total = tree.total().weight;
    let functions = heaviest_functions(tree);
    let mut calls = calls_between(tree, &functions.iter().map(|it| it.0).collect());
    let all_calls = calls.len();
    prune(&mut calls, total);

    let shown = functions.iter().fold(0, |sum: u64, it| sum.saturating_add(it.1.own.weight));
    let legend = [
        measure.describe(tree.total()),
        format!(
            "Showing {} of {} functions, which themselves take {} of it",
            functions.len(),
            grouped(tree.places.len() as u64 - 1),
            percent(shown, total)
        ),
        format!(
            "Dropped: functions under 0.5%, all but the {MAX_FUNCTIONS} most telling, and {} light calls",
            all_calls - calls.len()
        ),
        "A dashed arrow leads through dropped functions".to_owned(),
    ];
    writeln!(out, "digraph profile {{")?;
    let legend: String = legend.iter().map(|it| escaped(&printable(it)) + "\\l").collect();
    writeln!(out, "  graph [fontname=Helvetica labelloc=t labeljust=l label=\"{legend} \"]")?;
    writeln!(
        out,
        "  node [fontname=Helvetica shape=box style=\"filled,rounded\" margin=\"0.15,0.08\"]"
    )?;
    writeln!(out, "  edge [fontname=Helvetica fontsize=10]")?;

    let share = |weight: u64| weight as f64 / total.max(1) as f64;
    let amount = |weight| format!("{} ({})", measure.amount(weight), percent(weight, total));
    let hottest = functions.iter().map(|it| it.1.own.weight).max().unwrap_or(0).max(1);
    let names = FileNames::of_places(&tree.places);
    for (place, Tally { own, total }) in &functions {
        let mut lines = wrapped(&names.title(&tree.places[*place]));
        lines.extend((own.weight > 0).then(|| format!("self {}", amount(own.weight))));
        lines
            .extend((total.weight > own.weight).then(|| format!("total {}", amount(total.weight))));
        let heat = share(total.weight).sqrt();
        writeln!(
            out,
            "  n{place} [label=\"{}\" fontsize={:.0} color=\"{}\" fillcolor=\"0.05 {:.2} 0.99\"]",
            lines.join("\\n"),
            10.0 + 14.0 * (own.weight as f64 / hottest as f64).sqrt(),
            ink(heat),
            0.03 + 0.3 * heat,
        )?;
    }
    for Call { caller, callee, weight, is_indirect } in calls {
        writeln!(
            out,
            "  n{caller} -> n{callee} [label=\" {}\" weight={:.0} penwidth={:.1} color=\"{}\"{}]",
            measure.amount(weight),
            1.0 + 99.0 * share(weight),
            1.0 + 4.0 * share(weight),
            ink(share(weight).sqrt()),
            if is_indirect { " style=dashed" } else { "" },
        )?;
    }
    writeln!(out, "}}")
}

/// Chooses the functions to draw, among those that are heavy enough. Those with weight of their
/// own, or where call paths split or merge, are preferred. A function that only passes one caller's
/// weight on to one callee says the least.
fn heaviest_functions(tree: &CallTree) -> Vec<(usize, Tally)> {
    // For each place, the weights of its heaviest incoming and outgoing call.
    let mut heaviest = vec![[0, 0]; tree.places.len()];
    for ((caller, callee), call) in tree.by_call() {
        heaviest[callee][0] = call.total.weight.max(heaviest[callee][0]);
        heaviest[caller][1] = call.total.weight.max(heaviest[caller][1]);
    }
    let least = tree.total().weight.div_ceil(FUNCTION_DIVISOR).max(1);
    let mut all: Vec<_> =
        tree.by_place().into_iter().filter(|it| it.1.total.weight >= least).collect();
    all.sort_by_key(|&(place, Tally { own, total })| {
        let [met, forked] = heaviest[place].map(|it| total.weight.saturating_sub(it));
        (Reverse((met.saturating_add(forked).saturating_add(own.weight), total.weight)), place)
    });
    all.truncate(MAX_FUNCTIONS);
    all
}

/// The calls between the `drawn` places, heaviest first.
fn calls_between(tree: &CallTree, drawn: &HashSet<usize>) -> Vec<Call> {
    // For each node, its nearest ancestor that is drawn.
    let mut above: Vec<Option<usize>> = vec![None];
    for node in &tree.nodes[1..] {
        let is_drawn = drawn.contains(&tree.nodes[node.parent].place);
        above.push(if is_drawn { Some(node.parent) } else { above[node.parent] });
    }
    let ends = |node: usize| {
        let (caller, callee) = (tree.nodes[above[node]?].place, tree.nodes[node].place);
        (caller != callee && drawn.contains(&callee)).then_some((caller, callee))
    };
    let skipping = (1..above.len()).filter(|&it| above[it] != Some(tree.nodes[it].parent));
    let indirect: HashSet<_> = skipping.filter_map(ends).collect();
    let calls = tree.tally(ends).into_iter().map(|(ends @ (caller, callee), it)| Call {
        caller,
        callee,
        weight: it.total.weight,
        is_indirect: indirect.contains(&ends),
    });
    let mut calls: Vec<_> = calls.collect();
    calls.sort_by_key(|it| (Reverse(it.weight), it.caller, it.callee));
    calls
}

/// Drops the light calls, except that each function keeps its heaviest caller.
fn prune(calls: &mut Vec<Call>, total: u64) {
    let (mut called, mut rank) = (HashSet::default(), 0);
    calls.retain(|it| {
        rank += 1;
        let least = total.div_ceil(if it.is_indirect { FUNCTION_DIVISOR } else { CALL_DIVISOR });
        called.insert(it.callee) || rank <= MAX_CALLS && it.weight >= least
    });
}

/// A Graphviz HSV colour, from grey for a `heat` of 0 to red for 1.
fn ink(heat: f64) -> String {
    format!("0.03 {heat:.2} 0.70")
}

/// Wraps a name into escaped lines, breaking after punctuation where possible.
fn wrapped(name: &str) -> Vec<String> {
    let name: Vec<_> =
        shortened(&printable(name), NAME_LENGTH).chars().take(2 * NAME_LENGTH).collect();
    let (mut lines, mut rest) = (Vec::new(), &name[..]);
    while !rest.is_empty() {
        let gap = || {
            (LINE_LENGTH / 3..LINE_LENGTH)
                .rfind(|&at| ":./ _".contains(rest[at - 1]) && rest[at] != ':')
        };
        let end = if rest.len() <= LINE_LENGTH { rest.len() } else { gap().unwrap_or(LINE_LENGTH) };
        lines.push(escaped(&String::from_iter(&rest[..end])));
        rest = &rest[end..];
    }
    lines
}

/// Escapes a label. Graphviz interprets HTML entities in it, as well as backslashes.
fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
