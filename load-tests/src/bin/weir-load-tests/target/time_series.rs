//! A native MongoDB time-series collection, written to directly.

use std::time::Duration;

use anyhow::{Result, bail};
use mongodb::bson::raw::{CStr, RawArrayBuf, RawDocumentBuf};
use mongodb::bson::{DateTime, Document, doc, rawdoc};
use mongodb::sync::Database;
use weir_load_tests::{Fleet, Http, MEASUREMENT, Mongod, Process, Reading, Total};

use super::answer::{Rollup, Scope, Timed, columns, mean_as_avg};
use super::{Target, mongo};
use crate::workload::Workload;

pub struct TimeSeries {
    database: Database,
    mongod: Mongod,
    time_limit: Duration,
}

impl TimeSeries {
    pub fn start(time_limit: Duration) -> Result<Self> {
        let mongod = Mongod::start()?;
        let database = mongod.client()?.database("native");
        let layout = doc! { "timeField": "time", "metaField": "meta", "granularity": "minutes" };
        database.run_command(doc! { "create": MEASUREMENT, "timeseries": layout }).run()?;
        Ok(Self { database, mongod, time_limit })
    }
}

impl Target for TimeSeries {
    fn describe(&self, workload: Workload) -> Result<String> {
        if workload == Workload::Queries {
            return Ok(format!(
                "MongoDB {} time-series collection, indexed by sensor and time and by location and time: \
                 `$match` and `$group`, unsorted, as BSON.",
                mongo::version(&self.database)?
            ));
        }
        Ok(format!(
            "MongoDB {} time-series collection, sent ready-made BSON in unordered inserts. \
             Acknowledged and stored are one: `j: true`. Sending stops after {:?}, so its figures \
             cover only the readings verified, the earliest of the load.",
            mongo::version(&self.database)?,
            self.time_limit
        ))
    }

    fn process(&self) -> &Process {
        self.mongod.process()
    }

    fn http(&self) -> Result<&Http> {
        bail!("MongoDB doesn't speak HTTP")
    }

    fn encode(&self, readings: &mut dyn Iterator<Item = Reading<'_>>) -> Result<Vec<u8>> {
        let mut documents = RawArrayBuf::new();
        for reading in readings {
            let mut meta = RawDocumentBuf::new();
            for (key, value) in reading.tags() {
                meta.append(<&CStr>::try_from(key)?, value);
            }
            let mut document = rawdoc! {
                "time": DateTime::from_millis(reading.time_ms()),
                "meta": meta,
            };
            for (field, value) in reading.values() {
                document.append(<&CStr>::try_from(field)?, value);
            }
            documents.push(document);
        }
        let insert = rawdoc! {
            "insert": MEASUREMENT,
            "documents": documents,
            "ordered": false,
            "writeConcern": { "w": "majority", "j": true },
        };
        Ok(insert.into_bytes())
    }

    fn write(&self, request: &[u8]) -> Result<()> {
        mongo::write(&self.database, request)
    }

    fn total(&self, _: &Fleet, field: &str) -> Result<Total> {
        let collection = self.database.collection(MEASUREMENT);
        mongo::total(&collection, doc! { field: { "$exists": true } }, 1, format!("${field}"))
    }

    fn time_limit(&self) -> Option<Duration> {
        Some(self.time_limit)
    }

    fn prepare_for_queries(&self) -> Result<()> {
        let indexes = ["sensor", "location"]
            .map(|tag| doc! { "name": tag, "key": { format!("meta.{tag}"): 1, "time": 1 } });
        self.database
            .run_command(doc! { "createIndexes": MEASUREMENT, "indexes": indexes.to_vec() })
            .run()?;
        mongo::checkpoint(&self.mongod)
    }

    fn hourly(&self, fleet: &Fleet, scope: Scope) -> Result<Timed<Rollup>> {
        let (tag, name) = scope.tag();
        let [from, to] = [fleet.start_ms(), fleet.end_ms()].map(DateTime::from_millis);
        let filter = doc! { format!("meta.{tag}"): name, "time": { "$gte": from, "$lt": to } };
        // Every reading has every field, so one count serves them all.
        let key = |field, statistic| match statistic {
            "count" => "count".to_owned(),
            _ => format!("{field}_{statistic}"),
        };
        let hour = doc! { "$dateTrunc": { "date": "$time", "unit": "hour" } };
        let mut group = doc! { "_id": { "sensor": "$meta.sensor", "hour": hour }, "count": { "$sum": 1 } };
        for (field, statistic) in columns(fleet.fields()).filter(|&(_, statistic)| statistic != "count") {
            group.insert(
                key(field, statistic),
                doc! { format!("${}", mean_as_avg(statistic)): format!("${field}") },
            );
        }
        let pipeline = [doc! { "$match": filter }, doc! { "$group": group }];
        let collection = self.database.collection::<Document>(MEASUREMENT);
        let timed = Timed::of(|| {
            let mut cursor = collection.aggregate(pipeline).batch_size(i32::MAX as u32).run()?;
            let mut rows = Vec::new();
            while cursor.advance()? {
                rows.push(cursor.current().to_owned());
            }
            Ok(rows)
        })?;
        timed.decode(|rows| {
            let mut rollup = Rollup::default();
            for row in rows {
                let row = Document::try_from(row)?;
                let id = row.get_document("_id")?;
                let (sensor, time_ms) = (id.get_str("sensor")?, id.get_datetime("hour")?.timestamp_millis());
                for (field, statistic) in columns(fleet.fields()) {
                    rollup.set(
                        sensor,
                        field,
                        time_ms,
                        statistic,
                        mongo::number(&row, &key(field, statistic))?,
                    )?;
                }
            }
            Ok(rollup)
        })
    }
}
