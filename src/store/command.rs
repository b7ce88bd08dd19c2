//! Many compare-and-swap writes in one MongoDB command.

use mongodb::bson::{Timestamp, rawdoc};
use serde::Deserialize;

use super::bson::{Open, Writer};
use super::document::{self, Envelope};
use super::{Store, StoreError};
use crate::bucket::{Bucket, Key};
use crate::reading::time;

/// With one more document of any size that weir writes, still far below MongoDB's 16 MiB.
const FULL_BYTES: usize = 4 << 20;
/// The reply lists each failure, and it too has to fit.
const FULL_WRITES: usize = 10_000;
const DUPLICATE_KEY: i32 = 11000;
/// `mongos` reports a shard's failure as an error of each document that it sent there. These are the codes in
/// MongoDB's `error_codes.yml` for networks, time limits, elections, shutdowns, stale routing, overload and
/// interruptions, none of which is the document's fault.
const TRANSIENT_CODES: [i32; 42] = [
    6, 7, 24, 50, 63, 64, 82, 83, 89, 90, 91, 133, 134, 150, 189, 202, 249, 262, 358, 365, 384, 402, 406,
    407, 412, 433, 449, 450, 453, 462, 9001, 10107, 11600, 11601, 11602, 13388, 13435, 13436, 46841, 50915,
    91331, 10045600,
];

/// What became of one write.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Stored,
    /// Another write got there first.
    Conflict(String),
    /// MongoDB refused the document, or what it holds can't be merged with.
    Refused(String),
    /// The hour's last possible document is full, so a retry can't succeed.
    Overflow(String),
}

impl Outcome {
    /// Why it isn't stored.
    pub fn get_rejection(&self) -> Option<&str> {
        match self {
            Self::Stored => None,
            Self::Conflict(cause) | Self::Refused(cause) | Self::Overflow(cause) => Some(cause),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Insert,
    /// An upsert on `{_id, rev}`, so that a lost race is that document's own duplicate-key error.
    Replace,
}

pub struct Command<'a> {
    store: &'a Store,
    verb: Verb,
    open: Option<(Writer, Open)>,
    /// For each write, the caller's index for its outcome.
    indexes: Vec<usize>,
    now_ms: i64,
}

impl<'a> Command<'a> {
    pub fn new(store: &'a Store, verb: Verb) -> Self {
        Self { store, verb, open: None, indexes: Vec::new(), now_ms: time::now_ms() }
    }

    pub fn is_full(&self) -> bool {
        self.indexes.len() >= FULL_WRITES
            || self.open.as_ref().is_some_and(|(out, _)| out.bytes() >= FULL_BYTES)
    }

    pub fn push(&mut self, index: usize, id: &str, key: &Key, envelope: &Envelope, bucket: &Bucket) {
        let (verb, style) = (self.verb, (self.store.samples, self.now_ms));
        let (out, _) = self.open.get_or_insert_with(|| {
            let (name, list) = match verb {
                Verb::Insert => ("insert", "documents"),
                Verb::Replace => ("update", "updates"),
            };
            let mut out = Writer::with_capacity(64 << 10);
            out.string(name, &self.store.collection);
            // A raw command gets nothing from the client's settings.
            let concern = rawdoc! { "w": "majority", "j": true, "wtimeout": self.store.write_timeout_ms() };
            out.extend(&rawdoc! { "ordered": false, "writeConcern": concern });
            let list = out.open_array(list);
            (out, list)
        });
        let encode = |out: &mut Writer| document::encode(out, id, key, envelope, bucket, style);
        out.document(self.indexes.len(), |out| match verb {
            Verb::Insert => encode(out),
            Verb::Replace => {
                out.document("q", |out| {
                    out.string("_id", id);
                    out.integer("rev", envelope.rev);
                });
                out.document("u", encode);
                out.boolean("upsert", true);
                // Spares MongoDB most of the planning, which it does for each write.
                out.document("hint", |out| out.integer("_id", 1));
            }
        });
        self.indexes.push(index);
    }

    /// Sends what was pushed and starts afresh. After an error, any of the writes may land, even later.
    pub async fn send(&mut self, outcomes: &mut [Outcome]) -> Result<(), StoreError> {
        let Some((mut out, list)) = self.open.take() else { return Ok(()) };
        let indexes = std::mem::take(&mut self.indexes);
        out.close(list);
        let database = self.store.database().await?;
        let reply = async move { database.run_raw_command(out.finish()).as_raw().await };
        let reply = self.store.timed(reply).await?;
        let reply: Reply = mongodb::bson::deserialize_from_slice(reply.as_bytes())
            .map_err(|error| StoreError::Unconfirmed(error.to_string()))?;
        if let Some(error) = reply.write_concern_error {
            return Err(StoreError::Unconfirmed(error.errmsg));
        }
        self.store.note_confirmed(reply.operation_time);
        let (written, failed) = (reply.n, reply.write_errors.len());
        if written + failed != indexes.len() {
            let message = format!("{written} of {} writes were counted", indexes.len());
            return Err(StoreError::Unconfirmed(message));
        }
        let verb = if self.verb == Verb::Insert { "insert" } else { "replace" };
        metrics::counter!("weir_mongodb_writes_total", "kind" => verb).increment(written as u64);
        for &index in &indexes {
            outcomes[index] = Outcome::Stored;
        }
        for error in reply.write_errors {
            let Some(&index) = indexes.get(error.index) else {
                return Err(StoreError::Unconfirmed(error.errmsg));
            };
            outcomes[index] = match error.code {
                DUPLICATE_KEY => Outcome::Conflict(error.errmsg),
                code if TRANSIENT_CODES.contains(&code) => return Err(StoreError::Unconfirmed(error.errmsg)),
                code => Outcome::Refused(format!("{} (code {code})", error.errmsg)),
            };
        }
        Ok(())
    }
}

/// The driver returns `Ok` whatever this holds.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    n: usize,
    #[serde(default)]
    write_errors: Vec<ReplyError>,
    write_concern_error: Option<ReplyError>,
    operation_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReplyError {
    index: usize,
    code: i32,
    errmsg: String,
}
