//! Names for the kernel of a recording. simpleperf stores them. For perf they come from a listing
//! that may be of another boot.

use std::cell::OnceCell;
use std::io::{BufRead, Cursor};
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use ringtap_proto::perf_data::Listing;
use ringtap_proto::record::Mmap;
use ringtap_proto::{Function, Header, Image};

use super::host::Host;
use crate::function_list::FunctionList;
use crate::symbols::{Kallsyms, Kernel};

/// The lowest address that a 64-bit kernel may have.
const KERNEL_SPACE: u64 = 0xffff_0000_0000_0000;
/// The same for a 32-bit one, which Linux can give up to 3 GB.
const KERNEL_SPACE_32: u64 = 0x4000_0000;
/// A module's first function is no further than this from its start.
const MODULE_PREAMBLE: u64 = 64;

/// What the records say about the kernel.
#[derive(Default)]
pub struct KernelRecords {
    /// Its own, and those of its modules.
    pub mappings: Vec<Mmap<'static>>,
    /// simpleperf's copy.
    pub kallsyms: Option<Vec<u8>>,
    pub generated: Vec<Function>,
    /// The highest address at which it was sampled, or 0.
    pub highest_sampled: u64,
}

/// Gives the text of a `/proc/kallsyms` from its start.
type Open = Box<dyn Fn() -> Option<Box<dyn BufRead + Send>> + Send>;

/// A listing of the very kernel that was recorded.
struct Relocated {
    open: Open,
    symbols: Kallsyms,
    /// From the listing's addresses to the recording's.
    shift: u64,
    /// Where `_stext` was.
    start: u64,
}

struct Lookup {
    generated: FunctionList,
    listing: Option<Relocated>,
    own: Range<u64>,
    /// By name.
    modules: HashMap<String, Range<u64>>,
    /// Those that the listing has at the same addresses. Each boot places them anew.
    unmoved: OnceCell<Vec<Range<u64>>>,
}

impl KernelRecords {
    /// The lowest address that the kernel may have. The machine's name does not tell its width: a
    /// 32-bit recorder on a 64-bit kernel sees `armv8l`.
    fn lowest_address(&self) -> u64 {
        let is_32_bit = (KERNEL_SPACE_32..1 << 32).contains(&self.highest_sampled);
        if is_32_bit { KERNEL_SPACE_32 } else { KERNEL_SPACE }
    }

    pub fn of_perf(
        self,
        header: &Header,
        listings: &HashMap<String, Listing>,
        host: &Arc<dyn Host>,
    ) -> Kernel {
        let lowest = self.lowest_address();
        let (own, modules): (Vec<_>, Vec<_>) =
            self.mappings.into_iter().partition(|it| it.path.starts_with(Image::KERNEL.as_bytes()));
        let own = own.into_iter().next().unwrap_or_default();
        // Where perf has found the kernel's file, it lists the build id under that one's path.
        let is_kernel = |path: &str| {
            path == Image::KERNEL
                || path.rsplit('/').next().is_some_and(|it| it.starts_with("vmlinux"))
        };
        let listed = listings.iter().find(|it| is_kernel(it.0)).map(|it| &it.1.build_id);
        let build_id = listed.filter(|_| own.build_id.is_empty()).unwrap_or(&own.build_id).clone();
        let listing = Relocated::find(&own, &build_id, header, host);
        let is_running = listing.is_some() && build_id.is_empty();
        let build_id = if is_running { host.identity().kernel_build_id } else { build_id };
        let start = listing.as_ref().map_or(own.start, |it| it.start);
        let mut lookup = Lookup {
            generated: FunctionList::new(self.generated),
            listing,
            own: own.start..own.end,
            modules: modules.iter().map(|it| (module_name(&it.path), it.start..it.end)).collect(),
            unmoved: OnceCell::new(),
        };
        let start = if start == 0 { lowest } else { start };
        Kernel::with_lookup(start, build_id, move |address| lookup.function(address))
    }

    /// Takes the listings of the kernel and its modules out of `listings`.
    pub fn of_simpleperf(self, listings: &mut HashMap<String, Listing>) -> Kernel {
        let own = listings.remove(Image::KERNEL).unwrap_or_default();
        let (mut functions, mut start) = (own.functions, self.lowest_address());
        for mmap in self.mappings {
            let path = String::from_utf8_lossy(&mmap.path);
            if path.starts_with(Image::KERNEL) {
                start = start.max(mmap.start);
            } else if let Some(module) = listings.remove(&*path) {
                let bias = mmap.start.wrapping_sub(module.image_start(0));
                let moved = |it: Function| Function { start: it.start.wrapping_add(bias), ..it };
                functions.extend(module.functions.into_iter().map(moved));
            }
        }
        if let Some(text) = self.kallsyms.filter(|_| functions.is_empty()) {
            let mut symbols = Kallsyms::new(Box::new(Cursor::new(widened(&text))));
            return Kernel::with_lookup(start, own.build_id, move |address| symbols.find(address));
        }
        let functions = FunctionList::new(functions);
        Kernel::with_lookup(start, own.build_id, move |address| find_listed(&functions, address))
    }
}

fn find_listed(functions: &FunctionList, address: u64) -> Option<(Range<u64>, String)> {
    functions.find(address).map(|(range, name)| (range, name.to_owned()))
}

/// The text of `/proc/kallsyms`, with addresses of 16 digits even if the kernel printed 8.
fn widened(kallsyms: &[u8]) -> Vec<u8> {
    let lines = kallsyms.split_inclusive(|&it| it == b'\n');
    let padding = |line: &[u8]| if line.get(8) == Some(&b' ') { &b"00000000"[..] } else { &[] };
    lines.flat_map(|line| [padding(line), line]).collect::<Vec<_>>().concat()
}

/// As kallsyms has it, given `/lib/modules/.../snd-pcm.ko.xz` or `[snd_pcm]`.
fn module_name(path: &[u8]) -> String {
    let path = String::from_utf8_lossy(path);
    let file = path.rsplit('/').next().unwrap_or_default();
    file.split(".ko").next().unwrap_or_default().trim_matches(['[', ']']).replace('-', "_")
}

/// Shows `visit` each function's address, name and module, until it has an answer.
fn scan<T>(open: &Open, mut visit: impl FnMut(u64, &str, Option<&str>) -> Option<T>) -> Option<T> {
    open()?.lines().map_while(Result::ok).find_map(|line| {
        let mut fields = line.split_ascii_whitespace();
        let address = u64::from_str_radix(fields.next()?, 16).ok()?;
        fields.next().filter(|kind| matches!(*kind, "t" | "T"))?;
        visit(address, fields.next()?, fields.next().map(|it| it.trim_matches(['[', ']'])))
    })
}

impl Relocated {
    /// The mapping's name ends in a symbol's, whose address is in its offset.
    fn find(
        own: &Mmap<'_>,
        build_id: &[u8],
        header: &Header,
        host: &Arc<dyn Host>,
    ) -> Option<Self> {
        let anchor = str::from_utf8(own.path.get(Image::KERNEL.len()..)?).ok()?;
        let recorded = Some(own.file_offset).filter(|&it| it != 0)?;
        let relocate = |open: Open| {
            let listed = scan(&open, |address, name, _| (name == anchor).then_some(address));
            let shift = recorded.wrapping_sub(listed.filter(|&it| it != 0)?);
            let mut symbols = Kallsyms::new(open()?);
            let start = symbols.text_start()?.wrapping_add(shift);
            Some(Self { open, symbols, shift, start })
        };
        let (identity, running) = (host.identity(), Arc::clone(host));
        let running = || relocate(Box::new(move || running.kallsyms()));
        if build_id.is_empty() {
            // perf writes none to a pipe, or with -z. Then nothing at all may have changed.
            return identity.runs_kernel_of(header).then(running)?.filter(|it| it.shift == 0);
        }
        (identity.kernel_build_id == build_id).then(running).flatten().or_else(|| {
            let text = host.cached(build_id, "kallsyms")?;
            relocate(Box::new(move || Some(Box::new(Cursor::new(text.clone())))))
        })
    }

    fn unmoved(&self, modules: &HashMap<String, Range<u64>>) -> Vec<Range<u64>> {
        let mut lowest = HashMap::<&str, u64>::default();
        scan::<()>(&self.open, |address, _, module| {
            let lowest = lowest.entry(modules.get_key_value(module?)?.0).or_insert(address);
            *lowest = address.min(*lowest);
            None
        });
        let each = lowest.into_iter().map(|(name, lowest)| (modules[name].clone(), lowest));
        each.filter(|(range, lowest)| lowest.wrapping_sub(range.start) <= MODULE_PREAMBLE)
            .map(|it| it.0)
            .collect()
    }
}

impl Lookup {
    fn function(&mut self, address: u64) -> Option<(Range<u64>, String)> {
        if let Some(found) = find_listed(&self.generated, address) {
            return Some(found);
        }
        let listing = self.listing.as_mut()?;
        if self.modules.values().any(|it| it.contains(&address)) {
            let unmoved = self.unmoved.get_or_init(|| listing.unmoved(&self.modules));
            unmoved.iter().find(|it| it.contains(&address))?;
            return listing.symbols.find(address);
        } else if !self.own.contains(&address) {
            return None;
        }
        let shift = listing.shift;
        let (Range { start, end }, name) = listing.symbols.find(address.wrapping_sub(shift))?;
        Some((start.wrapping_add(shift)..end.wrapping_add(shift), name))
    }
}
