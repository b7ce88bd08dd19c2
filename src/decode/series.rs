//! How a line-protocol series becomes a sensor and its field names.
//!
//! Separators inside a part are escaped with a backslash, so that distinct series get distinct names.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::reading::{self, Draft, Fault};

/// The tags that identify a sensor, where not all of them should.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(untagged, expecting = "a list of tags, or a table of such lists by measurement")]
pub enum SensorTags {
    Overall(Vec<String>),
    /// `*` stands for the measurements that aren't listed.
    ByMeasurement(BTreeMap<String, Vec<String>>),
}

impl Default for SensorTags {
    fn default() -> Self {
        Self::Overall(Vec::new())
    }
}

impl SensorTags {
    #[inline]
    fn of(&self, measurement: &[u8]) -> &[String] {
        match self {
            Self::Overall(tags) => tags,
            Self::ByMeasurement(lists) => {
                let listed = str::from_utf8(measurement).ok().and_then(|name| lists.get(name));
                listed.or_else(|| lists.get("*")).map_or(&[], Vec::as_slice)
            }
        }
    }
}

/// A measurement, a tag key or a tag value, unescaped.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub bytes: &'a [u8],
    /// Known to hold no separator and no backslash.
    pub is_plain: bool,
}

impl Part<'_> {
    #[inline]
    fn write(self, out: &mut Vec<u8>, separators: &[u8]) {
        if self.is_plain {
            return out.extend_from_slice(self.bytes);
        }
        for &byte in self.bytes {
            if byte == b'\\' || separators.contains(&byte) {
                out.push(b'\\');
            }
            out.push(byte);
        }
    }
}

/// Sets the sensor and location from `tags`, which are sorted by key. `joined` is what joining them all
/// would give, where the caller has that at hand.
#[inline(always)]
pub fn name_sensor<'a>(
    draft: &mut Draft,
    measurement: Part,
    tags: impl Iterator<Item = (Part<'a>, Part<'a>)> + Clone,
    joined: Option<&[u8]>,
    sensor_tags: &SensorTags,
) -> Result<(), Fault> {
    const SEPARATORS: &[u8] = b",=";
    for (key, value) in tags.clone() {
        if key.bytes == b"location" {
            let Some(location) = reading::to_str(value.bytes) else { return Err(Fault::NotUtf8("location")) };
            draft.set_location(location);
            break;
        }
    }
    let listed = sensor_tags.of(measurement.bytes);
    let is_listed = |key: Part| listed.iter().any(|name| name.as_bytes() == key.bytes);
    // A line with none of the listed tags keeps all of its own, or it would merge with others.
    let picks = !listed.is_empty() && tags.clone().any(|(key, _)| is_listed(key));
    if !picks
        && is_chirpstack(measurement.bytes)
        && let Some((_, device)) = tags.clone().find(|(key, _)| key.bytes == b"dev_eui")
    {
        device.write(&mut draft.sensor, SEPARATORS);
        return Ok(());
    }
    if let Some(joined) = joined.filter(|_| !picks) {
        draft.sensor.extend_from_slice(joined);
        return Ok(());
    }
    let mut tags = tags.filter(|(key, _)| !picks || is_listed(*key)).peekable();

    let out = &mut draft.sensor;
    let Some((key, value)) = tags.next() else {
        measurement.write(out, SEPARATORS);
        return Ok(());
    };
    let is_bare = tags.peek().is_none() && (key.bytes == b"sensor" || picks && listed.len() == 1);
    if !is_bare {
        key.write(out, SEPARATORS);
        out.push(b'=');
    }
    value.write(out, SEPARATORS);
    for (key, value) in tags {
        out.push(b',');
        key.write(out, SEPARATORS);
        out.push(b'=');
        value.write(out, SEPARATORS);
    }
    Ok(())
}

/// ChirpStack tags these with the frequency, data rate and port, which change from uplink to uplink.
#[inline]
fn is_chirpstack(measurement: &[u8]) -> bool {
    measurement.strip_prefix(b"device_").is_some_and(|kind| {
        kind == b"uplink" || kind.starts_with(b"frmpayload_data") || kind.starts_with(b"status_")
    })
}

/// Appends `measurement:field`, or the measurement alone for a field called `value`.
#[inline(always)]
pub fn name_field(out: &mut Vec<u8>, measurement: Part, field: Part) {
    measurement.write(out, b":");
    if field.bytes != b"value" {
        out.push(b':');
        field.write(out, b":");
    }
}
