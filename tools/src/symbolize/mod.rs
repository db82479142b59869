//! `ringtap symbolize`: a conversion that adds lines too, and tells what it could not name.

mod unnamed;

use anyhow::Result;

use self::unnamed::Unnamed;
use crate::convert;
pub use crate::convert::Arguments;

pub const EXAMPLES: &str = "\
Examples:
  ringtap symbolize perf.data -o lines.pb.gz
  ringtap symbolize phone.pftrace --symbol-paths out/target/product/generic/symbols -o named.pftrace
  ringtap symbolize profile.json.gz --debuginfod https://debuginfod.debian.net -o named.json.gz";

pub fn run(arguments: &Arguments) -> Result<()> {
    let (naming, mut unnamed) = (arguments.symbols.naming_with_lines()?, Unnamed::default());
    convert::run_with(arguments, naming.clone(), Some(&mut |event| unnamed.add(event)))?;
    naming.symbolizer.iter().for_each(|symbolizer| unnamed.print(symbolizer));
    Ok(())
}
