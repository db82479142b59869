//! Cut stacks, kept with all that is needed to unwind them again. `docs/stacks.md` has the format.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use ringtap_proto::record::{Mmap, UserState};
use ringtap_proto::{Arch, Cut, Verdict};
use serde_json::{Value, json};

use crate::address_space::{AddressSpace, Region};
use crate::elf::Section;
use crate::module::{Content, Module};
use crate::options::{Stepper, UnwindOptions};
use crate::registers::UnwindRegs;
use crate::stack_snapshot::StackPage;
use crate::unwind::{StackMemory, UserCopy, Walker};

const KEPT_FOR_EACH_REASON: u8 = 3;

/// Counts the failures that have been kept.
pub(crate) struct FailureQuota(Option<HashMap<Cut, u8>>);

impl FailureQuota {
    pub fn new(options: &UnwindOptions) -> Self {
        Self(options.keep_failed.then(HashMap::default))
    }

    /// The reason, if this is a failure that is to be kept.
    pub fn claim(&mut self, verdict: Verdict) -> Option<Cut> {
        let Verdict::Cut(reason) = verdict else { return None };
        let kept = Some(self.0.as_mut()?.entry(reason).or_default())
            .filter(|it| **it < KEPT_FOR_EACH_REASON)?;
        *kept += 1;
        Some(reason)
    }
}

/// A stack that could not be unwound to its root.
pub struct Failure {
    arch: Arch,
    /// Why not.
    pub reason: Cut,
    copy: UserCopy,
    space: AddressSpace,
    addresses: Vec<u64>,
}

impl Failure {
    pub(crate) fn new(
        arch: Arch,
        reason: Cut,
        copy: UserCopy,
        space: AddressSpace,
        addresses: &[u64],
    ) -> Self {
        Self { arch, reason, copy, space, addresses: addresses.to_vec() }
    }

    /// The names and contents of its files. The first is the one to [`replay`]. Those of the images
    /// that the stack runs through may be shared with other failures.
    pub fn files(&self, name: &str) -> Vec<(String, Bytes)> {
        let (user, mut files) = (self.copy.state(), Vec::new());
        let mut keep = |name: String, data: Bytes| {
            files.push((name.clone(), data));
            name
        };
        let memory = self.memory().into_iter().map(|(address, bytes)| {
            let file = keep(format!("{name}.{address:x}.stack"), bytes.into());
            json!({"address": address, "file": file})
        });
        let memory: Vec<_> = memory.collect();
        let mappings = self.space.regions().map(|region @ Region { mapping, module, .. }| {
            let (kind, data) = content(region);
            let data = data.filter(|_| self.addresses.iter().any(|&it| mapping.contains(it)));
            let file = data.map(|data| keep(format!("{:08x}.code", crc32fast::hash(&data)), data));
            json!({
                "start": mapping.start,
                "end": mapping.end,
                "offset": mapping.file_offset,
                "path": module.image.path,
                "kind": kind,
                "file": file,
            })
        });
        let registers = (0..64).filter_map(|number| Some((number, user.register(number)?)));
        let description = json!({
            "arch": self.arch.name(),
            "reason": self.reason.name(),
            "frames": self.addresses,
            "is_32_bit": user.is_32_bit,
            "registers": registers.collect::<Vec<_>>(),
            "stack_is_full": user.stack_is_full,
            "memory": memory,
            "mappings": mappings.collect::<Vec<_>>(),
        });
        files.insert(0, (format!("{name}.json"), format!("{description:#}\n").into()));
        files
    }

    /// The kernel's copy of the stack, and then each run of pages beyond it.
    fn memory(&self) -> Vec<StackPage<Vec<u8>>> {
        let user = self.copy.state();
        let mut memory = vec![(UnwindRegs::sampled(self.arch, &user).sp, user.stack.to_vec())];
        for (address, bytes) in &self.copy.pages {
            match &mut memory[..] {
                [_, .., (start, last)] if *start + last.len() as u64 == *address => {
                    last.extend(bytes)
                }
                _ => memory.push((*address, bytes.clone())),
            }
        }
        memory
    }
}

/// The kind of a mapping, and what there is to keep of it.
fn content(Region { mapping, module, .. }: &Region) -> (&'static str, Option<Bytes>) {
    match &module.content {
        Content::Elf(elf) => ("elf", Some(elf.data.clone())),
        Content::Unreadable | Content::Data => ("elf", None),
        Content::Generated(Some(copy)) => {
            ("generated", Some(copy.data.slice_ref(module.bytes_at(mapping.start))))
        }
        Content::Generated(None) | Content::Foreign => ("generated", None),
    }
}

/// Unwinds a kept [`Failure`] again, with its other files from `read`. Gives an address in each
/// frame, leaf first, or `None` if a file is damaged or missing.
pub fn replay(
    description: &[u8],
    mut read: impl FnMut(&str) -> Option<Bytes>,
) -> Option<(Vec<u64>, Verdict)> {
    let description: Value = serde_json::from_slice(description).ok()?;
    let arch = Arch::from_name(description["arch"].as_str()?)?;
    let mut space = AddressSpace::default();
    for mapping in description["mappings"].as_array()? {
        let [start, end, file_offset] = ["start", "end", "offset"].map(|key| mapping[key].as_u64());
        let mmap = Mmap { start: start?, end: end?, file_offset: file_offset?, ..Mmap::default() };
        let data = mapping["file"].as_str().map_or(Some(None), |name| read(name).map(Some))?;
        let content = match mapping["kind"].as_str()? {
            "generated" => {
                Content::Generated(data.map(|data| Section { address: mmap.start, data }))
            }
            _ => Content::of_file(data),
        };
        let module = Arc::new(Module::new(mapping["path"].as_str()?.to_owned(), content));
        space.insert(Region::new(&module, &mmap));
    }
    let page = |it: &Value| Some((it["address"].as_u64()?, read(it["file"].as_str()?)?.to_vec()));
    let memory: Vec<_> =
        description["memory"].as_array()?.iter().map(page).collect::<Option<_>>()?;
    let ((_, stack), pages) = memory.split_first()?;
    let registers: Vec<(u32, u64)> =
        serde_json::from_value(description["registers"].clone()).ok()?;
    let copy =
        UserCopy::from_parts(&registers, stack.clone(), description["stack_is_full"] == true);
    let user = UserState { is_32_bit: description["is_32_bit"] == true, ..copy.state() };
    let mut walker = Walker::new(arch, Stepper::default());
    let memory = StackMemory::new(arch, &user, &pages);
    let (frames, result) = walker.walk_blocking(&space, None, &user, memory);
    Some((frames.iter().map(|frame| frame.address).collect(), result.verdict))
}
