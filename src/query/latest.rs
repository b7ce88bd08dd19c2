//! `GET /v1/latest`: each field's newest value by measurement time, apart from those dated ahead.
//!
//! Nothing records which fields a sensor has ever sent, so finding them all means reading its history.
//! Unless a time range says how much, the sensors share a budget of hours, back from each one's newest.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::tz::TimeZone;
use smol_str::SmolStr;

use super::context::Context;
use super::hours::{Hours, Need};
use super::output::{Cell, Format, Head, Output, Rows};
use super::params::Params;
use super::selection::{Selection, time_of};
use super::{QueryError, fleet, readings};
use crate::bucket::Hour;
use crate::store::Span;

const SHARED_HOURS: usize = 100_000;
/// So that a field sent hourly is found just after the hour too.
const MIN_HOURS: usize = 2;
/// A scrape is repeated every minute. This still finds a field that is sent daily.
const MAX_SCRAPED_HOURS: usize = 25;

/// An entry of [`Newest`] and its share of the tree, without the text.
const FIELD_BYTES: usize = 160;

pub struct Latest(Selection);

/// A sensor's newest time, location and value for each field.
type Newest = BTreeMap<SmolStr, (i64, Option<SmolStr>, Cell)>;

impl Latest {
    pub fn parse(params: &mut Params, zone: &TimeZone) -> Result<Self, QueryError> {
        Selection::parse(params, zone).map(Self)
    }

    pub async fn run(self, context: &Context, mut output: Output) -> Result<(), QueryError> {
        let future_ms = fleet::find_future_start();
        let selection = &Selection { to_ms: self.0.to_ms.or(Some(future_ms)), ..self.0.clone() };
        let mut hours = if self.0.from_ms.or(self.0.to_ms).is_some() {
            let from_ms = selection.from_ms.map(|from_ms| from_ms.min(selection.times().end));
            Hours::open(context, &Selection { from_ms, ..selection.clone() }, Need::Values).await?
        } else {
            let mut sensors = fleet::sightings(context, &selection.sensors, &selection.scope).await?.sensors;
            sensors.retain(|it| selection.has_location(it.location.as_ref()) && it.time_ms < future_ms);
            let most = if output.format == Format::Prometheus { MAX_SCRAPED_HOURS } else { SHARED_HOURS };
            let depth = (SHARED_HOURS / sensors.len().max(1)).clamp(MIN_HOURS, most);
            output.notes.insert("searched_hours".into(), depth.into());
            let spans = sensors.into_iter().map(|sighting| {
                let end = Hour::of(sighting.time_ms).next();
                Span { sensor: sighting.sensor, hours: Hour(end.0 - depth as i32)..end }
            });
            // A sensor is selected by its present location. Its fields may be from any other in scope.
            let locations = selection.scope.location.iter().cloned().collect();
            Hours::of_spans(
                context,
                spans.collect(),
                &Selection { locations, ..selection.clone() },
                Need::Values,
            )
        };

        let mut rows = Rows::new(output, true, &readings::value_column(), None)?;
        let (mut sensor, mut newest) = (SmolStr::default(), Newest::new());
        let (mut reservation, mut bytes) = (context.memory.create_reservation(), 0);
        while let Some(hour) = hours.next().await? {
            if hour.key.sensor != sensor {
                write(&mut rows, &sensor, std::mem::take(&mut newest)).await?;
                (sensor, bytes) = (hour.key.sensor.clone(), 0);
            }
            for (field, points) in selection.columns(hour.key.hour, hour.values()) {
                let Some(last) = points.last() else { continue };
                let found = (time_of(hour.key.hour, last), hour.location.clone(), last.into());
                bytes += estimate_bytes(field, &found.2);
                bytes -=
                    newest.insert(field.clone(), found).map_or(0, |(.., old)| estimate_bytes(field, &old));
            }
            reservation.resize(bytes).await?;
        }
        write(&mut rows, &sensor, newest).await?;
        rows.finish().await
    }
}

fn estimate_bytes(field: &SmolStr, value: &Cell) -> usize {
    FIELD_BYTES + field.len() + if let Cell::Text(text) = value { text.len() } else { 0 }
}

async fn write(rows: &mut Rows, sensor: &SmolStr, newest: Newest) -> Result<(), QueryError> {
    for (field, (time_ms, location, value)) in newest.into_iter().sorted_by_key(|(_, (time_ms, ..))| *time_ms)
    {
        rows.push(Head { sensor: Some(sensor), location: location.as_ref(), time_ms }, &field, [value]);
        rows.pace().await?;
    }
    Ok(())
}
