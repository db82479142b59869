//! Language runtimes. To add one, implement [`Runtime`] in a module here, and list it in [`RUNTIMES`].

pub mod art;
mod interface;

use ringtap_proto::Image;

pub use self::interface::{Fallback, Role, Runtime, RuntimeProcess};

static RUNTIMES: [&dyn Runtime; 1] = [&art::Art];

/// The runtime that a module belongs to, and what the module is to it.
#[derive(Clone, Copy)]
pub struct RuntimeModule {
    pub runtime: &'static dyn Runtime,
    pub role: Role,
}

pub fn recognize(image: &Image) -> Option<RuntimeModule> {
    RUNTIMES.iter().find_map(|&runtime| Some(RuntimeModule { runtime, role: runtime.role(image)? }))
}
