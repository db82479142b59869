//! From a symbol to the name that the source code has.

mod ocaml;
mod simplify;

use std::borrow::Cow;
use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};

use self::simplify::{Detail, simplify};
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
    let compiled = match as_rust(&symbol) {
        Some(rust) => bounded(|name| write!(name, "{rust:#}")),
        None => cpp(&symbol),
    };
    let other =
        || bounded(|name| name.write_str(ocaml::demangle(&symbol).as_deref().unwrap_or(&symbol)));
    compiled.or_else(other).unwrap_or_default()
}

/// As much of the name as can be read.
fn cpp(symbol: &str) -> Option<String> {
    symbol.strip_prefix("_Z")?;
    // Other profilers leave a version or `@plt` on it.
    let (symbol, version) = symbol.split_at(symbol.find('@').unwrap_or(symbol.len()));
    // clang's control flow integrity adds a hash to the symbols of static functions.
    let is_hash = |it: &str| it.len() == 32 && it.bytes().all(|it| it.is_ascii_hexdigit());
    let symbol = symbol.rsplit_once('$').filter(|it| is_hash(it.1)).map_or(symbol, |it| it.0);
    let read = |symbol: &str| {
        let parsed = Symbol::new(symbol.as_bytes()).ok()?;
        bounded(|name| parsed.structured_demangle(name, &DemangleOptions::new().no_return_type()))
    };
    let simplified = |detail| read(&simplify(symbol, detail)?);
    // cpp_demangle takes the first parameter of a constructor template for a return type.
    let may_be_misread = symbol.contains("C1I") || symbol.contains("C2I");
    let name = may_be_misread.then(|| simplified(Detail::Signature)).flatten();
    let details = [Detail::Signature, Detail::TemplateArguments, Detail::Name];
    Some(
        name.or_else(|| read(symbol)).or_else(|| details.into_iter().find_map(simplified))?
            + version,
    )
}

/// What `write` has written, unless it has failed for another reason than length.
fn bounded(write: impl FnOnce(&mut Bounded) -> fmt::Result) -> Option<String> {
    let mut name = Bounded::default();
    (write(&mut name).is_ok() || name.is_full).then_some(name.text)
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

/// A name that ends in an ellipsis once it is too long.
#[derive(Default)]
pub struct Bounded {
    pub text: String,
    pub is_full: bool,
}

impl Bounded {
    pub fn cut_short(&mut self) {
        if !std::mem::replace(&mut self.is_full, true) {
            self.text.push('…');
        }
    }
}

impl Write for Bounded {
    fn write_str(&mut self, part: &str) -> fmt::Result {
        if self.is_full {
            return Err(fmt::Error);
        }
        let room = MAX_NAME - self.text.len();
        self.text.push_str(&part[..part.floor_char_boundary(room)]);
        if part.len() > room {
            self.cut_short();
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
            ("_ZL4stepi$c303f2d2360db58ed70a2d0ac7ed911b", "step(int)"),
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
    fn spells_ocamls_names_as_perf_does() {
        for (symbol, name) in [
            ("camlStdlib__List__map_236", "Stdlib.List.map_236"),
            ("camlStdlib__Format.flush$27_1379", "Stdlib.Format.flush'_1379"),
            ("camlShop.$2b$7c_272", "Shop.+|_272"),
            ("camlShop.a__b_276", "Shop.a__b_276"),
            ("caml_call_gc", "caml_call_gc"),
            ("caml_system__code_begin", "caml_system__code_begin"),
            ("camlIsC", "camlIsC"),
        ] {
            assert_eq!(demangle(symbol.as_bytes()), name);
        }
    }

    /// From clang 22 and gcc 12. The names are llvm-cxxfilt's, without return types and constraints.
    const CPP_20: [(&str, &str); 19] = [
        ("_Z12with_conceptITkSt8integraliEvT_", "with_concept<int>(int)"),
        ("_Z12with_conceptITkSt8integraliEvT_.cold", "with_concept<int>(int) [clone .cold]"),
        ("_Z12with_conceptITkSt8integraliEvT_@plt", "with_concept<int>(int)@plt"),
        ("_Z4bothITkSt8integrallTkSt14convertible_toIiEcEiT_T0_", "both<long, char>(long, char)"),
        ("_Z2cvITnDkSt8integralLi3EEiv", "cv<3>()"),
        ("_Z2ttITtTpTyE3OneEiv", "tt<One>()"),
        ("_Z3sumITpTk7AddableJilEEDTfrplfp_EDpT_", "sum<int, long>(int, long)"),
        ("_Z5adhocIiQrQT__XplfL0p_Li1EXmlfL0p_Li2ENQgtstS0_Li1EEEiS0_", "adhoc<int>(int)"),
        ("_ZN3BoxIiEC2ITkSt7same_asIT_EiEES3_", "Box<int>::Box<int>(int)"),
        ("_ZN3BoxIiEC2IlEET_c", "Box<int>::Box<long>(long, char)"),
        ("_ZN3BoxIiEcvT_ITkSt8integrallEEv", "Box<int>::operator long<long>()"),
        ("_ZN3BoxIiEF2frES0_Qsr3stdE8integralIT_E", "Box<int>::friend fr(Box<int>)"),
        ("_ZNH4Self1gES_", "Self::g(this Self)"),
        ("_ZN4shopW4cart4Cart3addES1_", "shop::Cart::add(shop::Cart)"),
        ("_ZThn8_N1A1fITkSt8integraliEEvT_", "non-virtual thunk to A::f<int>(int)"),
        ("_ZZ4mainENKUlTyT_E_clIiEEDaS_", "main::{lambda(auto:1)#1}::operator()<int>(int) const"),
        (
            "_ZNKSt8__detail10_Synth3wayclIPiS2_EEDaRKT_RKT0_QrqXltfp_fp0_RNS_18__boolean_testableEE",
            "std::__detail::_Synth3way::operator()<int*, int*>(int* const&, int* const&) const",
        ),
        (
            "_ZNKSt6ranges5views10_TransformclITkNS_14viewable_rangeENS_9iota_viewIiiEERKZ4mainE3$_0Qsr8__detailE20__can_transform_viewIT_T0_EEEDaOS8_OS9_",
            "std::ranges::views::_Transform::operator()<std::ranges::iota_view<int, int>, main::$_0 const&>(std::ranges::iota_view<int, int>&&, main::$_0 const&) const",
        ),
        (
            "_ZSt4swapIlENSt9enable_ifIXsrSt6__and_IJSt6__not_ISt15__is_tuple_likeIT_EESt21is_move_constructibleIS4_ESt18is_move_assignableIS4_EEE5valueEvE4typeERS4_SE_",
            "std::swap<long>(long&, long&)",
        ),
    ];

    #[test]
    fn reads_cpp_20() {
        let names = CPP_20.map(|it| demangle(it.0.as_bytes()));
        assert_eq!(names, CPP_20.map(|it| it.1));
    }

    #[test]
    fn what_cannot_be_read_in_full_keeps_its_qualified_name() {
        for (symbol, name) in
            [("_ZN4shop3addIiEEvD?i", "shop::add<int>"), ("_ZN4shop3addID?EEvi", "shop::add<...>")]
        {
            assert_eq!(demangle(symbol.as_bytes()), name);
        }
    }

    #[test]
    fn damaged_and_endless_symbols_give_bounded_names() {
        let mut random = fastrand::Rng::with_seed(5);
        let damaged = (0..1000).map(|index| {
            let mut symbol = CPP_20[index % CPP_20.len()].0.as_bytes().to_vec();
            for _ in 0..3 {
                let (to, from) = (random.usize(2..symbol.len()), random.usize(..symbol.len()));
                symbol[to] = if random.u8(..) < 16 { 0xc3 } else { symbol[from] };
            }
            symbol
        });
        let endless = ["P", "Z", "Z1fE", "Tp", "Xsr1aI", "N1a", "1aIS_S_E"]
            .map(|part| format!("_Z1fITk1Ci{}", part.repeat(3000)).into_bytes());
        for symbol in damaged.chain(endless) {
            assert!((1..MAX_NAME + 10).contains(&demangle(&symbol).len()));
        }
    }

    #[test]
    fn bounds_long_names() {
        let name = demangle(format!("_Z9000{}v", "x".repeat(9000)).as_bytes());
        assert_eq!(name, "x".repeat(MAX_NAME) + "…");
    }
}
