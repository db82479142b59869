//! Keeping only some of a profile's samples.

mod criteria;
mod filter;
mod hiding;
mod rejected;
mod time_range;

pub use self::criteria::{Selection, TaskPattern};
pub(crate) use self::filter::Filter;
pub(crate) use self::hiding::FrameHider;
pub use self::rejected::busiest;
pub(crate) use self::time_range::ClockRange;
pub use self::time_range::{TimeRange, wall_clock};
