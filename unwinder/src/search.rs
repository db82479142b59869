//! Searching a large table that is not in the processor's cache.

/// So many parts are compared at once.
const WAYS: usize = 8;

/// As the method of a slice. A binary search waits for memory at each step, whereas the loads of
/// one round here overlap.
#[inline]
pub fn partition_point<T>(table: &[T], is_before: impl Fn(&T) -> bool) -> usize {
    let (mut start, mut rest) = (0, table);
    while !rest.is_empty() {
        let step = rest.len().div_ceil(WAYS);
        let passed = step * rest.chunks_exact(step).filter(|it| is_before(&it[step - 1])).count();
        start += passed;
        rest = &rest[passed..rest.len().min(passed + step - 1)];
    }
    start
}

#[test]
fn finds_every_place_in_every_length() {
    for length in 0..200 {
        let table: Vec<_> = (0..length).collect();
        (0..=length).for_each(|at| assert_eq!(partition_point(&table, |&it| it < at), at));
    }
}
