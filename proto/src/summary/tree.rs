//! The call tree, and what can be read from it.

use std::hash::Hash;

use foldhash::HashMap;

use super::{Place, Sum};

/// Every path from a root that some sample took.
pub struct CallTree {
    /// What [`Node::place`] indexes.
    pub places: Vec<Place>,
    /// A parent comes before its children.
    pub nodes: Vec<Node>,
    /// Whether its sums have a base.
    pub compares: bool,
    /// Whether that has been scaled.
    pub is_normalized: bool,
}

/// The end of one path.
#[derive(Clone, Copy, Debug, Default)]
pub struct Node {
    /// Where it is in the code.
    pub place: usize,
    /// The node that it was called from. The root is its own parent.
    pub parent: usize,
    /// How many nodes are above it.
    pub depth: usize,
    /// The samples that end here.
    pub own: Sum,
    /// And those that pass through.
    pub total: Sum,
}

/// What several nodes come to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// The samples that end in one of them.
    pub own: Sum,
    /// The samples that reach one of them. Each counts once, however many it reaches.
    pub total: Sum,
}

impl CallTree {
    /// The node above all others.
    pub(super) const ROOT: usize = 0;

    pub(super) fn new(places: Vec<Place>, mut nodes: Vec<Node>, compares: bool) -> Self {
        nodes.iter_mut().for_each(|it| it.total = it.own);
        for index in (1..nodes.len()).rev() {
            let Node { parent, total, .. } = nodes[index];
            nodes[parent].total += total;
        }
        Self { places, nodes, compares, is_normalized: false }
    }

    /// What all samples come to.
    pub fn total(&self) -> Sum {
        self.nodes[Self::ROOT].total
    }

    /// The place of a node.
    pub fn place(&self, node: usize) -> &Place {
        &self.places[self.nodes[node].place]
    }

    /// Scales the base, so that it weighs as much as the profile.
    pub fn normalize(&mut self) {
        self.is_normalized = true;
        let Sum { weight, base, .. } = self.total();
        for sum in self.nodes.iter_mut().flat_map(|it| [&mut it.own, &mut it.total]) {
            let scaled = u128::from(sum.base) * u128::from(weight) + u128::from(base / 2);
            sum.base = (scaled / u128::from(base.max(1))) as u64;
        }
    }

    /// The root and the `chosen` nodes, each followed by those below it, with siblings in the order
    /// of `key`. A node whose parent is not chosen is left out.
    pub fn walk<K: Ord>(
        &self,
        chosen: impl IntoIterator<Item = usize>,
        key: impl Fn(usize) -> K,
    ) -> Vec<usize> {
        let parent = |node: usize| self.nodes[node].parent;
        let mut families: Vec<_> = chosen.into_iter().filter(|&it| it != Self::ROOT).collect();
        families.sort_by(|&a, &b| parent(a).cmp(&parent(b)).then_with(|| key(a).cmp(&key(b))));
        let (mut order, mut waiting) = (Vec::new(), vec![Self::ROOT]);
        while let Some(node) = waiting.pop() {
            order.push(node);
            let rest = &families[families.partition_point(|&it| parent(it) < node)..];
            let children = rest.iter().take_while(|&&it| parent(it) == node).count();
            waiting.extend(rest[..children].iter().rev());
        }
        order
    }

    /// Adds up the nodes that have the same key. The root has none.
    pub fn tally<K: Copy + Eq + Hash>(
        &self,
        key: impl Fn(usize) -> Option<K>,
    ) -> HashMap<K, Tally> {
        let mut tallies = HashMap::<K, Tally>::default();
        // The outermost node of each key on the present path, with its depth.
        let (mut path, mut on_path) = (Vec::new(), foldhash::HashSet::default());
        for index in self.walk(0..self.nodes.len(), |_| ()).into_iter().skip(1) {
            let node = &self.nodes[index];
            while let Some((_, left)) = path.pop_if(|it: &mut (usize, K)| it.0 >= node.depth) {
                on_path.remove(&left);
            }
            let Some(key) = key(index) else { continue };
            let tally = tallies.entry(key).or_default();
            tally.own += node.own;
            if on_path.insert(key) {
                tally.total += node.total;
                path.push((node.depth, key));
            }
        }
        tallies
    }

    /// By place.
    pub fn by_place(&self) -> HashMap<usize, Tally> {
        self.tally(|node| Some(self.nodes[node].place))
    }

    /// By the places of caller and callee. A function's calls to itself are left out.
    pub fn by_call(&self) -> HashMap<(usize, usize), Tally> {
        self.tally(|node| {
            let Node { place, parent, .. } = self.nodes[node];
            let caller = self.nodes[parent].place;
            (parent != Self::ROOT && caller != place).then_some((caller, place))
        })
    }
}
