//! What stands in for the HTTP client in a build without it.

use anyhow::{Result, bail};
use http::{HeaderMap, Uri};

use super::response::{Answer, Download};

const REFUSAL: &str = "this build of ringtap cannot use the network; use the desktop's";

pub fn get(_url: &str) -> Result<Option<Download>> {
    bail!(REFUSAL)
}

pub enum Uploader {}

impl Uploader {
    pub fn new(_uri: &Uri) -> Result<Self> {
        bail!(REFUSAL)
    }

    pub fn post(&self, _uri: &Uri, _headers: HeaderMap, _body: &[u8]) -> Result<Answer> {
        match *self {}
    }
}
