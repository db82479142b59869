//! From a symbol to the name that the source code has.

use std::borrow::Cow;
use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};

use crate::text::copy_text;

/// A short symbol can expand without bound. Past this many bytes, the rest becomes an ellipsis.
const MAX_NAME: usize = 4096;

/// The name as its source spells it: without Rust's hash, with C++'s parameter types.
pub fn demangle(symbol: &[u8]) -> String {
    let symbol = copy_text(symbol);
    let symbol = without_unique_suffix(&symbol);
    // Android's loader has a prefix on all of its own.
    if let Some(symbol) = symbol.strip_prefix("__dl_").filter(|it| !it.starts_with("__dl_")) {
        return format!("[linker]{}", demangle(symbol.as_bytes()));
    }
    let mut name = Bounded::default();
    let written = if let Some(rust) = as_rust(&symbol) {
        write!(name, "{rust:#}")
    } else if symbol.starts_with("_Z")
        && let Ok(cpp) = Symbol::new(symbol.as_bytes())
    {
        cpp.structured_demangle(&mut name, &DemangleOptions::new().no_return_type())
    } else {
        Err(fmt::Error)
    };
    if written.is_err() && !name.is_full {
        name.text.clear();
        let _ = name.write_str(&symbol); // too long is not an error here
    }
    name.text
}

/// Android is built with `-funique-internal-linkage-names`, which adds `.__uniq.` and a hash to the
/// symbol of each static function. ThinLTO may add `.llvm.` and another. `name` may be demangled.
pub fn without_unique_suffix(name: &str) -> Cow<'_, str> {
    let Some((mut head, hash)) = name.split_once(".__uniq.").filter(|it| !it.0.is_empty()) else {
        return name.into();
    };
    let is_hash = |it: char| it.is_ascii_hexdigit();
    let mut tail = hash.trim_start_matches(is_hash);
    for next in [".llvm.", "] [clone .llvm."] {
        tail = tail.strip_prefix(next).map_or(tail, |hash| hash.trim_start_matches(is_hash));
    }
    // The brackets of GNU's demangler, and of LLVM's.
    for (open, close) in [(" [clone ", ']'), (" (", ')')] {
        (head, tail) =
            head.strip_suffix(open).zip(tail.strip_prefix(close)).unwrap_or((head, tail));
    }
    [head, tail].concat().into()
}

/// rustc-demangle also accepts those C++ names that lack the hash of Rust's older scheme.
fn as_rust(symbol: &str) -> Option<rustc_demangle::Demangle<'_>> {
    let looks_like_rust =
        symbol.starts_with("_R") || symbol.starts_with("_ZN") && symbol.contains("17h");
    rustc_demangle::try_demangle(symbol).ok().filter(|_| looks_like_rust)
}

#[derive(Default)]
struct Bounded {
    text: String,
    is_full: bool,
}

impl Write for Bounded {
    fn write_str(&mut self, part: &str) -> fmt::Result {
        if self.is_full {
            return Err(fmt::Error);
        }
        let room = MAX_NAME - self.text.len();
        self.text.push_str(&part[..part.floor_char_boundary(room)]);
        if part.len() > room {
            self.is_full = true;
            self.text.push('…');
            return Err(fmt::Error);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spells_names_as_their_source_does() {
        let cases = [
            ("main", "main"),
            ("i", "i"),
            ("_ZN5shape6Circle4areaEi", "shape::Circle::area(int)"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar"),
            ("_Znot a symbol", "_Znot a symbol"),
            ("_ZL4stepi.__uniq.1124", "step(int)"),
            ("_ZL4stepi.__uniq.1124.llvm.284", "step(int)"),
            ("_ZL4stepi.__uniq.1124.cold", "step(int) [clone .cold]"),
            ("__dl__ZL4stepi.__uniq.1124", "[linker]step(int)"),
            ("step.__uniq.1124.cold", "step.cold"),
            ("step(int) [clone .__uniq.1124] [clone .llvm.284]", "step(int)"),
            ("step(int) (.__uniq.1124.llvm.284)", "step(int)"),
            ("step(int) (.__uniq.1124.cold)", "step(int) (.cold)"),
        ];
        for (symbol, name) in cases {
            assert_eq!(demangle(symbol.as_bytes()), name);
        }
    }

    #[test]
    fn bounds_long_names() {
        let name = demangle(format!("_Z9000{}v", "x".repeat(9000)).as_bytes());
        assert_eq!(name, "x".repeat(MAX_NAME) + "…");
    }
}
