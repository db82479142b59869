//! The modules of simpleperf's recordings: what the file lists, and any copies that are here.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use ringtap_proto::perf_data::Listing;
use ringtap_proto::record::Mmap;
use ringtap_proto::{Image, ImageKind, Shared};

use super::tasks::ProcessState;
use crate::address_space::Region;
use crate::batch::Batch;
use crate::elf::{DebugFileSearch, apk};
use crate::function_list::FunctionList;
use crate::module::{Content, Module};
use crate::runtime::Role;

const ANONYMOUS: &str = "//anon";

pub struct ListedModules {
    listings: HashMap<String, Listing>,
    search: DebugFileSearch,
    /// Whether there are stacks to unwind. If not, the names in the recording are all that is needed.
    needs_files: bool,
    /// By path.
    images: HashMap<String, (Shared<Image>, FunctionList)>,
    /// By path, and whether it is mapped as data.
    modules: HashMap<(String, bool), Arc<Module>>,
    /// By the path of an archive.
    members: HashMap<String, Vec<apk::Member>>,
    /// By pid: the names that a JIT has given to its code, in a file for simpleperf. No record maps it.
    symbol_maps: HashMap<u32, Option<Arc<Module>>>,
}

impl ListedModules {
    pub fn new(
        listings: HashMap<String, Listing>,
        search: DebugFileSearch,
        needs_files: bool,
    ) -> Self {
        let (images, modules, members, symbol_maps) = Default::default();
        Self { listings, search, needs_files, images, modules, members, symbol_maps }
    }

    pub(super) fn region(&mut self, mmap: &Mmap<'_>) -> Region {
        let path = String::from_utf8_lossy(&mmap.path).into_owned();
        let member = (apk::is_archive(&path) && !mmap.is_data).then(|| self.member(&path, mmap));
        let (path, file_offset) = member.flatten().unwrap_or((path, mmap.file_offset));
        let module = self.module(&path, mmap.is_data);
        let is_jit_cache = module.runtime().is_some_and(|it| it.role == Role::JitCache);
        match self.listings.get(&path).filter(|it| it.kind.is_some()) {
            _ if is_jit_cache || module.is_generated() => {
                at_own_addresses(&module, mmap.start..mmap.end)
            }
            Some(listing) => Region::at(
                &module,
                mmap.start..mmap.end,
                file_offset,
                listing.image_start(file_offset),
            ),
            None => Region::new(&module, &Mmap { file_offset, ..mmap.clone() }),
        }
    }

    /// Maps the generated code at these `addresses`, if a symbol map or a jitdump can name it.
    /// simpleperf leaves out the records of anonymous mappings.
    pub(super) fn map_generated_code(
        &mut self,
        state: &mut ProcessState,
        addresses: impl Iterator<Item = u64>,
        batch: &mut Batch,
    ) {
        let symbol_map = self.symbol_map(state.process.pid);
        let has_jitdump = state.jit.verified_stacks.is_some();
        if symbol_map.is_none() && !has_jitdump {
            return;
        }
        for address in addresses {
            let listed = symbol_map.as_ref().and_then(|module| {
                Some((Arc::clone(module), module.listed_functions.find(address)?.0))
            });
            let (module, range) = match (state.space.find(address), listed) {
                // No code runs in data, so that was unmapped, and its place has been used again.
                (Some(Region { mapping, module, runtime: None, .. }), None)
                    if has_jitdump && module.is_data() =>
                {
                    (self.module(ANONYMOUS, false), mapping.start..mapping.end)
                }
                (Some(region), _) if !region.module.is_generated() => continue,
                (_, Some(listed)) => listed,
                (None, None) if has_jitdump => {
                    (self.module(ANONYMOUS, false), state.space.gap(address))
                }
                (_, None) => continue,
            };
            state.map(at_own_addresses(&module, range), batch);
        }
    }

    fn symbol_map(&mut self, pid: u32) -> Option<Arc<Module>> {
        if let Some(known) = self.symbol_maps.get(&pid) {
            return known.clone();
        }
        let path = format!("perf-{pid}.map");
        let module = self.listings.contains_key(&path).then(|| self.module(&path, false));
        self.symbol_maps.insert(pid, module.clone());
        module
    }

    /// The member of an archive that `mmap` shows, and the offset in that. simpleperf works this out only
    /// when it unwinds.
    fn member(&mut self, path: &str, mmap: &Mmap<'_>) -> Option<(String, u64)> {
        let members = self.members.entry(path.to_owned()).or_insert_with(|| {
            let roots = self.search.paths.roots.iter();
            let mut copies =
                roots.flat_map(|root| (self.search.read)(&root.join(path.trim_start_matches('/'))));
            apk::members(&copies.next().unwrap_or_default())
        });
        let member = members.iter().find(|it| it.range.contains(&mmap.file_offset))?;
        Some((member.path_in(path), mmap.file_offset - member.range.start))
    }

    fn module(&mut self, path: &str, is_data: bool) -> Arc<Module> {
        let module = self.modules.entry((path.to_owned(), is_data)).or_insert_with(|| {
            let listing = self.listings.entry(path.to_owned()).or_default();
            let (image, functions) = self.images.entry(path.to_owned()).or_insert_with(|| {
                let kind =
                    listing.kind.filter(|&it| it == ImageKind::Dex).unwrap_or(ImageKind::Elf);
                let image =
                    Image { path: path.to_owned(), build_id: listing.build_id.clone(), kind };
                (Shared::new(image), FunctionList::new(std::mem::take(&mut listing.functions)))
            });
            let content = match listing.content.clone() {
                _ if is_data => Content::Data,
                _ if path == ANONYMOUS && listing.kind.is_none() => Content::Generated(None),
                Some(stored) => Content::of_file(Some(stored)),
                None if self.needs_files || listing.kind.is_none() => self
                    .search
                    .copy_of(path, &image.build_id)
                    .map_or(Content::Unreadable, Content::Elf),
                None => Content::Unreadable,
            };
            let mut module = Module::of_image(image.clone(), content);
            module.search = Some(self.search.clone());
            module.listed_functions = functions.clone();
            Arc::new(module)
        });
        Arc::clone(module)
    }
}

/// For a module whose symbols have the addresses that the code runs at.
fn at_own_addresses(module: &Arc<Module>, addresses: Range<u64>) -> Region {
    let start = addresses.start;
    Region::at(module, addresses, start, start)
}
