use std::ops::Range;

use foldhash::HashMap;
use ringtap_proto::{Cut, Event, Frame, Function, Header, Sample, Shared, Stack, Verdict};

use super::demangle::demangle;
use super::{Kernel, SymbolTable};
use crate::address_space::{AddressSpace, Region};
use crate::batch::{Batch, Item, Progress, UnnamedSample};
use crate::image::Code;
use crate::off_cpu::OffCpuTimer;
use crate::unwind::{Patience, Trail, Walker};

/// An allocation's and a table entry's share, beyond the value itself.
const OVERHEAD: usize = 72;

/// Names the samples of [`Batch`]es. Equal stacks come out as one [`Shared`] value.
pub struct Namer {
    kernel: Kernel,
    /// For samples that waited for an unwind table.
    walker: Walker,
    known: Known,
    /// When what is known takes this many bytes, all of it is forgotten.
    memory: usize,
    off_cpu: OffCpuTimer,
}

#[derive(Default)]
struct Known {
    /// By the hash of their trail.
    stacks: HashMap<(u64, Verdict), Shared<Stack>>,
    /// By mapping id, or 0 outside the user's mappings, and address.
    frames: HashMap<(u64, u64), Shared<Frame>>,
    /// By image id, or 0 for the kernel, and start.
    functions: HashMap<(u64, u64), Shared<Function>>,
    size: usize,
}

impl Namer {
    /// A namer that uses about `memory` bytes at most to remember stacks.
    pub fn new(header: &Header, kernel: Kernel, memory: usize) -> Self {
        let (walker, off_cpu) = (Walker::new(header.arch), OffCpuTimer::new(header));
        Self { kernel, walker, known: Known::default(), memory, off_cpu }
    }

    /// The intervals of threads that are still off their CPUs at `time`: of all if the recording
    /// `has_ended`, and otherwise of those that have been for long.
    pub fn overdue(&mut self, time: u64, has_ended: bool) -> Vec<Event> {
        self.off_cpu.overdue(time, has_ended)
    }

    /// Gives the events of `batch` to `emit`, in order, and leaves it empty.
    pub fn name<E>(
        &mut self,
        batch: &mut Batch,
        mut emit: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<(), E> {
        let emitted = batch.items.drain(..).try_for_each(|item| match item {
            Item::Event(event) => self.off_cpu.pass(event).map_or(Ok(()), &mut emit),
            Item::Switch { time, cpu, thread, direction } => {
                self.off_cpu.switch(time, cpu, thread, direction).map_or(Ok(()), &mut emit)
            }
            Item::Sample(sample) => {
                let stack = self.stack_of(&sample, &batch.addresses[sample.addresses.clone()]);
                let UnnamedSample { time, cpu, event, period, thread, .. } = sample;
                let sample = Sample { time, cpu, event, period, thread, stack, off_cpu: None };
                self.off_cpu.pass(Event::Sample(sample)).map_or(Ok(()), &mut emit)
            }
        });
        batch.addresses.clear();
        batch.snapshot_bytes = 0;
        emitted
    }

    fn stack_of(&mut self, sample: &UnnamedSample, addresses: &[u64]) -> Shared<Stack> {
        let mut completed = Vec::new();
        let (addresses, hash, verdict) = match sample.progress {
            Progress::Unwound { hash, verdict } => (addresses, hash, verdict),
            Progress::Deferred(ref snapshot) => {
                let mut trail = Trail::new(&mut completed, addresses.iter().copied());
                let verdict =
                    self.walker.walk(&sample.space, &snapshot.state(), Patience::Wait, &mut trail);
                let hash = trail.hash();
                (&completed[..], hash, verdict.unwrap_or(Verdict::Cut(Cut::ImageUnreadable)))
            }
        };
        if let Some(stack) = self.known.stacks.get(&(hash, verdict)) {
            return stack.clone();
        }
        if self.known.size > self.memory {
            self.known = Known::default();
        }
        let kernel_frames = sample.kernel_frames;
        let frames = addresses.iter().enumerate().map(|(depth, &address)| {
            self.frame(address, (depth >= kernel_frames).then_some(&sample.space))
        });
        let stack = Shared::new(Stack { frames: frames.collect(), kernel_frames, verdict });
        self.known.size += size_of::<Stack>() + size_of_val(addresses) + OVERHEAD;
        self.known.stacks.insert((hash, verdict), stack.clone());
        stack
    }

    /// The frame at an address of a process's `space`, or of the kernel.
    fn frame(&mut self, address: u64, space: Option<&AddressSpace>) -> Shared<Frame> {
        let region = space.and_then(|space| space.find(address));
        let key = (region.map_or(0, |region| region.mapping.id()), address);
        if let Some(frame) = self.known.frames.get(&key) {
            return frame.clone();
        }
        let (mapping, function) = match (space, region) {
            (None, _) => {
                let function = self.kernel.function(address);
                let function = function.map(|(range, name)| {
                    self.known.function(0, range, || demangle(name.as_bytes()))
                });
                (self.kernel.mapping(address), function)
            }
            (_, Some(Region { mapping, code })) => {
                (Some(mapping.clone()), self.user_function(code, mapping.image_address(address)))
            }
            (_, None) => (None, None),
        };
        let frame = Shared::new(Frame { address, mapping, function });
        self.known.size += size_of::<Frame>() + OVERHEAD;
        self.known.frames.insert(key, frame.clone());
        frame
    }

    /// Code outside every symbol is called `file+0xaddress`, after the start of its function if
    /// the unwind table shows that.
    fn user_function(&mut self, code: &Code, address: u64) -> Option<Shared<Function>> {
        let elf = code.elf()?;
        let symbols = code.symbols.get_or_init(|| SymbolTable::load(elf));
        let symbol = symbols.find(address);
        let range = symbol.clone().or_else(|| code.tables.function(elf, address));
        let range = range.unwrap_or(address..address.saturating_add(1));
        let start = range.start;
        Some(self.known.function(code.image.id(), range, || {
            symbol.and_then(|_| symbols.name(elf, start)).map(demangle).unwrap_or_else(|| {
                format!("{}+{start:#x}", code.image.path.rsplit('/').next().unwrap_or_default())
            })
        }))
    }
}

impl Known {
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
