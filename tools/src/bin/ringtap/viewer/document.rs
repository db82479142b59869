//! The file that a viewer is given.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};
use ringtap_profile::Conversion;
use ringtap_profile::input::{Input, InputFormat, is_svg, loss_warning};
use ringtap_profile::output::AtomicFile;
use ringtap_profile::page::is_page;

use super::site::Viewer;
use crate::args::InputArgs;
use crate::error::usage;
use crate::terminal;

/// How much of a file is looked at, to tell whether it can be shown as it is.
const PROBE_SIZE: u64 = 64 << 10;
/// The longest name that the viewer is given, in characters.
const MAX_NAME: usize = 60;

pub struct Document {
    pub viewer: Viewer,
    /// The file name that the viewer shows. It needs no escaping in a URL or in HTML.
    pub name: String,
    pub file: File,
}

impl Document {
    pub fn prepare(
        inputs: &InputArgs,
        conversion: &Conversion,
        asks_for_names: bool,
        viewer: Option<Viewer>,
    ) -> Result<Self> {
        let is_unchanged = conversion.selection.keeps_all() && !asks_for_names;
        let needs_page = !conversion.page.base.is_empty();
        let document = |viewer: Viewer, file: File| {
            let stem = inputs.names.first().map_or(String::new(), |name| plain_stem(name));
            Self { viewer, name: format!("{stem}.{}", viewer.extension()), file }
        };
        if let [name] = &inputs.names[..]
            && let Some((own, file)) = picture(name)
        {
            if viewer.is_some_and(|it| it != own) || !conversion.selection.keeps_all() || needs_page
            {
                return usage(
                    "a picture can only be shown as it is: open the profile that it was drawn from",
                );
            }
            return Ok(document(own, file));
        }
        let inputs = inputs.open()?;
        let is_json = inputs.iter().all(|it| it.format == InputFormat::Firefox);
        let viewer = match viewer {
            None | Some(Viewer::Html) if needs_page => Viewer::Html,
            Some(_) if needs_page => {
                return usage("only a page can show --base: give --viewer html");
            }
            Some(viewer) => viewer,
            None if conversion.page.source_files.is_some() => Viewer::Html,
            None if is_json => Viewer::Firefox,
            None => Viewer::Perfetto,
        };
        let file = match &inputs[..] {
            // It is served as it is, because converting would drop what our events cannot hold.
            [only]
                if is_json
                    && viewer == Viewer::Firefox
                    && is_unchanged
                    && can_serve_unchanged(only)? =>
            {
                only.file()?
            }
            _ => convert(&inputs, conversion, viewer)?,
        };
        Ok(document(viewer, file))
    }
}

fn start_of(file: impl Read) -> std::io::Result<String> {
    let mut start = Vec::new();
    file.take(PROBE_SIZE).read_to_end(&mut start)?;
    Ok(String::from_utf8_lossy(&start).into_owned())
}

/// The file, if it is a flame graph or a page that is drawn already.
fn picture(name: &Path) -> Option<(Viewer, File)> {
    let file = name.is_file().then(|| File::open(name).ok())??;
    match start_of(&file).ok()?.as_bytes() {
        start if is_page(start) => Some((Viewer::Html, file)),
        start => is_svg(start).then_some((Viewer::Flamegraph, file)),
    }
}

/// The Firefox Profiler reads only UTF-8, and cannot look up the symbols that samply leaves out.
fn can_serve_unchanged(json: &Input) -> Result<bool> {
    let start = start_of(json.bytes())?;
    Ok(start.contains(r#""meta""#) && !start.contains(r#""symbolicated":false"#))
}

fn convert(inputs: &[Input], conversion: &Conversion, viewer: Viewer) -> Result<File> {
    let file = AtomicFile::temporary().context("cannot make a temporary file; set TMPDIR")?;
    let samples = conversion.write(inputs, viewer.format(), &file)?;
    if let Some(warning) = loss_warning(inputs) {
        terminal::warn(warning);
    }
    let has_tracks =
        viewer == Viewer::Perfetto && inputs.iter().any(|it| it.format == InputFormat::Perfetto);
    if samples == Some(0) && !has_tracks {
        bail!("there are no samples to show; record for longer, or filter less");
    }
    Ok(file.handle()?)
}

/// The stem of a file name or URL, with only characters that need no escaping.
fn plain_stem(name: &Path) -> String {
    let name = name.file_name().unwrap_or_default().to_string_lossy();
    let stem =
        name.split(['.', '?']).next().filter(|it| !matches!(*it, "" | "-")).unwrap_or("profile");
    stem.chars()
        .take(MAX_NAME)
        .map(|it| if it.is_ascii_alphanumeric() || it == '-' { it } else { '_' })
        .collect()
}
