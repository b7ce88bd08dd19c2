//! What a large fleet's sensors, locations and latest values take to list.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use weir_load_tests::{Fleet, Reading};

use super::{Workload::Listings, after_warm_up, in_batches, json, verify};
use crate::options::Options;
use crate::table::Figure;
use crate::target::Target;
use crate::target::answer::{Timed, list, number, rfc3339_ms, text};

const PAGE: usize = 100;
const REGIONS: [&str; 4] = ["north", "east", "south", "west"];

/// Says where a reading's sensor is.
type Locate = for<'a> fn(&Reading<'a>) -> &'a str;

pub fn run(
    target: &mut dyn Target,
    options: &Options,
    fresh: impl Fn() -> Result<Box<dyn Target>>,
) -> Result<Vec<Figure>> {
    let mut figures = measure(&mut *fresh()?, options, "small locations", site)?;
    figures.extend(measure(target, options, "large locations", region)?);
    Ok(figures)
}

fn site<'a>(reading: &Reading<'a>) -> &'a str {
    reading.location()
}

fn region<'a>(reading: &Reading<'a>) -> &'a str {
    REGIONS[reading.sensor().bytes().map(usize::from).sum::<usize>() % REGIONS.len()]
}

fn measure(target: &mut dyn Target, options: &Options, layout: &str, locate: Locate) -> Result<Vec<Figure>> {
    let fleet = options.fleet(Listings);
    // As JSON, because there a sensor's name doesn't depend on its location.
    in_batches(0..fleet.readings().len(), options.connections(Listings), options, |_, batch| {
        target.post(json::PATH, &[], &json::encode(fleet.slice(batch), locate)?)
    })?;
    let sent = Sent::new(&fleet, options.sensors(Listings), locate);
    let subjects: Vec<_> = fleet.readings().take(1 + options.runs(Listings)).collect();
    let ask = |target: &dyn Target, stage| {
        after_warm_up(&subjects, |subject| listings(target, &sent, subject, &format!("{layout}, {stage}")))
    };

    let mut figures = ask(target, "before a flush")?;
    // weir flushes by itself too, so this says how much of the buffer those queries met.
    let unflushed = target.http()?.metric("weir_buffer_buckets")?;
    figures.push(Figure::new(format!("{layout}: buckets still unflushed by then"), unflushed, 0));
    target.flush()?;
    target.restart()?;
    figures.extend(ask(target, "after a restart")?);
    verify(target, &fleet, 0..fleet.readings().len())?;
    Ok(figures)
}

fn listings(target: &dyn Target, sent: &Sent, subject: Reading, stage: &str) -> Result<Vec<Figure>> {
    let (page, one) =
        (format!("/v1/sensors?limit={PAGE}"), format!("/v1/latest?sensor={}", subject.sensor()));
    let newest = || sent.newest.values();
    let queries: [(&str, &str, Vec<Row>); 5] = [
        (&page, &page, newest().take(PAGE).map(|reading| sent.sensor(reading)).collect()),
        ("/v1/sensors", "/v1/sensors", newest().map(|reading| sent.sensor(reading)).collect()),
        ("/v1/locations", "/v1/locations", sent.locations()),
        ("/v1/latest?sensor=…", &one, sent.latest(&sent.newest[subject.sensor()]).collect()),
        ("/v1/latest", "/v1/latest", newest().flat_map(|reading| sent.latest(reading)).collect()),
    ];
    let figure = |(name, path, expected): (&str, &str, Vec<Row>)| {
        let timed = Timed::get(target.http()?, path)?;
        verify_rows(&timed.answer.json()?, expected).with_context(|| format!("{stage}: {path}"))?;
        Ok(Figure::new(format!("{stage}: `{name}`, ms"), timed.ms(), 1))
    };
    queries.into_iter().map(figure).collect()
}

/// What can be foreseen of a row of any listing.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Row<'a> {
    sensor: Option<&'a str>,
    location: &'a str,
    time_ms: i64,
    sensors: Option<u64>,
    /// A field, and the bits of its value.
    value: Option<(&'a str, u64)>,
}

impl<'a> Row<'a> {
    fn parse(row: &'a Value) -> Result<Self> {
        let value = |field| number(&row["value"]).map(|value| (field, value.to_bits()));
        Ok(Self {
            sensor: row["sensor"].as_str(),
            location: text(&row["location"])?,
            time_ms: rfc3339_ms(row.get("time").unwrap_or(&row["last_time"]))?,
            sensors: row["sensors"].as_u64(),
            value: row["field"].as_str().map(value).transpose()?,
        })
    }
}

fn verify_rows(answer: &Value, expected: Vec<Row>) -> Result<()> {
    let rows = list(&answer["rows"])?;
    let found = rows.iter().map(Row::parse).collect::<Result<BTreeSet<_>>>()?;
    if let Some(missing) = expected.iter().find(|row| !found.contains(row)) {
        bail!("the answer lacks {missing:?}");
    }
    ensure!(rows.len() == expected.len(), "{} rows, not {}", rows.len(), expected.len());
    Ok(())
}

/// The right answers, worked out from the fleet.
struct Sent<'a> {
    /// By sensor.
    newest: BTreeMap<&'a str, Reading<'a>>,
    locate: Locate,
}

impl<'a> Sent<'a> {
    fn new(fleet: &'a Fleet, sensors: usize, locate: Locate) -> Self {
        let last_minute = (0..fleet.readings().len()).rev().take(sensors).map(|index| fleet.reading(index));
        Self { newest: last_minute.map(|reading| (reading.sensor(), reading)).collect(), locate }
    }

    fn sensor(&self, newest: &Reading<'a>) -> Row<'a> {
        let (sensor, location) = (Some(newest.sensor()), (self.locate)(newest));
        Row { sensor, location, time_ms: newest.time_ms(), ..Row::default() }
    }

    fn latest(&self, newest: &Reading<'a>) -> impl Iterator<Item = Row<'a>> {
        newest
            .values()
            .map(|(field, value)| Row { value: Some((field, value.to_bits())), ..self.sensor(newest) })
    }

    fn locations(&self) -> Vec<Row<'a>> {
        let mut rows = BTreeMap::new();
        for newest in self.newest.values() {
            let location = (self.locate)(newest);
            let row = rows.entry(location).or_insert(Row { location, ..Row::default() });
            *row.sensors.get_or_insert(0) += 1;
            row.time_ms = row.time_ms.max(newest.time_ms());
        }
        rows.into_values().collect()
    }
}
