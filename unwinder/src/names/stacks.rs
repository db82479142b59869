//! Making named stacks of addresses. Equal ones come out as one [`Shared`] value.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use ringtap_proto::{ArtPart, Frame, Function, Line, Shared, Stack, Verdict};

use super::demangle::demangle;
use super::{Kernel, call_sites, functions, java};
use crate::address_space::{AddressSpace, Region};
use crate::art::Art;
use crate::image::Code;
use crate::jit::JitCode;

/// An allocation's and a table entry's share, beyond the value itself.
const OVERHEAD: usize = 72;

/// Most stacks never come again. Whenever the new ones take this much, those that have not are dropped.
const NURSERY: usize = 3 << 20;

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
    /// How many bytes what is known may take.
    memory: usize,
}

#[derive(Default)]
struct Known {
    /// With whether each has come again.
    stacks: HashMap<(u64, Verdict), (Shared<Stack>, bool)>,
    /// By address and an id: a mapping's, a generated function's or its image's, or else 0.
    /// Its complement, for a compiled method's frame that [`call_sites`] may have a line for.
    frames: HashMap<(u64, u64), Shared<Frame>>,
    /// By image id, or 0 for the kernel, and start.
    functions: HashMap<(u64, u64), Shared<Function>>,
    /// Of the frames and functions.
    size: usize,
    /// Of the stacks that came since they were last sifted.
    new_size: usize,
}

fn size_of_stack(stack: &Stack) -> usize {
    size_of::<Stack>() + size_of_val(&*stack.frames) + OVERHEAD
}

impl Stacks {
    pub fn new(kernel: Kernel, memory: usize) -> Self {
        Self { kernel, known: Known::default(), memory }
    }

    pub fn known(&mut self, hash: u64, verdict: Verdict) -> Option<Shared<Stack>> {
        let (stack, has_recurred) = self.known.stacks.get_mut(&(hash, verdict))?;
        *has_recurred = true;
        Some(stack.clone())
    }

    /// Names a stack, which from then on is [`Self::known`] by `hash`. Generated code comes and
    /// goes at one address, so only its frames show whether a stack through it is new.
    pub fn name(&mut self, hash: Option<u64>, unnamed: Unnamed<'_>) -> Shared<Stack> {
        let Unnamed { inner, addresses, kernel_frames, space, verdict, mut jit } = unnamed;
        self.known.make_room(self.memory);
        let mut frames = Vec::with_capacity(inner.len() + addresses.len());
        frames.extend_from_slice(inner);
        let mut region = None::<&Region>;
        for &address in addresses {
            let is_user = frames.len() >= kernel_frames;
            region = region
                .filter(|it| it.mapping.contains(address))
                .or_else(|| is_user.then(|| space.find(address))?);
            frames.push(self.frame(address, is_user, region, jit.as_deref_mut(), &frames));
        }
        let of_frames = jit.map(|_| {
            FixedState::with_seed(1).hash_one(frames.iter().map(Shared::id).collect::<Vec<_>>())
        });
        let known = of_frames.and_then(|hash| self.known(hash, verdict));
        let stack = known.unwrap_or_else(|| {
            Shared::new(Stack { frames: frames.into(), kernel_frames, verdict })
        });
        for hash in hash.into_iter().chain(of_frames) {
            self.known.stacks.entry((hash, verdict)).or_insert_with(|| {
                self.known.new_size += size_of_stack(&stack);
                (stack.clone(), false)
            });
        }
        stack
    }

    /// The frame at an address of a process, which has `region` there, or of the kernel.
    fn frame(
        &mut self,
        address: u64,
        is_user: bool,
        region: Option<&Region>,
        mut jit: Option<&mut JitCode>,
        callees: &[Shared<Frame>],
    ) -> Shared<Frame> {
        let is_arts = is_user && region.is_none_or(|it| it.code.art_part == Some(ArtPart::Jit));
        if let Some(art) = jit.as_mut().and_then(|jit| jit.art.as_mut()).filter(|_| is_arts)
            && let Some((id, frame)) = art.frame(address, region.is_some())
        {
            return self.known.art_frame(art, id, frame, region.is_some(), callees);
        }
        let is_call_site = |code: &&Code| {
            code.art_part == Some(ArtPart::Oat) && call_sites::is_described(code, callees)
        };
        let call_site = region.map(|it| &*it.code).filter(is_call_site);
        let generated = jit.filter(|_| region.is_some_and(|it| it.code.is_generated()));
        let generated = generated.map(|jit| (jit.function(address), &jit.image));
        let id = match &generated {
            Some((function, image)) => function.as_ref().map_or(image.id(), Shared::id),
            None => region.map_or(0, |region| region.mapping.id()),
        };
        let id = if call_site.is_some() { !id } else { id };
        if let Some(frame) = self.known.frames.get(&(id, address)) {
            return frame.clone();
        }
        let frame = match (generated, region, is_user) {
            (Some((function, image)), ..) => Frame::generated(address, image.clone(), function),
            (_, Some(Region { mapping, code }), _) => {
                let function = self.known.user_function(code, mapping.image_address(address));
                Frame::new(address, Some(mapping.clone()), function)
            }
            (.., true) => Frame::new(address, None, None),
            (.., false) => {
                let function = self.kernel.function(address);
                let function = function.map(|(range, name)| {
                    self.known.function(0, range, || demangle(name.as_bytes()))
                });
                Frame::new(address, self.kernel.mapping(address), function)
            }
        };
        self.known.frame(id, frame, |frame| call_sites::line(call_site?, frame))
    }
}

impl Known {
    /// Stacks go before frames and functions, which cost much more to make again.
    fn make_room(&mut self, memory: usize) {
        if self.new_size < NURSERY.min(memory / 4) && self.size <= memory / 2 {
            return;
        }
        self.stacks.retain(|_, (_, has_recurred)| *has_recurred);
        self.new_size = 0;
        let kept: usize = self.stacks.values().map(|it| size_of_stack(&it.0)).sum();
        if self.size > memory / 2 {
            *self = Self::default();
        } else if self.size + kept > memory / 4 * 3 {
            self.stacks.clear();
        }
    }

    /// `line` is asked only if the frame is new.
    fn frame(
        &mut self,
        id: u64,
        frame: Frame,
        line: impl FnOnce(&Frame) -> Option<Line>,
    ) -> Shared<Frame> {
        let entry = self.frames.entry((id, frame.address)).or_insert_with(|| {
            let line = line(&frame);
            let size_of_line = |it: &Line| OVERHEAD + it.function.len() + it.file.len();
            self.size += size_of::<Frame>() + OVERHEAD + line.as_ref().map_or(0, size_of_line);
            Shared::new(Frame { lines: line.into_iter().collect(), ..frame })
        });
        entry.clone()
    }

    /// `id` and `frame` are what [`Art::frame`] has given.
    fn art_frame(
        &mut self,
        art: &Art,
        id: u64,
        frame: Frame,
        is_compiled: bool,
        callees: &[Shared<Frame>],
    ) -> Shared<Frame> {
        if is_compiled {
            let code = art.code(frame.address).filter(|it| call_sites::is_described(it, callees));
            let id = if code.is_some() { !id } else { id };
            self.frame(id, frame, |frame| call_sites::line(code?, frame))
        } else {
            let frame = Frame { address: java::interpreted_address(&frame, callees), ..frame };
            self.frame(id, frame, |frame| art.dex_files.line(frame))
        }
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
