//! Telling whether a recording's target is written in Go.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::files::RegularFile;
use crate::scope::Scope;
use crate::sys::map_file;

/// Whether `command` is a Go program, or one of the processes that were chosen by id runs one.
pub fn is_target(command: &[OsString], scope: &Scope) -> bool {
    let chosen = if matches!(scope, Scope::Tasks { .. }) { scope.processes() } else { Vec::new() };
    let running = chosen.into_iter().map(|pid| format!("/proc/{pid}/exe").into());
    let mut programs =
        command.first().and_then(|it| find_program(it.as_ref())).into_iter().chain(running);
    programs.any(|path: PathBuf| {
        let file = RegularFile::find(path, 0).and_then(|it| map_file(&it.open()?));
        file.is_some_and(ringtap_unwinder::is_go_program)
    })
}

/// The file that `execvp` will run.
fn find_program(name: &Path) -> Option<PathBuf> {
    if name.components().count() > 1 {
        return Some(name.to_owned());
    }
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|directory| directory.join(name)).find(|it| it.is_file())
}
