//! As many of the source's readings as fit in memory, pooled by sensor and hour.

use foldhash::HashMap;
use itertools::Itertools;

use crate::bucket::{Bucket, FieldLists, Hour, Key, OpenBucket};
use crate::decode;
use crate::import::Trouble;
use crate::import::record::{Interpreter, Record, Scalar};
use crate::import::time::Times;
use crate::reading::{Batch, Draft, Fault, Malformed, Reader, Value, WriteTime};

const MAX_BYTES: usize = 64 << 20;

pub struct Chunk {
    draft: Draft,
    /// Readings pass through a batch so that they meet the same limits as those that are posted.
    batch: Batch,
    buckets: HashMap<Key, OpenBucket>,
    bytes: usize,
    /// One time for the whole chunk, so that a clock step can't reorder its repeats.
    write_time: WriteTime,
    /// How many values went in, repeats included.
    pub values: u64,
}

impl Default for Chunk {
    fn default() -> Self {
        Self {
            draft: Draft::default(),
            batch: Batch::with_capacity(0),
            buckets: HashMap::default(),
            bytes: 0,
            write_time: WriteTime::now(),
            values: 0,
        }
    }
}

impl Chunk {
    /// False if the record has no value.
    pub fn add(
        &mut self,
        interpreter: &mut Interpreter,
        record: &Record,
        times: &mut Times,
        position: u64,
        oldest_ms: Option<i64>,
    ) -> Result<bool, Trouble> {
        let (head, values) = interpreter.read(record, times, position)?;
        if let Some(oldest_ms) = oldest_ms.filter(|&oldest_ms| head.time_ms < oldest_ms) {
            return Err(Fault::Expired { time_ms: head.time_ms, oldest_ms }.into());
        }
        let draft = &mut self.draft;
        draft.clear();
        draft.sensor.extend_from_slice(head.sensor.as_bytes());
        draft.set_location(head.location);
        draft.time_ms = Some(head.time_ms);
        for (field, scalar) in values {
            draft.push(field.as_bytes(), value(scalar))?;
        }
        match self.batch.push(draft) {
            Err(Fault::NoValue) => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }

    /// Moves the readings that were added into their buckets, and says whether the chunk is full.
    pub fn pool(&mut self) -> Result<bool, Malformed> {
        let bytes = std::mem::replace(&mut self.batch, Batch::with_capacity(0)).into_bytes();
        let mut reader = Reader::new(&bytes)?.with_acknowledgement_time(self.write_time);
        let mut field_lists = FieldLists::default();
        while let Some(reading) = reader.next_reading()? {
            let key = Key { sensor: reading.sensor.into(), hour: Hour::of(reading.time_ms) };
            let bucket = self.buckets.entry(key).or_insert_with(|| {
                self.bytes += 2 * size_of::<(Key, OpenBucket)>() + reading.sensor.len();
                OpenBucket::default()
            });
            let before = bucket.heap_bytes();
            bucket.apply(reading, &mut field_lists);
            self.bytes = self.bytes + bucket.heap_bytes() - before;
            self.values += reading.values.len() as u64;
        }
        Ok(self.bytes >= MAX_BYTES)
    }

    /// By sensor and hour, which is nearly the order of their ids.
    pub fn close(self) -> Vec<(Key, Bucket)> {
        let buckets = self.buckets.into_iter().map(|(key, bucket)| (key, bucket.close()));
        buckets.sorted_unstable_by(|a, b| a.0.cmp(&b.0)).collect()
    }
}

fn value(scalar: Scalar) -> Value {
    match scalar {
        Scalar::Text(text) => Value::Text(text),
        Scalar::Number(literal) => decode::exact(literal).unwrap_or(Value::Number(f64::NAN)),
    }
}
