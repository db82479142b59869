//! Running Java on the real ART that `tools/art` sets up.

use std::process::Command;

use super::tiers::Tier;
use super::{Sandbox, stdout, tool};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ArtMode {
    Interpreter,
    Nterp,
    Jit,
    Aot,
}

impl Sandbox {
    /// Compiles Java files into `base.apk`, and gives the directory of an ART that has this mode.
    fn art_for(&self, arch: &str, mode: ArtMode, sources: &str) -> String {
        let is_compiled = matches!(mode, ArtMode::Jit | ArtMode::Aot);
        assert!(
            !is_compiled || Tier::of_this_run() == Tier::Full,
            "ART's compilers take minutes to build: list this case as `full` in tiers.rs"
        );
        for name in ["clang", "ld.lld", "make", "dpkg-source", "javac", "smali", "zipalign"] {
            tool(name);
        }
        let (art, part) = (tool("art"), if is_compiled { "compilers" } else { "runtime" });
        let directory = stdout(Command::new(&art).args([part, arch])).trim().to_owned();
        self.ok(&format!("rm -rf oat; {} apk base.apk {sources}", art.display()));
        directory
    }

    /// Makes an app of Java files. Gives the command that runs it, up to `CLASS.METHOD SECONDS`.
    pub fn art_app(&self, mode: ArtMode, sources: &str) -> String {
        let (prepare, run) = commands(&self.art_for("amd64", mode, sources), mode);
        self.ok(&prepare);
        run
    }

    /// The same for the guest, where `arch` is `arm64` or `armhf`. Gives the start of a script, after
    /// which that command is `$run`.
    pub fn art_app_for_guest(&self, arch: &str, mode: ArtMode, sources: &str) -> String {
        self.ok(&format!("rm -rf art; cp -a {} art", self.art_for(arch, mode, sources)));
        let (prepare, run) = commands("art", mode);
        format!("cp -a art base.apk /tmp; cd /tmp; {prepare}; run='{run}'")
    }
}

/// The command that prepares the app, and the command that runs it.
fn commands(art: &str, mode: ArtMode) -> (String, String) {
    let compile = (mode == ArtMode::Aot).then(|| format!("{art}/run dex2oat base.apk"));
    let name = format!("{mode:?}").to_lowercase();
    (compile.unwrap_or("true".to_owned()), format!("{art}/run {name} base.apk"))
}
