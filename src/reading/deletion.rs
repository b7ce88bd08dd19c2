//! A request to remove values. In the log it is `0x02` and then this as JSON.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::Malformed;

const KIND_DELETION: u8 = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deletion {
    /// Finds whoever waits for the outcome.
    pub id: u64,
    pub sensor: SmolStr,
    pub times_ms: Range<i64>,
    /// Empty means all.
    pub fields: Vec<SmolStr>,
}

impl Deletion {
    pub fn to_record(&self) -> Vec<u8> {
        let mut record = vec![KIND_DELETION];
        serde_json::to_writer(&mut record, self).expect("writing to memory");
        record
    }

    /// `None` for a record of another kind.
    pub fn from_record(record: &[u8]) -> Result<Option<Self>, Malformed> {
        let json = record.strip_prefix(&[KIND_DELETION]);
        json.map(|json| serde_json::from_slice(json).map_err(|_| Malformed)).transpose()
    }
}
