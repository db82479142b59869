//! Opening, reading and saving a profile.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use ringtap_profile::input::{Input, InputFormat, InputOptions, loss_warning, merged_name};
use ringtap_profile::output::{AtomicFile, Destination, OutputFormat};
use ringtap_profile::selection::Selection;
use ringtap_profile::symbols::{SymbolSources, keep_names};
use ringtap_profile::{Conversion, Diagnostics, MergedReader};
use ringtap_proto::folded::Weight;
use ringtap_proto::{Event, Header, Writer};
use ringtap_unwinder::SymbolOptions;

use crate::error::{Error, Result};
use crate::sample::Sample;
use crate::warnings::Warnings;

/// A CPU profile.
///
/// It keeps its file open, and reads it anew for each call of [`Self::samples`] and [`Self::save`].
/// So the samples of a long recording are never all in memory.
pub struct Profile {
    /// An archive may hold several profiles, which are merged.
    inputs: Vec<Input>,
    symbol_options: SymbolOptions,
    warnings: Arc<Warnings>,
    diagnostics: Diagnostics,
}

impl Profile {
    /// Opens a profile, whose format is recognised by its content: perf.data (from ringtap, perf or
    /// simpleperf), Perfetto, pprof, Firefox Profiler, Android Studio, `perf script`, folded stacks,
    /// or Apple's `xctrace`, Instruments and `sample`. It may be gzipped or zipped.
    ///
    /// Damage further into the file is reported when the samples are read. [`OpenOptions`] has the
    /// options for symbols.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        OpenOptions::new().open(path)
    }

    /// Iterates over the samples, in the order of their times. It ends after the first error.
    ///
    /// ```
    /// # let directory = tempfile::tempdir()?;
    /// # let path = directory.path().join("cpu.folded");
    /// # std::fs::write(&path, "main;render;draw 7\n")?;
    /// let profile = ringtap::Profile::open(path)?;
    /// for sample in profile.samples() {
    ///     let sample = sample?;
    ///     let names: Vec<_> = sample.frames().map(|frame| frame.to_string()).collect();
    ///     assert_eq!(names, ["draw", "render", "main"]);
    ///     assert!(sample.is_complete());
    /// }
    /// # assert_eq!(profile.samples().count(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn samples(&self) -> Samples<'_> {
        Samples { profile: self, state: State::NotStarted }
    }

    /// Saves the profile, in the format that the extension of `path` names:
    ///
    /// | Extension | Format |
    /// |---|---|
    /// | `.data` | perf.data |
    /// | `.pftrace` | Perfetto |
    /// | `.pb.gz` | pprof |
    /// | `.json`, `.json.gz` | Firefox Profiler |
    /// | `.trace` | Android Studio |
    /// | `.txt` | `perf script` |
    /// | `.folded` | Folded stacks |
    /// | `.svg` | A flame graph |
    /// | `.dot` | A call graph |
    ///
    /// An existing file is replaced only by a complete one that has samples, and the profile's own
    /// file is never replaced.
    ///
    /// ```
    /// # use ringtap::Profile;
    /// # let directory = tempfile::tempdir()?;
    /// # std::env::set_current_dir(&directory)?;
    /// # std::fs::write("cpu.folded", "main;draw 7\n")?;
    /// Profile::open("cpu.folded")?.save("cpu.pb.gz")?;
    /// # assert!(std::fs::read("cpu.pb.gz")?.starts_with(b"\x1f\x8b"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.write(path.as_ref()).map_err(Error::new)
    }

    /// What the `ringtap` command would have warned of so far: lost samples, a truncated file, or
    /// data that a saved format could not hold. Most of it is known only after the samples have been
    /// read or saved.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.warnings.to_vec();
        warnings.extend(loss_warning(&self.inputs));
        warnings
    }

    fn write(&self, path: &Path) -> anyhow::Result<()> {
        let name = path.display();
        let format = OutputFormat::from_file_name(path).with_context(|| {
            format!("cannot write {name}: its extension names no format; use one such as .pftrace, .pb.gz or .svg")
        })?;
        let sources: Vec<_> = self.inputs.iter().map(|it| it.name.clone()).collect();
        Destination::new(format, path).refuse_if_input(&sources)?;
        let mut file = AtomicFile::create(path)?;
        let conversion = Conversion::new(self.symbol_options.clone(), self.diagnostics.clone());
        let samples = conversion.write(&self.inputs, format, &file)?;
        if samples == Some(0) && path.is_file() {
            let input = merged_name(&self.inputs);
            bail!("{input} has no samples, so {name} is left as it is; choose a new name");
        }
        Ok(file.commit(None)?)
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.inputs.iter().map(|it| &it.name).collect();
        out.debug_struct("Profile").field("files", &names).finish_non_exhaustive()
    }
}

/// Opens a profile with more places to find symbols in. A file is used only if its build id matches.
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// # std::env::set_current_dir(&directory)?;
/// # std::fs::create_dir("unstripped")?;
/// # std::fs::write("cpu.folded", "main;draw 7\n")?;
/// let profile = ringtap::OpenOptions::new()
///     .symbol_path("unstripped")
///     .source_lines(true)
///     .open("cpu.folded")?;
/// # assert_eq!(profile.samples().count(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct OpenOptions {
    symbols: SymbolSources,
}

impl OpenOptions {
    /// The options of [`Profile::open`]: missing symbols are looked for only in the binaries that the
    /// profile names, and in their installed debug files.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a debug file or an unstripped binary, or a directory to search for them.
    pub fn symbol_path(mut self, path: impl Into<PathBuf>) -> Self {
        self.symbols.paths.push(path.into());
        self
    }

    /// Adds a debuginfod server. `DEBUGINFOD_URLS` is not read. Downloads are kept in the cache of
    /// the `ringtap` command, and need this crate's `network` feature, which is on by default.
    pub fn debuginfod(mut self, url: impl Into<String>) -> Self {
        self.symbols.debuginfod.push(url.into());
        self
    }

    /// Adds a `mapping.txt` of ProGuard or R8, to restore Java and Kotlin names.
    pub fn proguard_mapping(mut self, path: impl Into<PathBuf>) -> Self {
        self.symbols.proguard_mappings.push(path.into());
        self
    }

    /// Whether source lines and inlined functions are looked up in debug information.
    pub fn source_lines(mut self, enabled: bool) -> Self {
        self.symbols.source_lines = enabled;
        self
    }

    /// Opens a profile, as [`Profile::open`] does.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Profile> {
        let warnings = Arc::new(Warnings::default());
        let diagnostics = Diagnostics::new(warnings.clone());
        let symbol_options = self.symbols.load(&diagnostics).map_err(Error::new)?;
        let inputs = input_options(&diagnostics).open_path(path.as_ref()).map_err(Error::new)?;
        Ok(Profile { inputs, symbol_options, warnings, diagnostics })
    }
}

/// Binaries are read and not mapped, which is the default, so that no SIGBUS handler is installed.
fn input_options(diagnostics: &Diagnostics) -> InputOptions {
    let mut options = InputOptions::default();
    options.diagnostics = diagnostics.clone();
    options
}

/// The iterator of [`Profile::samples`].
pub struct Samples<'a> {
    profile: &'a Profile,
    state: State,
}

enum State {
    NotStarted,
    Reading(Box<MergedReader>, Arc<Header>),
    Finished,
}

impl Samples<'_> {
    fn read(&mut self) -> anyhow::Result<Option<Sample>> {
        if let State::NotStarted = self.state {
            let Profile { inputs, symbol_options, .. } = self.profile;
            let reader = MergedReader::open(inputs, symbol_options, None, &Selection::default())?;
            let header = Arc::new(reader.header().clone());
            self.state = State::Reading(Box::new(reader), header);
        }
        let State::Reading(reader, header) = &mut self.state else { return Ok(None) };
        while let Some(event) = reader.read()? {
            // A sample with a count of 0 only marks that its thread left the CPU.
            if let Event::Sample(sample) = event
                && sample.count > 0
            {
                return Ok(Some(Sample::new(sample, Arc::clone(header))));
            }
        }
        Ok(None)
    }
}

impl Iterator for Samples<'_> {
    type Item = Result<Sample>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.read().map_err(Error::new).transpose();
        if !matches!(next, Some(Ok(_))) {
            self.state = State::Finished;
        }
        next
    }
}

impl std::iter::FusedIterator for Samples<'_> {}

/// Makes a [`Profile`] from a stream of events. They go into a Perfetto trace in an anonymous
/// temporary file, so memory does not grow with their number.
#[allow(dead_code, reason = "only Linux and Android can record")]
pub(crate) struct ProfileWriter {
    file: AtomicFile,
    writer: Box<dyn Writer + Send>,
}

#[allow(dead_code, reason = "only Linux and Android can record")]
impl ProfileWriter {
    /// `memory` is about how many bytes may be used for interning stacks.
    pub fn new(header: &Header, memory: usize) -> std::io::Result<Self> {
        let file = AtomicFile::temporary()?;
        let writer = OutputFormat::Perfetto.writer(&file, header, Weight::default(), memory)?;
        Ok(Self { file, writer })
    }

    pub fn write(&mut self, event: &Event) -> std::io::Result<()> {
        self.writer.write(event).map_err(|error| self.file.add_context(error))
    }

    /// `warnings` are the recorder's own, which [`Profile::warnings`] then starts with.
    pub fn finish(
        mut self,
        warnings: impl IntoIterator<Item = impl fmt::Display>,
    ) -> Result<Profile> {
        self.writer.finish().map_err(|error| Error::new(self.file.add_context(error)))?;
        let collected = Arc::new(Warnings::default());
        let diagnostics = Diagnostics::new(collected.clone());
        warnings.into_iter().for_each(|warning| diagnostics.warn(warning));
        let file = self.file.handle().map_err(Error::new)?;
        let input =
            input_options(&diagnostics).adopt("the recording".into(), InputFormat::Perfetto, file);
        Ok(Profile {
            inputs: vec![input],
            symbol_options: keep_names(),
            warnings: collected,
            diagnostics,
        })
    }
}
