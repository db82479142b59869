use std::ops::Range;
use std::sync::Arc;

use ringtap_proto::Function;

use super::KernelLookup;

/// The functions that another program's recording gives for an image.
#[derive(Clone, Default)]
pub struct Listed(Arc<[Function]>);

impl Listed {
    pub fn new(mut functions: Vec<Function>) -> Self {
        functions.sort_by_key(|function| function.start);
        Self(functions.into())
    }

    pub fn find(&self, address: u64) -> Option<(Range<u64>, &str)> {
        let function = self.0[..self.0.partition_point(|it| it.start <= address)].last()?;
        let range = function.start..function.start.saturating_add(function.size);
        range.contains(&address).then_some((range, &function.name))
    }
}

impl KernelLookup for Listed {
    fn function(&mut self, address: u64) -> Option<(Range<u64>, String)> {
        self.find(address).map(|(range, name)| (range, name.to_owned()))
    }
}
