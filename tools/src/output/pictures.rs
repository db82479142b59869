//! Flame graphs and call graphs as outputs.

use std::fs::File;
use std::io;

use ringtap_proto::folded::Weight;
use ringtap_proto::{Header, Writer};

pub fn flame_graph(
    _file: File,
    _header: &Header,
    _weight: Weight,
) -> io::Result<Box<dyn Writer + Send>> {
    Err(io::Error::other("not written yet"))
}

pub fn call_graph(
    _file: File,
    _header: &Header,
    _weight: Weight,
) -> io::Result<Box<dyn Writer + Send>> {
    Err(io::Error::other("not written yet"))
}
