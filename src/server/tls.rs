//! The server's side of TLS.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde::Deserialize;
pub use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Settings {
    /// `None` if TLS is off.
    pub fn load(&self) -> anyhow::Result<Option<TlsAcceptor>> {
        let Self { certificate, key } = self;
        let is_set = |path: &PathBuf| !path.as_os_str().is_empty();
        ensure!(
            is_set(certificate) == is_set(key),
            "settings tls.certificate and tls.key: give both or neither"
        );
        if !is_set(key) {
            return Ok(None);
        }
        let named = |setting: &str, path: &PathBuf| format!("setting tls.{setting}: {}", path.display());
        let chain =
            CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let chain = chain.with_context(|| named("certificate", certificate))?;
        ensure!(!chain.is_empty(), "{} holds no PEM certificate", named("certificate", certificate));
        let pem = std::fs::read(key).with_context(|| named("key", key))?;
        // The parser's own message may quote the file.
        let private = PrivateKeyDer::from_pem_slice(&pem).ok();
        let private =
            private.with_context(|| format!("{} holds no unencrypted PEM key", named("key", key)))?;
        let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let config = builder
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, private);
        let mut config = config.context("settings tls.certificate and tls.key don't make a pair")?;
        config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        Ok(Some(Arc::new(config).into()))
    }
}
