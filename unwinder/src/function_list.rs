//! The functions that another profiler's recording lists for a module, or for the kernel.

use std::ops::Range;
use std::sync::Arc;

use ringtap_proto::Function;

/// Functions in the order of their addresses. Clones share them.
#[derive(Clone, Default)]
pub struct FunctionList(Arc<[Function]>);

impl FunctionList {
    pub fn new(mut functions: Vec<Function>) -> Self {
        functions.sort_by_key(|function| function.start);
        Self(functions.into())
    }

    /// The bounds and the name of the function that contains `address`.
    pub fn find(&self, address: u64) -> Option<(Range<u64>, &str)> {
        let function = self.0[..self.0.partition_point(|it| it.start <= address)].last()?;
        let range = function.start..function.start.saturating_add(function.size);
        range.contains(&address).then_some((range, &function.name))
    }
}
