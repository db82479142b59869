//! The recorded kernel's place in memory, and its functions.

use std::ops::Range;

use ringtap_proto::{Image, ImageKind, Mapping, Shared};

/// How far below itself arm64's kernel may put a module.
const MODULE_REACH: u64 = 2 << 30;

type Lookup = Box<dyn FnMut(u64) -> Option<(Range<u64>, String)> + Send>;

/// The recorded kernel. By default, nothing is known of it.
#[derive(Default)]
pub struct Kernel {
    mappings: Vec<Shared<Mapping>>,
    lookup: Option<Lookup>,
}

impl Kernel {
    /// A kernel whose `_stext` is at `start`. The modules above it count as part of it.
    /// `lookup` gives the bounds and the name of the function around an address.
    pub fn with_lookup(
        start: u64,
        build_id: Vec<u8>,
        lookup: impl FnMut(u64) -> Option<(Range<u64>, String)> + Send + 'static,
    ) -> Self {
        let mapping = |path: &str, build_id: Vec<u8>, Range { start, end }: Range<u64>| {
            // Readers take the kernel's offset for its address, and a module's for an offset.
            let file_offset = if path == Image::KERNEL { start } else { 0 };
            let image =
                Shared::new(Image { path: path.to_owned(), build_id, kind: ImageKind::Kernel });
            Shared::new(Mapping { start, end, file_offset, image_start: start, image })
        };
        let modules =
            mapping(Image::MODULES, Vec::new(), start.saturating_sub(MODULE_REACH)..start);
        Self {
            mappings: vec![mapping(Image::KERNEL, build_id, start..u64::MAX), modules],
            lookup: Some(Box::new(lookup)),
        }
    }

    pub(crate) fn mapping(&self, address: u64) -> Option<Shared<Mapping>> {
        self.mappings.iter().find(|mapping| mapping.contains(address)).cloned()
    }

    pub(crate) fn function(&mut self, address: u64) -> Option<(Range<u64>, String)> {
        self.lookup.as_mut()?(address)
    }
}
