//! A real weir on a real `mongod`, for every integration test.
#![allow(dead_code, reason = "each test crate uses a part of this")]

use anyhow::Result;
use serde_json::Value;
use weir_load_tests::mongodb::bson::{Document, doc};
use weir_load_tests::mongodb::sync::{Collection, Database};
use weir_load_tests::{Mongod, Response, Weir, WeirBuilder};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_weir");

pub struct Site {
    pub weir: Weir,
    pub database: Database,
    pub mongod: Mongod,
}

impl Site {
    pub fn start() -> Result<Self> {
        Self::start_with(|defaults| defaults)
    }

    pub fn start_with(change: impl FnOnce(WeirBuilder) -> WeirBuilder) -> Result<Self> {
        let mongod = Mongod::start()?;
        let weir = change(Weir::builder(PROGRAM).mongodb_uri(mongod.uri())).start()?;
        Ok(Self { weir, database: mongod.client()?.database("weir"), mongod })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.weir.http().address())
    }

    pub fn get(&self, path: &str) -> Result<Response> {
        self.weir.http().get(path)
    }

    pub fn post(&self, path: &str, body: impl AsRef<[u8]>) -> Result<Response> {
        self.weir.http().post(path, body)
    }

    /// Sends JSON readings, all of which must be accepted.
    pub fn send(&self, readings: impl ToString) -> Result<()> {
        let response = self.post("/v1/readings", readings.to_string())?;
        anyhow::ensure!(response.status == 200, "HTTP {}: {}", response.status, response.text());
        Ok(())
    }

    pub fn flush(&self) -> Result<()> {
        self.post("/v1/flush", "")?.success().map(drop)
    }

    pub fn rows(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(path)?.success()?.json()?["rows"].take())?)
    }

    pub fn buckets(&self) -> Collection<Document> {
        self.database.collection("buckets")
    }

    /// Every document, by id.
    pub fn documents(&self) -> Result<Vec<Document>> {
        Ok(self.buckets().find(doc! {}).sort(doc! { "_id": 1 }).run()?.collect::<Result<_, _>>()?)
    }

    pub fn metric(&self, series: &str) -> Result<f64> {
        self.weir.http().metric(series)
    }
}
