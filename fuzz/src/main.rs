//! One fuzz target for all parsers, so that it is built once. `$PARSER` chooses among them.
//!
//! Built without cargo-fuzz, it runs that parser on the files that it is given.

#![cfg_attr(fuzzing, no_main)]

mod files;
mod machine;
mod records;

use std::sync::LazyLock;

use ringtap_proto::{apple, firefox, folded, pprof, script, stack_list, studio};
use ringtap_unwinder::fuzzing;

static PARSER: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("PARSER").unwrap_or_default().as_str() {
        "records" => records::follow,
        "jitdump" => fuzzing::jitdump,
        "go" => fuzzing::go,
        "dex" => fuzzing::dex,
        "art" => fuzzing::art,
        "hotspot" => fuzzing::hotspot,
        "v8" => fuzzing::v8,
        "cpython" => fuzzing::cpython,
        "exidx" => fuzzing::exidx,
        "breakpad" => fuzzing::breakpad,
        "perf" => files::perf_data,
        "perfetto" => files::perfetto,
        "studio" => |bytes| files::binary(bytes, studio::recognizes, studio::open),
        "pprof" => |bytes| files::binary(bytes, pprof::recognizes, pprof::open),
        "firefox" => |bytes| files::text(bytes, firefox::recognizes, firefox::open),
        "script" => |bytes| files::text(bytes, script::recognizes, script::open),
        "folded" => |bytes| files::text(bytes, folded::recognizes, folded::open),
        "stacks" => |bytes| files::text(bytes, stack_list::recognizes, stack_list::open),
        "instruments" => {
            |bytes| files::text(bytes, apple::deep_copy::recognizes, apple::deep_copy::open)
        }
        "xctrace" => |bytes| files::text(bytes, apple::xctrace::recognizes, apple::xctrace::open),
        "sample" => |bytes| files::text(bytes, apple::sample::recognizes, apple::sample::open),
        other => panic!("$PARSER is {other:?}; tools/fuzz lists the parsers"),
    });

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| PARSER(bytes));

#[cfg(not(fuzzing))]
fn main() -> std::io::Result<()> {
    std::env::args_os().skip(1).try_for_each(|path| std::fs::read(path).map(|it| PARSER(&it)))
}
