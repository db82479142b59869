//! The text of `/proc/kallsyms`.

use std::io::BufRead;
use std::ops::Range;

/// No function of the kernel is longer. It bounds the last symbol of a module.
const MAX_FUNCTION_SIZE: u64 = 128 << 10;

/// Kernel symbols from a listing.
///
/// The kernel takes tens of milliseconds to print its symbols, so they are read only as far as
/// frames need: its own come first and in order, and then those of modules, in any order.
pub struct Kallsyms {
    unread: Option<Box<dyn BufRead + Send>>,
    line: String,
    /// Sorted, whenever no method is running. Data and end markers have no name.
    symbols: Vec<(u64, Range<usize>)>,
    names: String,
    text_start: Option<u64>,
}

impl Kallsyms {
    /// Reads nothing yet.
    pub fn new(listing: Box<dyn BufRead + Send>) -> Self {
        let (line, symbols, names) = Default::default();
        Self { unread: Some(listing), line, symbols, names, text_start: None }
    }

    /// Where the kernel's code starts: `None` if the listing is empty or hides its addresses.
    pub fn text_start(&mut self) -> Option<u64> {
        while self.text_start.is_none() && self.read_line().is_some() {}
        self.text_start.filter(|&start| start != 0)
    }

    /// The bounds and the name of the function around `address`.
    pub fn find(&mut self, address: u64) -> Option<(Range<u64>, String)> {
        let is_in_order = self.text_start().is_some_and(|start| address >= start);
        if self.unread.is_some() {
            let is_past =
                |symbols: &[(u64, _)]| symbols.last().is_some_and(|last| last.0 > address);
            while !(is_in_order && is_past(&self.symbols)) {
                match self.read_line() {
                    Some(Origin::Kernel) => {}
                    Some(Origin::Module) => while self.read_line().is_some() {},
                    None => break,
                }
            }
        }
        let next = self.symbols.partition_point(|symbol| symbol.0 <= address);
        let (start, name) = self.symbols.get(next.checked_sub(1)?)?;
        let end = self.symbols.get(next).map_or(u64::MAX, |symbol| symbol.0);
        let range = *start..end.min(start.saturating_add(MAX_FUNCTION_SIZE));
        (range.contains(&address) && !name.is_empty())
            .then(|| (range, self.names[name.clone()].to_owned()))
    }

    fn read_line(&mut self) -> Option<Origin> {
        let mut line = std::mem::take(&mut self.line);
        line.clear();
        let Ok(1..) = self.unread.as_mut()?.read_line(&mut line) else {
            self.unread = None;
            self.symbols.sort_by_key(|symbol| symbol.0);
            return None;
        };
        // The fields are an address of 16 digits, a type, a name, and perhaps a tab and a module.
        let origin = if line.ends_with("]\n") { Origin::Module } else { Origin::Kernel };
        if let (Some(address), Some(kind), Some(rest)) =
            (line.get(..16), line.get(17..18), line.get(19..))
            && let Ok(address) = u64::from_str_radix(address, 16)
        {
            let name = if let Origin::Module = origin { rest.split('\t').next() } else { None };
            self.add(address, kind, name.unwrap_or(rest.trim_ascii_end()));
        }
        self.line = line;
        Some(origin)
    }

    fn add(&mut self, address: u64, kind: &str, name: &str) {
        if name == "_stext" {
            self.text_start = Some(address);
        }
        let is_function = matches!(kind, "t" | "T" | "w" | "W")
            && !name.starts_with("__pfx_")
            && name != "_etext";
        let name = if is_function { name } else { "" };
        // Of several names for one address, those that mark sections have the most underscores.
        let rank = |name: &str| (name.is_empty(), name.len() - name.trim_start_matches('_').len());
        if let Some((last, known)) = self.symbols.last()
            && (*last == address || known.is_empty() && name.is_empty() && *last < address)
        {
            if *last != address || rank(&self.names[known.clone()]) <= rank(name) {
                return;
            }
            self.symbols.pop();
        }
        self.symbols.push((address, self.names.len()..self.names.len() + name.len()));
        self.names.push_str(name);
    }
}

enum Origin {
    Kernel,
    Module,
}

#[cfg(test)]
mod tests {
    use super::*;

    const KALLSYMS: &str = "\
ffff800080010000 T _stext
ffff800080010000 T first
ffff800080010040 t second
ffff800080010100 T _etext
ffff800080020000 D data
ffff800079000200 t low_b\t[low]
ffff800079000100 t low_a\t[low]
ffff800090000000 t high\t[high]
";

    #[test]
    fn names_the_kernel_and_modules_in_any_order_of_asking() {
        let mut cases = [
            (0xffff_8000_8001_0004, Some("first")),
            (0xffff_8000_8001_00ff, Some("second")),
            (0xffff_8000_8001_0100, None),
            (0xffff_8000_8002_0008, None),
            (0xffff_8000_7900_01ff, Some("low_a")),
            (0xffff_8000_7900_0200, Some("low_b")),
            (0xffff_8000_7f00_0000, None),
            (0xffff_8000_9000_0010, Some("high")),
        ];
        for seed in 0..50 {
            fastrand::Rng::with_seed(seed).shuffle(&mut cases);
            let mut kernel = Kallsyms::new(Box::new(KALLSYMS.as_bytes()));
            for (address, name) in cases {
                assert_eq!(
                    kernel.find(address).map(|found| found.1).as_deref(),
                    name,
                    "{address:x}"
                );
            }
        }
    }
}
