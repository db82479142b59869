//! Uses every public item of the released libraries, so it compiles only while they all exist.
//! `tools/build-released` compiles it against today's libraries. Nothing here runs.
//!
//! The modules were generated from rustdoc's JSON of the release, and change only with a new one.
//! Each function is called with its released signature, each enum and struct is matched without a
//! wildcard where a user could do so, and each trait is implemented with only its required methods.

#![allow(dead_code, deprecated, unused_imports)]

mod android_items;
mod proto_items;
mod recorder_items;
mod unwinder_items;

use std::error::Error;
use std::fmt::{Debug, Display};
use std::fs::File;
use std::hash::Hash;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ringtap_android as android;
use ringtap_proto as proto;
use ringtap_recorder as recorder;
use ringtap_unwinder as unwinder;
