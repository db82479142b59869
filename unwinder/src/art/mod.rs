//! Android's runtime: the methods that it interprets, and those that it compiles as it goes.

pub mod descriptor;
pub mod dex;
pub mod dex_files;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashSet;
use object::{Object, ObjectSymbol};
use ringtap_proto::{Frame, Function, Image, Shared};

use self::descriptor::{Descriptor, Entry};
use self::dex_files::DexFiles;
pub use self::dex_files::Library;
use crate::address_space::Region;
use crate::image::{Code, Content};
use crate::names::functions;
use crate::system::Inspector;

/// ART's code cache holds at most 64 MB, and describes it in far less. One reading copies no more.
const MAX_COPIED: u64 = 64 << 20;
const MAX_METHODS: usize = 500_000;

struct Method {
    function: Shared<Function>,
    /// An ELF file with its symbol and its unwind table, at the addresses that it runs at.
    code: Arc<Code>,
}

impl Method {
    fn end(&self) -> u64 {
        self.function.start.saturating_add(self.function.size)
    }
}

/// The runtime of one process, as it was at the time that it has been brought to.
pub struct Art {
    pid: u32,
    libart: Region,
    inspector: Arc<dyn Inspector>,
    /// Of compiled code and of dex files. They are looked up when the process is first sampled.
    descriptors: Option<Option<[Descriptor; 2]>>,
    /// When those were last read.
    read_at: u64,
    known: HashSet<Entry>,
    image: Shared<Image>,
    /// By start. They do not overlap.
    methods: BTreeMap<u64, Method>,
    /// Those that take the place of others, and from when on.
    successors: VecDeque<(u64, Method)>,
    pub dex_files: DexFiles,
}

impl Art {
    pub fn new(pid: u32, libart: Region, inspector: Arc<dyn Inspector>, library: Library) -> Self {
        let (descriptors, read_at, known, methods, successors) = Default::default();
        let (image, dex_files) =
            (Shared::new(Image::generated_by_art(pid)), DexFiles::new(pid, library));
        Self {
            pid,
            libart,
            inspector,
            descriptors,
            read_at,
            known,
            image,
            methods,
            successors,
            dex_files,
        }
    }

    /// Samples come in batches, so one reading serves all of a batch.
    pub fn advance(&mut self, time: u64) {
        if time >= self.read_at {
            self.read_at = self.inspector.now();
            self.read();
        }
        while let Some((_, method)) = self.successors.pop_front_if(|it| it.0 <= time) {
            while let Some(start) = self.overlapped_by(&method).map(|it| it.function.start) {
                self.methods.remove(&start);
            }
            self.methods.insert(method.function.start, method);
        }
    }

    fn read(&mut self) {
        let inspector = &*self.inspector;
        let Some([jit, dex]) =
            self.descriptors.get_or_insert_with(|| descriptors(self.pid, &self.libart))
        else {
            return;
        };
        dex.changed_entries(inspector).iter().for_each(|entries| self.dex_files.update(entries));
        let Some(entries) = jit.changed_entries(inspector) else { return };
        let known = std::mem::replace(&mut self.known, entries.iter().copied().collect());
        let mut room = MAX_COPIED;
        let mut fits = |size| room.checked_sub(size).inspect(|left| room = *left).is_some();
        let new = entries.iter().filter(|it| !known.contains(it) && it.size > 0 && fits(it.size));
        let files: Vec<_> =
            new.filter_map(|entry| Some((entry.time, jit.file(inspector, entry)?))).collect();
        for (time, file) in files {
            let code =
                Arc::new(Code::new(self.image.path.clone(), Content::of_file(Some(file.into()))));
            for function in functions::all(&code) {
                self.add(time, Method { function: Shared::new(function), code: Arc::clone(&code) });
            }
        }
    }

    /// ART gathers small files into large ones, which get a new time. So a method may be older than
    /// its file, and only one that displaces another must wait.
    fn add(&mut self, time: u64, method: Method) {
        let is_same = |it: &Method| {
            (it.function.start, it.end(), &it.function.name)
                == (method.function.start, method.end(), &method.function.name)
        };
        match self.overlapped_by(&method) {
            _ if self.methods.len() + self.successors.len() >= MAX_METHODS => {}
            Some(known) if is_same(known) => {
                let function = known.function.clone();
                self.methods.insert(function.start, Method { function, ..method });
            }
            Some(_) => self.successors.push_back((time, method)),
            None => drop(self.methods.insert(method.function.start, method)),
        }
    }

    fn overlapped_by(&self, method: &Method) -> Option<&Method> {
        self.methods
            .range(..method.end())
            .next_back()
            .map(|it| it.1)
            .filter(|it| it.end() > method.function.start)
    }

    fn method(&self, address: u64) -> Option<&Method> {
        self.methods.range(..=address).next_back().map(|it| it.1).filter(|it| address < it.end())
    }

    /// The file that describes the compiled method at `address`.
    pub fn code(&self, address: u64) -> Option<&Code> {
        Some(&self.method(address)?.code)
    }

    /// The frame at an address of the code cache or else of a dex file, with an id for its method.
    pub fn frame(&mut self, address: u64, is_compiled: bool) -> Option<(u64, Frame)> {
        let frame = if is_compiled {
            Frame::generated(
                address,
                self.image.clone(),
                self.method(address).map(|it| it.function.clone()),
            )
        } else {
            self.dex_files.frame(&*self.inspector, address)?
        };
        Some((frame.function.as_ref().map_or(self.image.id(), Shared::id), frame))
    }
}

fn descriptors(pid: u32, Region { mapping, code }: &Region) -> Option<[Descriptor; 2]> {
    let object = code.elf().filter(|elf| elf.arch.is_some())?.object()?;
    let find = |name: &str| {
        let symbol = object.dynamic_symbols().find(|it| it.name() == Ok(name))?;
        Some(Descriptor::new(
            pid,
            symbol.address().wrapping_sub(mapping.image_start).wrapping_add(mapping.start),
        ))
    };
    Some([find("__jit_debug_descriptor")?, find("__dex_debug_descriptor")?])
}
