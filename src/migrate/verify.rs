//! Looks each value of the source up in the buckets, and totals both sides.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::BuildHasher;

use anyhow::ensure;
use foldhash::HashSet;
use foldhash::quality::RandomState;
use indicatif::HumanCount;
use smol_str::SmolStr;

use super::BUCKETS_AT_ONCE;
use super::chunk::Chunk;
use crate::bucket::{Bucket, Key, Point};
use crate::reading::Value;
use crate::store::Store;

const MAX_DIFFERING: usize = 10_000_000;
/// Fields beyond this many are totalled together.
const MAX_FIELDS: usize = 200;

#[derive(Clone, Copy, Default)]
struct Total {
    count: u64,
    sum: f64,
}

impl Total {
    fn add(&mut self, point: &Point) {
        self.count += 1;
        if let Value::Number(number) = point.value() {
            self.sum += number;
        }
    }
}

#[derive(Default)]
pub struct Verification {
    /// By field: the source's values, and what the buckets hold at their instants.
    totals: BTreeMap<SmolStr, (Total, Total)>,
    /// Values that a later one for the same sensor, field and time replaced.
    repeats: u64,
    absent: u64,
    /// Values that the buckets hold otherwise, until a later one in the source accounts for that.
    differing: HashSet<u64>,
    hasher: RandomState,
}

impl Verification {
    pub(super) async fn check(&mut self, chunk: Chunk, store: &Store) -> anyhow::Result<()> {
        self.repeats += chunk.values;
        let none = Bucket::default();
        for expected in chunk.close().chunks(BUCKETS_AT_ONCE) {
            let stored = store.read_back(expected.iter().map(|(key, _)| key.clone()).collect()).await?;
            expected
                .iter()
                .for_each(|(key, source)| self.compare(key, source, stored.get(key).unwrap_or(&none)));
        }
        ensure!(self.differing.len() <= MAX_DIFFERING, "over {MAX_DIFFERING} values differ from the source");
        Ok(())
    }

    fn compare(&mut self, key: &Key, source: &Bucket, stored: &Bucket) {
        for column in source.columns() {
            let has_room = self.totals.len() < MAX_FIELDS || self.totals.contains_key(&column.field);
            let name = if has_room { column.field.clone() } else { "(other fields)".into() };
            let (in_source, in_buckets) = self.totals.entry(name).or_default();
            let held = stored.column(&column.field).map_or(&[][..], |column| &column.points);
            for point in &column.points {
                let id = || self.hasher.hash_one((key, &column.field, point.offset_ms()));
                let found =
                    held.binary_search_by_key(&point.offset_ms(), Point::offset_ms).map(|at| &held[at]);
                match found {
                    // It stays counted as a repeat, which is what it is if a later value matches.
                    Ok(found) if !found.has_same_value(point) => {
                        self.differing.insert(id());
                        continue;
                    }
                    Ok(found) => {
                        if !self.differing.is_empty() {
                            self.differing.remove(&id());
                        }
                        in_buckets.add(found);
                    }
                    Err(_) => self.absent += 1,
                }
                in_source.add(point);
                self.repeats -= 1;
            }
        }
    }

    /// How many values are absent from the buckets, or different there.
    pub fn failures(&self) -> u64 {
        self.absent + self.differing.len() as u64
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.totals.keys().map(|field| field.chars().count()).fold("field".len(), usize::max);
        let mut row = |field: &str, [a, b, c, d]: [String; 4]| {
            writeln!(out, "{field:<width$} {a:>14} {b:>14} {c:>20} {d:>20}")
        };
        row("field", ["source count", "bucket count", "source sum", "bucket sum"].map(String::from))?;
        for (field, (source, buckets)) in &self.totals {
            let (count, sum) =
                (|it: &Total| HumanCount(it.count).to_string(), |it: &Total| format!("{:.3}", it.sum));
            row(field, [count(source), count(buckets), sum(source), sum(buckets)])?;
        }
        let repeats = self.repeats.saturating_sub(self.differing.len() as u64);
        if repeats > 0 {
            let repeats = HumanCount(repeats);
            writeln!(
                out,
                "Not counted: {repeats} values replaced by a later one for the same sensor, field and time."
            )?;
        }
        Ok(())
    }
}
