//! Other systems' JSON, read by paths from the configuration. A path is keys and indexes joined by dots.

mod reader;

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize, Serializer};

use super::decode_as;
use crate::decode::{Decoded, Oversized};
use crate::reading::time::Clock;
use crate::reading::time_syntax;
use reader::MessageReader;

/// config/weir.toml describes each setting.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Mapping {
    sensor: Paths,
    #[serde(default)]
    sensor_fallbacks: BTreeMap<String, Paths>,
    location: Option<String>,
    time: Option<String>,
    #[serde(default)]
    time_zone: Zone,
    values: Paths,
    pairs: Option<Pairs>,
    #[serde(default)]
    ignore: Paths,
    #[serde(default)]
    when: Paths,
    #[serde(default)]
    pub when_query: BTreeMap<String, String>,
    #[serde(default)]
    pub always_acknowledge: bool,
    pub udp: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Pairs {
    name: String,
    value: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(untagged, expecting = "a path or a list of paths")]
enum Paths {
    #[default]
    #[serde(skip)]
    None,
    One(String),
    Many(Vec<String>),
}

impl Serialize for Paths {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.all().serialize(serializer)
    }
}

impl Paths {
    fn all(&self) -> &[String] {
        match self {
            Self::None => &[],
            Self::One(path) => std::slice::from_ref(path),
            Self::Many(paths) => paths,
        }
    }

    fn position(&self, path: &str) -> Option<usize> {
        self.all().iter().position(|listed| listed == path)
    }
}

/// The zone of times that name none, if it is known.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Zone(pub Option<TimeZone>);

impl Serialize for Zone {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let format_zone = |zone: &TimeZone| {
            zone.iana_name().map(String::from).or_else(|| Some(zone.to_fixed_offset().ok()?.to_string()))
        };
        self.0.as_ref().and_then(format_zone).unwrap_or_default().serialize(serializer)
    }
}

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        (!name.is_empty()).then(|| time_syntax::parse_zone(&name)).transpose().map(Self)
    }
}

/// When a message was sent, which stands in for a time that has no zone.
#[derive(Clone, Copy)]
pub enum Sent {
    Unknown,
    Now,
    At(i64),
}

#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub clock: Clock,
    /// Wins over the mapping's own.
    pub zone: &'a Zone,
    pub sent: Sent,
}

impl Mapping {
    pub fn decode(&self, body: &[u8], options: Options, out: &mut Decoded) -> Result<(), Oversized> {
        decode_as(MessageReader::new(self, options), body, out)
    }
}
