//! Signed datagrams: `#weir CLAIMS SIGNATURE\n`, and then the readings.
//!
//! The signature is the hex HMAC-SHA256 of the readings, keyed by a whole token. Only the part of the
//! token before its dot is sent, so an eavesdropper can't sign.

use hmac::Mac;

use super::token::{self, Claims, Secret};

pub struct Signed<'a> {
    header: &'a str,
    pub payload: &'a [u8],
}

impl<'a> Signed<'a> {
    pub fn parse(datagram: &'a [u8]) -> Option<Self> {
        let rest = datagram.strip_prefix(b"#weir ")?;
        let (header, payload) = rest.split_at(memchr::memchr(b'\n', rest)? + 1);
        Some(Self { header: str::from_utf8(header).ok()?.trim(), payload })
    }

    pub fn verify(&self, secret: &Secret) -> Option<Claims> {
        let (claims, signature) = self.header.split_once(' ')?;
        let expected = token::keyed(secret.token(claims).as_bytes()).chain_update(self.payload);
        expected.verify_slice(&hex::decode(signature).ok()?).ok()?;
        Claims::decode(claims)
    }
}
