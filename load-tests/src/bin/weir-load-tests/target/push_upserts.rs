//! The usual way to keep buckets without weir: an upsert with `$push` for each reading.

use anyhow::Result;
use mongodb::bson::{DateTime, Document, doc};
use weir_load_tests::{Fleet, HOUR_MS, Http, MEASUREMENT, Process, Reading, Total};

use super::weir::WeirAndMongod;
use super::{Buckets, Target, mongo};
use crate::workload::Workload;

/// Its weir is there to make the buckets: [`Target::write`] goes straight to MongoDB.
pub struct PushUpserts(pub WeirAndMongod);

impl Target for PushUpserts {
    fn describe(&self, _: Workload) -> Result<String> {
        Ok("`$push` upserts go to buckets that weir made as arrays, in ready-made unordered `update` commands \
            with `w: majority, j: true`. They keep count, sum, min and max, but neither the mean nor time \
            order, and would store a resent reading twice."
            .to_owned())
    }

    fn process(&self) -> &Process {
        self.0.process()
    }

    fn http(&self) -> Result<&Http> {
        self.0.http()
    }

    fn encode(&self, readings: &mut dyn Iterator<Item = Reading<'_>>) -> Result<Vec<u8>> {
        let updates = readings.map(upsert).collect::<Result<Vec<_>>>()?;
        let concern = doc! { "w": "majority", "j": true };
        Ok(doc! { "update": "buckets", "updates": updates, "ordered": false, "writeConcern": concern }
            .to_vec()?)
    }

    fn write(&self, request: &[u8]) -> Result<()> {
        mongo::write(&self.0.buckets.database, request)
    }

    fn flush(&self) -> Result<()> {
        self.0.flush()
    }

    fn total(&self, fleet: &Fleet, field: &str) -> Result<Total> {
        self.0.total(fleet, field)
    }

    fn prepare_for_queries(&self) -> Result<()> {
        self.0.prepare_for_queries()
    }

    fn buckets(&self) -> Option<&Buckets> {
        self.0.buckets()
    }
}

fn upsert(reading: Reading) -> Result<Document> {
    let time = DateTime::from_millis(reading.time_ms()).try_to_rfc3339_string()?;
    let id = format!("{}@{}", Buckets::sensor_name(&reading), &time[.."2027-01-02T13".len()]);
    let mut push = doc! { "offset_ms": (reading.time_ms() % HOUR_MS) as i32 };
    let (mut add, mut min, mut max) = (doc! { "count": 1 }, doc! {}, doc! {});
    for (field, value) in reading.values() {
        let stat = |name| format!("stats.{MEASUREMENT}:{field}.{name}");
        push.insert(format!("values.{MEASUREMENT}:{field}"), value);
        add.insert(stat("count"), 1);
        add.insert(stat("sum"), value);
        min.insert(stat("min"), value);
        max.insert(stat("max"), value);
    }
    Ok(
        doc! { "q": { "_id": id }, "u": { "$push": push, "$inc": add, "$min": min, "$max": max }, "upsert": true },
    )
}
