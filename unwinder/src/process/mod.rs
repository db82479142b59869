//! Following processes, their threads and their mappings through records, live or from a file.

mod listed_modules;
mod module_cache;
mod remapped_code;
mod table;
mod tasks;
#[cfg(test)]
mod tests;
mod tracker;

pub use self::listed_modules::ListedModules;
pub use self::tasks::Filter;
pub use self::tracker::Tracker;
