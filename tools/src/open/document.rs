//! The file that a viewer is given.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::viewer::Viewer;
use crate::convert::Conversion;
use crate::input::{Input, InputFormat, Inputs, is_svg, warn_of_losses};
use crate::options::usage;
use crate::output::StagedFile;

/// How much of a file is looked at, to tell whether it can be shown as it is.
const PROBE_SIZE: u64 = 64 << 10;
/// Of the name that the viewer shows, in characters.
const MAX_NAME: usize = 60;

pub struct Document {
    pub viewer: Viewer,
    /// It needs no escaping in a URL or in HTML.
    pub name: String,
    pub file: File,
}

impl Document {
    pub fn prepare(
        inputs: &Inputs,
        conversion: &Conversion,
        asks_for_names: bool,
        viewer: Option<Viewer>,
    ) -> Result<Self> {
        let is_unchanged = conversion.selection.keeps_all() && !asks_for_names;
        let document = |viewer: Viewer, file: File| {
            let stem = inputs.names.first().map_or(String::new(), |name| plain_stem(name));
            Self { viewer, name: format!("{stem}.{}", viewer.extension()), file }
        };
        if let [name] = &inputs.names[..]
            && let Some(file) = picture(name)
        {
            if viewer.is_some_and(|it| it != Viewer::Flamegraph)
                || !conversion.selection.keeps_all()
            {
                return usage(
                    "a picture can only be shown as it is: open the profile that it was drawn from",
                );
            }
            return Ok(document(Viewer::Flamegraph, file));
        }
        let inputs = inputs.open()?;
        let is_json = inputs.iter().all(|it| it.format == InputFormat::Firefox);
        let viewer = viewer.unwrap_or(if is_json { Viewer::Firefox } else { Viewer::Perfetto });
        let file = match &inputs[..] {
            // It holds more than the event model does.
            [only] if is_json && viewer == Viewer::Firefox && is_unchanged && is_ready(only)? => {
                only.rewound()?.into_inner()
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

/// The file, if it is a flame graph that is drawn already.
fn picture(name: &Path) -> Option<File> {
    let file = name.is_file().then(|| File::open(name).ok())??;
    is_svg(start_of(&file).ok()?.as_bytes()).then_some(file)
}

/// The Firefox Profiler reads only UTF-8, and could not find the names that samply leaves out.
fn is_ready(json: &Input) -> Result<bool> {
    let start = start_of(json.rewound()?)?;
    Ok(start.contains(r#""meta""#) && !start.contains(r#""symbolicated":false"#))
}

fn convert(inputs: &[Input], conversion: &Conversion, viewer: Viewer) -> Result<File> {
    let staged = StagedFile::temporary().context("cannot make a temporary file; set TMPDIR")?;
    let samples = conversion.write(inputs, viewer.format(), &staged)?;
    warn_of_losses(inputs);
    let has_tracks =
        viewer == Viewer::Perfetto && inputs.iter().any(|it| it.format == InputFormat::Perfetto);
    if samples == Some(0) && !has_tracks {
        bail!("there are no samples to show; record for longer, or filter less");
    }
    Ok(staged.handle()?)
}

fn plain_stem(name: &Path) -> String {
    let name = name.file_name().unwrap_or_default().to_string_lossy();
    let stem =
        name.split(['.', '?']).next().filter(|it| !matches!(*it, "" | "-")).unwrap_or("profile");
    stem.chars()
        .take(MAX_NAME)
        .map(|it| if it.is_ascii_alphanumeric() || it == '-' { it } else { '_' })
        .collect()
}
