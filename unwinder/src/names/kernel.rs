use std::ops::Range;

use ringtap_proto::{Image, ImageKind, Mapping, Shared};

/// How far below itself arm64's kernel may put a module.
const MODULE_REACH: u64 = 2 << 30;

/// A source of the kernel's function names.
pub trait KernelLookup: Send {
    /// The bounds and name of the function around `address`.
    fn function(&mut self, address: u64) -> Option<(Range<u64>, String)>;
}

/// The recorded kernel. By default, nothing is known of it.
#[derive(Default)]
pub struct Kernel {
    mappings: Vec<Shared<Mapping>>,
    lookup: Option<Box<dyn KernelLookup>>,
}

impl Kernel {
    /// A kernel whose `_stext` is at `start`. The modules above it count as part of it.
    pub fn new(start: u64, build_id: Vec<u8>, lookup: Box<dyn KernelLookup>) -> Self {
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
            lookup: Some(lookup),
        }
    }

    pub(super) fn mapping(&self, address: u64) -> Option<Shared<Mapping>> {
        self.mappings.iter().find(|mapping| mapping.contains(address)).cloned()
    }

    pub(super) fn function(&mut self, address: u64) -> Option<(Range<u64>, String)> {
        self.lookup.as_mut()?.function(address)
    }
}
