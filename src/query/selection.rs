//! Which sensors, fields and times a query is about.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use smol_str::SmolStr;

use super::QueryError;
use super::params::{Params, invalid};
use crate::access::{Scope, Sensors};
use crate::bucket::{Bucket, Hour, Point};
use crate::reading::{self, time, time_syntax};

/// 9000-01-01, where a range ends unless it says otherwise.
const END_MS: i64 = 221_845_392_000_000;

/// Each list ascends, and an empty one selects everything.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub sensors: Arc<[SmolStr]>,
    /// The empty name stands for hours that have no location.
    pub locations: Arc<[SmolStr]>,
    pub fields: Arc<[SmolStr]>,
    pub from_ms: Option<i64>,
    pub to_ms: Option<i64>,
    /// Nothing outside it is read, whatever the rest says.
    pub scope: Scope,
}

impl Selection {
    pub fn parse(params: &mut Params, zone: &TimeZone) -> Result<Self, QueryError> {
        Self::of_sensors(params)?.with_fields_and_times(params, zone)
    }

    pub fn of_sensors(params: &mut Params) -> Result<Self, QueryError> {
        let mut sensors: Vec<SmolStr> = params.names("sensor", "Only this sensor.", |name| name.into())?;
        let (mut locations, scope) = (parse_locations(params)?, params.scope.clone());
        if let Some(name) = sensors.iter().find(|name| !scope.has_sensor(name.as_bytes())) {
            return Err(QueryError::out_of_scope("sensor", name));
        }
        if let Some(name) = locations.iter().find(|name| !scope.has_location(Some(name))) {
            return Err(QueryError::out_of_scope("location", name));
        }
        // So that the indexes narrow the search.
        locations.extend(scope.location.clone());
        if let Sensors::Named(name) = &scope.sensors {
            sensors = vec![name.clone()];
        }
        Ok(Self { sensors: sort_names(sensors), locations: sort_names(locations), scope, ..Self::default() })
    }

    pub fn with_fields_and_times(self, params: &mut Params, zone: &TimeZone) -> Result<Self, QueryError> {
        let fields = params.names("field", "Only this field.", |name| name.into())?;
        let now = Timestamp::now();
        let from_ms = params.one(
            "from",
            "Inclusive: RFC 3339; a month, date or local time in `tz`; today; a Unix time; or an offset such as -24h. \
             By default, the beginning.",
            |text| parse_time(text, zone, now),
        )?;
        let to_ms = params
            .one("to", "Exclusive, in the same forms as `from`.", |text| parse_time(text, zone, now))?;
        if from_ms.zip(to_ms).is_some_and(|(from_ms, to_ms)| from_ms > to_ms) {
            return Err(invalid("from", "it is later than \"to\""));
        }
        Ok(Self { fields: sort_names(fields), from_ms, to_ms, ..self })
    }

    pub fn with_times(&self, times: Range<i64>) -> Self {
        Self { from_ms: Some(times.start), to_ms: Some(times.end), ..self.clone() }
    }

    pub fn with_fields(&self, fields: impl IntoIterator<Item = SmolStr>) -> Self {
        Self { fields: sort_names(fields), ..self.clone() }
    }

    pub fn times(&self) -> Range<i64> {
        self.from_ms.unwrap_or(time::EARLIEST_MS)..self.to_ms.unwrap_or(END_MS)
    }

    /// The hours that overlap the time range.
    pub fn hours(&self) -> Range<Hour> {
        Hour::spanning(&self.times())
    }

    pub fn has_field(&self, field: &SmolStr) -> bool {
        self.fields.is_empty() || self.fields.binary_search(field).is_ok()
    }

    pub fn has_location(&self, location: Option<&SmolStr>) -> bool {
        let name = location.map_or("", SmolStr::as_str);
        self.locations.is_empty() || self.locations.binary_search_by(|own| own.as_str().cmp(name)).is_ok()
    }

    /// The selected fields of an hour, each with its points in the time range if it has any.
    pub fn columns<'a>(
        &'a self,
        hour: Hour,
        bucket: &'a Bucket,
    ) -> impl Iterator<Item = (&'a SmolStr, &'a [Point])> {
        let columns = bucket.columns().iter().filter(|column| self.has_field(&column.field));
        let columns = columns.map(move |column| (&column.field, within(&column.points, hour, &self.times())));
        columns.filter(|(_, points)| !points.is_empty())
    }
}

fn sort_names(names: impl IntoIterator<Item = SmolStr>) -> Arc<[SmolStr]> {
    names.into_iter().sorted_unstable().dedup().collect()
}

/// The offsets in `hour` that lie in `times`.
pub fn clip_to_hour(times: &Range<i64>, hour: Hour) -> Range<u32> {
    let to_offset = |time_ms: i64| (time_ms - hour.start_ms()).clamp(0, time::HOUR_MS) as u32;
    to_offset(times.start)..to_offset(times.end)
}

pub fn time_of(hour: Hour, point: &Point) -> i64 {
    hour.start_ms() + i64::from(point.offset_ms())
}

/// Those of an hour's `points` that lie in `times`.
pub fn within<'a>(points: &'a [Point], hour: Hour, times: &Range<i64>) -> &'a [Point] {
    let before = |time_ms| points.partition_point(|point| time_of(hour, point) < time_ms);
    &points[before(times.start)..before(times.end)]
}

fn parse_locations(params: &mut Params) -> Result<Vec<SmolStr>, QueryError> {
    params.all("location", "Only this location, in any case.", |name| match reading::location(name) {
        name if name.is_empty() => Err("it is empty"),
        name => Ok(name.into()),
    })
}

pub fn parse_zone(params: &mut Params) -> Result<TimeZone, QueryError> {
    let help = "The zone of dates, steps and printed times: an IANA name, or an offset. By default, UTC.";
    Ok(params.one("tz", help, time_syntax::parse_zone)?.unwrap_or(TimeZone::UTC))
}

fn parse_time(text: &str, zone: &TimeZone, now: Timestamp) -> Result<i64, String> {
    Ok(time_syntax::parse_time(text, zone, now)?.clamp(time::EARLIEST_MS, END_MS))
}
