//! Unwinding one stack. Each code address is classified once, and its rule decides how to step:
//! with framehop if the rule is an ordinary one, and otherwise with our own evaluator.

mod callchain;
mod evaluator;
mod frame_pointer;
mod go;
mod instructions;
mod memory;
mod previous_stack;
mod recorded_chain;
mod rule;
mod stack_frame;
mod stack_search;
mod stitch_point;
#[cfg(test)]
mod tests;
mod user_copy;
mod walk;
mod walker;

pub use self::callchain::Callchain;
pub use self::evaluator::{StepError, step as evaluate};
pub use self::go::GOROUTINE;
pub use self::instructions::{CfaBase, Code};
pub use self::memory::{StackMemory, StackReader};
pub use self::previous_stack::{PreviousStacks, SkippedRange};
pub use self::recorded_chain::Producer;
pub use self::stack_frame::{Location, StackFrame};
pub use self::stitch_point::StitchPoint;
pub use self::user_copy::UserCopy;
pub use self::walk::{MAX_DEPTH, WalkContext};
pub use self::walker::{OuterFrames, WalkResult, Walker};
