//! One build of an image: the files that were found for it, and what they say about its addresses.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use object::Object;
use ringtap_proto::Mapping;

use super::dwarf::SplitDwarf;
use super::machine_code::MachineCode;
use super::resolved::Resolved;
use super::source::{SymbolSource, Wanted};
use super::symbol_file::{Kind, Miss, SymbolFile};
use crate::elf::{DebugFileSearch, bias_without_elf, file_name};
use crate::text::copy_text;

type Sources = [Box<dyn SymbolSource>];

/// Where source lines are sought.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lines {
    None,
    /// On this machine.
    Local,
    /// On servers too.
    Anywhere,
}

#[derive(Default)]
pub struct Library {
    build_id: Vec<u8>,
    /// The paths that it was recorded under, and all that were tried for those.
    recorded: HashSet<String>,
    tried: HashSet<PathBuf>,
    /// How many of the sources have been asked.
    asked: usize,
    /// How many have been asked for the code.
    asked_for_code: usize,
    files: Vec<SymbolFile>,
    misses: Vec<Miss>,
    /// The path of dwz's file, if there should be one and none was found.
    missing_supplement: Option<String>,
    /// By a file's index, an address in its terms, and whether lines were wanted.
    resolved_addresses: HashMap<(usize, u64, bool), Resolved>,
}

impl Library {
    pub fn new(build_id: &[u8]) -> Self {
        Self { build_id: build_id.to_vec(), ..Self::default() }
    }

    /// Sources are asked only as long as something is lacking that one of them could have.
    pub fn resolve(
        &mut self,
        search: &DebugFileSearch,
        sources: &mut Sources,
        mapping: &Mapping,
        address: u64,
        lacks_name: bool,
        lines: Lines,
    ) -> Resolved {
        let (path, wants_lines) = (&mapping.image.path, lines != Lines::None);
        if !self.recorded.contains(path) {
            self.recorded.insert(path.clone());
            self.search(search, path);
        }
        loop {
            let resolved = self.look_up(mapping, address, wants_lines);
            let lacks_name = lacks_name && resolved.function.is_none();
            if !lacks_name && (!wants_lines || !resolved.lines.is_empty()) {
                return resolved;
            } else if let Some(file) = self.files.iter_mut().find(|it| it.awaits_dwarf()) {
                let link = supplement_link(file);
                let supplement = link.as_ref().and_then(|it| supplement(it, search, sources));
                self.missing_supplement = link.filter(|_| supplement.is_none()).map(|it| it.0);
                let split = SplitDwarf::new(search.clone(), [path.clone(), file.place.clone()]);
                file.load_dwarf(supplement.as_ref().and_then(|it| Some(it.elf()?.0)), split);
                self.resolved_addresses.clear();
            } else if !self.has_lines()
                && let Some(source) = sources.get_mut(self.asked)
                && (lacks_name || lines == Lines::Anywhere || !source.is_remote())
            {
                self.asked += 1;
                let (build_id, name) = (&self.build_id, Some(file_name(path)));
                let takes_stripped = lacks_name && !self.has_code();
                let found = source.find(&Wanted { build_id, name, takes_stripped });
                self.add(found);
            } else {
                return resolved;
            }
        }
    }

    pub fn machine_code(
        &mut self,
        search: &DebugFileSearch,
        sources: &mut Sources,
        mapping: &Mapping,
        address: u64,
    ) -> Result<MachineCode, Miss> {
        self.resolve(search, sources, mapping, address, false, Lines::None);
        while !self.has_code()
            && let Some(source) = sources.get_mut(self.asked_for_code)
        {
            self.asked_for_code += 1;
            let (build_id, name) = (&self.build_id, Some(file_name(&mapping.image.path)));
            let found = source.find_code(&Wanted { build_id, name, takes_stripped: true });
            self.add(found);
        }
        let symbol = self.look_up(mapping, address, false).function.map(|it| it.0);
        let Some(file) = self.files.iter().find(|it| it.has_code()) else {
            return Err(self.misses.first().cloned().unwrap_or(Miss::NoFile));
        };
        MachineCode::read(file, mapping, address, symbol)
            .ok_or_else(|| Miss::NotCovered(file.place.clone()))
    }

    pub fn places(&self) -> Vec<String> {
        self.files.iter().map(|it| it.place.clone()).collect()
    }

    fn has_lines(&self) -> bool {
        self.files.iter().any(SymbolFile::has_lines)
    }

    fn has_code(&self) -> bool {
        self.files.iter().any(SymbolFile::has_code)
    }

    /// Looks in the usual places on this machine, for debug information and for the code itself,
    /// which tells the names of stubs and how the image was mapped.
    fn search(&mut self, search: &DebugFileSearch, path: &str) {
        let mut places = VecDeque::from(search.places(path, &self.build_id, None));
        while !(self.has_lines() && self.has_code())
            && let Some(place) = places.pop_front()
        {
            if !self.tried.insert(place.clone()) {
                continue;
            }
            let parse = |data| SymbolFile::parse(data, &self.build_id, &place.to_string_lossy());
            let found: Vec<_> = search.images_at(&place, path).into_iter().map(parse).collect();
            // That an APK has other files beside the right one is no miss.
            let has_build = found.iter().any(Result::is_ok);
            for found in found.into_iter().filter(|it| it.is_ok() || !has_build) {
                if let Some(link) = found.as_ref().ok().and_then(debug_link) {
                    places.extend(search.places(path, &self.build_id, Some(&link)));
                }
                self.add(found);
            }
        }
    }

    /// A build tree has many copies. One is kept only if it has more than those before it.
    fn add(&mut self, found: Result<SymbolFile, Miss>) {
        let symbols = |file: &SymbolFile| file.elf().and_then(|it| it.0.section_size(".symtab"));
        match found {
            Ok(file)
                if file.has_debug_info() && !self.has_lines()
                    || file.has_code() && !self.has_code()
                    || self.files.iter().all(|known| symbols(known) < symbols(&file)) =>
            {
                self.files.push(file);
            }
            Err(miss) if miss != Miss::NoFile && !self.misses.contains(&miss) => {
                self.misses.push(miss);
            }
            _ => {}
        }
    }

    fn look_up(&mut self, mapping: &Mapping, address: u64, wants_lines: bool) -> Resolved {
        let elves = self.files.iter().filter_map(SymbolFile::elf);
        let best = elves.max_by_key(|it| it.1.has_code);
        let in_elf = best.map(|(elf, layout)| (layout.bias(elf, mapping), layout.base()));
        let mut resolved = Resolved::default();
        for (index, file) in self.files.iter_mut().enumerate() {
            let bias = match (&file.kind, in_elf) {
                (Kind::Elf(_), _) => in_elf.map(|it| it.0),
                (Kind::Breakpad(_), Some((bias, base))) => Some(bias.wrapping_sub(base)),
                (Kind::Breakpad(symbols), None) => bias_without_elf(mapping, &symbols.code()),
            };
            let Some(bias) = bias else { continue };
            let address = mapping.image_address(address).wrapping_add(bias);
            let found = self.resolved_addresses.entry((index, address, wants_lines));
            let found = found.or_insert_with(|| file.find(address, wants_lines));
            if let (None, Some((range, name))) = (&resolved.function, &found.function) {
                let range = range.start.wrapping_sub(bias)..range.end.wrapping_sub(bias);
                resolved.function = Some((range, name.clone()));
            }
            if resolved.lines.is_empty() {
                resolved.lines.clone_from(&found.lines);
            }
        }
        resolved
    }

    /// A file that its DWARF refers to and that could not be had, and why.
    pub fn missing_dwarf(&self) -> Option<(String, Miss)> {
        let supplement = self.missing_supplement.clone().map(|path| (path, Miss::NoFile));
        supplement.or_else(|| self.files.iter().find_map(SymbolFile::missing_split_dwarf))
    }

    /// What this machine has comes first, and then what the sources have said.
    pub fn misses(&self) -> Vec<Miss> {
        if let Some(file) = self.files.iter().find(|it| it.has_lines()) {
            return vec![Miss::NotCovered(file.place.clone())];
        }
        let is_other =
            |it: &Miss| matches!(it, Miss::OtherBuild(_) | Miss::Damaged(_) | Miss::OtherFormat(_));
        let here = match self.files.iter().max_by_key(|it| it.is_damaged()) {
            Some(file) if file.is_damaged() => Some(Miss::Damaged(file.place.clone())),
            Some(file) => Some(Miss::NoDebugInfo(file.place.clone())),
            None => (!self.misses.iter().any(is_other)).then_some(Miss::NoFile),
        };
        here.into_iter().chain(self.misses.iter().cloned()).collect()
    }
}

fn debug_link(file: &SymbolFile) -> Option<String> {
    let link = file.elf()?.0.object()?.gnu_debuglink().ok()??;
    Some(copy_text(link.0))
}

/// The path and build id of the file to which dwz has moved the names that `file` shares with others.
fn supplement_link(file: &SymbolFile) -> Option<(String, Vec<u8>)> {
    let (link, build_id) = file.elf()?.0.object()?.gnu_debugaltlink().ok()??;
    let path = Path::new(&file.place).parent()?.join(copy_text(link));
    Some((path.to_string_lossy().into_owned(), build_id.to_vec()))
}

fn supplement(
    (path, build_id): &(String, Vec<u8>),
    search: &DebugFileSearch,
    sources: &mut Sources,
) -> Option<SymbolFile> {
    let places = search.places(path, build_id, None);
    let mut files = places.iter().flat_map(|place| (search.read)(place));
    let wanted = Wanted { build_id, name: None, takes_stripped: false };
    files.find_map(|data| SymbolFile::parse(data, build_id, "").ok()).or_else(|| {
        sources.iter_mut().filter(|_| !build_id.is_empty()).find_map(|it| it.find(&wanted).ok())
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use bytes::Bytes;
    use ringtap_proto::{Image, ImageKind, Shared};

    use super::*;

    const BUILD_ID: [u8; 20] = [0x11; 20];

    /// It has a Breakpad file with these records.
    struct Store(&'static str);

    fn breakpad(records: &str) -> Bytes {
        format!("MODULE Linux x86_64 {}0 app\n{records}\n", "1".repeat(32)).into()
    }

    impl SymbolSource for Store {
        fn find(&mut self, wanted: &Wanted<'_>) -> Result<SymbolFile, Miss> {
            SymbolFile::parse(breakpad(self.0), wanted.build_id, "store")
        }
    }

    /// What becomes of the address 0x104 of `/app`, where these `files` are.
    fn resolve(files: Vec<Bytes>, sources: &mut Sources) -> (Resolved, Vec<Miss>) {
        let read = move |path: &Path| if path == "/app" { files.clone() } else { Vec::new() };
        let search = DebugFileSearch { paths: Arc::default(), read: Arc::new(read) };
        let (path, build_id) = ("/app".to_owned(), BUILD_ID.to_vec());
        let image = Shared::new(Image { path, build_id, kind: ImageKind::Elf });
        let mapping = Mapping { start: 0, end: 0x1000, file_offset: 0, image_start: 0, image };
        let mut library = Library::new(&BUILD_ID);
        (
            library.resolve(&search, sources, &mapping, 0x104, true, Lines::Anywhere),
            library.misses(),
        )
    }

    #[test]
    fn a_breakpad_file_without_lines_does_not_end_the_search_for_them() {
        let store = |records| -> Box<dyn SymbolSource> { Box::new(Store(records)) };
        let (bare, full) = ("PUBLIC 100 0 main", "FILE 0 app.c\nFUNC 100 10 0 main\n100 10 7 0");
        let (resolved, misses) = resolve(Vec::new(), &mut [store(bare)]);
        assert_eq!(&*resolved.function.unwrap().1, "main");
        assert_eq!(misses, [Miss::NoDebugInfo("store".to_owned())]);
        let lines = resolve(Vec::new(), &mut [store(bare), store(full)]).0.lines;
        assert!(lines.iter().map(|it| (&*it.file, it.number)).eq([("app.c", 7)]));
    }

    #[test]
    fn only_a_damaged_file_is_called_so() {
        let (junk, place) = (Bytes::from("dex\n"), "/app".to_owned());
        let misses = |files| resolve(files, &mut []).1;
        assert_eq!(misses(vec![junk.clone()]), [Miss::Damaged(place.clone())]);
        assert_eq!(misses(vec![junk, breakpad("")]), [Miss::NoDebugInfo(place.clone())]);
        let mach_o = Bytes::from_static(b"\xcf\xfa\xed\xfe");
        assert_eq!(misses(vec![mach_o]), [Miss::OtherFormat(place)]);
    }
}
