//! Downloads. Nothing comes here unless the user has named a server.

use std::io::Read;

use anyhow::Result;

pub struct Download {
    pub body: Box<dyn Read + Send>,
    /// In bytes, if the server tells.
    pub size: Option<u64>,
}

/// `None` if the server does not have it.
#[cfg(feature = "network")]
pub fn get(url: &str) -> Result<Option<Download>> {
    use std::sync::LazyLock;
    use std::time::Duration;

    static AGENT: LazyLock<ureq::Agent> = LazyLock::new(|| {
        let tls = ureq::tls::TlsConfig::builder()
            .unversioned_rustls_crypto_provider(rustls_graviola::default_provider().into());
        ureq::Agent::config_builder()
            .tls_config(tls.build())
            .timeout_connect(Some(Duration::from_secs(10)))
            .build()
            .into()
    });
    match AGENT.get(url).call() {
        Err(ureq::Error::StatusCode(404)) => Ok(None),
        response => {
            let body = response?.into_body();
            Ok(Some(Download { size: body.content_length(), body: Box::new(body.into_reader()) }))
        }
    }
}

#[cfg(not(feature = "network"))]
pub fn get(_url: &str) -> Result<Option<Download>> {
    anyhow::bail!("this build of ringtap cannot use the network; use the desktop's")
}
