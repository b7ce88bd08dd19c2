//! A self-signed certificate for 127.0.0.1 and localhost, in temporary files.

use std::fs;

use anyhow::Result;
use tempfile::TempDir;

pub struct Certificate {
    der: Vec<u8>,
    dir: TempDir,
}

impl Certificate {
    pub fn new() -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into(), "localhost".into()])?;
        let certificate = Self { der: made.cert.der().to_vec(), dir: TempDir::with_prefix("certificate-")? };
        let (public, private) = (made.cert.pem(), made.signing_key.serialize_pem());
        fs::write(certificate.both_file(), format!("{public}{private}"))?;
        fs::write(certificate.certificate_file(), public)?;
        fs::write(certificate.key_file(), private)?;
        Ok(certificate)
    }

    pub fn der(&self) -> &[u8] {
        &self.der
    }

    pub fn certificate_file(&self) -> String {
        self.file("certificate.pem")
    }

    pub fn key_file(&self) -> String {
        self.file("key.pem")
    }

    /// The certificate and its key in one file, as `mongod` wants them.
    pub fn both_file(&self) -> String {
        self.file("both.pem")
    }

    fn file(&self, name: &str) -> String {
        self.dir.path().join(name).display().to_string()
    }
}
