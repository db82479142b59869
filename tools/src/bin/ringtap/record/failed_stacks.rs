//! Saving cut stacks: `--keep-failed`.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use ringtap_profile::UsageError;
use ringtap_profile::text::counted;
use ringtap_unwinder::Failure;

use crate::terminal;

pub struct FailedStacks {
    directory: PathBuf,
    count: u64,
}

impl FailedStacks {
    pub fn create(directory: &Path) -> Result<Self, UsageError> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(directory);
        match made.and_then(|()| fs::read_dir(directory)).map(|mut entries| entries.next()) {
            Ok(None) => Ok(Self { directory: directory.to_owned(), count: 0 }),
            Ok(Some(_)) => Err(UsageError::new(format!(
                "{directory:?} is not empty; give --keep-failed a new directory"
            ))),
            Err(error) => Err(UsageError::new(format!(
                "cannot use {directory:?} for --keep-failed: {error}; choose another path"
            ))),
        }
    }

    pub fn save(&mut self, failure: &Failure) {
        self.count += 1;
        for (name, content) in
            failure.files(&format!("{:02}-{}", self.count, failure.reason.name()))
        {
            let path = self.directory.join(name);
            let file = fs::File::options().write(true).create_new(true).mode(0o600).open(&path);
            // A binary exists already if an earlier stack ran through it too.
            if let Err(error) =
                file.and_then(|mut file| std::io::Write::write_all(&mut file, &content))
                && error.kind() != ErrorKind::AlreadyExists
            {
                terminal::warn(format_args!("cannot write {}: {error}", path.display()));
            }
        }
    }

    pub fn announce(&self) {
        let (stacks, directory) =
            (counted(self.count, "cut stack", "cut stacks"), self.directory.display());
        let caution = if self.count > 0 {
            "; they hold stack memory, which may have secrets in it"
        } else {
            ""
        };
        terminal::say(format_args!("kept {stacks} in {directory}{caution}"));
    }
}
