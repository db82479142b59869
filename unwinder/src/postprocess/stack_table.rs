//! Making named stacks of addresses. Equal ones come out as one [`Shared`] value.

use std::hash::BuildHasher;
use std::hint::black_box;
use std::ops::Range;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use ringtap_proto::{Frame, Function, Line, Shared, Stack, Verdict};

use crate::address_space::{AddressSpace, Region};
use crate::generated_code::GeneratedCode;
use crate::jit::JitCode;
use crate::module::Module;
use crate::registers::untagged;
use crate::runtime::{Role, RuntimeProcess, SourceFrames};
use crate::symbols::{Kernel, demangle, functions};

/// An allocation's and a table entry's share, beyond the value itself.
const OVERHEAD: usize = 72;

/// Most stacks never come again. Whenever the new ones take this much, those that have not are dropped.
const NEW_STACKS_SIZE: usize = 3 << 20;

/// Below this many bytes of frames and functions, none is worth forgetting.
const SMALL_SIZE: usize = 1 << 20;

/// A stack, as a walk leaves it.
pub struct UnnamedStack<'a> {
    /// Frames that come before the addresses, and have their names already.
    pub inner: &'a [Shared<Frame>],
    pub addresses: &'a [u64],
    pub kernel_frames: usize,
    pub space: &'a AddressSpace,
    pub verdict: Verdict,
    /// The code that its process has generated, if that may name any of its frames.
    pub generated: Option<&'a mut GeneratedCode>,
}

pub struct StackTable {
    kernel: Kernel,
    pub source_frames: SourceFrames,
    cache: Cache,
    /// How many bytes the cache may take.
    memory: usize,
}

#[derive(Default)]
struct Cache {
    /// With whether each has come again, since it was new or since [`StackTable::forget_unused`].
    stacks: HashMap<(u64, Verdict), (Shared<Stack>, bool)>,
    /// By address and an id: a mapping's, a generated function's or its image's, or else 0.
    /// Its complement, for a compiled method's frame whose runtime knows its line.
    frames: HashMap<(u64, u64), Shared<Frame>>,
    /// By image id, or 0 for the kernel, and start.
    functions: HashMap<(u64, u64), Shared<Function>>,
    /// Of the frames and functions.
    size: usize,
    /// Of the stacks that came since they last had to prove that they recur.
    new_size: usize,
}

fn size_of_stack(stack: &Stack) -> usize {
    size_of::<Stack>() + size_of_val(&*stack.frames) + OVERHEAD
}

fn size_of_frame(frame: &Frame) -> usize {
    let size_of_line = |it: &Line| OVERHEAD + it.function.len() + it.file.len();
    size_of::<Frame>() + OVERHEAD + frame.lines.iter().map(size_of_line).sum::<usize>()
}

fn size_of_function(function: &Function) -> usize {
    size_of::<Function>() + OVERHEAD + function.name.len()
}

impl StackTable {
    pub fn new(kernel: Kernel, memory: usize) -> Self {
        Self { kernel, source_frames: SourceFrames::default(), cache: Cache::default(), memory }
    }

    /// Brings a known stack and its leaf into the processor's cache. The loads of many such calls
    /// overlap, whereas each [`Self::get`] waits for memory, because it counts a reference.
    #[inline]
    pub fn prefetch(&self, key: u64, verdict: Verdict) {
        if let Some((stack, _)) = self.cache.stacks.get(&(key, verdict)) {
            let leaf = stack.frames.get(stack.kernel_frames);
            black_box((stack.id(), stack.verdict, leaf.map(|it| it.mapping.is_some())));
        }
    }

    pub fn get(&mut self, key: Option<u64>, verdict: Verdict) -> Option<Shared<Stack>> {
        let (stack, has_recurred) = self.cache.stacks.get_mut(&(key?, verdict))?;
        *has_recurred = true;
        Some(stack.clone())
    }

    /// Names a stack, which from then on can be got by its `key`. Generated code comes and
    /// goes at one address, so only its frames show whether a stack through it is new.
    pub fn name(&mut self, key: Option<u64>, unnamed: UnnamedStack<'_>) -> Shared<Stack> {
        let UnnamedStack { inner, addresses, kernel_frames, space, verdict, mut generated } =
            unnamed;
        self.cache.make_room(self.memory);
        let mut frames = Vec::with_capacity(inner.len() + addresses.len());
        frames.extend_from_slice(inner);
        let mut region = None::<&Region>;
        for &address in addresses {
            let is_user = frames.len() >= kernel_frames;
            region = region
                .filter(|it| it.mapping.contains(address))
                .or_else(|| is_user.then(|| space.find(address))?);
            frames.push(match is_user {
                true if self.source_frames.contains(address) => self.source_frame(address),
                true => self.cache.user_frame(address, region, generated.as_deref_mut(), &frames),
                false => self.kernel_frame(address),
            });
        }
        let of_frames = generated.map(|_| {
            FixedState::with_seed(1).hash_one(frames.iter().map(Shared::id).collect::<Vec<_>>())
        });
        let known = self.get(of_frames, verdict);
        let stack = known.unwrap_or_else(|| {
            Shared::new(Stack { frames: frames.into(), kernel_frames, verdict })
        });
        for key in key.into_iter().chain(of_frames) {
            self.cache.stacks.entry((key, verdict)).or_insert_with(|| {
                self.cache.new_size += size_of_stack(&stack);
                (stack.clone(), false)
            });
        }
        stack
    }

    /// Unless the cache is small, drops the stacks that have not come again since the last call, and
    /// the frames and functions that only they need.
    pub fn forget_unused(&mut self) {
        let Cache { stacks, frames, functions, size, .. } = &mut self.cache;
        if *size >= SMALL_SIZE {
            stacks.retain(|_, (_, has_recurred)| std::mem::take(has_recurred));
            frames.retain(|_, frame| !frame.is_unique());
            functions.retain(|_, function| !function.is_unique());
            *size = frames.values().map(|it| size_of_frame(it)).sum::<usize>()
                + functions.values().map(|it| size_of_function(it)).sum::<usize>();
        }
        self.source_frames.forget_unused();
    }

    fn source_frame(&mut self, address: u64) -> Shared<Frame> {
        self.cache.frame((0, address), |_| {
            self.source_frames.frame(address).unwrap_or_else(|| Frame::new(address, None, None))
        })
    }

    fn kernel_frame(&mut self, address: u64) -> Shared<Frame> {
        self.cache.frame((0, address), |cache| {
            let function = self.kernel.function(address);
            let function = function
                .map(|(range, name)| cache.function(0, range, || demangle(name.as_bytes())));
            Frame::new(address, self.kernel.mapping(address), function)
        })
    }
}

impl Cache {
    /// Stacks go before frames and functions, which cost much more to make again.
    fn make_room(&mut self, memory: usize) {
        if self.new_size < NEW_STACKS_SIZE.min(memory / 4) && self.size <= memory / 2 {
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

    /// `make` is called only if there is no frame with this `key`.
    #[inline]
    fn frame(&mut self, key: (u64, u64), make: impl FnOnce(&mut Self) -> Frame) -> Shared<Frame> {
        if let Some(frame) = self.frames.get(&key) {
            return frame.clone();
        }
        let frame = Shared::new(make(self));
        self.size += size_of_frame(&frame);
        self.frames.insert(key, frame.clone());
        frame
    }

    /// The frame at an address of a process, which has `region` there.
    fn user_frame(
        &mut self,
        address: u64,
        region: Option<&Region>,
        generated: Option<&mut GeneratedCode>,
        callees: &[Shared<Frame>],
    ) -> Shared<Frame> {
        match (region, generated) {
            (None, generated) => {
                let runtime = generated.and_then(|it| it.runtime.as_deref_mut());
                let frame = runtime.and_then(|it| self.bytecode_frame(address, it, callees));
                frame.unwrap_or_else(|| {
                    self.frame((0, address), |_| Frame::new(address, None, None))
                })
            }
            (Some(region), Some(GeneratedCode { runtime: Some(runtime), .. }))
                if region.role() == Some(Role::JitCache) =>
            {
                let frame = runtime.jit_frame(address);
                let id = generated_id(&frame);
                self.compiled_frame(
                    (id, address),
                    region,
                    runtime.jit_module(address),
                    callees,
                    |_| frame,
                )
            }
            (Some(region), Some(GeneratedCode { jit, .. })) if region.module.is_generated() => {
                let function = jit.function(address);
                self.jit_frame(address, jit, function)
            }
            (Some(region @ Region { mapping, module, .. }), generated) => {
                let methods = (region.role() == Some(Role::CompiledAhead)).then_some(&**module);
                let key = (mapping.id(), address);
                let frame = self.compiled_frame(key, region, methods, callees, |cache| {
                    let function = cache.user_function(module, mapping.image_address(address));
                    Frame::new(address, Some(mapping.clone()), function)
                });
                // Entries outlive their code, so where a library has taken its place, they are stale.
                let jit = generated.map(|it| &it.jit);
                let jit = jit.filter(|_| module.is_foreign() || !region.is_reused);
                match jit.and_then(|jit| Some((jit, jit.known_function(address)?))) {
                    Some((jit, function)) if !frame.is_named() => {
                        self.jit_frame(address, jit, Some(function.clone()))
                    }
                    _ => frame,
                }
            }
        }
    }

    fn jit_frame(
        &mut self,
        address: u64,
        jit: &JitCode,
        function: Option<Shared<Function>>,
    ) -> Shared<Frame> {
        let id = function.as_ref().map_or(jit.image.id(), Shared::id);
        self.frame((id, address), |_| Frame::generated(address, jit.image.clone(), function))
    }

    /// As [`Self::frame`]. If a runtime has compiled `methods` there, the frame may get a line from it.
    #[inline]
    fn compiled_frame(
        &mut self,
        (id, address): (u64, u64),
        region: &Region,
        methods: Option<&Module>,
        callees: &[Shared<Frame>],
        make: impl FnOnce(&mut Self) -> Frame,
    ) -> Shared<Frame> {
        match region.runtime.zip(methods) {
            Some((it, module)) if it.runtime.knows_compiled_line(module, callees) => {
                self.frame((!id, address), |cache| {
                    let frame = make(cache);
                    with_line(it.runtime.compiled_line(module, &frame), frame)
                })
            }
            _ => self.frame((id, address), make),
        }
    }

    fn bytecode_frame(
        &mut self,
        address: u64,
        runtime: &mut dyn RuntimeProcess,
        callees: &[Shared<Frame>],
    ) -> Option<Shared<Frame>> {
        let frame = runtime.bytecode_frame(untagged(address), callees)?;
        let key = (generated_id(&frame), frame.address);
        Some(self.frame(key, |_| with_line(runtime.bytecode_line(&frame), frame)))
    }

    fn user_function(&mut self, module: &Module, address: u64) -> Option<Shared<Function>> {
        let found = functions::find(module, address)?;
        let name = || found.name().unwrap_or_else(|| module.image.place(found.range.start));
        Some(self.function(module.image.id(), found.range.clone(), name))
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
            self.size += size_of_function(&function);
            Shared::new(function)
        });
        entry.clone()
    }
}

/// The id of a generated frame's function, or else that of its image.
fn generated_id(frame: &Frame) -> u64 {
    let image = frame.mapping.as_ref().map(|mapping| mapping.image.id());
    frame.function.as_ref().map(Shared::id).or(image).unwrap_or(0)
}

fn with_line(line: Option<Line>, frame: Frame) -> Frame {
    Frame { lines: line.into_iter().collect(), ..frame }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stacks_that_keep_coming_stay_and_the_frames_of_all_others_go() {
        let kernel = Kernel::with_lookup(0, Vec::new(), |it| Some((it..it + 1, it.to_string())));
        let (mut table, space) = (StackTable::new(kernel, 1 << 30), AddressSpace::default());
        let sample = |table: &mut StackTable, address: u64| {
            let (key, verdict, addresses) = (Some(address), Verdict::Whole, &[address, 1]);
            let (inner, kernel_frames, space) = (&[], 2, &space);
            let stack =
                UnnamedStack { inner, addresses, kernel_frames, space, verdict, generated: None };
            table.get(key, verdict).unwrap_or_else(|| table.name(key, stack)).id()
        };
        let hot = sample(&mut table, 2);
        // In each period, a process comes and goes whose stacks all recur.
        for period in 1..10 {
            for address in (0..10_000).flat_map(|it| [period << 32 | it; 2]) {
                sample(&mut table, address);
                assert_eq!(sample(&mut table, 2), hot);
            }
            table.forget_unused();
            let Cache { stacks, frames, functions, .. } = &table.cache;
            assert_eq!([stacks.len(), frames.len(), functions.len()], [10_001, 10_002, 10_002]);
        }
    }
}
