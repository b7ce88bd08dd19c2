//! Random writes, deletions, flushes, refusals, restarts and kills, with every query checked against a map.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Result, ensure};
use itertools::Itertools;
use jiff::Timestamp;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};
use weir_load_tests::HOUR_MS;
use weir_load_tests::mongodb::bson::doc;

use crate::support::Site;

const START_MS: i64 = 1_704_067_200_000;
/// Few, so that writes often meet, and on both sides of each hour's edge.
const OFFSETS_MS: [i64; 6] = [0, 1, HOUR_MS - 1, HOUR_MS, HOUR_MS + 60_000, 2 * HOUR_MS];
/// Their ids sort in another order than their names.
const SENSORS: [&str; 3] = ["s-1", "s-1@x", "s-10"];
const FIELDS: [&str; 2] = ["a", "b.c"];
const SAMPLES: [&str; 2] = ["arrays", "packed"];
const ALL_OFFSETS_MS: Range<i64> = 0..3 * HOUR_MS;

#[derive(Clone, Debug)]
struct Write {
    sensor: &'static str,
    offset_ms: i64,
    location: Option<&'static str>,
    field: &'static str,
    value: Value,
}

#[derive(Clone, Debug)]
enum Step {
    Write(Vec<Write>),
    Query(Option<&'static str>, Range<i64>),
    /// A sensor's values of one field, or of all.
    Delete(&'static str, Option<&'static str>, Range<i64>),
    Flush,
    /// MongoDB refuses this sensor's buckets from now on, and no other's.
    Refuse(Option<&'static str>),
    /// With this `store.samples`.
    Restart(&'static str),
    Kill(&'static str),
}

fn step() -> impl Strategy<Value = Step> {
    use proptest::option::of;
    use proptest::sample::select;
    let (sensor, offset) = (|| select(&SENSORS[..]), || select(&OFFSETS_MS[..]));
    let value = select(vec![json!(0.5), json!(1.5), json!(-2.5), json!("dry")]);
    let write = (sensor(), offset(), of(select(&["up", "down"][..])), select(&FIELDS[..]), value).prop_map(
        |(sensor, offset_ms, location, field, value)| Write { sensor, offset_ms, location, field, value },
    );
    let offsets = || (offset(), offset()).prop_map(|(a, b)| a.min(b)..a.max(b) + 1);
    prop_oneof![
        6 => vec(write, 1..6).prop_map(Step::Write),
        4 => (of(sensor()), offsets()).prop_map(|(sensor, offsets)| Step::Query(sensor, offsets)),
        3 => (sensor(), of(select(&FIELDS[..])), offsets()).prop_map(|(s, f, offsets)| Step::Delete(s, f, offsets)),
        2 => Just(Step::Flush),
        2 => of(sensor()).prop_map(Step::Refuse),
        1 => select(&SAMPLES[..]).prop_map(Step::Restart),
        2 => select(&SAMPLES[..]).prop_map(Step::Kill),
    ]
}

#[derive(Default)]
struct Model {
    values: BTreeMap<(&'static str, i64, &'static str), Value>,
    /// By sensor and hour, with the offset of the reading that named it, unless that is deleted.
    locations: BTreeMap<(&'static str, i64), (Option<i64>, &'static str)>,
    /// The sensors that may have buckets set aside.
    refused: BTreeSet<&'static str>,
    /// A deletion may have emptied just the set-aside part of an hour, or the stored, with its location.
    unlocated: BTreeSet<&'static str>,
}

impl Model {
    /// Returns the reading to send.
    fn write(&mut self, Write { sensor, offset_ms, location, field, value }: Write) -> Value {
        self.values.insert((sensor, offset_ms, field), value.clone());
        let mut reading =
            json!({ "sensor": sensor, "time": START_MS + offset_ms, "values": { field: value } });
        if let Some(location) = location {
            let known = self.locations.entry((sensor, offset_ms / HOUR_MS)).or_default();
            if known.0 <= Some(offset_ms) {
                *known = (Some(offset_ms), location);
            }
            reading["location"] = location.into();
        }
        reading
    }

    /// Returns how many values go. An hour keeps its location for as long as it has a value.
    fn delete(&mut self, sensor: &'static str, field: Option<&str>, offsets: &Range<i64>) -> usize {
        let before = self.values.len();
        self.values.retain(|&(name, offset_ms, of), _| {
            name != sensor || !offsets.contains(&offset_ms) || field.is_some_and(|field| field != of)
        });
        let hours: BTreeSet<_> = self.values.keys().map(|key| (key.0, key.1 / HOUR_MS)).collect();
        self.locations.retain(|hour, _| hours.contains(hour));
        for (&(sensor, _), (named_at, _)) in &mut self.locations {
            named_at
                .take_if(|offset_ms| !self.values.keys().any(|key| (key.0, key.1) == (sensor, *offset_ms)));
        }
        self.unlocated.extend(self.refused.get(sensor));
        before - self.values.len()
    }

    fn cells(
        &self,
        wanted: Option<&str>,
        offsets: &Range<i64>,
    ) -> Vec<(&'static str, i64, &'static str, &Value)> {
        let cells =
            self.values.iter().map(|(&(sensor, offset_ms, field), value)| (sensor, offset_ms, field, value));
        cells
            .filter(|cell| wanted.is_none_or(|wanted| wanted == cell.0) && offsets.contains(&cell.1))
            .collect()
    }

    fn location(&self, sensor: &'static str, offset_ms: i64) -> Option<&str> {
        let latest = self.locations.get(&(sensor, offset_ms / HOUR_MS));
        latest.map(|(_, name)| *name).filter(|_| !self.unlocated.contains(sensor))
    }
}

fn time(offset_ms: i64) -> Timestamp {
    Timestamp::from_millisecond(START_MS + offset_ms).expect("it is in 2024")
}

fn range(offsets: &Range<i64>) -> String {
    format!("from={}&to={}", time(offsets.start), time(offsets.end))
}

fn check(site: &Site, model: &Model, sensor: Option<&str>, offsets: &Range<i64>) -> Result<()> {
    let filter = sensor.map(|sensor| format!("&sensor={sensor}")).unwrap_or_default();
    let compare = |route: &str, columns: &[&str], expected: Vec<Value>| {
        let rows = site.rows(&format!("/v1/{route}{filter}"))?.into_iter().map(|row| {
            let is_unlocated = model.unlocated.contains(row["sensor"].as_str().unwrap_or_default());
            Value::from_iter(columns.iter().map(|&column| match &row[column] {
                _ if column == "location" && is_unlocated => Value::Null,
                Value::Number(number) => json!(number.as_f64()),
                Value::String(text) => {
                    text.parse::<Timestamp>().map_or(json!(text), |at| json!(at.to_string()))
                }
                other => other.clone(),
            }))
        });
        let (rows, expected) = (Value::from_iter(rows), json!(expected));
        ensure!(rows == expected, "{route}: weir has {rows}, and the model {expected}");
        Ok(())
    };

    let readings = model.cells(sensor, offsets).into_iter().map(|(sensor, offset_ms, field, value)| {
        json!([sensor, model.location(sensor, offset_ms), time(offset_ms).to_string(), field, value])
    });
    let columns = ["sensor", "location", "time", "field", "value"];
    compare(&format!("readings?{}", range(offsets)), &columns, readings.collect())?;

    // These routes read statistics and indexes in place of values.
    let all = model.cells(sensor, &ALL_OFFSETS_MS);
    let numbers = all.iter().filter_map(|cell| Some(((cell.0, cell.1 / HOUR_MS, cell.2), cell.3.as_f64()?)));
    let hours =
        BTreeMap::from_iter(numbers.into_group_map()).into_iter().map(|((sensor, hour, field), numbers)| {
            let (count, sum) = (numbers.len() as f64, numbers.iter().sum::<f64>());
            json!([sensor, time(hour * HOUR_MS).to_string(), field, count, sum, numbers.last()])
        });
    let columns = ["sensor", "time", "field", "count", "sum", "last"];
    compare(&format!("buckets?{}", range(&ALL_OFFSETS_MS)), &columns, hours.collect())?;
    let newest = BTreeMap::from_iter(all.iter().map(|cell| (cell.0, time(cell.1).to_string())));
    compare("sensors?", &["sensor", "last_time"], newest.into_iter().map(|row| json!(row)).collect())
}

fn delete(site: &Site, sensor: &str, field: Option<&str>, offsets: &Range<i64>) -> Result<Value> {
    let field = field.map(|field| format!("&field={field}")).unwrap_or_default();
    let path = format!("/v1/readings?sensor={sensor}&{}{field}", range(offsets));
    site.weir.http().request("DELETE", &path, &[], [])?.success()?.json()
}

fn restart(site: &mut Site, samples: &str) -> Result<()> {
    site.weir.restart_with(|weir| weir.env("WEIR_STORE_SAMPLES", samples))
}

fn refuse(site: &Site, sensor: Option<&str>) -> Result<()> {
    let command = doc! { "collMod": "buckets", "validator": { "sensor": { "$ne": sensor } } };
    Ok(site.database.run_command(command).run().map(drop)?)
}

fn run(site: &mut Site, steps: Vec<Step>) -> Result<()> {
    let settle = |site: &Site| refuse(site, None).and_then(|()| site.flush());
    settle(site)?;
    site.buckets().delete_many(doc! {}).run()?;
    restart(site, SAMPLES[0])?;
    let (mut model, mut refused) = (Model::default(), None);
    for step in steps {
        match step {
            Step::Write(writes) => {
                site.send(Value::from_iter(writes.into_iter().map(|it| model.write(it))))?
            }
            Step::Query(sensor, offsets) => check(site, &model, sensor, &offsets)?,
            Step::Flush => site.flush().or_else(|error| refused.map(drop).ok_or(error))?,
            Step::Delete(sensor, field, offsets) => {
                // The validator would refuse the deletion too. What it has set aside stays there.
                refuse(site, None)?;
                let answer = delete(site, sensor, field, &offsets)?;
                ensure!(answer["values"] == model.delete(sensor, field, &offsets), "{answer}");
                refuse(site, refused)?;
            }
            Step::Refuse(sensor) => {
                refuse(site, sensor)?;
                model.refused.extend(sensor);
                refused = sensor;
            }
            Step::Restart(samples) => {
                ensure!(
                    site.weir.terminate()?.success() || refused.is_some(),
                    "{}",
                    site.weir.process().tail()
                );
                restart(site, samples)?;
            }
            Step::Kill(samples) => restart(site, samples)?,
        }
    }
    // Once more with nothing but MongoDB to answer from.
    check(site, &model, None, &ALL_OFFSETS_MS)?;
    settle(site)?;
    check(site, &model, None, &ALL_OFFSETS_MS)
}

#[test]
fn queries_agree_with_a_model() -> Result<()> {
    let site = Site::start()?;
    weir_load_tests::eventually("the collection exists", || Ok(refuse(&site, None).is_ok()))?;
    let site = std::cell::RefCell::new(site);
    let config = Config {
        cases: 24,
        max_shrink_iters: 60,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&vec(step(), 10..40), |steps| {
        run(&mut site.borrow_mut(), steps).map_err(|error| TestCaseError::fail(format!("{error:#}")))
    });
    Ok(outcome?)
}
