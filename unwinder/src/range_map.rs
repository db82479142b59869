//! Values that each cover a range of addresses, in a B-tree whose clones share their nodes.
//!
//! A clone costs nothing, and a change copies only the shared nodes on its way from the root. Up to
//! [`MAX_WIDTH`] values, the tree is one sorted vector.

use std::ops::Range;
use std::sync::Arc;

/// The most entries in a node. Nodes are split when they pass it, and dropped when they are empty.
const MAX_WIDTH: usize = 64;

/// A value of a [`RangeMap`].
pub trait Ranged: Clone {
    fn range(&self) -> Range<u64>;

    /// The same value for a part of its range.
    fn part(&self, range: Range<u64>) -> Self;

    /// About how many bytes it keeps alive.
    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

/// Values whose ranges are not empty, and do not overlap.
#[derive(Clone)]
pub struct RangeMap<T> {
    root: Arc<Node<T>>,
    size: usize,
}

/// Each entry's key is the address at which it ends.
#[derive(Clone)]
enum Node<T> {
    Leaf(Vec<(u64, T)>),
    Branch(Vec<(u64, Arc<Node<T>>)>),
}

impl<T> Default for RangeMap<T> {
    fn default() -> Self {
        Self { root: Arc::new(Node::Leaf(Vec::new())), size: 0 }
    }
}

impl<T: Ranged> RangeMap<T> {
    #[inline]
    pub fn find(&self, address: u64) -> Option<&T> {
        self.first_from(address).filter(|value| value.range().start <= address)
    }

    /// The value at `address`, or else the next one.
    #[inline]
    pub fn first_from(&self, address: u64) -> Option<&T> {
        let mut node = &*self.root;
        loop {
            match node {
                Node::Leaf(values) => return Some(&values.get(index(values, address))?.1),
                Node::Branch(children) => node = &children.get(index(children, address))?.1,
            }
        }
    }

    /// The end of the last value that lies wholly below `address`.
    pub fn end_before(&self, address: u64) -> Option<u64> {
        self.root.end_before(address)
    }

    /// The end of the last value, or 0.
    pub fn end(&self) -> u64 {
        self.root.end()
    }

    pub fn is_empty(&self) -> bool {
        self.end() == 0
    }

    /// The sum of its values' sizes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The values that have an address in `range`, in order.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &T> {
        let first = self.first_from(range.start).filter(|_| !range.is_empty());
        std::iter::successors(first, |value| self.first_from(value.range().end))
            .take_while(move |value| value.range().start < range.end)
    }

    /// Adds `value`, in place of the parts of others that it covers. Returns how many bytes were
    /// copied because a clone shares them.
    pub fn insert(&mut self, value: T) -> usize {
        let mut copied = self.remove(value.range());
        if !value.range().is_empty() {
            self.add(value, &mut copied);
        }
        copied
    }

    /// Leaves no value in `range`. Returns the same as [`Self::insert`].
    pub fn remove(&mut self, range: Range<u64>) -> usize {
        let mut copied = 0;
        while self.overlapping(range.clone()).next().is_some()
            && let Some(old) = self.take(range.start, &mut copied)
        {
            let Range { start, end } = old.range();
            for rest in [start..range.start, range.end..end] {
                if !rest.is_empty() {
                    self.add(old.part(rest), &mut copied);
                }
            }
        }
        copied
    }

    /// `value` must overlap no other.
    fn add(&mut self, value: T, copied: &mut usize) {
        self.size += value.size();
        if let Some(upper) = Node::add(&mut self.root, value, copied) {
            let halves = [Arc::clone(&self.root), Arc::new(upper)];
            self.root = Arc::new(Node::Branch(halves.map(|it| (it.end(), it)).into()));
        }
    }

    /// Takes out the value that [`Self::first_from`] gives.
    fn take(&mut self, address: u64, copied: &mut usize) -> Option<T> {
        let value = Node::take(&mut self.root, address, copied)?;
        self.size -= value.size();
        while let Node::Branch(children) = &*self.root
            && let [(_, only)] = &children[..]
        {
            self.root = Arc::clone(only);
        }
        Some(value)
    }
}

impl<T: Ranged> Node<T> {
    /// It is 0 only for an empty node.
    fn end(&self) -> u64 {
        match self {
            Self::Leaf(values) => values.last().map_or(0, |it| it.0),
            Self::Branch(children) => children.last().map_or(0, |it| it.0),
        }
    }

    fn end_before(&self, address: u64) -> Option<u64> {
        match self {
            Self::Leaf(values) => Some(values[..index(values, address)].last()?.0),
            Self::Branch(children) => {
                let (below, rest) = children.split_at(index(children, address));
                let in_next = rest.first().and_then(|it| it.1.end_before(address));
                in_next.or(below.last().map(|it| it.0))
            }
        }
    }

    fn make_mut<'a>(node: &'a mut Arc<Self>, copied: &mut usize) -> &'a mut Self {
        if Arc::strong_count(node) > 1 {
            *copied += match &**node {
                Self::Leaf(values) => size_of_val(&values[..]),
                Self::Branch(children) => size_of_val(&children[..]),
            };
        }
        Arc::make_mut(node)
    }

    /// Returns the node's upper half, if it had to be split.
    fn add(node: &mut Arc<Self>, value: T, copied: &mut usize) -> Option<Self> {
        let end = value.range().end;
        match Self::make_mut(node, copied) {
            Self::Leaf(values) => {
                let at = index(values, end);
                insert_entry(values, at, (end, value)).map(Self::Leaf)
            }
            Self::Branch(children) => {
                let at = index(children, end).min(children.len() - 1);
                let (key, child) = &mut children[at];
                let upper = Self::add(child, value, copied);
                *key = child.end();
                let upper = upper?;
                insert_entry(children, at + 1, (upper.end(), Arc::new(upper))).map(Self::Branch)
            }
        }
    }

    fn take(node: &mut Arc<Self>, address: u64, copied: &mut usize) -> Option<T> {
        match Self::make_mut(node, copied) {
            Self::Leaf(values) => {
                let at = index(values, address);
                (at < values.len()).then(|| values.remove(at).1)
            }
            Self::Branch(children) => {
                let at = index(children, address);
                let (key, child) = children.get_mut(at)?;
                let value = Self::take(child, address, copied);
                *key = child.end();
                if *key == 0 {
                    children.remove(at);
                }
                value
            }
        }
    }
}

/// That of the first entry which ends after `address`.
#[inline]
fn index<T>(entries: &[(u64, T)], address: u64) -> usize {
    entries.partition_point(|entry| entry.0 <= address)
}

/// Returns the upper half of the entries, if there are too many now. They get no spare room, because
/// clones may keep many versions of them alive.
fn insert_entry<T>(entries: &mut Vec<T>, at: usize, entry: T) -> Option<Vec<T>> {
    entries.reserve_exact(1);
    entries.insert(at, entry);
    let upper = (entries.len() > MAX_WIDTH).then(|| entries.split_off(MAX_WIDTH / 2))?;
    entries.shrink_to_fit();
    Some(upper)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone)]
    struct Numbered(Range<u64>, u32);

    impl Ranged for Numbered {
        fn range(&self) -> Range<u64> {
            self.0.clone()
        }

        fn part(&self, range: Range<u64>) -> Self {
            Self(range, self.1)
        }
    }

    fn assert_agrees(map: &RangeMap<Numbered>, table: &[Option<u32>]) {
        let mut last_end = None;
        for (address, expected) in (0..).zip(table) {
            let found = map.find(address);
            assert_eq!(found.map(|it| it.1), *expected);
            assert_eq!(map.end_before(address), last_end);
            last_end = found.map(|it| it.0.end).filter(|&end| end == address + 1).or(last_end);
        }
        assert_eq!(map.end(), last_end.unwrap_or(0));
        assert_eq!(map.size(), map.overlapping(0..u64::MAX).count() * size_of::<Numbered>());
    }

    #[test]
    fn it_and_its_clones_agree_with_a_table_of_every_address() {
        const END: u64 = 20_000;
        let mut random = fastrand::Rng::with_seed(1);
        let (mut map, mut table) = (RangeMap::default(), vec![None; END as usize]);
        // Short ranges grow the tree to three levels, and long ones cut it down.
        for (count, longest) in [(12_000, 4), (40, 900), (3000, 9), (30, END), (100, 5)] {
            let (earlier, earlier_table) = (map.clone(), table.clone());
            for number in 0..count {
                let start = random.u64(..END);
                let end = END.min(start + random.u64(..longest));
                let value = Some(number).filter(|_| random.u8(..5) > 0);
                match value {
                    Some(number) => map.insert(Numbered(start..end, number)),
                    None => map.remove(start..end),
                };
                table[start as usize..end as usize].fill(value);
            }
            assert_agrees(&map, &table);
            assert_agrees(&earlier, &earlier_table);
        }
        map.remove(0..u64::MAX);
        assert!(map.is_empty());
    }

    #[test]
    fn a_change_copies_only_a_few_nodes_of_a_large_shared_map() {
        let mut map = RangeMap::default();
        for start in (0..20_000).rev() {
            let _sharer = map.clone();
            let copied = map.insert(Numbered(start..start + 1, 0));
            assert!(copied <= 3 * MAX_WIDTH * size_of::<(u64, Numbered)>());
        }
        assert_eq!(map.insert(Numbered(0..1, 1)), 0);
    }
}
