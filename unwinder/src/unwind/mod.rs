//! Walking one stack: each code address is classified once, and its rule decides how to step.

mod fast;
mod rule;
mod state;
mod table;
mod walker;

pub use state::{Snapshot, register_mask};
pub use table::Tables;
pub use walker::{Patience, Trail, Walker, WouldWait};
