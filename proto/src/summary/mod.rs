//! Sums over stacks, and pictures of them.
