//! The slots that a JavaScript function has below its frame pointer, in a sample's copy of the stack.

use super::heap::Pointer;
use crate::unwind::StackMemory;

/// In words below the frame pointer. They are the same on both architectures.
const CONTEXT: u64 = 1;
const CLOSURE: u64 = 2;
const ARGUMENT_COUNT: u64 = 3;
const BYTECODE: u64 = 4;
/// Only baseline code has it in the first of these. Since Node 22, it is always in the second.
const FEEDBACK_VECTOR: [u64; 2] = [5, 6];

/// No stack has room for more.
const MAX_ARGUMENTS: u64 = 1 << 24;

#[derive(Clone, Copy)]
pub struct JsFrame {
    pub closure: Pointer,
    /// In an optimized frame or a builtin's, these slots hold anything, even what an earlier frame has left.
    pub bytecode: Option<Pointer>,
    pub feedback_vectors: [Option<Pointer>; 2],
}

impl JsFrame {
    /// `None` if the frame at `fp` is a stub's or a native function's, or is still being built.
    pub fn at(stack: &StackMemory<'_>, fp: u64) -> Option<Self> {
        let word = |slot: u64| stack.read(fp.checked_sub(8 * slot)?).ok();
        let pointer = |slot| Pointer::new(word(slot)?);
        pointer(CONTEXT)?;
        word(ARGUMENT_COUNT).filter(|&it| it < MAX_ARGUMENTS)?;
        Some(Self {
            closure: pointer(CLOSURE)?,
            bytecode: pointer(BYTECODE),
            feedback_vectors: FEEDBACK_VECTOR.map(pointer),
        })
    }
}
