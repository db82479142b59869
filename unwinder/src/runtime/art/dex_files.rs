//! The dex files of a process. Each is looked at only once a frame may lie in it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use foldhash::HashMap;
use ringtap_proto::{Frame, Function, Image, ImageKind, Line, Mapping, Shared};

use super::descriptor::Entry;
use super::dex::{Dex, HEADER_SIZE, Header};
use crate::elf::apk;
use crate::system::Inspector;

/// Compact files share the code that follows them all, so a frame may belong to one of many.
const MAX_CANDIDATES: usize = 64;
/// The largest that is copied, because it has no file.
const MAX_COPY: usize = 128 << 20;

struct DexImage {
    dex: Dex,
    image: Shared<Image>,
    file_offset: u64,
}

/// The files that any process uses, by their headers, which hold a hash. Apps share most of theirs.
static SHARED: Mutex<BTreeMap<Vec<u8>, Weak<DexImage>>> = Mutex::new(BTreeMap::new());

struct Slot {
    time: u64,
    header: Option<(Header, Vec<u8>)>,
    loaded: Option<Option<(Arc<DexImage>, Shared<Mapping>)>>,
}

pub struct DexFiles {
    pid: u32,
    /// By the address of the header.
    slots: BTreeMap<u64, Slot>,
    /// By the id of the mapping, and the start.
    functions: HashMap<(u64, u64), Shared<Function>>,
}

impl DexFiles {
    pub fn new(pid: u32) -> Self {
        Self { pid, slots: BTreeMap::new(), functions: HashMap::default() }
    }

    pub fn update(&mut self, entries: &[Entry]) {
        let mut earlier = std::mem::take(&mut self.slots);
        for &Entry { address, time, .. } in entries {
            let same = earlier.remove(&address).filter(|slot| slot.time == time);
            self.slots.insert(address, same.unwrap_or(Slot { time, header: None, loaded: None }));
        }
    }

    /// The frame at `address`, if that is in a method.
    pub fn frame(&mut self, inspector: &dyn Inspector, address: u64) -> Option<Frame> {
        let mut candidates = self.slots.range_mut(..=address).rev().take(MAX_CANDIDATES);
        candidates.find_map(|(&place, slot)| {
            if slot.header.is_none() {
                let bytes = inspector.read(self.pid, place, HEADER_SIZE)?;
                slot.header = Header::parse(&bytes).map(|header| (header, bytes));
            }
            let (header, key) = slot.header.as_ref()?;
            let start = place.checked_sub(header.offset as u64)?;
            let offset = Some(address - start).filter(|&offset| offset < header.size as u64)?;
            let load = || {
                let file = shared(key, || read(inspector, self.pid, start, *header))?;
                let (file_offset, image) = (file.file_offset, file.image.clone());
                let end = start.checked_add(header.size as u64)?;
                let mapping = Mapping { start, end, file_offset, image_start: file_offset, image };
                Some((file, Shared::new(mapping)))
            };
            let (file, mapping) = slot.loaded.get_or_insert_with(load).as_ref()?;
            let (range, method) = file.dex.method_at(offset)?;
            let function = self.functions.entry((mapping.id(), range.start)).or_insert_with(|| {
                let start = file.file_offset + range.start;
                let name = file.dex.name(method).unwrap_or_else(|| file.image.place(start));
                Shared::new(Function { name, start, size: range.end - range.start })
            });
            Some(Frame::new(address, Some(mapping.clone()), Some(function.clone())))
        })
    }

    /// The line of a frame that [`Self::frame`] has given. See [`Dex::line`].
    pub fn line(&self, frame: &Frame) -> Option<Line> {
        let mapping = frame.mapping.as_ref()?;
        let slots = self.slots.range(..=frame.address).rev().take(MAX_CANDIDATES);
        let mut loaded = slots.filter_map(|(_, slot)| slot.loaded.as_ref()?.as_ref());
        let (file, _) = loaded.find(|it| it.1.id() == mapping.id())?;
        file.dex.line(frame.address - mapping.start)
    }
}

/// The file with this `header`, which is `read` only if no process has it yet.
fn shared(header: &[u8], read: impl FnOnce() -> Option<DexImage>) -> Option<Arc<DexImage>> {
    let mut files = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    files.get(header).and_then(Weak::upgrade).or_else(|| {
        let file = Arc::new(read()?);
        files.retain(|_, file| file.strong_count() > 0);
        files.insert(header.to_vec(), Arc::downgrade(&file));
        Some(file)
    })
}

/// From the file if there is one: reading the memory would make the process load every page of it.
fn read(inspector: &dyn Inspector, pid: u32, start: u64, header: Header) -> Option<DexImage> {
    let (mmap, file) = inspector.mapping_at(pid, start)?;
    let (file, mut path) =
        (file.unwrap_or_default(), original_path(&String::from_utf8_lossy(&mmap.path)));
    let mut file_offset = mmap.file_offset.checked_add(start - mmap.start)?;
    let stored =
        file.get(usize::try_from(file_offset).ok()?..).and_then(|rest| rest.get(..header.size));
    let bytes = match stored {
        Some(stored) => file.slice_ref(stored),
        None if header.size > MAX_COPY => return None,
        None => inspector.read(pid, start, header.size)?.into(),
    };
    if let Some(member) = apk::member_at(&file, file_offset) {
        (path, file_offset) = (member.path_in(&path), file_offset - member.range.start);
    }
    let image = Shared::new(Image { path, build_id: Vec::new(), kind: ImageKind::Dex });
    Some(DexImage { dex: Dex::new(header, bytes), image, file_offset })
}

/// ART names the memory into which it has decompressed a file after that file.
fn original_path(name: &str) -> String {
    let extracted = || {
        let (member, archive) =
            name.split_once("dalvik-")?.1.split_once(" extracted in memory from ")?;
        Some(format!("{}{}{member}", archive.split(['!', ']']).next()?, apk::SEPARATOR))
    };
    extracted().unwrap_or_else(|| name.trim_end_matches(" (deleted)").to_owned())
}
