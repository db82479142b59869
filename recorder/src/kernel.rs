//! The running kernel's place in memory, and the names of its functions.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Cursor};
use std::ops::Range;

use ringtap_unwinder::{Kallsyms, Kernel};

use crate::bpf::KernelNames;
use crate::machine;
use crate::tune::Tuning;
use crate::warning::Warning;

const KALLSYMS: &str = "/proc/kallsyms";

/// The address of `_stext`, and a way to look up functions.
type Symbols = (u64, Box<dyn FnMut(u64) -> Option<(Range<u64>, String)> + Send>);

/// Finds the kernel's symbols: through BPF, which is fastest, or else in `/proc/kallsyms`. Returns
/// `None` if both are refused. On Android, `kptr_restrict` may be lowered for a moment.
pub fn find(warnings: &mut Vec<Warning>) -> Option<Kernel> {
    let listed = File::open(KALLSYMS).ok().and_then(|file| from_kallsyms(BufReader::new(file)));
    let listed_start = listed.as_ref().map(|(start, _)| *start);
    let (text_start, lookup) = match from_bpf(listed_start).or(listed) {
        Some(symbols) => symbols,
        None => from_kallsyms(read_kallsyms_unrestricted(warnings)?)?,
    };
    Some(Kernel::with_lookup(text_start, build_id(), lookup))
}

fn from_bpf(known_text_start: Option<u64>) -> Option<Symbols> {
    let mut names = KernelNames::load().ok()?;
    let text_start = known_text_start.or_else(|| names.text_start())?;
    Some((text_start, Box::new(move |address| names.find(address))))
}

/// `None` if the listing hides its addresses.
fn from_kallsyms(listing: impl BufRead + Send + 'static) -> Option<Symbols> {
    let mut kallsyms = Kallsyms::new(Box::new(listing));
    Some((kallsyms.text_start()?, Box::new(move |address| kallsyms.find(address))))
}

/// Android's init sets `kptr_restrict` to 2, which hides the addresses from root too. Before Linux
/// 4.15 the setting is checked for each line, so the whole file is read while it is lowered.
fn read_kallsyms_unrestricted(warnings: &mut Vec<Warning>) -> Option<Cursor<Vec<u8>>> {
    if !machine::is_android() || !nix::unistd::geteuid().is_root() {
        return None;
    }
    let mut tuning = Tuning::lower_kptr_restrict()?;
    let listing = fs::read(KALLSYMS);
    warnings.push(Warning::KptrRestrictLowered);
    warnings.extend(tuning.restore());
    listing.ok().map(Cursor::new)
}

fn build_id() -> Vec<u8> {
    // The start of the ELF note: the sizes of its name and its value, `NT_GNU_BUILD_ID`, and the name.
    const BUILD_ID: &[u8] = b"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0";
    let notes = fs::read("/sys/kernel/notes").unwrap_or_default();
    let build_id = notes.windows(BUILD_ID.len() + 20).find_map(|it| it.strip_prefix(BUILD_ID));
    build_id.unwrap_or_default().to_vec()
}
