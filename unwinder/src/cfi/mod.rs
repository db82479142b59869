//! Call frame information: a module's unwind tables, their rows, and framehop's view of them.

mod exidx;
mod framehop;
mod ordinary_row;
mod row;
mod table;

pub use self::exidx::{exidx_range, exidx_row};
pub use self::framehop::Framehop;
pub use self::ordinary_row::{OrdinaryRow, OrdinaryRule};
pub use self::row::{UnwindRow, ValueRule};
pub use self::table::{Fde, Table, TableKind, row_of_sole_function};
