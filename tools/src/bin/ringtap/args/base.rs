//! The options by which a page compares two profiles.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use ringtap_profile::Conversion;

use super::InputArgs;

#[derive(Args)]
pub struct BaseArgs {
    /// In an HTML page, show the change from this profile; repeatable
    #[arg(long, alias = "diff-base", value_name = "IN")]
    pub base: Vec<PathBuf>,
    /// Scale the base to the same total, and so compare shares
    #[arg(long, requires = "base")]
    pub normalize: bool,
}

impl BaseArgs {
    /// The base is opened as `inputs` are.
    pub fn apply(&self, conversion: &mut Conversion, inputs: &InputArgs) -> Result<()> {
        if !self.base.is_empty() {
            conversion.page.base = inputs.options().open_arguments(&self.base)?;
            conversion.page.normalize = self.normalize;
            // A base is often of a build that is gone, and its time must not seem to have moved.
            conversion.inlines_in_pictures = false;
        }
        Ok(())
    }
}
