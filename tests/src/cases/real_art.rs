//! A real ART, in each of its modes.

use crate::harness::cases;

cases![];
