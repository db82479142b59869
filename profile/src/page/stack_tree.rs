//! All stacks as one tree, whose nodes are call paths.

use super::tables::Set;

/// A node is its parent and its location. A parent comes before its children.
pub struct StackTree(Set<(u32, u32)>);

impl Default for StackTree {
    fn default() -> Self {
        Self(Set::from_iter([(u32::MAX, 0)]))
    }
}

impl StackTree {
    pub const ROOT: u32 = 0;

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn child(&mut self, parent: u32, location: u32) -> u32 {
        self.0.insert_full((parent, location)).0 as u32
    }

    pub fn location(&self, node: u32) -> u32 {
        self.0[node as usize].1
    }

    /// Each node but the root, with its parent and its location.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (usize, usize, u32)> {
        let nodes = self.0.iter().enumerate().skip(1);
        nodes.map(|(node, &(parent, location))| (node, parent as usize, location))
    }

    /// Turns a value for each node into the sum over its subtree.
    pub fn totals<T: Copy + std::ops::Add<Output = T>>(&self, mut values: Vec<T>) -> Vec<T> {
        for (node, parent, _) in self.nodes().rev() {
            values[parent] = values[parent] + values[node];
        }
        values
    }

    /// The position of each node in a depth-first walk.
    pub fn positions(&self) -> Vec<u32> {
        let sizes = self.totals(vec![1; self.len()]);
        let (mut positions, mut free) = (vec![0; self.len()], vec![1; self.len()]);
        for (node, parent, _) in self.nodes() {
            positions[node] = free[parent];
            free[parent] += sizes[node];
            free[node] = positions[node] + 1;
        }
        positions
    }
}
