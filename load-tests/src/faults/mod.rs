//! Faults staged on a real weir and `mongod`. The tests run them small, and `weir-faults` at full size.

pub mod kills;
pub mod memory;
mod proxy;
mod samples;

use anyhow::Result;
use mongodb::bson::Document;
use mongodb::sync::{Collection, Database};

use crate::ledger::{Ledger, Report, Shape};
use crate::{Http, Mongod, Weir, WeirBuilder};
pub use proxy::{HeldWrite, Proxy, Trap};
pub use samples::{Samples, Starts};

/// A weir, the proxy through which it reaches its `mongod`, and a ledger of what it is sent.
pub struct Rig {
    pub weir: Weir,
    /// Outlasts restarts of weir.
    pub http: Http,
    pub starts: Starts,
    pub proxy: Proxy,
    pub database: Database,
    pub mongod: Mongod,
    pub ledger: Ledger,
}

impl Rig {
    pub fn start(weir: WeirBuilder, shape: Shape, samples: Samples) -> Result<Self> {
        let mongod = Mongod::start()?;
        let proxy = Proxy::start(mongod.address())?;
        let mut starts = Starts::new(samples);
        let weir = starts.next(weir).mongodb_uri(proxy.uri()).start()?;
        let (http, database) = (weir.http().clone(), mongod.client()?.database("weir"));
        Ok(Self { weir, http, starts, proxy, database, mongod, ledger: Ledger::new(shape) })
    }

    /// Kills weir if it is running, and starts it again.
    pub fn restart(&mut self) -> Result<()> {
        self.starts.restart(&mut self.weir)
    }

    pub fn buckets(&self) -> Collection<Document> {
        self.database.collection("buckets")
    }

    /// Has each sender make `requests` requests, all of which must be acknowledged.
    pub fn send(&mut self, requests: usize) -> Result<()> {
        self.ledger.send_acknowledged(&[&self.http], requests)
    }

    /// Flushes, and fails unless MongoDB then agrees with the ledger.
    pub fn verify(&self) -> Result<Report> {
        self.ledger.verify(&[&self.http], &self.buckets())
    }
}
