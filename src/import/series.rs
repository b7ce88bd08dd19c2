//! Names sensors and fields from tags, as line protocol does.

use itertools::Itertools;

use crate::decode::SensorTags;
use crate::decode::series::{self, Part};
use crate::reading::{Draft, Fault};

/// Holds the latest names, so that a row costs no allocation for them.
#[derive(Default)]
pub struct SeriesNamer {
    draft: Draft,
    field_name: Vec<u8>,
}

fn to_part(text: &str) -> Part<'_> {
    Part { bytes: text.as_bytes(), is_plain: false }
}

impl SeriesNamer {
    /// Returns the sensor, and the location or an empty string. Tags without a value are left out.
    pub fn name_sensor<'a>(
        &mut self,
        measurement: &str,
        tags: impl Iterator<Item = (&'a str, impl AsRef<str>)>,
        sensor_tags: &SensorTags,
    ) -> Result<(&str, &str), Fault> {
        let tags =
            tags.filter(|(_, value)| !value.as_ref().is_empty()).sorted_by_key(|(key, _)| *key).collect_vec();
        let parts = tags.iter().map(|(key, value)| (to_part(key), to_part(value.as_ref())));
        self.draft.clear();
        series::name_sensor(&mut self.draft, to_part(measurement), parts, None, sensor_tags)?;
        let sensor = str::from_utf8(&self.draft.sensor).or(Err(Fault::NotUtf8("sensor name")))?;
        Ok((sensor, self.draft.location().unwrap_or_default()))
    }

    /// As [`SeriesNamer::name_sensor`], for the names and cells of several `--sensor-column`s.
    pub fn join_columns<'a>(
        &mut self,
        cells: impl Iterator<Item = (&'a str, impl AsRef<str>)>,
    ) -> Result<(&str, &str), Fault> {
        self.name_sensor("", cells, &SensorTags::default())
    }

    pub fn name_field(&mut self, measurement: &str, field: &str) -> Result<&str, Fault> {
        self.field_name.clear();
        series::name_field(&mut self.field_name, to_part(measurement), to_part(field));
        str::from_utf8(&self.field_name).or(Err(Fault::NotUtf8("field name")))
    }
}
