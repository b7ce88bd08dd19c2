//! The bucket document, to and from BSON. docs/mongodb.md describes it for users.

use mongodb::bson::{Document, RawArray, RawBsonRef, RawDocument, RawDocumentBuf, doc};
use smol_str::SmolStr;

use super::bson::{self, Writer};
use super::{key, packed, write_times};
use crate::bucket::{Bucket, Column, Key, Location, Point, Stats, Tombstone};
use crate::reading::time::HOUR_MS;
use crate::reading::{Value, WriteTime};

pub const SCHEMA: i64 = 1;
const USUAL_ROWS: usize = 60;

/// How `offset_ms` and `values` are written. Both kinds are always read.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Samples {
    Arrays,
    Packed,
}

/// Why a stored document can be neither read nor replaced.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("its schema is {0}, and this version of weir knows only {SCHEMA}")]
    NewerSchema(i64),
    #[error("its `{0}` is missing or isn't as weir writes it")]
    Field(String),
    #[error(transparent)]
    Bson(#[from] mongodb::bson::error::Error),
}

fn bad(field: &str) -> Unreadable {
    Unreadable::Field(field.to_owned())
}

/// All of a document but its values.
#[derive(Clone, Debug, Default)]
pub struct Envelope {
    /// Which of its hour's documents this is, from 0.
    pub part: u32,
    /// As stored; 0 for a document that doesn't exist yet.
    pub rev: i64,
    /// Sealed: it takes corrections but no new values.
    pub continued: bool,
    /// The latest offset in any earlier part.
    pub prior_ms: Option<u32>,
    /// When its sensor was last heard, as of the last flush that changed it.
    pub heard_ms: Option<i64>,
    /// Fields that someone else added. They are written back as they were.
    foreign: Option<RawDocumentBuf>,
}

impl Envelope {
    /// Returns true if an earlier document of the hour may have a value at `offset_ms` or later.
    pub fn has_earlier_part_from(&self, offset_ms: u32) -> bool {
        self.part > 0 && self.prior_ms.is_none_or(|prior_ms| offset_ms <= prior_ms)
    }

    pub fn heard(self, heard_ms: Option<i64>) -> Self {
        Self { heard_ms: self.heard_ms.max(heard_ms), ..self }
    }
}

/// Writes the fields of the document that follows `envelope.rev`.
pub fn encode(
    out: &mut Writer,
    id: &str,
    key: &Key,
    envelope: &Envelope,
    bucket: &Bucket,
    (samples, now_ms): (Samples, i64),
) {
    let offsets = bucket.offsets();
    out.string("_id", id);
    out.integer("schema", SCHEMA);
    out.integer("rev", envelope.rev + 1);
    out.date("updated_at", now_ms);
    out.date("heard_at", envelope.heard_ms.unwrap_or(now_ms));
    out.string("sensor", &key.sensor);
    out.date("hour", key.hour.start_ms());
    out.integer("count", offsets.len() as i64);
    if let Some(location) = &bucket.location {
        out.string("location", &location.name);
        out.integer("location_ms", location.offset_ms.into());
    }
    if envelope.continued {
        out.boolean("continued", true);
    }
    if let Some(prior_ms) = envelope.prior_ms {
        out.integer("prior_ms", prior_ms.into());
    }
    out.document("stats", |out| {
        for column in bucket.columns() {
            if let Some(stats) = Stats::of(&column.points) {
                out.document(&*key::field(&column.field), |out| encode_stats(out, &stats));
            }
        }
    });
    let (is_packed, mut scratch) = (samples == Samples::Packed && !bucket.is_empty(), Vec::new());
    if is_packed {
        out.binary("offset_ms", |out| packed::put_offsets(out, &offsets, &mut scratch));
    } else {
        out.array("offset_ms", |out| {
            offsets.iter().enumerate().for_each(|(index, &offset_ms)| out.integer(index, offset_ms.into()));
        });
    }
    out.document("values", |out| {
        for Column { field, points } in bucket.columns() {
            if is_packed {
                out.binary(&*key::field(field), |out| {
                    packed::put_points(out, &offsets, points, &mut scratch)
                });
            } else {
                out.array(&*key::field(field), |out| encode_points(out, &offsets, points));
            }
        }
    });
    if !bucket.is_empty() || bucket.location.is_some() {
        out.binary("write_times", |out| write_times::encode(out, &offsets, bucket, &mut scratch));
    }
    if !bucket.tombstones.is_empty() {
        out.array("deleted_ranges", |out| {
            for (index, tombstone) in bucket.tombstones.iter().enumerate() {
                out.document(index, |out| encode_tombstone(out, tombstone));
            }
        });
    }
    if let Some(foreign) = &envelope.foreign {
        out.extend(foreign);
    }
}

fn encode_tombstone(out: &mut Writer, Tombstone { offsets_ms, fields, write_time }: &Tombstone) {
    out.integer("from_ms", offsets_ms.start.into());
    out.integer("to_ms", offsets_ms.end.into());
    out.array("fields", |out| fields.iter().enumerate().for_each(|(index, field)| out.string(index, field)));
    out.integer("write_time", write_time.0);
}

fn decode_tombstone(stored: RawBsonRef) -> Option<Tombstone> {
    let document = stored.as_document()?;
    let get_integer = |name| integer(document.get(name).ok()??);
    let get_offset = |name| u32::try_from(get_integer(name)?).ok();
    let fields =
        document.get_array("fields").ok()?.into_iter().map(|field| Some(field.ok()?.as_str()?.into()));
    let write_time =
        Some(WriteTime(get_integer("write_time")?)).filter(|&it| it <= WriteTime::now().get_max_plausible());
    Some(Tombstone {
        offsets_ms: get_offset("from_ms")?..get_offset("to_ms")?,
        fields: fields.collect::<Option<_>>()?,
        write_time: write_time.unwrap_or_default(),
    })
}

fn encode_stats(out: &mut Writer, stats: &Stats) {
    out.integer("count", stats.count as i64);
    out.double("min", stats.min);
    out.double("max", stats.max);
    out.double("mean", stats.mean);
    out.double("sum", stats.sum);
    out.double("first", stats.first);
    out.double("last", stats.last);
}

/// A field's value at each of `offsets`, if it has one there.
pub fn rows<'a>(offsets: &[u32], points: &'a [Point]) -> impl Iterator<Item = Option<&'a Point>> {
    let mut points = points.iter().peekable();
    offsets.iter().map(move |&offset_ms| points.next_if(|point| point.offset_ms() == offset_ms))
}

fn encode_points(out: &mut Writer, offsets: &[u32], points: &[Point]) {
    for (index, row) in rows(offsets, points).enumerate() {
        match row {
            Some(Point::Number(_, number, _)) => out.double(index, *number),
            Some(Point::Text(_, text, _)) => out.string(index, text),
            None => out.null(index),
        }
    }
}

/// A stored document, read as far as its top level. A projection may have left parts out.
pub struct Stored<'a> {
    pub envelope: Envelope,
    pub location: Option<Location>,
    count: Option<RawBsonRef<'a>>,
    stats: Option<RawBsonRef<'a>>,
    offsets: Option<RawBsonRef<'a>>,
    values: Option<RawBsonRef<'a>>,
    write_times: Option<&'a [u8]>,
    tombstones: Option<&'a RawArray>,
}

impl<'a> Stored<'a> {
    pub fn parse(document: &'a RawDocument, part: u32) -> Result<Self, Unreadable> {
        match document.get("schema")?.and_then(integer) {
            Some(SCHEMA) => {}
            Some(schema) if schema > SCHEMA => return Err(Unreadable::NewerSchema(schema)),
            _ => return Err(bad("schema")),
        }
        let envelope = Envelope { part, ..Envelope::default() };
        let mut stored = Self {
            envelope,
            location: None,
            count: None,
            stats: None,
            offsets: None,
            values: None,
            write_times: None,
            tombstones: None,
        };
        let (envelope, mut location_ms) = (&mut stored.envelope, 0);
        for element in document {
            let (name, value) = element?;
            let bad = || bad(name.as_str());
            match name.as_str() {
                "_id" | "schema" | "updated_at" | "sensor" | "hour" => {}
                "heard_at" => envelope.heard_ms = value.as_datetime().map(|at| at.timestamp_millis()),
                "count" => stored.count = Some(value),
                "location" if value == RawBsonRef::Null => {}
                "location" => {
                    let name = value.as_str().ok_or_else(bad)?.into();
                    stored.location = Some(Location {
                        name,
                        offset_ms: 0,
                        write_time: WriteTime::UNKNOWN,
                        is_deleted: false,
                    });
                }
                "location_ms" => location_ms = offset(value).ok_or_else(bad)?,
                "rev" => envelope.rev = integer(value).ok_or_else(bad)?,
                "continued" => envelope.continued = value.as_bool().ok_or_else(bad)?,
                "prior_ms" => envelope.prior_ms = Some(offset(value).ok_or_else(bad)?),
                "stats" => stored.stats = Some(value),
                "offset_ms" => stored.offsets = Some(value),
                "values" => stored.values = Some(value),
                "write_times" => stored.write_times = value.as_binary().map(|binary| binary.bytes),
                "deleted_ranges" => stored.tombstones = value.as_array(),
                _ => envelope.foreign.get_or_insert_default().append(name, value),
            }
        }
        if !(1..i64::MAX).contains(&envelope.rev) {
            return Err(bad("rev"));
        }
        if let Some(location) = &mut stored.location {
            location.offset_ms = location_ms;
        }
        Ok(stored)
    }

    pub fn rows(&self) -> Option<u64> {
        self.count.and_then(integer).map(|count| count as u64)
    }

    pub fn offsets(&self) -> Option<Vec<u32>> {
        offsets(self.offsets?)
    }

    pub fn bucket(&self) -> Result<Bucket, Unreadable> {
        let offsets = self.offsets().filter(|offsets| offsets.is_sorted_by(|a, b| a < b));
        let offsets = offsets.ok_or_else(|| bad("offset_ms"))?;
        let mut columns = Vec::new();
        for element in self.values.and_then(RawBsonRef::as_document).ok_or_else(|| bad("values"))? {
            let (name, values) = element?;
            let points = match values {
                RawBsonRef::Binary(binary) => packed::points(&offsets, binary.bytes),
                _ => values.as_array().and_then(|values| decode_points(&offsets, values)),
            };
            let points = points.ok_or_else(|| bad(&format!("values.{name}")))?;
            columns.push(Column { field: key::unescape(name.as_str()).into(), points });
        }
        columns.sort_unstable_by(|a, b| a.field.cmp(&b.field));
        if !columns.is_sorted_by(|a, b| a.field < b.field) {
            return Err(bad("values"));
        }
        let mut location = self.location.clone();
        if let Some(bytes) = self.write_times {
            write_times::decode(bytes, &offsets, &mut columns, location.as_mut());
        }
        // Version 0.1.0 didn't record that the reading was deleted.
        if let Some(location) =
            location.as_mut().filter(|_| self.envelope.part == 0 && !self.envelope.continued)
        {
            location.is_deleted |= offsets.binary_search(&location.offset_ms).is_err();
        }
        let mut bucket = Bucket::new(location, columns);
        for element in self.tombstones.into_iter().flatten() {
            bucket.tombstones.push(decode_tombstone(element?).ok_or_else(|| bad("deleted_ranges"))?);
        }
        Ok(bucket)
    }

    /// Ascending by field.
    pub fn stats(&self) -> Result<Vec<(SmolStr, Stats)>, Unreadable> {
        let mut all = Vec::new();
        for element in self.stats.and_then(RawBsonRef::as_document).ok_or_else(|| bad("stats"))? {
            let (name, stats) = element?;
            let stats = stats.as_document().and_then(decode_stats);
            let stats = stats.ok_or_else(|| bad(&format!("stats.{name}")))?;
            all.push((SmolStr::from(key::unescape(name.as_str())), stats));
        }
        all.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(all)
    }
}

pub fn offsets(stored: RawBsonRef) -> Option<Vec<u32>> {
    match stored {
        RawBsonRef::Binary(binary) => packed::offsets(binary.bytes),
        _ => {
            let mut offsets = Vec::with_capacity(USUAL_ROWS);
            for value in bson::scalars(stored.as_array()?) {
                offsets.push(offset(value?)?);
            }
            Some(offsets)
        }
    }
}

/// A projection of `offset_ms` that keeps at least its first and last.
pub fn outer_offsets() -> Document {
    let ends = [doc! { "$first": "$offset_ms" }, doc! { "$last": "$offset_ms" }];
    doc! { "$cond": [{ "$isArray": "$offset_ms" }, ends.as_slice(), "$offset_ms"] }
}

fn decode_points(offsets: &[u32], values: &RawArray) -> Option<Vec<Point>> {
    let (mut points, mut values) = (Vec::with_capacity(offsets.len()), bson::scalars(values));
    for &offset_ms in offsets {
        let value = match values.next()?? {
            RawBsonRef::Null => continue,
            RawBsonRef::String(text) => Value::Text(text),
            other => Value::Number(number(other).filter(|number| number.is_finite())?),
        };
        points.push(Point::new(offset_ms, value));
    }
    values.next().is_none().then_some(points)
}

fn decode_stats(document: &RawDocument) -> Option<Stats> {
    const NAMES: [&str; 7] = ["count", "min", "max", "mean", "sum", "first", "last"];
    // Looking each one up is for documents that another tool has saved.
    let looked_up = || NAMES.map(|name| number(document.get(name).ok()??));
    let [count, min, max, mean, sum, first, last] =
        bson::numbers(document, NAMES).map_or_else(looked_up, |all| all.map(Some));
    Some(Stats {
        count: count? as u64,
        min: min?,
        max: max?,
        mean: mean?,
        sum: sum?,
        first: first?,
        last: last?,
    })
}

// Other tools change a number's BSON type when they save a document, so any exact one is read.
#[inline]
fn number(value: RawBsonRef) -> Option<f64> {
    match value {
        RawBsonRef::Double(number) => Some(number),
        RawBsonRef::Int32(number) => Some(number.into()),
        RawBsonRef::Int64(number) => (number.unsigned_abs() <= 1 << 53).then_some(number as f64),
        _ => None,
    }
}

#[inline]
fn integer(value: RawBsonRef) -> Option<i64> {
    let whole = || number(value).filter(|number| number.fract() == 0.0).map(|number| number as i64);
    value.as_i32().map(i64::from).or_else(whole)
}

#[inline]
pub fn offset(value: RawBsonRef) -> Option<u32> {
    integer(value).filter(|offset_ms| (0..HOUR_MS).contains(offset_ms)).map(|offset_ms| offset_ms as u32)
}
