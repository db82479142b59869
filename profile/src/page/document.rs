//! Putting the scripts, the style and the data into one HTML document.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

/// They become one module, so each comes after those that it imports, and no two may have the same
/// name at their top level.
const MODULES: [&str; 21] = [
    include_str!("ui/tree.js"),
    include_str!("ui/slots.js"),
    include_str!("ui/profile.js"),
    include_str!("ui/sums.js"),
    include_str!("ui/state.js"),
    include_str!("ui/analysis.js"),
    include_str!("ui/activity.js"),
    include_str!("ui/branches.js"),
    include_str!("ui/format.js"),
    include_str!("ui/dom.js"),
    include_str!("ui/list.js"),
    include_str!("ui/figures.js"),
    include_str!("ui/toolbar.js"),
    include_str!("ui/tracks.js"),
    include_str!("ui/timeline.js"),
    include_str!("ui/range.js"),
    include_str!("ui/flame.js"),
    include_str!("ui/functions.js"),
    include_str!("ui/calls.js"),
    include_str!("ui/listing.js"),
    include_str!("ui/main.js"),
];

/// The data is the only part that comes from a profile, and as base64 it cannot end its element.
pub fn with_data(data: &[u8]) -> String {
    let lines = MODULES.iter().flat_map(|it| it.lines()).filter(|it| !it.starts_with("import "));
    let script: String = lines.flat_map(|it| [it.trim_start_matches("export "), "\n"]).collect();
    include_str!("ui/page.html")
        .replacen("{style}", include_str!("ui/page.css"), 1)
        .replacen("{script}", &script, 1)
        .replacen("{data}", &BASE64_STANDARD.encode(data), 1)
}

/// Whether a file that begins with `start` is a page that ringtap wrote.
pub fn is_page(start: &[u8]) -> bool {
    start.starts_with(b"<!doctype html>")
        && String::from_utf8_lossy(start).contains(r#"<meta name="generator" content="ringtap">"#)
}
