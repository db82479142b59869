//! Builds stacks from the call chains of a file. The format has addresses within each image, and no
//! mappings, so those are synthesized.

use std::sync::Arc;

use foldhash::HashMap;

use super::report::{CallChain, Report};
use super::schema::{self, CallChainEntry};
use super::translate::{self, text};
use crate::decode_limits::DecodeBudget;
use crate::{
    Frame, Function, Image, ImageKind, Line, Mapping, ReadError, Shared, Stack, synthetic,
};

/// The size of the synthetic address range that each image is given, in bytes.
const FILE_SIZE: u64 = 1 << 32;

pub struct StackBuilder<'a> {
    report: &'a Report,
    budget: &'a mut DecodeBudget,
    /// The mappings, by `file_id`.
    mappings: HashMap<u32, Shared<Mapping>>,
    /// The frames built so far, by the indexes of their call chain entries.
    frames: HashMap<&'a [u32], Shared<Frame>>,
}

fn image(path: String) -> Shared<Image> {
    // simpleperf names ART's JIT caches like this. An address in one may be reused for other
    // methods.
    if path.starts_with("[JIT ") {
        return Shared::new(Image { path, build_id: Vec::new(), kind: ImageKind::Generated });
    }
    synthetic::image_from_path(&path, Vec::new())
}

impl<'a> StackBuilder<'a> {
    pub fn new(report: &'a Report, budget: &'a mut DecodeBudget) -> Self {
        let mut lowest = HashMap::default();
        for entry in &report.entries {
            let known = lowest.entry(entry.file_id).or_insert(u64::MAX);
            *known = entry.vaddr_in_file.min(*known);
        }
        let mappings = report.files.values().zip(1..).filter_map(|(file, index)| {
            let (image, lowest) = (image(text(&file.path)), *lowest.get(&file.id)?);
            // The kernel's addresses are run-time addresses, and are kept.
            let (start, end, image_start) = match image.kind {
                ImageKind::Kernel => (lowest, u64::MAX, lowest),
                _ => (index * FILE_SIZE, (index + 1) * FILE_SIZE, 0),
            };
            let mapping = Mapping { start, end, file_offset: image_start, image_start, image };
            Some((file.id, Shared::new(mapping)))
        });
        Self { report, budget, mappings: mappings.collect(), frames: HashMap::default() }
    }

    fn lacks(&self, what: &str) -> ReadError {
        ReadError::Invalid(match self.report.is_truncated {
            true => "it is cut short before its names; try another copy of it".to_owned(),
            false => format!(
                "a frame refers to a {what} that is not in the file; try another copy of it"
            ),
        })
    }

    fn name(&mut self, entry: &CallChainEntry) -> Result<Option<String>, ReadError> {
        if entry.symbol_id == schema::NO_SYMBOL {
            return Ok(None);
        }
        let symbols = self.report.files.get(&entry.file_id).map(|it| &it.symbol);
        let symbol = symbols.and_then(|it| it.get(usize::try_from(entry.symbol_id).ok()?));
        let symbol = symbol.ok_or_else(|| self.lacks("symbol"))?;
        self.budget.spend(symbol.len() + size_of::<Line>())?;
        Ok(Some(text(symbol)))
    }

    /// Builds one frame. All but the last of `entries` are functions that were inlined into the
    /// last.
    fn frame(&mut self, entries: &[u32]) -> Result<Shared<Frame>, ReadError> {
        let report = self.report;
        let first = &report.entries[entries[0] as usize];
        let mapping = self.mappings.get(&first.file_id).ok_or_else(|| self.lacks("file"))?.clone();
        self.budget.spend(size_of::<Frame>() + size_of::<Function>() + size_of::<Mapping>())?;
        let names = entries.iter().map(|&it| self.name(&report.entries[it as usize]));
        let mut names = names.collect::<Result<Vec<_>, _>>()?;
        let (start, image) = (first.vaddr_in_file, &mapping.image);
        let function =
            names.pop().flatten().map(|name| Shared::new(Function { name, start, size: 1 }));
        let address = start.wrapping_sub(mapping.image_start).wrapping_add(mapping.start);
        let mut frame = match image.kind {
            _ if function.is_none() && image.path == translate::UNKNOWN_PATH => {
                Frame::new(start, None, None)
            }
            ImageKind::Generated => Frame::generated(start, image.clone(), function),
            _ if !mapping.contains(address) => Frame::generated(start, image.clone(), function),
            _ => Frame::new(address, Some(mapping), function),
        };
        if !names.is_empty() {
            let names = names.into_iter().flatten().chain([frame.name().into_owned()]);
            let line =
                |name: String| Line { function: name.into(), file: Arc::default(), number: 0 };
            frame.lines = names.map(line).collect();
        }
        Ok(Shared::new(frame))
    }

    pub fn stack(&mut self, chain: &'a CallChain) -> Result<Shared<Stack>, ReadError> {
        let entries = &self.report.entries;
        let is_inlined = |&inner: &u32, &outer: &u32| {
            let (inner, outer) = (&entries[inner as usize], &entries[outer as usize]);
            (inner.file_id, inner.vaddr_in_file) == (outer.file_id, outer.vaddr_in_file)
                && ![outer.symbol_id, schema::NO_SYMBOL].contains(&inner.symbol_id)
        };
        self.budget.spend(size_of::<Stack>() + size_of::<Shared<Frame>>() * chain.entries.len())?;
        let mut frames = Vec::new();
        for run in chain.entries.chunk_by(is_inlined) {
            let frame = self.frames.get(run).cloned().map_or_else(|| self.frame(run), Ok)?;
            frames.push(self.frames.entry(run).or_insert(frame).clone());
        }
        if frames.is_empty() {
            return Ok(Shared::new(Stack::not_sampled()));
        }
        // Frames in kernel modules look like any library's. They are always called from the kernel,
        // so every frame up to its outermost one counts as a kernel frame.
        let is_kernel = |it: &Shared<Frame>| {
            it.mapping.as_ref().is_some_and(|it| it.image.kind == ImageKind::Kernel)
        };
        let kernel_frames = frames.iter().rposition(is_kernel).map_or(0, |last| last + 1);
        let verdict = translate::verdict(chain.result);
        Ok(Shared::new(Stack { frames: frames.into(), kernel_frames, verdict }))
    }
}
