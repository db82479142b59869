//! Making named stacks of addresses. Equal ones come out as one [`Shared`] value.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use ringtap_proto::{ArtPart, Frame, Function, Shared, Stack, Verdict};

use super::demangle::demangle;
use super::{Kernel, functions};
use crate::address_space::{AddressSpace, Region};
use crate::image::Code;
use crate::jit::JitCode;

/// An allocation's and a table entry's share, beyond the value itself.
const OVERHEAD: usize = 72;

/// A stack, as a walk leaves it.
pub struct Unnamed<'a> {
    /// Frames that come before the addresses, and have their names already.
    pub inner: &'a [Shared<Frame>],
    pub addresses: &'a [u64],
    pub kernel_frames: usize,
    pub space: &'a AddressSpace,
    pub verdict: Verdict,
    /// The code that its process has generated, if the stack runs through any.
    pub jit: Option<&'a mut JitCode>,
}

pub struct Stacks {
    kernel: Kernel,
    known: Known,
    /// When what is known takes this many bytes, all of it is forgotten.
    memory: usize,
}

#[derive(Default)]
struct Known {
    stacks: HashMap<(u64, Verdict), Shared<Stack>>,
    /// By address and an id: a mapping's, a generated function's or its image's, or else 0.
    frames: HashMap<(u64, u64), Shared<Frame>>,
    /// By image id, or 0 for the kernel, and start.
    functions: HashMap<(u64, u64), Shared<Function>>,
    size: usize,
}

impl Stacks {
    pub fn new(kernel: Kernel, memory: usize) -> Self {
        Self { kernel, known: Known::default(), memory }
    }

    pub fn known(&self, hash: u64, verdict: Verdict) -> Option<Shared<Stack>> {
        self.known.stacks.get(&(hash, verdict)).cloned()
    }

    /// Names a stack, which from then on is [`Self::known`] by `hash`. Generated code comes and
    /// goes at one address, so a stack through it can be known only by its frames.
    pub fn name(&mut self, hash: Option<u64>, unnamed: Unnamed<'_>) -> Shared<Stack> {
        let Unnamed { inner, addresses, kernel_frames, space, verdict, mut jit } = unnamed;
        if self.known.size > self.memory {
            self.known = Known::default();
        }
        let outer = addresses.iter().zip(inner.len()..).map(|(&address, depth)| {
            self.frame(address, (depth >= kernel_frames).then_some(space), jit.as_deref_mut())
        });
        let frames: Box<[_]> = inner.iter().cloned().chain(outer).collect();
        let hash = hash.unwrap_or_else(|| {
            FixedState::with_seed(1).hash_one(frames.iter().map(Shared::id).collect::<Vec<_>>())
        });
        let stack = self.known.stacks.entry((hash, verdict)).or_insert_with(|| {
            self.known.size += size_of::<Stack>() + size_of_val(&*frames) + OVERHEAD;
            Shared::new(Stack { frames, kernel_frames, verdict })
        });
        stack.clone()
    }

    /// The frame at an address of a process's `space`, or of the kernel.
    fn frame(
        &mut self,
        address: u64,
        space: Option<&AddressSpace>,
        mut jit: Option<&mut JitCode>,
    ) -> Shared<Frame> {
        let region = space.and_then(|space| space.find(address));
        let is_arts =
            space.is_some() && region.is_none_or(|it| it.code.art_part == Some(ArtPart::Jit));
        if let Some(art) = jit.as_mut().and_then(|jit| jit.art.as_mut()).filter(|_| is_arts)
            && let Some((id, frame)) = art.frame(address, region.is_some())
        {
            return self.known.frame(id, address, frame);
        }
        let generated = jit.filter(|_| region.is_some_and(|it| it.code.is_generated()));
        let generated = generated.map(|jit| (jit.function(address), &jit.image));
        let id = match &generated {
            Some((function, image)) => function.as_ref().map_or(image.id(), Shared::id),
            None => region.map_or(0, |region| region.mapping.id()),
        };
        if let Some(frame) = self.known.frames.get(&(id, address)) {
            return frame.clone();
        }
        let frame = match (generated, region, space) {
            (Some((function, image)), ..) => Frame::generated(address, image.clone(), function),
            (_, Some(Region { mapping, code }), _) => {
                let function = self.known.user_function(code, mapping.image_address(address));
                Frame::new(address, Some(mapping.clone()), function)
            }
            (.., Some(_)) => Frame::new(address, None, None),
            (.., None) => {
                let function = self.kernel.function(address);
                let function = function.map(|(range, name)| {
                    self.known.function(0, range, || demangle(name.as_bytes()))
                });
                Frame::new(address, self.kernel.mapping(address), function)
            }
        };
        self.known.frame(id, address, frame)
    }
}

impl Known {
    fn frame(&mut self, id: u64, address: u64, frame: Frame) -> Shared<Frame> {
        let entry = self.frames.entry((id, address)).or_insert_with(|| {
            self.size += size_of::<Frame>() + OVERHEAD;
            Shared::new(frame)
        });
        entry.clone()
    }

    fn user_function(&mut self, code: &Code, address: u64) -> Option<Shared<Function>> {
        let (range, name) = functions::find(code, address)?;
        let start = range.start;
        Some(
            self.function(code.image.id(), range, || {
                name().unwrap_or_else(|| code.image.place(start))
            }),
        )
    }

    fn function(
        &mut self,
        image: u64,
        range: Range<u64>,
        name: impl FnOnce() -> String,
    ) -> Shared<Function> {
        let entry = self.functions.entry((image, range.start)).or_insert_with(|| {
            let function = Function {
                name: name(),
                start: range.start,
                size: range.end.saturating_sub(range.start),
            };
            self.size += size_of::<Function>() + function.name.len() + OVERHEAD;
            Shared::new(function)
        });
        entry.clone()
    }
}
