//! Showing a profile in a browser, for `ringtap open` and for `--open`.

mod browser;
mod document;
mod server;
mod site;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use ringtap_profile::Conversion;
use ringtap_profile::output::{Destination, OutputFormat};
use ringtap_profile::page::PageOptions;
use ringtap_profile::symbols::keep_names;

use self::document::Document;
use self::server::Server;
use self::site::{Ui, Viewer};
use crate::args::{FormatArgs, InputArgs};
use crate::error::usage;
use crate::terminal;

/// Where a profile is shown.
#[derive(Args)]
pub struct ViewerArgs {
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

impl ViewerArgs {
    pub fn is_given(&self) -> bool {
        self.viewer.is_some() || self.ui.is_some() || self.port.is_some()
    }

    /// Fails if the options contradict each other, or if this build cannot show a profile.
    pub fn check(&self) -> Result<()> {
        self.check_for(self.viewer)
    }

    fn check_for(&self, viewer: Option<Viewer>) -> Result<()> {
        if !cfg!(feature = "network") {
            return usage(
                "this build of ringtap cannot open a profile: copy the file to a desktop, and run `ringtap open` there",
            );
        } else if viewer.is_some_and(|it| it.public_ui().is_none()) && self.ui.is_some() {
            return usage("a flame graph or a page needs no site: leave out --ui");
        }
        Ok(())
    }

    /// Which of a recording's outputs is the best to show.
    pub fn choose(&self, outputs: &[Destination]) -> Result<PathBuf> {
        self.check()?;
        let rank = |output: &Destination| match output.format {
            _ if output.is_stream() => None,
            format if Some(format) == self.viewer.map(Viewer::format) => Some(0),
            OutputFormat::Html if self.viewer.is_none() && self.ui.is_none() => Some(0),
            OutputFormat::Perfetto => Some(1),
            OutputFormat::Firefox => Some(2),
            OutputFormat::PerfData => Some(3),
            OutputFormat::Svg if self.viewer.is_none() && self.ui.is_none() => Some(4),
            OutputFormat::Svg | OutputFormat::Dot | OutputFormat::Html => None,
            _ => Some(5),
        };
        match outputs.iter().filter_map(|it| Some((rank(it)?, &it.path))).min_by_key(|it| it.0) {
            Some((_, path)) => Ok(path.clone()),
            None => usage("--open needs a file that the viewer can show: add -o NAME.pftrace"),
        }
    }

    /// Shows a finished recording. That has succeeded by now, so a failure here is only a warning.
    pub fn show_recording(&self, file: &Path, formats: FormatArgs, page: PageOptions) {
        let inputs = InputArgs::of_file(file);
        let mut conversion = Conversion::new(keep_names(), terminal::diagnostics().clone());
        formats.apply(&mut conversion);
        conversion.page = page;
        if let Err(error) = self.show(&inputs, &conversion, false) {
            terminal::warn(format_args!("the profile is not opened: {error:#}"));
        }
    }

    /// Serves the profile until Ctrl-C. `asks_for_names` says whether the user gave symbol options.
    pub fn show(
        &self,
        inputs: &InputArgs,
        conversion: &Conversion,
        asks_for_names: bool,
    ) -> Result<()> {
        let document = Document::prepare(inputs, conversion, asks_for_names, self.viewer)?;
        self.check_for(Some(document.viewer))?;
        let ui = self.ui.clone().or_else(|| document.viewer.public_ui());
        let server = Server::start(document, ui, self.port)?;
        browser::visit(server.address(), server.port());
        server.wait();
        Ok(())
    }
}
