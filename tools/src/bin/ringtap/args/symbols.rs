//! The options about symbols, which every command that delivers a profile has.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use ringtap_profile::UsageError;
use ringtap_profile::listing::SourceFiles;
use ringtap_profile::output::SymbolExport;
use ringtap_profile::page::PageOptions;
use ringtap_profile::symbols::{SymbolSources, is_url};
use ringtap_unwinder::SymbolOptions;

use crate::terminal;

#[derive(Args)]
#[command(next_help_heading = "Names (a file is used only if its build id or checksum matches)")]
pub struct SymbolArgs {
    /// Debug files and unstripped copies, or directories to search for them; repeatable
    #[arg(long, alias = "symbol-dir", value_name = "PATHS", value_delimiter = if cfg!(windows) { ';' } else { ':' })]
    symbol_paths: Vec<PathBuf>,
    /// A directory that has such files at the same paths as the recorded machine
    #[arg(long, value_name = "DIR")]
    symfs: Vec<PathBuf>,
    /// Ask this debuginfod server for what is not on this machine; repeatable [default, except for record: $DEBUGINFOD_URLS]
    #[arg(long, value_name = "URL", value_parser = url)]
    debuginfod: Vec<String>,
    /// A server or a directory with Breakpad's NAME/ID/NAME.sym; repeatable
    #[arg(long, alias = "breakpad-symbol-dir", value_name = "URL|DIR")]
    breakpad_symbol_server: Vec<String>,
    /// Where downloads are kept [default: ~/.cache/ringtap/symbols]
    #[arg(long, value_name = "DIR")]
    symbol_cache: Option<PathBuf>,
    /// Add source lines and inlined functions, from debug information
    #[arg(long, visible_aliases = ["inline", "inlines"])]
    source_lines: bool,
    /// Directories to search for source files that are not at their recorded paths; repeatable
    #[arg(long, aliases = ["source-path", "source-dirs"], value_name = "DIRS", value_delimiter = if cfg!(windows) { ';' } else { ':' })]
    source_paths: Vec<PathBuf>,
    /// Put the source text of the heaviest functions into an HTML page
    #[arg(long)]
    embed_source: bool,
    /// The mapping.txt of ProGuard or R8, to restore Java and Kotlin names; repeatable
    #[arg(long, alias = "proguard-mapping-file", value_name = "FILE")]
    proguard_mapping: Vec<PathBuf>,
    /// Keep the frames of Android's runtime between Java methods
    #[arg(long)]
    show_art_frames: bool,
    /// Also write small files with the sampled functions there, for perf and pprof
    #[arg(long, value_name = "DIR")]
    export_symbols: Option<PathBuf>,
}

impl SymbolArgs {
    pub fn symbol_options(&self) -> Result<SymbolOptions> {
        self.symbol_options_with(self.source_lines, &self.debuginfod_urls())
    }

    /// Like [`Self::symbol_options`], but as if `--source-lines` had been given.
    pub fn symbol_options_with_lines(&self) -> Result<SymbolOptions> {
        self.symbol_options_with(true, &self.debuginfod_urls())
    }

    /// For `record`, which ignores `DEBUGINFOD_URLS`. Returns what is applied while it runs, and what
    /// is applied to its finished files if a [slow option](Self::slow_option) was given.
    pub fn recording_symbol_options(&self) -> Result<(SymbolOptions, Option<SymbolOptions>)> {
        let live = self.symbol_options_with(self.source_lines, &self.debuginfod)?;
        live.paths.prepare_index();
        let finishing = SymbolOptions { proguard: Arc::default(), ..live.clone() };
        Ok((live, self.slow_option().map(|_| finishing)))
    }

    /// The name of a given option that is too slow to be applied while samples are coming in.
    pub fn slow_option(&self) -> Option<&'static str> {
        let options = [
            ("--source-lines", self.source_lines),
            ("--debuginfod", !self.debuginfod.is_empty()),
            ("--breakpad-symbol-server", !self.breakpad_symbol_server.is_empty()),
        ];
        options.into_iter().find(|it| it.1).map(|it| it.0)
    }

    fn debuginfod_urls(&self) -> Vec<String> {
        if !self.debuginfod.is_empty() || !cfg!(feature = "network") {
            return self.debuginfod.clone();
        }
        // The variable may also hold directives for elfutils, such as `ima:enforcing`.
        let words = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
        let words = words.split_whitespace().filter(|it| !it.starts_with("ima:"));
        let warn =
            |error| terminal::warn(format_args!("part of DEBUGINFOD_URLS is not used: {error}"));
        words.filter_map(|word| url(word).map_err(warn).ok()).collect()
    }

    fn symbol_options_with(
        &self,
        source_lines: bool,
        debuginfod: &[String],
    ) -> Result<SymbolOptions> {
        let mut sources = SymbolSources::default();
        sources.paths = self.symbol_paths.clone();
        sources.symfs = self.symfs.clone();
        sources.debuginfod = debuginfod.to_vec();
        sources.breakpad = self.breakpad_symbol_server.clone();
        sources.cache = self.symbol_cache.clone();
        sources.proguard_mappings = self.proguard_mapping.clone();
        sources.source_lines = source_lines;
        sources.show_art_frames = self.show_art_frames;
        sources.load(terminal::diagnostics())
    }

    pub fn source_files(&self) -> Result<SourceFiles, UsageError> {
        SourceFiles::new(&self.source_paths, &self.debuginfod_urls(), terminal::diagnostics())
    }

    pub fn page_options(&self) -> Result<PageOptions, UsageError> {
        let mut options = PageOptions::default();
        options.source_files =
            self.embed_source.then(|| self.source_files()).transpose()?.map(Arc::new);
        Ok(options)
    }

    pub fn export(&self) -> Result<Option<SymbolExport>, UsageError> {
        self.export_symbols.as_deref().map(SymbolExport::new).transpose()
    }
}

fn url(text: &str) -> Result<String, &'static str> {
    is_url(text)
        .then(|| text.to_owned())
        .ok_or("a server's address starts with http:// or https://")
}
