//! The bytes of programs and records for unit tests, laid out by hand from their specifications.

pub mod elf;
pub mod jitdump;
pub mod records;

pub fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|it| it.to_le_bytes()).collect()
}
