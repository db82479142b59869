//! The behaviour of each release of Android.

use crate::harness::cases;

cases![];
