use std::hash::{BuildHasher, Hasher};

use foldhash::quality::{FixedState, FoldHasher};
use ringtap_proto::record::{UserState, Words};
use ringtap_proto::{Arch, Cut, Verdict};

use super::fast::FastStepper;
use super::rule::{Rule, Rules};
use super::state::{Registers, StackCopy};
use crate::address_space::{AddressSpace, Region};

/// The most user frames in one stack.
const MAX_DEPTH: usize = 7000;

/// Whether a walk may wait while a large unwind table is indexed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    None,
    Wait,
}

/// A walk without patience needs a table that is not ready.
pub struct WouldWait;

/// The addresses of one stack, leaf first, with a hash that also covers what is mapped at each.
pub struct Trail<'a> {
    addresses: &'a mut Vec<u64>,
    hasher: FoldHasher<'static>,
}

impl<'a> Trail<'a> {
    /// Appends to `addresses`, starting with the kernel's frames.
    pub fn new(addresses: &'a mut Vec<u64>, kernel: impl Iterator<Item = u64>) -> Self {
        static STATE: FixedState = FixedState::with_seed(0);
        let mut trail = Self { addresses, hasher: STATE.build_hasher() };
        kernel.for_each(|address| trail.push(address, None));
        trail
    }

    pub fn push(&mut self, address: u64, region: Option<&Region>) {
        self.addresses.push(address);
        self.hasher.write_u64(address);
        self.hasher.write_u64(region.map_or(0, |region| region.mapping.id()));
    }

    pub fn hash(&self) -> u64 {
        self.hasher.finish()
    }
}

/// Unwinds stacks, and remembers the rules that it has met.
pub struct Walker {
    arch: Arch,
    rules: Rules,
    fast: FastStepper,
}

impl Walker {
    pub fn new(arch: Arch) -> Self {
        Self { arch, rules: Rules::new(arch), fast: FastStepper::default() }
    }

    /// Where the thread left user mode.
    pub fn pc(&self, user: &UserState<'_>) -> u64 {
        Registers::new(self.arch, user).pc
    }

    /// Unwinds from registers and a copy of the stack.
    pub fn walk(
        &mut self,
        space: &AddressSpace,
        user: &UserState<'_>,
        patience: Patience,
        trail: &mut Trail<'_>,
    ) -> Result<Verdict, WouldWait> {
        let mut registers = Registers::new(self.arch, user);
        let stack = StackCopy::new(registers.sp, user);
        let mut address = registers.pc;
        let leaf = space.find(address);
        trail.push(address, leaf);
        let Some(mut region) = leaf else { return Ok(Verdict::Cut(Cut::UnmappedAddress)) };
        if user.is_32_bit {
            return Ok(Verdict::Cut(Cut::Process32Bit));
        }
        for depth in 1..MAX_DEPTH {
            let image_address = region.mapping.image_address(address);
            let rule = self.rules.get(&region.code, image_address, patience)?;
            let stepped = match rule {
                Rule::Root => return Ok(Verdict::Whole),
                Rule::Fast(kind) => {
                    match region.code.tables.loaded(kind).and_then(|it| it.fast.as_ref()) {
                        Some(table) => self.fast.step(
                            table,
                            image_address as u32,
                            depth == 1,
                            &mut registers,
                            &stack,
                        ),
                        None => Err(Cut::UnsupportedRule),
                    }
                }
                Rule::FramePointer => step_by_frame_pointer(&mut registers, &stack),
                Rule::Stop(reason) => Err(reason),
            };
            if let Err(reason) = stepped {
                return Ok(Verdict::Cut(reason));
            }
            address = registers.pc.wrapping_sub(1);
            if !region.mapping.contains(address) {
                region = match (space.find(address), rule) {
                    (Some(region), _) => region,
                    (None, Rule::FramePointer) => return Ok(Verdict::Cut(Cut::NoFramePointer)),
                    (None, _) => return Ok(Verdict::Cut(Cut::UnmappedAddress)),
                };
            }
            trail.push(address, Some(region));
        }
        Ok(Verdict::Cut(Cut::TooDeep))
    }

    /// Takes the chain of frame pointers that the kernel walked, as far as it stays in code.
    pub fn check(
        &mut self,
        space: &AddressSpace,
        chain: Words<'_>,
        trail: &mut Trail<'_>,
    ) -> Verdict {
        let mut last = None;
        for (depth, pc) in chain.iter().enumerate() {
            let address = if depth == 0 { pc } else { pc.wrapping_sub(1) };
            let region = space.find(address);
            if depth == 0 || region.is_some() {
                trail.push(address, region);
            }
            let Some(region) = region else { break };
            last = Some((region, region.mapping.image_address(address)));
        }
        match last.map(|(region, address)| self.rules.get(&region.code, address, Patience::None)) {
            Some(Ok(Rule::Root)) => Verdict::Whole,
            Some(_) => Verdict::Cut(Cut::NoFramePointer),
            None => Verdict::Cut(Cut::UnmappedAddress),
        }
    }
}

/// Both architectures keep the caller's frame pointer and then the return address at `fp`.
fn step_by_frame_pointer(registers: &mut Registers, stack: &StackCopy<'_>) -> Result<(), Cut> {
    let frame = registers.fp;
    let sp = frame.checked_add(16).filter(|_| frame >= registers.sp && frame.is_multiple_of(8));
    let sp = sp.ok_or(Cut::NoFramePointer)?;
    let read = |address: u64| match stack.read(address) {
        Err(Cut::StackUnreadable) => Err(Cut::NoFramePointer),
        other => other,
    };
    let (fp, pc) = (read(frame)?, read(frame + 8)?);
    *registers = Registers { pc, sp, fp, lr: pc };
    Ok(())
}
