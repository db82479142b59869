//! Android Studio's format.

use crate::harness::cases;

cases![];
