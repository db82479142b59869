//! The views of a call tree, as rows that are ready to print.

use std::cmp::Reverse;

use anyhow::{Result, bail};
use foldhash::HashMap;
use regex_lite::Regex;
use ringtap_profile::selection::busiest;
use ringtap_proto::summary::{CallTree, Kind, Sum, Tally};

use crate::options::Order;

/// How many functions are listed under a process, thread or container.
const FUNCTIONS_OF_A_GROUP: usize = 3;
/// A row of a tree is indented for at most this many of the forks above it, the innermost ones.
const MAX_FORKS: usize = 100;

#[derive(Clone, Copy)]
pub struct Limits {
    pub rows: usize,
    pub percent: f64,
}

pub struct Rows {
    pub rows: Vec<Row>,
    pub order: Order,
    /// How many more there would be without the limits.
    pub hidden: usize,
    pub limits: Limits,
    pub is_tree: bool,
}

#[derive(Default)]
pub struct Row {
    pub place: usize,
    pub tally: Tally,
    /// In a tree: how many callers are above it.
    pub depth: usize,
    /// In a tree: the drawn lines that lead to it.
    pub branches: String,
    /// In a tree: how many direct recursive calls were folded into it.
    pub repeats: usize,
    pub related: Vec<(Relation, Rows)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Relation {
    Callers,
    Callees,
    Functions,
}

impl Limits {
    fn admits(self, tree: &CallTree, total: Sum) -> bool {
        let (size, whole) = (|it: Sum| it.weight.max(it.base) as f64, tree.total());
        size(total) > 0.0 && 100.0 * size(total) >= self.percent * size(whole)
    }
}

impl Rows {
    /// Heaviest first or, in a comparison, most changed first.
    fn ranked(
        tree: &CallTree,
        tallies: impl IntoIterator<Item = (usize, Tally)>,
        order: Order,
        limits: Limits,
    ) -> Self {
        let mut tallies: Vec<_> =
            tallies.into_iter().filter(|it| it.1.total.weight > 0 || it.1.total.base > 0).collect();
        let all = tallies.len();
        tallies.retain(|it| limits.admits(tree, it.1.total));
        tallies.sort_by_key(|(place, Tally { own, total })| {
            let (first, second) = if order == Order::Own { (own, total) } else { (total, own) };
            (Reverse((first.distance(), second.distance(), first.weight)), &tree.places[*place])
        });
        let rows = tallies.into_iter().take(limits.rows);
        let rows: Vec<_> =
            rows.map(|(place, tally)| Row { place, tally, ..Row::default() }).collect();
        Self { hidden: all - rows.len(), rows, order, limits, is_tree: false }
    }

    pub fn top(tree: &CallTree, order: Order, limits: Limits) -> Self {
        let code = tree.by_place().into_iter().filter(|it| tree.places[it.0].kind != Kind::Label);
        Self::ranked(tree, code, order, limits)
    }

    /// The nodes just below the root, each with its busiest functions.
    pub fn groups(tree: &CallTree, limits: Limits) -> Self {
        let mut groups = vec![0];
        for node in &tree.nodes[1..] {
            groups.push(if node.depth == 1 { node.place } else { groups[node.parent] });
        }
        let tallies = tree.tally(|node| Some((groups[node], tree.nodes[node].place)));
        let (tops, members): (Vec<_>, Vec<_>) =
            tallies.into_iter().partition(|((group, place), _)| group == place);
        let mut rows =
            Self::ranked(tree, tops.into_iter().map(|it| (it.0.0, it.1)), Order::Total, limits);
        let working = members.into_iter().filter(|it| it.1.own != Sum::default());
        rows.relate(
            tree,
            Relation::Functions,
            working,
            Limits { rows: FUNCTIONS_OF_A_GROUP, ..limits },
        );
        rows
    }

    pub fn callers(tree: &CallTree, pattern: &Regex, limits: Limits) -> Result<Self> {
        let tallies = tree.by_place();
        let matches: Vec<_> = tree.places.iter().map(|it| pattern.is_match(&it.name)).collect();
        if !tallies.is_empty() && !tallies.keys().any(|&it| matches[it]) {
            let names = tallies
                .iter()
                .map(|(&place, it)| (tree.places[place].name.to_string(), it.own.weight));
            bail!("no function matches --callers {pattern}; the busiest are {}", busiest(names));
        }
        let mut rows = Self::ranked(
            tree,
            tallies.into_iter().filter(|it| matches[it.0]),
            Order::Total,
            limits,
        );
        let mut calls = tree.by_call();
        calls.retain(|&(caller, callee), _| matches[caller] || matches[callee]);
        let upwards = calls.iter().map(|(&(caller, callee), &tally)| ((callee, caller), tally));
        rows.relate(tree, Relation::Callers, upwards, limits);
        rows.relate(tree, Relation::Callees, calls.into_iter(), limits);
        Ok(rows)
    }

    /// Gives each row a list of related rows. A key of `pairs` is the place of a row, followed by the
    /// place that is related to it.
    fn relate(
        &mut self,
        tree: &CallTree,
        relation: Relation,
        pairs: impl Iterator<Item = ((usize, usize), Tally)>,
        limits: Limits,
    ) {
        let mut lists = HashMap::<usize, Vec<_>>::default();
        pairs.for_each(|((place, other), tally)| {
            lists.entry(place).or_default().push((other, tally))
        });
        let order = if relation == Relation::Functions { Order::Own } else { Order::Total };
        for row in &mut self.rows {
            let list = lists.remove(&row.place).unwrap_or_default();
            row.related.push((relation, Self::ranked(tree, list, order, limits)));
        }
    }

    /// A callee without siblings is not indented, so that deep stacks fit. With `folds_recursion`, a
    /// run of calls from a function to itself is one row.
    pub fn tree(tree: &CallTree, limits: Limits, folds_recursion: bool) -> Self {
        let nodes = &tree.nodes;
        let shown: Vec<_> =
            (1..nodes.len()).filter(|&it| limits.admits(tree, nodes[it].total)).collect();
        // For each node: how many children are shown, and how many of those have been visited.
        let mut children = HashMap::<usize, (usize, usize)>::default();
        shown.iter().for_each(|&it| children.entry(nodes[it].parent).or_default().0 += 1);
        let order = tree.walk(shown, |it| (Reverse(nodes[it].total.distance()), tree.place(it)));

        // The forks on the present path: their depths, and whether another branch is to come.
        let (mut forks, mut rows) = (Vec::<(usize, bool)>::new(), Vec::<Row>::new());
        let mut hidden = nodes.len() - 1;
        for node in order.into_iter().skip(1).map(|it| &nodes[it]) {
            let (siblings, seen) = children.entry(node.parent).or_default();
            *seen += 1;
            let repeats =
                folds_recursion && *siblings == 1 && nodes[node.parent].place == node.place;
            if let Some(caller) = rows.last_mut().filter(|_| repeats) {
                caller.tally.own += node.own;
                caller.repeats += 1;
            } else if rows.len() < limits.rows {
                forks.truncate(forks.partition_point(|it| it.0 < node.depth));
                forks.extend((*siblings > 1).then_some((node.depth, seen < siblings)));
                let branches = forks[forks.len().saturating_sub(MAX_FORKS)..].iter().map(
                    |&(depth, goes_on)| match (depth == node.depth, goes_on) {
                        (true, true) => "├ ",
                        (true, false) => "└ ",
                        (false, true) => "│ ",
                        (false, false) => "  ",
                    },
                );
                let tally = Tally { own: node.own, total: node.total };
                rows.push(Row {
                    place: node.place,
                    tally,
                    depth: node.depth - 1,
                    branches: branches.collect(),
                    ..Row::default()
                });
            } else {
                break;
            }
            hidden -= 1;
        }
        Self { rows, order: Order::Total, hidden, limits, is_tree: true }
    }
}
