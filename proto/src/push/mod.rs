//! Profiles for a fleet's backend, as the requests of Pyroscope's push API and of OTLP.
//!
//! A request holds one profile, of one event and one set of labels. Pyroscope accepts or refuses
//! each profile of a request by itself, so a request with several could not be repeated without
//! sending some twice.

mod collector;
mod otlp;
mod pyroscope;

pub use collector::{Collector, Request};
pub use otlp::{rejection as otlp_rejection, translate as to_otlp};
pub use pyroscope::is_complete;
