//! The names and source lines of Java frames.

use crate::harness::cases;

cases![];
