//! The sensors and the location to which a token is limited.

use std::sync::Arc;

use foldhash::HashMap;
use globset::{Candidate, GlobMatcher};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use smol_str::SmolStr;

use crate::reading;

pub const DIGEST_BYTES: usize = 10;
/// Compiled patterns that are kept. Only signed tokens add to them.
const MAX_PATTERNS: usize = 4096;

/// `P` is a pattern: its text in a token, and compiled in a [`Scope`].
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Sensors<P> {
    #[default]
    All,
    Named(SmolStr),
    /// One sensor, whose name would make the token too long.
    Digest([u8; DIGEST_BYTES]),
    Matching(P),
}

pub fn digest(sensor: &[u8]) -> [u8; DIGEST_BYTES] {
    *Sha256::digest(sensor).first_chunk().expect("SHA-256 is longer")
}

#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub sensors: Sensors<Arc<GlobMatcher>>,
    pub location: Option<SmolStr>,
}

impl Scope {
    #[inline]
    pub fn is_everything(&self) -> bool {
        matches!(self.sensors, Sensors::All) && self.location.is_none()
    }

    #[inline]
    pub fn has_sensor(&self, sensor: impl AsRef<[u8]>) -> bool {
        let sensor = sensor.as_ref();
        match &self.sensors {
            Sensors::All => true,
            Sensors::Named(name) => name.as_bytes() == sensor,
            Sensors::Digest(own) => digest(sensor) == *own,
            Sensors::Matching(pattern) => pattern.is_match_candidate(&Candidate::from_bytes(sensor)),
        }
    }

    #[inline]
    pub fn has_location(&self, location: Option<&str>) -> bool {
        self.location.as_deref().is_none_or(|own| Some(own) == location)
    }
}

/// Compiling a pattern takes longer than a whole request.
#[derive(Default)]
pub struct Patterns(Mutex<HashMap<SmolStr, Arc<GlobMatcher>>>);

impl Patterns {
    pub fn scope(&self, sensors: Sensors<SmolStr>, location: Option<SmolStr>) -> Option<Scope> {
        let sensors = match sensors {
            Sensors::All => Sensors::All,
            Sensors::Named(name) => Sensors::Named(name),
            Sensors::Digest(digest) => Sensors::Digest(digest),
            Sensors::Matching(pattern) => Sensors::Matching(self.compile(pattern)?),
        };
        Some(Scope { sensors, location })
    }

    fn compile(&self, pattern: SmolStr) -> Option<Arc<GlobMatcher>> {
        if let Some(known) = self.0.lock().get(&pattern) {
            return Some(known.clone());
        }
        let compiled = Arc::new(reading::sensor_pattern(&pattern).ok()?.compile_matcher());
        let mut known = self.0.lock();
        if known.len() >= MAX_PATTERNS {
            known.clear();
        }
        known.insert(pattern, compiled.clone());
        Some(compiled)
    }
}
