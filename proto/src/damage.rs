//! Test helpers that give a reader many randomly damaged copies of a valid file.

use crate::{Event, ReadError, Reader, Source};

/// Damages `original` in many ways, and returns how many of the copies could be read to their end.
pub fn read_damaged(
    original: &[u8],
    alphabet: &[u8],
    open: fn(Source<'_>) -> Result<Box<dyn Reader>, ReadError>,
) -> usize {
    let mut random = fastrand::Rng::with_seed(7);
    let mut attempt = || -> Result<(), ReadError> {
        let mut file = original[..random.usize(1..4 * original.len()).min(original.len())].to_vec();
        for _ in 0..random.usize(1..4) {
            *random.choice(&mut file).unwrap() = *random.choice(alphabet).unwrap();
        }
        let mut reader = open(&|| Ok(Box::new(std::io::Cursor::new(file.clone()))))?;
        while let Some(event) = reader.read()? {
            if let Event::Sample(sample) = event {
                assert!(sample.event < reader.header().events.len() && sample.count > 0);
                assert!(sample.stack.frames.iter().flat_map(|it| it.names()).count() > 0);
            }
        }
        Ok(())
    };
    (0..2000).filter(|_| attempt().is_ok()).count()
}

/// Gives many damaged copies of `text` to a format, which must read some and refuse some.
pub fn assert_survives_damage(
    text: &str,
    recognizes: fn(&[u8]) -> bool,
    open: fn(Source<'_>) -> Result<Box<dyn Reader>, ReadError>,
) {
    const PIECES: [&str; 20] = [
        "\n",
        "\r",
        "\t",
        " ",
        ";",
        ":",
        ",",
        ".",
        "(",
        ")",
        "[",
        "<",
        "/>",
        "\"",
        "-",
        "0x",
        "é",
        "e99",
        "18446744073709551615",
        "\u{a0}",
    ];
    assert!(recognizes(text.as_bytes()));
    let (mut random, mut read) = (fastrand::Rng::with_seed(7), 0);
    for _ in 0..3000 {
        let mut copy = text.to_owned();
        for _ in 0..random.usize(1..5) {
            let start = copy.floor_char_boundary(random.usize(..=copy.len()));
            let length = random.choice([0, 0, 1, 3, 20, 2000]).unwrap();
            let other = text.floor_char_boundary(random.usize(..text.len()));
            let moved = &text[other..text.floor_char_boundary(other + 40)];
            let piece = [random.choice(PIECES).unwrap(), moved, ""][random.usize(..3)];
            copy.replace_range(start..copy.floor_char_boundary(start + length), piece);
        }
        recognizes(copy.as_bytes());
        let Ok(mut reader) = open(&|| Ok(Box::new(std::io::Cursor::new(copy.clone())))) else {
            continue;
        };
        let mut samples = 0;
        while let Some(Event::Sample(sample)) = reader.read().unwrap() {
            assert!(sample.event < reader.header().events.len(), "{copy}");
            assert!(!sample.stack.frames.is_empty(), "{copy}");
            samples += 1;
        }
        assert!(samples > 0, "{copy}");
        read += 1;
    }
    assert!((100..2950).contains(&read), "{read}");
}
