//! A batch of readings, built directly in the form in which the log stores it.
//!
//! ```text
//! batch   = 0x01 reading*
//! reading = changed:u8 [sensor:name] [location:name] [time_ms:i64] [count:u16 field:name*] value*
//! name    = length:u16 UTF-8
//! value   = 0x00 f64 | 0x01 length:u32 UTF-8
//! ```
//!
//! Integers are little-endian. Bits 0 to 3 of `changed` say which bracketed parts follow; the others
//! repeat from the reading before. An empty location means none. Bit 4 marks a reading from a signed
//! datagram.

mod removal;

use std::ops::Range;

use super::{Draft, Fault, MAX_FIELD_BYTES, MAX_LOCATION_BYTES, MAX_SENSOR_BYTES, Value, WriteTime};

const KIND_READINGS: u8 = 1;
const SENSOR: u8 = 1;
const LOCATION: u8 = 2;
const TIME: u8 = 4;
const FIELDS: u8 = 8;
const SIGNED: u8 = 16;
pub(super) const NUMBER: u8 = 0;
pub(super) const TEXT: u8 = 1;
/// Stands in for the time of arrival until [`Batch::stamp`] sets it.
const UNTIMED: i64 = i64::MIN;

fn check_fields(fields: &[u8]) -> Result<(), Fault> {
    let mut rest = Cursor(fields);
    while let Ok(field) = rest.name_bytes() {
        if field.is_empty() {
            return Err(Fault::NoFieldName);
        }
        check_name("field name", field, MAX_FIELD_BYTES)?;
    }
    Ok(())
}

#[inline(always)]
fn check_name(what: &'static str, name: &[u8], limit: usize) -> Result<(), Fault> {
    Fault::check_length(what, name.len(), limit)?;
    // Eight bytes at a time: taking 1 from a NUL sets its high bit, as only bytes beyond ASCII have it.
    let is_plain = |word: &[u8; 8]| {
        let word = u64::from_le_bytes(*word);
        (word | word.wrapping_sub(u64::from_le_bytes([1; 8]))) & u64::from_le_bytes([0x80; 8]) == 0
    };
    let is_plain = match name.last_chunk() {
        Some(last) => is_plain(last) && name.as_chunks().0.iter().all(is_plain),
        None => name.iter().all(|byte| (1..0x80).contains(byte)),
    };
    if is_plain {
        return Ok(());
    }
    match str::from_utf8(name) {
        Ok(name) if name.contains('\0') => Err(Fault::Nul(what)),
        Ok(_) => Ok(()),
        Err(_) => Err(Fault::NotUtf8(what)),
    }
}

/// Returns where the name's own bytes now are.
#[inline]
fn put_name(out: &mut Vec<u8>, name: &[u8]) -> Range<usize> {
    out.extend_from_slice(&(name.len() as u16).to_le_bytes());
    put(out, name)
}

#[inline]
fn put(out: &mut Vec<u8>, bytes: &[u8]) -> Range<usize> {
    out.extend_from_slice(bytes);
    out.len() - bytes.len()..out.len()
}

/// Where the parts of a reading are in its batch.
#[derive(Clone, Default)]
struct Parts {
    sensor: Range<usize>,
    location: Range<usize>,
    time: Range<usize>,
    fields: Range<usize>,
}

pub struct Batch {
    bytes: Vec<u8>,
    last: Parts,
    last_time_ms: Option<i64>,
    /// The readings that are pushed from now on came in a signed datagram.
    pub is_signed: bool,
    untimed: Vec<Parts>,
    /// The length of `bytes`, and `last`, before the first of `untimed` was added.
    before_untimed: (usize, Parts),
    has_assigned_times: bool,
    readings: u64,
    missing_values: u64,
}

impl Batch {
    pub fn with_capacity(bytes: usize) -> Self {
        let mut bytes = Vec::with_capacity(bytes);
        bytes.push(KIND_READINGS);
        Self {
            bytes,
            last: Parts::default(),
            last_time_ms: None,
            is_signed: false,
            untimed: Vec::new(),
            before_untimed: (1, Parts::default()),
            has_assigned_times: false,
            readings: 0,
            missing_values: 0,
        }
    }

    /// Adds the reading, or leaves the readings as they were.
    #[inline(always)]
    pub fn push(&mut self, draft: &Draft) -> Result<(), Fault> {
        self.missing_values += draft.missing;
        if draft.sensor.is_empty() {
            return Err(Fault::NoSensor);
        }
        if let Some(wrong) = draft.wrong_clock {
            return Err(Fault::Clock(wrong));
        }
        if draft.count == 0 {
            return Err(Fault::NoValue);
        }
        let (out, last) = (&mut self.bytes, &mut self.last);
        let mut changed = if self.is_signed { SIGNED } else { 0 };
        if out[last.sensor.clone()] != draft.sensor {
            check_name("sensor name", &draft.sensor, MAX_SENSOR_BYTES)?;
            changed |= SENSOR;
        }
        if &out[last.location.clone()] != draft.location.as_bytes() {
            check_name("location", draft.location.as_bytes(), MAX_LOCATION_BYTES)?;
            changed |= LOCATION;
        }
        if draft.time_ms.is_none() || draft.time_ms != self.last_time_ms {
            changed |= TIME;
        }
        if out[last.fields.clone()] != draft.fields {
            check_fields(&draft.fields)?;
            changed |= FIELDS;
        }

        if draft.time_ms.is_none() && self.untimed.is_empty() {
            self.before_untimed = (out.len(), last.clone());
        }
        out.push(changed);
        if changed & SENSOR != 0 {
            last.sensor = put_name(out, &draft.sensor);
        }
        if changed & LOCATION != 0 {
            last.location = put_name(out, draft.location.as_bytes());
        }
        if changed & TIME != 0 {
            last.time = put(out, &draft.time_ms.unwrap_or(UNTIMED).to_le_bytes());
        }
        if changed & FIELDS != 0 {
            put(out, &(draft.count as u16).to_le_bytes());
            last.fields = put(out, &draft.fields);
        }
        put(out, &draft.values);
        if draft.time_ms.is_none() {
            self.untimed.push(last.clone());
        }
        self.last_time_ms = draft.time_ms;
        self.readings += 1;
        Ok(())
    }

    pub fn readings(&self) -> u64 {
        self.readings
    }

    /// How many values were null, NaN or infinite.
    pub fn missing_values(&self) -> u64 {
        self.missing_values
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(self.untimed.as_slice())
    }

    pub fn has_untimed(&self) -> bool {
        !self.untimed.is_empty()
    }

    pub fn has_assigned_times(&self) -> bool {
        self.has_assigned_times
    }

    /// Gives each untimed reading, in order, the time that `choose` picks for its sensor and fields.
    /// A reading for which it picks none stays untimed, for [`Batch::remove_untimed`].
    pub fn stamp<T: Into<Option<i64>>>(
        &mut self,
        mut choose: impl FnMut(&[u8], &mut dyn Iterator<Item = &[u8]>) -> T,
    ) {
        self.untimed.retain(|parts| {
            let mut fields = Cursor(&self.bytes[parts.fields.clone()]);
            let mut fields = std::iter::from_fn(|| fields.name_bytes().ok());
            let Some(time_ms) = choose(&self.bytes[parts.sensor.clone()], &mut fields).into() else {
                return true;
            };
            self.bytes[parts.time.clone()].copy_from_slice(&time_ms.to_le_bytes());
            self.has_assigned_times = true;
            false
        });
    }

    pub fn into_bytes(self) -> Vec<u8> {
        assert!(!self.has_untimed(), "the log holds only resolved times");
        self.bytes
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("not a batch that this version of weir can read")]
pub struct Malformed;

/// One reading of a batch. `values` runs beside `fields`.
#[derive(Debug, Default)]
pub struct Reading<'a> {
    pub sensor: &'a str,
    pub location: Option<&'a str>,
    pub time_ms: i64,
    pub write_time: WriteTime,
    pub fields: Vec<&'a str>,
    pub values: Vec<Value<'a>>,
}

/// Reads the bytes of a [`Batch`].
pub struct Reader<'a> {
    rest: Cursor<'a>,
    reading: Reading<'a>,
    acknowledged_at: WriteTime,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self, Malformed> {
        match bytes {
            [KIND_READINGS, rest @ ..] => Ok(Self {
                rest: Cursor(rest),
                reading: Reading::default(),
                acknowledged_at: WriteTime::UNKNOWN,
            }),
            _ => Err(Malformed),
        }
    }

    /// Sets the time from which each reading's `write_time` follows.
    pub fn with_acknowledgement_time(self, acknowledged_at: WriteTime) -> Self {
        Self { acknowledged_at, ..self }
    }

    pub fn is_done(&self) -> bool {
        self.rest.0.is_empty()
    }

    #[inline]
    pub fn next_reading(&mut self) -> Result<Option<&Reading<'a>>, Malformed> {
        let (rest, reading) = (&mut self.rest, &mut self.reading);
        let Ok([changed]) = rest.array() else {
            return Ok(None);
        };
        if changed & SENSOR != 0 {
            reading.sensor = rest.name()?;
        }
        if changed & LOCATION != 0 {
            reading.location = Some(rest.name()?).filter(|name| !name.is_empty());
        }
        if changed & TIME != 0 {
            reading.time_ms = i64::from_le_bytes(rest.array()?);
        }
        // Anyone can send a captured datagram again, and the copy must not undo a later correction.
        reading.write_time = match changed & SIGNED {
            0 => self.acknowledged_at,
            _ => self.acknowledged_at.min(WriteTime::from_ms(reading.time_ms)),
        };
        if changed & FIELDS != 0 {
            reading.fields.clear();
            for _ in 0..u16::from_le_bytes(rest.array()?) {
                reading.fields.push(rest.name()?);
            }
        }
        reading.values.clear();
        for _ in 0..reading.fields.len() {
            reading.values.push(rest.value()?);
        }
        Ok(Some(reading))
    }
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        self.0 = rest;
        Ok(*bytes)
    }

    #[inline]
    fn name_bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = usize::from(u16::from_le_bytes(self.array()?));
        self.0.split_off(..length).ok_or(Malformed)
    }

    #[inline]
    fn name(&mut self) -> Result<&'a str, Malformed> {
        super::to_str(self.name_bytes()?).ok_or(Malformed)
    }

    #[inline]
    fn value(&mut self) -> Result<Value<'a>, Malformed> {
        match self.array()? {
            [NUMBER] => Ok(Value::Number(f64::from_le_bytes(self.array()?))),
            [TEXT] => {
                let length = u32::from_le_bytes(self.array()?) as usize;
                let text = self.0.split_off(..length).ok_or(Malformed)?;
                str::from_utf8(text).map(Value::Text).map_err(|_| Malformed)
            }
            _ => Err(Malformed),
        }
    }
}
