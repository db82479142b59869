//! Walking one stack: each code address is classified once, and its rule decides how to step.

mod frame_pointer;
mod instructions;
mod memory;
mod patient;
mod recipe;
mod registers;
mod rule;
mod seam;
mod shortcut;
mod table;
#[cfg(test)]
mod tests;
mod trail;
mod walker;

pub use memory::{Hollow, Memory, Snapshot, StackPage};
pub use recipe::Recipe;
pub use registers::{Position, register_mask};
pub use seam::Seam;
pub use table::{Tables, recipe_for_sole_function};
pub use trail::Trail;
pub use walker::{Ending, MAX_DEPTH, Patience, Scene, Walker, WouldWait};
