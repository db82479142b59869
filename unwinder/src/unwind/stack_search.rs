//! What the stack itself shows about a frame that has no rule, or no caller.

use std::ops::Range;

use ringtap_proto::Cut;

use super::instructions::Code;
use super::memory::{StackReader, StackWord};
use crate::address_space::{AddressSpace, Region};
use crate::blocking::BlockingMode;
use crate::cfi::TableKind;
use crate::isa::Isa;
use crate::registers::untagged;

/// If so many words above a frame hold no return address, it is taken to have no caller.
const EMPTY_WORDS: u64 = 256;
/// The frame of a C library's start-up code has no more words than this.
const START_UP_WORDS: u64 = 16;
/// How many words are searched for the return address of a caller that has been skipped.
const SKIPPED_WORDS: u64 = 1024;

/// Searches a stack for return addresses. One that is found may be left over from an earlier call,
/// so it becomes a frame only if it is a root.
pub struct StackSearch<'a> {
    pub isa: Isa,
    pub space: &'a AddressSpace,
    pub stack: StackReader<'a>,
}

impl<'a> StackSearch<'a> {
    fn code(&self, region: &'a Region) -> Code<'a> {
        Code { isa: self.isa, module: &region.module }
    }

    /// The first of `words` words from `sp` up that can be a return address.
    fn first_return_address(&mut self, sp: u64, words: u64) -> Result<Option<StackWord>, Cut> {
        let word_size = u64::from(self.isa.word_size());
        for address in (0..words).map(|index| untagged(sp) + word_size * index) {
            let value = self.stack.read_word(self.isa, address)?;
            let region = self.space.find(value.wrapping_sub(1)).filter(|it| !it.module.is_data());
            if region
                .is_some_and(|it| self.code(it).may_follow_call(it.mapping.image_address(value)))
            {
                return Ok(Some((address, value)));
            }
        }
        Ok(None)
    }

    /// Whether no frame can lie above `sp`. The stack may end there, but its copy may not.
    pub fn is_empty_above(&mut self, sp: u64) -> bool {
        matches!(self.first_return_address(sp, EMPTY_WORDS), Ok(None) | Err(Cut::StackUnreadable))
    }

    /// The nearest return address above `sp`, if a small frame lies between.
    pub fn return_address_near(&mut self, sp: u64) -> Option<StackWord> {
        self.first_return_address(sp, START_UP_WORDS).ok()?
    }

    /// Whether a frame-pointer step over these `addresses` has skipped a caller to get to
    /// `return_address`. It has if that follows a call of a function that is still on the stack.
    pub fn has_skipped_caller(&mut self, addresses: Range<u64>, return_address: u64) -> bool {
        let Some(called) = function_called_before(self.isa, self.space, return_address) else {
            return false;
        };
        let mut words = addresses.step_by(self.isa.word_size().into()).take(SKIPPED_WORDS as usize);
        words.any(|address| {
            self.stack
                .read_word(self.isa, address)
                .is_ok_and(|word| called.contains(&word.wrapping_sub(1)))
        })
    }
}

/// The addresses of the function that is called before `return_address`, if the call is direct and the function has an unwind table.
fn function_called_before(
    isa: Isa,
    space: &AddressSpace,
    return_address: u64,
) -> Option<Range<u64>> {
    let region = space.find(return_address.wrapping_sub(1))?;
    let own_address = region.mapping.image_address(return_address);
    let target = Code { isa, module: &region.module }.call_target(own_address)?;
    let fde = region.module.fde(TableKind::EhFrame, target, BlockingMode::NonBlocking).ok()??;
    let (Range { start, end }, bias) = (fde.range(), return_address.wrapping_sub(own_address));
    Some(start.wrapping_add(bias)..end.wrapping_add(bias))
}
