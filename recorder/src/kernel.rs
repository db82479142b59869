//! The running kernel's place in memory, and the names of its functions.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Cursor};

use ringtap_unwinder::{Kallsyms, Kernel, KernelLookup};

use crate::bpf::KernelNames;
use crate::tune::Tuning;
use crate::{Warning, machine};

const KALLSYMS: &str = "/proc/kallsyms";

/// `None` unless BPF or `/proc/kallsyms` tells. On Android, `kptr_restrict` may be lowered for a moment.
pub fn find(warnings: &mut Vec<Warning>) -> Option<Kernel> {
    let listed = File::open(KALLSYMS).ok().and_then(|file| with_addresses(BufReader::new(file)));
    let asked = KernelNames::load().ok().and_then(|mut names| {
        let start = listed.as_ref().map(|it| it.0).or_else(|| names.text_start())?;
        Some((start, Box::new(names) as _))
    });
    let (start, names) =
        asked.or(listed).or_else(|| with_addresses(unrestricted_listing(warnings)?))?;
    Some(Kernel::new(start, build_id(), names))
}

/// Where the kernel's code starts, unless the listing hides its addresses.
fn with_addresses(listing: impl BufRead + Send + 'static) -> Option<(u64, Box<dyn KernelLookup>)> {
    let mut kallsyms = Kallsyms::new(Box::new(listing));
    Some((kallsyms.text_start()?, Box::new(kallsyms)))
}

/// Android's init sets `kptr_restrict` to 2, which hides the addresses from root too. Before Linux
/// 4.15 the setting counts for each line, so all are read at once.
fn unrestricted_listing(warnings: &mut Vec<Warning>) -> Option<Cursor<Vec<u8>>> {
    let is_allowed = machine::is_android() && nix::unistd::geteuid().is_root();
    let mut tuning = is_allowed.then(Tuning::lower_kptr_restrict)??;
    let listing = fs::read(KALLSYMS);
    warnings.push(Warning::KptrRestrictLowered);
    warnings.extend(tuning.restore());
    listing.ok().map(Cursor::new)
}

fn build_id() -> Vec<u8> {
    // A note's sizes (4 and 20 bytes), type (build id) and owner.
    const BUILD_ID: &[u8] = b"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0";
    let notes = fs::read("/sys/kernel/notes").unwrap_or_default();
    let build_id = notes.windows(BUILD_ID.len() + 20).find_map(|it| it.strip_prefix(BUILD_ID));
    build_id.unwrap_or_default().to_vec()
}

/// What would give its functions names.
pub fn remedy() -> &'static str {
    match (machine::is_android(), nix::unistd::geteuid().is_root()) {
        (true, false) => "Android shows them only to root",
        (true, true) => "SELinux may keep them from this su; `adb root` sees them",
        (false, false) => {
            "run as root, or `sudo sysctl kernel.kptr_restrict=0 kernel.perf_event_paranoid=1`"
        }
        (false, true) => "allow BPF, or `sysctl kernel.kptr_restrict=1`",
    }
}
