//! For each sensor with an unfinished deletion: that deletion, and the sensor's later records, in log order.
//!
//! The applier puts them here and goes on with the other sensors.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use foldhash::HashMap;
use smol_str::SmolStr;

use crate::bucket::{FieldLists, Hour, OpenBucket, Point};
use crate::reading::{Deletion, Reading, WriteTime};
use crate::wal::Position;

/// A [`Reading`] that owns its data. Its points have no offsets or write times of their own.
pub struct OwnedReading {
    location: Option<SmolStr>,
    time_ms: i64,
    write_time: WriteTime,
    values: Vec<(SmolStr, Point)>,
}

impl OwnedReading {
    pub fn as_reading<'a>(&'a self, sensor: &'a str) -> Reading<'a> {
        let (fields, values) =
            self.values.iter().map(|(field, point)| (field.as_str(), point.value())).unzip();
        let &Self { time_ms, write_time, .. } = self;
        Reading { sensor, location: self.location.as_deref(), time_ms, write_time, fields, values }
    }
}

pub enum Operation {
    Delete(Deletion, WriteTime),
    Write(OwnedReading),
}

impl Operation {
    fn estimate_bytes(&self) -> usize {
        let heap_bytes: usize = match self {
            Self::Delete(deletion, _) => deletion
                .fields
                .iter()
                .chain([&deletion.sensor])
                .map(|name| size_of_val(name) + name.len())
                .sum(),
            Self::Write(OwnedReading { location, values, .. }) => {
                let values = values.iter().map(|value @ (field, point)| {
                    let text_bytes = if let Point::Text(_, text, _) = point { text.len() } else { 0 };
                    size_of_val(value) + field.len() + text_bytes
                });
                values.chain(location.as_ref().map(SmolStr::len)).sum()
            }
        };
        // Twice, for the queue's spare capacity.
        2 * size_of::<(Position, Self)>() + heap_bytes
    }
}

/// No queue is empty. A deletion stays at the front of its queue until it is finished.
#[derive(Default)]
pub struct DeferredOperations {
    queues: HashMap<SmolStr, VecDeque<(Position, Operation)>>,
    memory_bytes: usize,
}

impl DeferredOperations {
    #[inline]
    pub fn has_sensor(&self, sensor: &str) -> bool {
        !self.queues.is_empty() && self.queues.contains_key(sensor)
    }

    pub fn get_memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// `end` is that of its log record. Returns true if the sensor had no queue yet.
    pub fn push_deletion(&mut self, end: Position, deletion: Deletion, write_time: WriteTime) -> bool {
        let sensor = deletion.sensor.clone();
        let is_first = !self.has_sensor(&sensor);
        self.push(sensor, end, Operation::Delete(deletion, write_time));
        is_first
    }

    #[cold]
    pub fn push_reading(&mut self, end: Position, reading: &Reading) {
        let values = reading.fields.iter().zip(&reading.values);
        let owned = OwnedReading {
            location: reading.location.map(SmolStr::from),
            time_ms: reading.time_ms,
            write_time: reading.write_time,
            values: values.map(|(&field, &value)| (field.into(), Point::new(0, value))).collect(),
        };
        self.push(reading.sensor.into(), end, Operation::Write(owned));
    }

    fn push(&mut self, sensor: SmolStr, end: Position, operation: Operation) {
        self.memory_bytes += operation.estimate_bytes();
        self.queues.entry(sensor).or_default().push_back((end, operation));
    }

    pub fn peek_front(&self, sensor: &str) -> Option<&(Position, Operation)> {
        self.queues.get(sensor)?.front()
    }

    pub fn pop_front(&mut self, sensor: &str) {
        let Some(queue) = self.queues.get_mut(sensor) else { return };
        self.memory_bytes -= queue.pop_front().map_or(0, |(_, operation)| operation.estimate_bytes());
        if queue.is_empty() {
            self.queues.remove(sensor);
        }
    }

    /// The end of the oldest log record that has an operation here.
    pub fn find_oldest(&self) -> Option<Position> {
        self.queues.values().filter_map(|queue| Some(queue.front()?.0)).min()
    }

    /// A copy of the deferred readings of `sensor` in `hours`.
    pub fn take_snapshot(&self, sensor: &str, hours: &Range<Hour>) -> BTreeMap<Hour, OpenBucket> {
        let mut buckets = BTreeMap::<_, OpenBucket>::new();
        let Some(queue) = self.queues.get(sensor) else { return buckets };
        let mut field_lists = FieldLists::default();
        for (_, operation) in queue {
            if let Operation::Write(owned) = operation
                && hours.contains(&Hour::of(owned.time_ms))
            {
                buckets
                    .entry(Hour::of(owned.time_ms))
                    .or_default()
                    .apply(&owned.as_reading(sensor), &mut field_lists);
            }
        }
        buckets
    }

    /// The sensors with a deferred reading for whose time and location `is_selected` returns true.
    pub fn find_sensors(
        &self,
        is_selected: impl Fn(i64, Option<&SmolStr>) -> bool,
    ) -> impl Iterator<Item = &SmolStr> {
        let matches = move |(_, operation): &(Position, Operation)| matches!(operation, Operation::Write(reading) if is_selected(reading.time_ms, reading.location.as_ref()));
        self.queues.iter().filter(move |(_, queue)| queue.iter().any(&matches)).map(|(sensor, _)| sensor)
    }
}
