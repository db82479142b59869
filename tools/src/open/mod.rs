//! `ringtap open`, and the `--open` of the commands that record.

mod browser;
mod document;
mod server;
mod viewer;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use ringtap_unwinder::Naming;

use self::document::Document;
use self::server::Server;
use self::viewer::{Ui, Viewer};
use crate::convert::Conversion;
use crate::input::Inputs;
use crate::options::usage;
use crate::output::{Destination, Format, Presentation};
use crate::selection::Selection;
use crate::symbols::{SymbolOptions, no_naming};
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  ringtap open perf.data
  ringtap open cpu.pb.gz --viewer firefox
  ringtap open 'localhost:6060/debug/pprof/profile?seconds=10' --viewer flamegraph";

#[derive(Args)]
#[command(before_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    viewing: Viewing,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    symbols: SymbolOptions,
}

/// Where a profile is shown.
#[derive(Args)]
pub struct Viewing {
    /// What shows the profile [default: perfetto, or firefox for its own JSON]
    #[arg(long, value_enum)]
    viewer: Option<Viewer>,
    /// Another copy of that viewer's site
    #[arg(long, value_name = "URL", value_parser = Ui::parse)]
    ui: Option<Ui>,
    /// The port on 127.0.0.1 to serve it from; 0 is any [default: any, but 9001 for Perfetto if free]
    #[arg(long)]
    port: Option<u16>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    arguments.viewing.check(arguments.viewing.viewer)?;
    let conversion = Conversion {
        presentation: arguments.presentation,
        selection: arguments.selection.clone(),
        ..Conversion::new(arguments.symbols.naming()?)
    };
    if arguments.symbols.export()?.is_some() {
        return usage("open writes no files: give --export-symbols to `ringtap convert`");
    }
    // Some systems set DEBUGINFOD_URLS for everyone, so only options count.
    let Naming { paths, proguard, .. } = &conversion.naming;
    let asks_for_names =
        arguments.symbols.slow_option().is_some() || !paths.is_empty() || !proguard.is_empty();
    arguments.viewing.show(&arguments.inputs.or_recording(), &conversion, asks_for_names)
}

impl Viewing {
    pub fn is_given(&self) -> bool {
        self.viewer.is_some() || self.ui.is_some() || self.port.is_some()
    }

    fn check(&self, viewer: Option<Viewer>) -> Result<()> {
        if !cfg!(feature = "network") {
            return usage(
                "this build of ringtap cannot open a profile: copy the file to a desktop, and run `ringtap open` there",
            );
        } else if viewer == Some(Viewer::Flamegraph) && self.ui.is_some() {
            return usage("a flame graph needs no site: leave out --ui");
        }
        Ok(())
    }

    /// Which of a recording's outputs is the best to show.
    pub fn choose(&self, outputs: &[Destination]) -> Result<PathBuf> {
        self.check(self.viewer)?;
        let rank = |output: &Destination| match output.format {
            _ if output.is_stream() => None,
            format if Some(format) == self.viewer.map(Viewer::format) => Some(0),
            Format::Perfetto => Some(1),
            Format::Firefox => Some(2),
            Format::PerfData => Some(3),
            Format::Svg if self.viewer.is_none() && self.ui.is_none() => Some(4),
            Format::Svg | Format::Dot => None,
            _ => Some(5),
        };
        match outputs.iter().filter_map(|it| Some((rank(it)?, &it.path))).min_by_key(|it| it.0) {
            Some((_, path)) => Ok(path.clone()),
            None => usage("--open needs a file that the viewer can show: add -o NAME.pftrace"),
        }
    }

    /// The recording has succeeded by now, so a failure here is only a warning.
    pub fn show_recording(&self, file: &Path, presentation: Presentation) {
        let inputs = Inputs { names: vec![file.to_owned()], input_format: None };
        let conversion = Conversion { presentation, ..Conversion::new(no_naming()) };
        if let Err(error) = self.show(&inputs, &conversion, false) {
            terminal::warn(format_args!("the profile is not opened: {error:#}"));
        }
    }

    fn show(&self, inputs: &Inputs, conversion: &Conversion, asks_for_names: bool) -> Result<()> {
        let document = Document::prepare(inputs, conversion, asks_for_names, self.viewer)?;
        self.check(Some(document.viewer))?;
        let ui = self.ui.clone().or_else(|| document.viewer.public_ui());
        let server = Server::start(document, ui, self.port)?;
        browser::visit(server.address(), server.port());
        server.wait();
        Ok(())
    }
}
