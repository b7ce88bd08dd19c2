//! Tokens: claims and their signature, so that no table of devices is needed.
//!
//! ```text
//! token  = base64url(claims) "." base64url(first 15 bytes of HMAC-SHA256(secret, base64url(claims)))
//! claims = id:6 flags:u8 [expires_s:u32] [digest:10 | length:u16 name | length:u16 pattern] location
//! ```
//!
//! Bits 0 and 1 of `flags` are the role, bits 2 and 3 the kind of [`Sensors`], and bit 4 says that it
//! expires. Integers are little-endian. The location is the rest, and empty for none.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use serde::Deserialize;
use sha2::Sha256;
use smol_str::SmolStr;

use super::Denied;
use super::scope::{self, DIGEST_BYTES, Sensors};
use crate::reading::{self, Fault, MAX_LOCATION_BYTES, MAX_SENSOR_BYTES};

const MIN_SECRET_BYTES: usize = 32;
const SIGNATURE_BYTES: usize = 15;
const ID_CHARS: usize = 8;
const EXPIRES: u8 = 1 << 4;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Role {
    /// Send readings
    Write,
    /// Query, and see metrics and refusals
    Read,
    /// Both, and delete
    Admin,
}

impl Role {
    pub fn includes(self, other: Self) -> bool {
        self == other || self == Self::Admin
    }
}

impl fmt::Display for Role {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Names a token for revoking it. As text, it is the token's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Id([u8; 6]);

impl Id {
    fn random() -> Result<Self, getrandom::Error> {
        let mut id = [0; 6];
        getrandom::fill(&mut id)?;
        // So that a token starts with a letter, and is never taken for a command's flag.
        id[0] &= 0x7f;
        Ok(Self(id))
    }
}

impl TryFrom<String> for Id {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let id = text.get(..ID_CHARS).and_then(|start| BASE64.decode(start).ok()?.try_into().ok());
        id.map(Self).ok_or("give a token, or its first 8 characters")
    }
}

impl fmt::Display for Id {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&BASE64.encode(self.0))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Claims {
    pub id: Id,
    pub role: Role,
    expires_s: Option<u32>,
    pub sensors: Sensors<SmolStr>,
    pub location: Option<SmolStr>,
}

impl Claims {
    pub fn new(
        role: Role,
        sensors: Option<&str>,
        location: Option<&str>,
        expiry: Option<Timestamp>,
    ) -> anyhow::Result<Self> {
        let location = location.map(reading::location);
        anyhow::ensure!(sensors != Some(""), "the sensor pattern is empty");
        anyhow::ensure!(location.as_deref() != Some(""), "the location is empty");
        Fault::check_length("sensor pattern", sensors.map_or(0, str::len), MAX_SENSOR_BYTES)?;
        Fault::check_length("location", location.as_ref().map_or(0, String::len), MAX_LOCATION_BYTES)?;
        let sensors = match sensors {
            None => Sensors::All,
            Some(pattern) if pattern.contains(['*', '?', '[', '{']) => {
                reading::sensor_pattern(pattern)?;
                Sensors::Matching(pattern.into())
            }
            // A query needs the name itself.
            Some(name) if role == Role::Write && 2 + name.len() > DIGEST_BYTES => {
                Sensors::Digest(scope::digest(name.as_bytes()))
            }
            Some(name) => Sensors::Named(name.into()),
        };
        let expires_s = expiry.map(|expiry| u32::try_from(expiry.as_second())).transpose();
        let expires_s = expires_s.map_err(|_| anyhow::anyhow!("a token must expire before the year 2106"))?;
        let location = location.map(SmolStr::from);
        let claims = Self { id: Id::random()?, role, expires_s, sensors, location };
        claims.check_scope()?;
        Ok(claims)
    }

    /// A reading sets the location of its sensor's whole hour, so a location alone can't confine a writer.
    pub(super) fn check_scope(&self) -> Result<(), Denied> {
        match (self.role.includes(Role::Write), &self.sensors, &self.location) {
            (true, Sensors::All, Some(_)) => Err(Denied::LocationWithoutSensor(self.role)),
            _ => Ok(()),
        }
    }

    pub fn expiry(&self) -> Option<Timestamp> {
        self.expires_s.map(|seconds| reading::time::timestamp(i64::from(seconds) * 1000))
    }

    fn encode(&self) -> String {
        let text = |text: &str| [&(text.len() as u16).to_le_bytes(), text.as_bytes()].concat();
        let (kind, sensors) = match &self.sensors {
            Sensors::All => (0, Vec::new()),
            Sensors::Named(name) => (1, text(name)),
            Sensors::Digest(digest) => (2, digest.to_vec()),
            Sensors::Matching(pattern) => (3, text(pattern)),
        };
        let mut bytes = self.id.0.to_vec();
        bytes.push(self.role as u8 | kind << 2 | self.expires_s.map_or(0, |_| EXPIRES));
        bytes.extend(self.expires_s.into_iter().flat_map(u32::to_le_bytes));
        bytes.extend(sensors);
        bytes.extend(self.location.as_deref().unwrap_or_default().bytes());
        BASE64.encode(bytes)
    }

    /// Only for text whose signature has been checked.
    pub(super) fn decode(text: &str) -> Option<Self> {
        fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
            rest.split_off(..N)?.try_into().ok()
        }
        fn name(rest: &mut &[u8]) -> Option<SmolStr> {
            let length = usize::from(u16::from_le_bytes(take(rest)?));
            Some(str::from_utf8(rest.split_off(..length)?).ok()?.into())
        }
        let bytes = BASE64.decode(text).ok()?;
        let rest = &mut bytes.as_slice();
        let (id, [flags]) = (Id(take(rest)?), take(rest)?);
        let role = *[Role::Write, Role::Read, Role::Admin].get(usize::from(flags & 3))?;
        let expires_s = if flags & EXPIRES == 0 { None } else { Some(u32::from_le_bytes(take(rest)?)) };
        let sensors = match (flags & !EXPIRES) >> 2 {
            0 => Sensors::All,
            1 => Sensors::Named(name(rest)?),
            2 => Sensors::Digest(take(rest)?),
            3 => Sensors::Matching(name(rest)?),
            _ => return None,
        };
        let location = Some(str::from_utf8(rest).ok()?).filter(|name| !name.is_empty()).map(SmolStr::from);
        Some(Self { id, role, expires_s, sensors, location })
    }
}

/// Any token lets its holder test guesses at the secret, as fast as they like.
#[derive(Debug, thiserror::Error)]
#[error("a secret needs at least {MIN_SECRET_BYTES} characters; make one with `openssl rand -hex 32`")]
pub struct WeakSecret;

pub struct Secret(Hmac<Sha256>);

pub(super) fn keyed(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length")
}

impl Secret {
    pub fn new(secret: &str) -> Result<Self, WeakSecret> {
        let secret = secret.trim().as_bytes();
        if secret.len() < MIN_SECRET_BYTES { Err(WeakSecret) } else { Ok(Self(keyed(secret))) }
    }

    pub fn issue(&self, claims: &Claims) -> String {
        self.token(&claims.encode())
    }

    pub(super) fn token(&self, claims: &str) -> String {
        let signature = self.0.clone().chain_update(claims).finalize().into_bytes();
        format!("{claims}.{}", BASE64.encode(&signature[..SIGNATURE_BYTES]))
    }

    pub(super) fn verify(&self, token: &str) -> Option<Claims> {
        let (claims, encoded) = token.split_once('.')?;
        let mut signature = [0; SIGNATURE_BYTES];
        BASE64.decode_slice(encoded, &mut signature).ok().filter(|&bytes| bytes == SIGNATURE_BYTES)?;
        self.0.clone().chain_update(claims).verify_truncated_left(&signature).ok()?;
        Claims::decode(claims)
    }
}
