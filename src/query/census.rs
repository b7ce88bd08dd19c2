//! How many sensors there are, and from how many nothing has arrived lately.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use parking_lot::Mutex;

use super::QueryError;
use super::selection::Selection;
use crate::ingest::Ingest;

/// Pairs of sensor and location. Each takes 8 bytes.
const MAX_SIGHTINGS: usize = 2_000_000;

pub struct Census {
    pub sensors: usize,
    pub silent: usize,
}

/// Counts the sensors last heard before `silent_before_ms` as silent.
pub async fn census(ingest: &Ingest, silent_before_ms: i64) -> Result<Census, QueryError> {
    // A name's hash, with its lowest bit set if it is silent. Sorted, any sign of life comes first.
    let marks = Mutex::new(Vec::new());
    let mark = |sensor: &str, heard_ms: i64| {
        let mut marks = marks.lock();
        if marks.len() <= MAX_SIGHTINGS {
            marks.push(FixedState::default().hash_one(sensor) << 1 | u64::from(heard_ms < silent_before_ms));
        }
    };
    ingest.each_heard(mark);
    let always = Selection::default().hours();
    ingest
        .store()
        .each_sighting(&[], &always, None, &|sighting| {
            mark(&sighting.sensor, sighting.heard_ms);
            0
        })
        .await?;

    let mut marks = marks.into_inner();
    if marks.len() > MAX_SIGHTINGS {
        return Err(QueryError::Invalid(format!("a census is limited to {MAX_SIGHTINGS} sensors")));
    }
    marks.sort_unstable();
    marks.dedup_by_key(|mark| *mark >> 1);
    Ok(Census { sensors: marks.len(), silent: marks.iter().filter(|&mark| mark & 1 == 1).count() })
}
