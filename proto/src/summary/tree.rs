//! The call tree, and its totals by function and by call.

use std::hash::Hash;

use foldhash::HashMap;

use super::{Place, Sum};

/// A top-down call tree, with a node for each distinct call path in the samples.
pub struct CallTree {
    /// The functions, lines, libraries and groups that [`Node::place`] refers to.
    pub places: Vec<Place>,
    /// The nodes. The root is the first, and a parent always comes before its children.
    pub nodes: Vec<Node>,
    /// Whether two profiles are compared, so that [`Sum::base`] is filled in.
    pub compares: bool,
    /// Whether the base has been scaled by [`Self::normalize`].
    pub is_normalized: bool,
}

/// One call path in a [`CallTree`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Node {
    /// The index in [`CallTree::places`] of what the node stands for.
    pub place: usize,
    /// The index of the caller's node. The root is its own parent.
    pub parent: usize,
    /// The number of ancestors, which is 0 for the root.
    pub depth: usize,
    /// The self total: the samples whose stacks end at this node.
    pub own: Sum,
    /// The inclusive total: the samples of this node and of all its descendants.
    pub total: Sum,
}

/// The totals of a set of nodes, such as all those of one function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// The self total: the samples whose stacks end at one of the nodes.
    pub own: Sum,
    /// The inclusive total: the samples whose stacks contain one of the nodes. A sample counts
    /// once, even if its stack is recursive.
    pub total: Sum,
}

impl CallTree {
    /// The index of the root node.
    pub(super) const ROOT: usize = 0;

    pub(super) fn new(places: Vec<Place>, mut nodes: Vec<Node>, compares: bool) -> Self {
        nodes.iter_mut().for_each(|it| it.total = it.own);
        for index in (1..nodes.len()).rev() {
            let Node { parent, total, .. } = nodes[index];
            nodes[parent].total += total;
        }
        Self { places, nodes, compares, is_normalized: false }
    }

    /// The totals of all samples.
    pub fn total(&self) -> Sum {
        self.nodes[Self::ROOT].total
    }

    /// What the node at index `node` stands for.
    pub fn place(&self, node: usize) -> &Place {
        &self.places[self.nodes[node].place]
    }

    /// Scales the base profile's weights, so that its total equals this profile's.
    pub fn normalize(&mut self) {
        self.is_normalized = true;
        let Sum { weight, base, .. } = self.total();
        for sum in self.nodes.iter_mut().flat_map(|it| [&mut it.own, &mut it.total]) {
            let scaled = u128::from(sum.base) * u128::from(weight) + u128::from(base / 2);
            sum.base = (scaled / u128::from(base.max(1))) as u64;
        }
    }

    /// Lists the indexes of the root and the `chosen` nodes in depth-first order, with siblings
    /// sorted by `key`. A node is left out unless all its ancestors below the root are chosen too.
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

    /// Adds up the nodes for which `key` returns the same value. The root is never counted.
    pub fn tally<K: Copy + Eq + Hash>(
        &self,
        key: impl Fn(usize) -> Option<K>,
    ) -> HashMap<K, Tally> {
        self.tally_all(key)
    }

    /// Like [`Self::tally`], but a node counts for each of its `keys`.
    pub fn tally_all<K: Copy + Eq + Hash, I: IntoIterator<Item = K>>(
        &self,
        keys: impl Fn(usize) -> I,
    ) -> HashMap<K, Tally> {
        let mut tallies = HashMap::<K, Tally>::default();
        // `path` has the key and the depth of the outermost node of each key on the current path.
        let (mut path, mut on_path) = (Vec::new(), foldhash::HashSet::default());
        for index in self.walk(0..self.nodes.len(), |_| ()).into_iter().skip(1) {
            let node = &self.nodes[index];
            while let Some((_, left)) = path.pop_if(|it: &mut (usize, K)| it.0 >= node.depth) {
                on_path.remove(&left);
            }
            for key in keys(index) {
                let tally = tallies.entry(key).or_default();
                tally.own += node.own;
                if on_path.insert(key) {
                    tally.total += node.total;
                    path.push((node.depth, key));
                }
            }
        }
        tallies
    }

    /// The totals of each place, by its index in [`Self::places`].
    pub fn by_place(&self) -> HashMap<usize, Tally> {
        self.tally(|node| Some(self.nodes[node].place))
    }

    /// The totals of each call, by the place indexes of caller and callee. Direct recursion is left
    /// out.
    pub fn by_call(&self) -> HashMap<(usize, usize), Tally> {
        self.tally(|node| {
            let Node { place, parent, .. } = self.nodes[node];
            let caller = self.nodes[parent].place;
            (parent != Self::ROOT && caller != place).then_some((caller, place))
        })
    }
}
