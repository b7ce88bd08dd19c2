//! Senders that keep their own record of what was sent and acknowledged, and an audit against it.
//!
//! Senders share sensors and hours but never an instant, and each waits for an answer before it
//! sends again, to any of the weirs. So every reading has one order of versions. A store must
//! hold the last acknowledged version, or a later one whose request failed or went unanswered.

mod audit;
mod document;
mod packed;
mod sender;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mongodb::bson::{Document, doc};
use mongodb::sync::Collection;

use crate::wait::PATIENCE;
use crate::{Http, eventually};
use audit::Audit;
pub use audit::{Finding, Report};
use sender::Sender;
pub use sender::{Shape, Tally};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(10);

pub struct Ledger {
    shape: Shape,
    senders: Vec<Sender>,
}

/// The load that [`Ledger::load_during`] keeps up.
#[derive(Default)]
pub struct Load {
    acknowledged: AtomicU64,
    failed: AtomicU64,
    is_over: AtomicBool,
}

impl Load {
    /// Waits until this many more requests have been acknowledged.
    pub fn await_acknowledged(&self, requests: u64) -> Result<()> {
        await_more(&self.acknowledged, requests, "been acknowledged")
    }

    /// Waits until this many more requests have been refused or left unanswered.
    pub fn await_failed(&self, requests: u64) -> Result<()> {
        await_more(&self.failed, requests, "failed")
    }
}

fn await_more(counter: &AtomicU64, more: u64, what: &str) -> Result<()> {
    let target = counter.load(Ordering::Relaxed) + more;
    eventually(&format!("{more} more requests have {what}"), || Ok(counter.load(Ordering::Relaxed) >= target))
}

impl Ledger {
    pub fn new(shape: Shape) -> Self {
        Self { shape, senders: (0..shape.senders).map(|number| Sender::new(shape, number)).collect() }
    }

    /// Has each sender make `requests` requests, and returns how they went.
    pub fn send(&mut self, weirs: &[&Http], requests: usize) -> Tally {
        let before = self.tally();
        self.in_parallel(|sender| (0..requests).for_each(|_| _ = sender.send(weirs)), || ());
        self.tally().since(before)
    }

    /// As [`send`](Self::send), but fails unless every request is acknowledged.
    pub fn send_acknowledged(&mut self, weirs: &[&Http], requests: usize) -> Result<()> {
        let tally = self.send(weirs, requests);
        ensure!(tally.refused + tally.unanswered == 0, "not all were acknowledged: {tally:?}");
        Ok(())
    }

    /// Keeps every sender busy while `faults` runs. A clone of a weir's client outlasts its restarts.
    pub fn load_during<T>(&mut self, weirs: &[&Http], faults: impl FnOnce(&Load) -> T) -> T {
        let (load, pause) = (Load::default(), self.shape.pause);
        let keep_sending = |sender: &mut Sender| {
            while !load.is_over.load(Ordering::Relaxed) {
                let is_acknowledged = sender.send(weirs);
                let counter = if is_acknowledged { &load.acknowledged } else { &load.failed };
                counter.fetch_add(1, Ordering::Relaxed);
                thread::sleep(if is_acknowledged { pause } else { PAUSE_AFTER_FAILURE });
            }
        };
        self.in_parallel(keep_sending, || {
            // Also on a panic, which would otherwise wait for the senders for ever.
            let _stop = scopeguard::guard((), |()| load.is_over.store(true, Ordering::Relaxed));
            faults(&load)
        })
    }

    fn in_parallel<T>(&mut self, work: impl Fn(&mut Sender) + Sync, meanwhile: impl FnOnce() -> T) -> T {
        thread::scope(|scope| {
            for sender in &mut self.senders {
                scope.spawn(|| work(sender));
            }
            meanwhile()
        })
    }

    /// Call this after a flush of every weir. Senders may then delete what was acknowledged.
    pub fn mark_flushed(&mut self) {
        self.senders.iter_mut().for_each(Sender::mark_flushed);
    }

    pub fn tally(&self) -> Tally {
        self.senders.iter().map(|sender| sender.tally).fold(Tally::default(), Tally::plus)
    }

    /// Compares every document of `buckets` with the ledger. Flush first.
    pub fn audit(&self, buckets: &Collection<Document>) -> Result<Report> {
        let mut audit = Audit::new(self);
        for stored in buckets.find(doc! {}).run()? {
            document::read(&stored?, &mut audit);
        }
        Ok(audit.finish())
    }

    /// Compares the answer of `GET /v1/readings` with the ledger. Fails if the query does.
    pub fn audit_query(&self, weir: &Http) -> Result<Report> {
        let mut audit = Audit::new(self);
        let answer = weir.get("/v1/readings?from=2020-01-01T00:00:00Z&format=ndjson")?.success()?;
        for line in answer.text().lines() {
            audit.row(&serde_json::from_str(line)?)?;
        }
        Ok(audit.finish())
    }

    /// Flushes `weirs`, and fails unless `buckets` then agrees with the ledger.
    pub fn verify(&self, weirs: &[&Http], buckets: &Collection<Document>) -> Result<Report> {
        weirs.iter().try_for_each(|weir| flush(weir))?;
        self.audit(buckets)?.clean()
    }
}

/// Asks for a flush until one succeeds, as it may not while MongoDB is coming back.
pub fn flush(weir: &Http) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match weir.post("/v1/flush", "").and_then(crate::Response::success) {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(100)),
            outcome => return outcome.map(drop),
        }
    }
}
