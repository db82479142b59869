//! Collects the DSOs and the functions that the samples of a file refer to, for its BUILD_ID and
//! FILE2 sections. As in perf, a DSO is any image: a program, a library, the kernel or JIT code.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use foldhash::{HashMap, HashSet};

use super::file_feature::{
    DexFile, ElfFile, FileFeature, KIND_DEX, KIND_ELF, KIND_KERNEL, KIND_MODULE, KernelModule,
    Symbol,
};
use super::lines::LineTable;
use crate::text::is_digits;
use crate::{Frame, Function, Image, ImageKind, Mapping, Shared};

/// The set of frame ids is cleared at this size, because a long recording keeps making new ones.
const MAX_REMEMBERED: usize = 200_000;

/// One image, with the functions that were sampled in it.
pub struct Dso {
    /// Its path, spelled so that no other DSO in the file has the same name. See [`alias`].
    pub name: String,
    /// The first mapping that was seen. The format can hold only one load bias for a DSO.
    pub mapping: Shared<Mapping>,
    functions: BTreeMap<u64, Shared<Function>>,
    /// The addresses of the functions that are not yet in the journal.
    new_functions: Vec<u64>,
    lines: LineTable,
    /// For JIT code: the index of the DSO that takes the functions whose addresses are already used
    /// in this one.
    successor: Option<usize>,
    /// For ART's JIT code: the index of the DSO that takes the frames without a function.
    unnamed: Option<usize>,
}

impl Dso {
    /// Whether a different function already overlaps the addresses of `function`.
    fn conflicts_with(&self, function: &Function) -> bool {
        let before_end = self.functions.range(..function.start.saturating_add(function.size));
        before_end.map(|entry| entry.1).next_back().is_some_and(|last| {
            last.start.saturating_add(last.size) > function.start
                && (last.start, &last.name) != (function.start, &function.name)
        })
    }

    /// Converts an image `address` that was seen through `mapping` to this DSO's load bias.
    fn vaddr(&self, mapping: &Mapping, address: u64) -> u64 {
        let bias = |mapping: &Mapping| mapping.image_start.wrapping_sub(mapping.file_offset);
        address.wrapping_sub(bias(mapping)).wrapping_add(bias(&self.mapping))
    }

    /// The DSO's entry in the FILE2 section. `None` if there is no readable file behind it.
    pub fn feature(&self) -> Option<FileFeature> {
        Some(FileFeature { lines: self.lines.all(), ..self.feature_with(self.functions.keys())? })
    }

    /// Like [`Self::feature`], with only the functions and lines that were added since the last
    /// call.
    pub fn take_unjournaled(&mut self) -> Option<FileFeature> {
        let addresses = std::mem::take(&mut self.new_functions);
        let lines = self.lines.take_unjournaled();
        let feature = FileFeature { lines, ..self.feature_with(addresses.iter())? };
        Some(feature).filter(|it| !it.symbols.is_empty() || !it.lines.is_empty())
    }

    fn feature_with<'a>(&self, addresses: impl Iterator<Item = &'a u64>) -> Option<FileFeature> {
        let Mapping { image_start, file_offset, .. } = *self.mapping;
        let (kind, min_vaddr, elf_file) = match self.mapping.image.kind {
            ImageKind::Opaque => return None,
            ImageKind::Kernel if self.name == Image::MODULES => (KIND_MODULE, image_start, None),
            ImageKind::Kernel => (KIND_KERNEL, 0, None),
            ImageKind::Dex => (KIND_DEX, 0, None),
            ImageKind::Elf | ImageKind::Generated => {
                (KIND_ELF, image_start, Some(ElfFile { file_offset_of_min_vaddr: file_offset }))
            }
        };
        let functions = addresses.filter_map(|address| self.functions.get_key_value(address));
        let symbols = functions.map(|(&vaddr, function)| Symbol {
            vaddr,
            len: u32::try_from(function.size).unwrap_or(u32::MAX),
            name: function.name.clone(),
        });
        let symbols = symbols.collect();
        let kernel_module = (kind == KIND_MODULE).then(KernelModule::default);
        let dex_file = (kind == KIND_DEX).then(|| DexFile { dex_file_offset: vec![file_offset] });
        Some(FileFeature {
            path: self.name.clone(),
            kind,
            min_vaddr,
            symbols,
            dex_file,
            elf_file,
            kernel_module,
            lines: Vec::new(),
            go_build_id: self.mapping.image.go_build_id().map(Vec::from),
        })
    }
}

/// Every image and function seen so far.
#[derive(Default)]
pub struct DsoTable {
    pub files: Vec<Dso>,
    /// The ids of the frames that [`Self::add_once`] has added.
    added: HashSet<u64>,
    by_image: HashMap<u64, usize>,
    by_path: HashMap<String, SamePathDsos>,
}

/// The DSOs that have the same path.
#[derive(Default)]
struct SamePathDsos {
    count: usize,
    by_build_id: HashMap<Vec<u8>, usize>,
}

impl DsoTable {
    /// The DSO for the image behind `mapping`. For JIT code, it is the first one in which
    /// `function` overlaps no other function.
    pub fn file(&mut self, mapping: &Shared<Mapping>, function: Option<&Function>) -> &mut Dso {
        let mut index = self.first_file(mapping);
        // A perf map or a jitdump may name a frame later. ART never does, and readers would give
        // the frame the name of any method that has been at its address.
        if function.is_none() && mapping.image.is_generated_by_art() {
            let unnamed = self.files[index].unnamed.unwrap_or_else(|| self.add_file(mapping));
            self.files[index].unnamed = Some(unnamed);
            index = unnamed;
        }
        while let (ImageKind::Generated, Some(function)) = (mapping.image.kind, function)
            && self.files[index].conflicts_with(function)
        {
            let next = self.files[index].successor.unwrap_or_else(|| self.add_file(mapping));
            self.files[index].successor = Some(next);
            index = next;
        }
        &mut self.files[index]
    }

    fn first_file(&mut self, mapping: &Shared<Mapping>) -> usize {
        let image = &mapping.image;
        if let Some(&index) = self.by_image.get(&image.id()) {
            return index;
        }
        let namesakes = self.by_path.entry(image.path.clone()).or_default();
        let known = namesakes.by_build_id.get(&image.build_id).copied();
        // Two ELF or dex images without a build id are kept apart: they may be different files.
        if known.is_none()
            && (!image.build_id.is_empty()
                || !matches!(image.kind, ImageKind::Elf | ImageKind::Dex))
        {
            namesakes.by_build_id.insert(image.build_id.clone(), self.files.len());
        }
        let index = known.unwrap_or_else(|| self.add_file(mapping));
        self.by_image.insert(image.id(), index);
        index
    }

    fn add_file(&mut self, mapping: &Shared<Mapping>) -> usize {
        let namesakes = self.by_path.entry(mapping.image.path.clone()).or_default();
        let name = alias(&mapping.image.path, namesakes.count);
        namesakes.count += 1;
        self.files.push(Dso {
            name,
            mapping: mapping.clone(),
            functions: Default::default(),
            new_functions: Default::default(),
            lines: Default::default(),
            successor: Default::default(),
            unnamed: Default::default(),
        });
        self.files.len() - 1
    }

    /// As [`Self::add`], but quick for a frame that comes again.
    #[inline]
    pub fn add_once(&mut self, frame: &Shared<Frame>) {
        if self.added.len() >= MAX_REMEMBERED {
            self.added.clear();
        }
        if self.added.insert(frame.id()) {
            self.add(frame);
        }
    }

    /// Adds the frame's function and, if they cannot be looked up later, its source lines.
    pub fn add(&mut self, frame: &Frame) {
        let (Some(mapping), Some(function)) = (&frame.mapping, &frame.function) else { return };
        let file = self.file(mapping, Some(function));
        if LineTable::takes(frame) {
            let vaddr = file.vaddr(mapping, mapping.image_address(frame.address));
            file.lines.add(vaddr, &frame.lines);
        }
        let vaddr = file.vaddr(mapping, function.start);
        if let Entry::Vacant(entry) = file.functions.entry(vaddr) {
            entry.insert(function.clone());
            file.new_functions.push(vaddr);
        }
    }
}

/// The `n`th distinct spelling of `path`. Readers tell DSOs apart by name alone, but perf must
/// still be able to open the file. So `n` is written in binary before the file name, with `./` for
/// 1 and `/` for 0.
fn alias(path: &str, n: usize) -> String {
    match path.rsplit_once('/') {
        _ if n == 0 => path.to_owned(),
        Some((directory, name)) => {
            let detour = format!("{n:b}").replace('0', "/").replace('1', "./");
            format!("{directory}/{detour}{name}")
        }
        None => format!("{path} ({n})"),
    }
}

/// The path that [`alias`] made `name` from.
pub fn without_alias(name: &str) -> String {
    let Some((mut directory, file)) = name.rsplit_once('/') else {
        let numbered = name.strip_suffix(')').and_then(|it| it.rsplit_once(" ("));
        return numbered.filter(|it| is_digits(it.1)).map_or(name, |it| it.0).to_owned();
    };
    while let Some(shorter) = directory.strip_suffix("/.").or(directory.strip_suffix('/')) {
        directory = shorter;
    }
    match name[directory.len()..].find("/./") {
        Some(at) => format!("{}/{file}", &name[..directory.len() + at]),
        None => name.to_owned(),
    }
}

#[test]
fn every_alias_leads_back_to_its_path() {
    for path in ["/lib/a.so", "/a", "./a.out", "//anon", "/opt/./lib/a.so", "[unknown]", "a (b)"] {
        (0..9).for_each(|n| assert_eq!(without_alias(&alias(path, n)), path));
    }
}
