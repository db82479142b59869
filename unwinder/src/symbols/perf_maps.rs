//! Names for the generated code in a finished profile, from perf maps that were written afterwards.

use std::io::Cursor;
use std::path::Path;

use foldhash::HashMap;
use ringtap_proto::Mapping;

use super::resolved::Resolved;
use crate::elf::DebugFileSearch;
use crate::jit::{Functions, JitCode};
use crate::range_map::Ranged;
use crate::system::ReadFiles;

#[derive(Default)]
pub struct PerfMaps {
    /// Reads a map where its process would have left it, if that can be trusted.
    pub read_in_place: Option<ReadFiles>,
    /// By path.
    maps: HashMap<String, Functions>,
}

impl PerfMaps {
    pub fn resolve(
        &mut self,
        search: &DebugFileSearch,
        mapping: &Mapping,
        address: u64,
    ) -> Option<Resolved> {
        let path = &mapping.image.path;
        let functions = self.maps.entry(path.clone()).or_insert_with(|| {
            let given = search.given_places(path).into_iter().flat_map(|it| (search.read)(&it));
            let in_place = self.read_in_place.iter().flat_map(|read| read(Path::new(path)));
            let map = given.chain(in_place).next();
            map.map(|it| JitCode::functions_of_map(Box::new(Cursor::new(it)))).unwrap_or_default()
        });
        let found = functions.find(mapping.image_address(address))?;
        let function = Some((found.range(), found.function.name.as_str().into()));
        Some(Resolved { function, ..Resolved::default() })
    }
}
