//! TLS and tokens, for the servers and for their clients.

use std::iter;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::{ClientConfig, RootCertStore};
use weir_load_tests::{Certificate, Http};

use super::weir::Program;
use crate::options::Options;

#[derive(Default)]
pub struct Access {
    pub certificate: Option<Certificate>,
    pub tokens: Option<Tokens>,
}

pub struct Tokens {
    pub secret: String,
    pub write: String,
    admin: String,
}

impl Access {
    pub fn new(options: &Options, weir: Option<&Program>) -> Result<Self> {
        let tokens = || -> Result<Tokens> {
            let weir = weir.context("--token needs weir among the targets")?;
            let secret: String = iter::repeat_with(fastrand::alphanumeric).take(40).collect();
            Ok(Tokens { write: weir.token(&secret, "write")?, admin: weir.token(&secret, "admin")?, secret })
        };
        Ok(Self {
            certificate: options.tls.then(Certificate::new).transpose()?,
            tokens: options.token.then(tokens).transpose()?,
        })
    }

    /// A client that may do anything.
    pub fn client(&self, plain: &Http) -> Http {
        let http = self.certificate.as_ref().map_or_else(|| plain.clone(), |it| plain.with_tls(it));
        self.tokens.as_ref().map(|tokens| http.with_token(&tokens.admin)).unwrap_or(http)
    }

    /// Makes every handshake a full one, with the same key exchange whichever the server.
    pub fn tls(&self) -> Result<Option<Arc<ClientConfig>>> {
        let Some(certificate) = &self.certificate else { return Ok(None) };
        let mut roots = RootCertStore::empty();
        roots.add(certificate.der().into())?;
        let kx_groups = vec![aws_lc_rs::kx_group::X25519];
        let provider = CryptoProvider { kx_groups, ..aws_lc_rs::default_provider() };
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.resumption = Resumption::disabled();
        Ok(Some(config.into()))
    }
}
