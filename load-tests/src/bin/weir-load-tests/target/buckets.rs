//! weir's collection, read straight from MongoDB.

use std::collections::HashMap;

use anyhow::Result;
use mongodb::bson::{Bson, DateTime, Document, doc};
use mongodb::sync::{Collection, Database};
use weir_load_tests::{MEASUREMENT, Mongod, Reading, Total};

use super::mongo;

/// In bytes.
pub struct Sizes {
    pub data: f64,
    pub data_on_disk: f64,
    pub indexes_on_disk: f64,
}

pub struct Buckets {
    pub database: Database,
    collection: Collection<Document>,
    pub mongod: Mongod,
}

impl Buckets {
    pub fn new(mongod: Mongod) -> Result<Self> {
        let database = mongod.client()?.database("weir");
        let collection = database.collection("buckets");
        Ok(Self { database, collection, mongod })
    }

    /// What weir calls the sensor of this reading's line.
    pub fn sensor_name(reading: &Reading) -> String {
        format!("location={},sensor={}", reading.location(), reading.sensor())
    }

    pub fn version(&self) -> Result<String> {
        mongo::version(&self.database)
    }

    pub fn total(&self, field: &str) -> Result<Total> {
        // Only line protocol puts a measurement before the name.
        let stat = |name| doc! { "$ifNull": [format!("$stats.{MEASUREMENT}:{field}.{name}"), format!("$stats.{field}.{name}")] };
        mongo::total(&self.collection, doc! {}, stat("count"), stat("sum"))
    }

    pub fn count(&self) -> Result<u64> {
        Ok(self.collection.estimated_document_count().run()?)
    }

    pub fn are_packed(&self) -> Result<bool> {
        let bucket = self.collection.find_one(doc! {}).run()?;
        Ok(bucket.is_none_or(|bucket| matches!(bucket.get("offset_ms"), Some(Bson::Binary(_)))))
    }

    /// Of the whole database. Those on disk are as of the latest checkpoint.
    pub fn sizes(&self) -> Result<Sizes> {
        let stats = self.database.run_command(doc! { "dbStats": 1 }).run()?;
        let bytes = |key| mongo::number(&stats, key);
        Ok(Sizes {
            data: bytes("dataSize")?,
            data_on_disk: bytes("storageSize")?,
            indexes_on_disk: bytes("indexSize")?,
        })
    }

    /// Documents that `mongod` has been asked to insert or update, whether or not it could.
    pub fn writes(&self) -> Result<f64> {
        let status = self.database.run_command(doc! { "serverStatus": 1 }).run()?;
        let counters = status.get_document("opcounters")?;
        Ok(mongo::number(counters, "insert")? + mongo::number(counters, "update")?)
    }

    /// The number of buckets for hours from `start_ms` on, and the sum of their `rev`.
    pub fn revisions_from(&self, start_ms: i64) -> Result<Total> {
        let filter = doc! { "hour": { "$gte": DateTime::from_millis(start_ms) } };
        mongo::total(&self.collection, filter, 1, "$rev")
    }

    pub fn readings_by_sensor(&self) -> Result<HashMap<String, usize>> {
        let group = doc! { "$group": { "_id": "$sensor", "count": { "$sum": "$count" } } };
        let mut counts = HashMap::new();
        for row in self.collection.aggregate([group]).run()? {
            let row = row?;
            counts.insert(row.get_str("_id")?.to_owned(), mongo::number(&row, "count")? as usize);
        }
        Ok(counts)
    }
}
