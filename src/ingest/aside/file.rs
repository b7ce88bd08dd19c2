//! The file of a set-aside bucket: a CRC-32 (little-endian) and then its content.
//!
//! In format 2 the content is JSON. In format 1, which is only read, it is a batch as in the log.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::bucket::{Bucket, Column, FieldLists, Hour, Key, Location, OpenBucket, Point, Tombstone};
use crate::reading::{Reader, WriteTime};

const CRC_BYTES: usize = 4;

/// Each tuple has an offset and a write time.
#[derive(Serialize, Deserialize)]
struct Content {
    sensor: SmolStr,
    hour: i32,
    location: Option<(u32, i64, SmolStr, bool)>,
    tombstones: Vec<(Range<u32>, i64, Vec<SmolStr>)>,
    columns: Vec<ColumnContent>,
}

#[derive(Serialize, Deserialize)]
struct ColumnContent {
    field: SmolStr,
    numbers: Vec<(u32, i64, f64)>,
    texts: Vec<(u32, i64, String)>,
}

pub fn encode(key: &Key, bucket: &Bucket) -> Vec<u8> {
    let encode_column = |Column { field, points }: &Column| {
        let mut column = ColumnContent { field: field.clone(), numbers: Vec::new(), texts: Vec::new() };
        for point in points {
            match point {
                Point::Number(offset_ms, number, time) => column.numbers.push((*offset_ms, time.0, *number)),
                Point::Text(offset_ms, text, time) => {
                    column.texts.push((*offset_ms, time.0, text.to_string()))
                }
            }
        }
        column
    };
    let tombstones = bucket.tombstones.iter().cloned();
    let content = Content {
        sensor: key.sensor.clone(),
        hour: key.hour.0,
        location: bucket.location.clone().map(|it| (it.offset_ms, it.write_time.0, it.name, it.is_deleted)),
        tombstones: tombstones.map(|it| (it.offsets_ms, it.write_time.0, it.fields)).collect(),
        columns: bucket.columns().iter().map(encode_column).collect(),
    };
    let mut bytes = vec![0; CRC_BYTES];
    serde_json::to_writer(&mut bytes, &content).expect("writing to memory");
    let crc = crc32fast::hash(&bytes[CRC_BYTES..]);
    bytes[..CRC_BYTES].copy_from_slice(&crc.to_le_bytes());
    bytes
}

/// Returns `None` if the file is damaged.
pub fn decode(bytes: &[u8]) -> Option<(Key, Bucket)> {
    let (crc, content) = bytes.split_first_chunk()?;
    if crc32fast::hash(content).to_le_bytes() != *crc {
        return None;
    }
    match Reader::new(content) {
        Ok(batch) => decode_batch(batch),
        Err(_) => serde_json::from_slice(content).ok().map(decode_content),
    }
}

fn decode_content(content: Content) -> (Key, Bucket) {
    let decode_column = |ColumnContent { field, numbers, texts }| {
        let numbers =
            numbers.into_iter().map(|(at, time, number)| Point::Number(at, number, WriteTime(time)));
        let texts =
            texts.into_iter().map(|(at, time, text)| Point::Text(at, Arc::new(text), WriteTime(time)));
        Column { field, points: numbers.chain(texts).collect() }
    };
    let location = content.location.map(|(offset_ms, time, name, is_deleted)| Location {
        is_deleted,
        name,
        offset_ms,
        write_time: WriteTime(time),
    });
    let mut bucket = Bucket::new(location, content.columns.into_iter().map(decode_column).collect());
    bucket.tombstones = (content.tombstones.into_iter())
        .map(|(offsets_ms, time, fields)| Tombstone { offsets_ms, fields, write_time: WriteTime(time) })
        .collect();
    (Key { sensor: content.sensor, hour: Hour(content.hour) }, bucket)
}

fn decode_batch(mut batch: Reader) -> Option<(Key, Bucket)> {
    let (mut key, mut bucket, mut field_lists) = (None, OpenBucket::default(), FieldLists::default());
    while let Some(reading) = batch.next_reading().ok()? {
        key.get_or_insert_with(|| Key { sensor: reading.sensor.into(), hour: Hour::of(reading.time_ms) });
        bucket.apply(reading, &mut field_lists);
    }
    Some((key?, bucket.close()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reading::Value;

    #[test]
    fn a_bucket_round_trips_with_a_location_whose_reading_is_gone() {
        let mut open = OpenBucket::default();
        for (offset_ms, number) in (0..).zip([-0.0, 5e-324, f64::MAX, 0.1 + 0.2]) {
            open.push(2 * offset_ms, WriteTime(7), &["a"], &[Value::Number(number)]);
            open.push(2 * offset_ms + 1, WriteTime(8), &["a"], &[Value::Text("\"ü\0")]);
        }
        open.locate(99, WriteTime(9), "north");
        let mut bucket = open.close();
        bucket.tombstones.push(Tombstone {
            offsets_ms: 90..100,
            fields: vec!["a".into()],
            write_time: WriteTime(10),
        });
        let key = Key { sensor: "s".into(), hour: Hour(-5) };
        assert_eq!(decode(&encode(&key, &bucket)), Some((key, bucket)));
    }
}
