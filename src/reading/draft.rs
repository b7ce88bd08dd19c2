//! One reading while it is decoded.

use super::batch::{NUMBER, TEXT};
use super::time::{PreciseTime, WrongClock};
use super::{Fault, MAX_FIELD_BYTES, MAX_FIELDS, MAX_TEXT_BYTES, Value};

/// Its fields and values are already as a batch holds them. Reused, so that a reading costs no allocation.
#[derive(Clone)]
pub struct Draft {
    pub sensor: Vec<u8>,
    /// `None` means the time of arrival.
    pub time_ms: Option<i64>,
    /// The part of the time below the millisecond, which is not stored.
    pub remainder_ns: u32,
    /// Refuses the reading, unless [`Draft::clear_time`] is called first.
    pub(super) wrong_clock: Option<WrongClock>,
    pub(super) location: String,
    pub(super) fields: Vec<u8>,
    pub(super) values: Vec<u8>,
    pub(super) count: usize,
    pub(super) missing: u64,
}

impl Default for Draft {
    /// With room for an ordinary reading, since most requests hold just one.
    fn default() -> Self {
        let [sensor, fields, values] = [(); 3].map(|()| Vec::with_capacity(128));
        Self {
            sensor,
            time_ms: None,
            remainder_ns: 0,
            wrong_clock: None,
            location: String::new(),
            fields,
            values,
            count: 0,
            missing: 0,
        }
    }
}

impl Draft {
    pub fn clear(&mut self) {
        self.clear_all_but_fields();
        self.clear_values();
    }

    /// For a reading with the fields of the last. Each then needs its [`Draft::push_next`].
    #[inline]
    pub fn clear_all_but_fields(&mut self) {
        self.sensor.clear();
        self.location.clear();
        self.clear_time();
        self.values.clear();
    }

    /// Adds the number of a field that is named already. False if it is NaN or infinite, and so no value.
    #[inline(always)]
    pub fn push_next(&mut self, number: f64) -> bool {
        self.values.push(NUMBER);
        self.values.extend_from_slice(&number.to_le_bytes());
        number.is_finite()
    }

    /// Whether some field was left out for having no value.
    pub fn lacks_values(&self) -> bool {
        self.missing > 0
    }

    pub fn clear_time(&mut self) {
        (self.time_ms, self.wrong_clock) = (None, None);
    }

    /// Returns a fault, except that of a wrong clock, which waits in case the time is replaced.
    #[inline(always)]
    pub fn set_time(&mut self, time: Result<PreciseTime, Fault>) -> Result<(), Fault> {
        (self.time_ms, self.wrong_clock) = match time {
            Ok(time) => {
                self.remainder_ns = time.remainder_ns;
                (Some(time.ms), None)
            }
            Err(Fault::Clock(wrong)) => (None, Some(wrong)),
            Err(fault) => return Err(fault),
        };
        Ok(())
    }

    pub fn has_time(&self) -> bool {
        self.time_ms.is_some() || self.has_wrong_clock()
    }

    pub fn has_wrong_clock(&self) -> bool {
        self.wrong_clock.is_some()
    }

    pub fn location(&self) -> Option<&str> {
        Some(self.location.as_str()).filter(|name| !name.is_empty())
    }

    /// Missing values don't count.
    pub fn count_values(&self) -> usize {
        self.count
    }

    /// Whether it has been given no value, not even a missing one.
    pub fn is_empty(&self) -> bool {
        self.count == 0 && self.missing == 0
    }

    /// The field names, each after its length. [`Draft::split_field_names`] reads them.
    #[inline]
    pub fn get_encoded_fields(&self) -> &[u8] {
        &self.fields
    }

    pub fn split_field_names(mut encoded_fields: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
        std::iter::from_fn(move || {
            let (length, rest) = encoded_fields.split_first_chunk()?;
            let (name, rest) = rest.split_at(u16::from_le_bytes(*length).into());
            encoded_fields = rest;
            Some(name)
        })
    }

    /// Returns a copy with only the values for whose field name `keep` is true.
    pub fn filter_fields(&self, keep: impl Fn(&[u8]) -> bool) -> Self {
        let mut filtered = Self { fields: Vec::new(), values: Vec::new(), count: 0, ..self.clone() };
        let mut values = self.values.as_slice();
        for name in Self::split_field_names(&self.fields) {
            let value_bytes = match *values {
                [TEXT, a, b, c, d, ..] => 1 + size_of::<u32>() + u32::from_le_bytes([a, b, c, d]) as usize,
                _ => 1 + size_of::<f64>(),
            };
            let (value, rest) = values.split_at(value_bytes);
            values = rest;
            if keep(name) {
                filtered.fields.extend((name.len() as u16).to_le_bytes().iter().chain(name));
                filtered.values.extend_from_slice(value);
                filtered.count += 1;
            }
        }
        filtered
    }

    pub fn clear_values(&mut self) {
        self.fields.clear();
        self.values.clear();
        self.count = 0;
        self.missing = 0;
    }

    #[inline]
    pub fn set_location(&mut self, location: &str) {
        self.location.clear();
        super::push_location(&mut self.location, location);
    }

    /// Adds a value. NaN and infinity mean "no value", and are only counted.
    #[inline]
    pub fn push(&mut self, field: &[u8], value: Value) -> Result<(), Fault> {
        Fault::check_length("field name", field.len(), MAX_FIELD_BYTES)?;
        self.push_with(|out| out.extend_from_slice(field), value)
    }

    /// As [`Draft::push`], where `name` appends the field's name.
    #[inline(always)]
    pub fn push_with(&mut self, name: impl FnOnce(&mut Vec<u8>), value: Value) -> Result<(), Fault> {
        if self.count == MAX_FIELDS {
            return Err(Fault::TooMany { what: "fields", limit: MAX_FIELDS });
        }
        match value {
            Value::Number(number) if !number.is_finite() => {
                self.missing += 1;
                return Ok(());
            }
            Value::Number(_) => {}
            Value::Text(text) => Fault::check_length("text value", text.len(), MAX_TEXT_BYTES)?,
        }
        let start = self.fields.len();
        self.fields.extend_from_slice(&[0; 2]);
        name(&mut self.fields);
        let length = self.fields.len() - start - 2;
        if length > MAX_FIELD_BYTES {
            self.fields.truncate(start);
            return Fault::check_length("field name", length, MAX_FIELD_BYTES);
        }
        self.fields[start..start + 2].copy_from_slice(&(length as u16).to_le_bytes());
        match value {
            Value::Number(number) => _ = self.push_next(number),
            Value::Text(text) => {
                self.values.push(TEXT);
                self.values.extend_from_slice(&(text.len() as u32).to_le_bytes());
                self.values.extend_from_slice(text.as_bytes());
            }
        }
        self.count += 1;
        Ok(())
    }
}
