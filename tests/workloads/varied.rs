//! Goes round and round through closures, dynamic calls, the allocator and formatting.

use std::collections::BTreeMap;
use std::hint::black_box;

#[repr(align(128))]
struct Aligned([u8; 128]);

#[inline(never)]
fn descend(depth: u32, then: &dyn Fn(u32) -> usize) -> usize {
    let aligned = black_box(Aligned([0; 128]));
    let below = if depth == 0 { then(depth) } else { descend(depth - 1, then) };
    below + usize::from(black_box(&aligned).0[0])
}

#[unsafe(no_mangle)]
#[inline(never)]
fn round_trip() {
    let names: BTreeMap<_, _> = (0..black_box(3)).map(|key| (key, key.to_string())).collect();
    black_box(descend(black_box(3), &|depth| format!("{depth} {names:?}").len()));
}

fn main() {
    loop {
        round_trip();
    }
}
