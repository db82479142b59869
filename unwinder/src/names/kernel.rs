use std::ops::Range;

use ringtap_proto::{Image, ImageKind, Mapping, Shared};

/// A source of the kernel's function names.
pub trait KernelLookup: Send {
    /// The bounds and name of the function around `address`.
    fn function(&mut self, address: u64) -> Option<(Range<u64>, String)>;
}

/// The recorded kernel. By default, nothing is known of it.
#[derive(Default)]
pub struct Kernel(Option<(Shared<Mapping>, Box<dyn KernelLookup>)>);

impl Kernel {
    /// A kernel whose `_stext` is at `start`.
    pub fn new(start: u64, build_id: Vec<u8>, lookup: Box<dyn KernelLookup>) -> Self {
        let image = Shared::new(Image {
            path: Image::KERNEL.to_owned(),
            build_id,
            kind: ImageKind::Kernel,
        });
        let mapping =
            Mapping { start, end: u64::MAX, file_offset: start, image_start: start, image };
        Self(Some((Shared::new(mapping), lookup)))
    }

    pub(super) fn mapping(&self, address: u64) -> Option<Shared<Mapping>> {
        Some(self.0.as_ref()?.0.clone()).filter(|mapping| mapping.contains(address))
    }

    pub(super) fn function(&mut self, address: u64) -> Option<(Range<u64>, String)> {
        self.0.as_mut()?.1.function(address)
    }
}
