//! SenML (RFC 8428): a pack of records, each with one value, whose base fields carry on to later ones.
//!
//! The base name is the sensor and the name its field. With only one of the two, that is the sensor,
//! and the unit names the field. A name that has several units in one pack becomes `name:unit`.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use jiter::Peek;

use super::tokens::{Broken, Scalar, Tokens};
use super::{Found, Outcome, Shape, decode_as, keep_first};
use crate::decode::{Decoded, Oversized, excerpt};
use crate::reading::time::{Clock, NS_PER_MS, PreciseTime, Precision};
use crate::reading::{Draft, Fault, MAX_FIELD_BYTES, MAX_SENSOR_BYTES, Value};

/// Times below this many seconds count from now.
const RELATIVE_BELOW: f64 = (1u32 << 28) as f64;
const VERSION: f64 = 10.0;

pub fn decode(body: &[u8], clock: Clock, out: &mut Decoded) -> Result<(), Oversized> {
    let clock = Clock { precision: Some(Precision::Seconds), ..clock };
    let mut units = UnitIndex::default();
    // A first pass finds the names with several units, so that field names don't depend on record order.
    if memchr::memmem::find(body, b"u\"").is_some() {
        decode_as(Senml::new(clock, &mut units, Pass::IndexUnits), body, &mut Decoded::new(0, usize::MAX))?;
    }
    decode_as(Senml::new(clock, &mut units, Pass::Decode), body, out)
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    IndexUnits,
    Decode,
}

/// For the hash of each pack index, sensor and name: the hash of its unit, or `None` if it has several.
#[derive(Default)]
struct UnitIndex {
    hasher: RandomState,
    units: HashMap<u64, Option<u64>>,
}

impl UnitIndex {
    fn add_unit(&mut self, series: (u64, &str, &str), unit: Option<&String>) {
        let unit_hash = Some(self.hasher.hash_one(unit));
        let stored = self.units.entry(self.hasher.hash_one(series)).or_insert(unit_hash);
        *stored = stored.filter(|_| *stored == unit_hash);
    }

    fn has_several_units(&self, series: (u64, &str, &str)) -> bool {
        self.units.get(&self.hasher.hash_one(series)) == Some(&None)
    }
}

/// Rounds to the digits that a double holds: 1700000000.001 is stored as slightly less.
fn convert_to_ns(seconds: f64) -> i128 {
    match seconds.abs() {
        ..1e6 => (seconds * 1e9).round() as i128,
        _ => i128::from((seconds * 1e6).round() as i64) * 1000,
    }
}

#[derive(Default)]
struct Base {
    name: String,
    unit: String,
    time: f64,
    value: f64,
    sum: f64,
    /// A record couldn't be read, and may have changed any of these.
    is_unknown: bool,
}

#[derive(Default)]
struct Record {
    name: String,
    unit: String,
    time: f64,
    /// Where it is. It is read last, once the name and the base value are known.
    value: Option<(Kind, (usize, Peek))>,
    sum: Option<f64>,
}

#[derive(Clone, Copy)]
enum Kind {
    Number,
    Other,
}

struct Senml<'a> {
    clock: Clock,
    units: &'a mut UnitIndex,
    pass: Pass,
    pack_index: u64,
    key: String,
    base: Base,
    record: Record,
}

impl Shape for Senml<'_> {
    fn start_body(&mut self) {
        (self.base, self.pack_index) = (Base::default(), 0);
    }

    fn start_array(&mut self) {
        self.base = Base::default();
        self.pack_index += 1;
    }

    fn read(&mut self, tokens: &mut Tokens, draft: &mut Draft) -> Result<Outcome, Broken> {
        let Self { key, base, record, .. } = self;
        let was_unknown = std::mem::replace(&mut base.is_unknown, true);
        (record.time, record.value, record.sum) = (0.0, None, None);
        record.name.clear();
        record.unit.clear();
        let (mut bases, mut outcome) = (Ok(()), Ok(()));
        tokens.members(key, |tokens, key, peek| {
            let place = (tokens.at(), peek);
            let scalar = tokens.scalar(peek, 1)?;
            match key.starts_with('b') {
                true => keep_first(&mut bases, || base.set(key, scalar)),
                false => keep_first(&mut outcome, || record.set(key, scalar, place)),
            }
            Ok(())
        })?;
        if was_unknown {
            return Ok(Err(Fault::syntax("it depends on the base fields of an earlier, invalid record")));
        }
        base.is_unknown = bases.is_err();
        if let Err(fault) = bases.and(outcome) {
            return Ok(Err(fault));
        }
        let end = tokens.at();
        let value = record.value.map(|(kind, place)| tokens.scalar_at(place).map(|scalar| (kind, scalar)));
        let outcome = self.resolve(value.transpose()?, draft);
        tokens.seek(end);
        Ok(outcome)
    }
}

impl<'a> Senml<'a> {
    fn new(clock: Clock, units: &'a mut UnitIndex, pass: Pass) -> Self {
        let (key, base, record) = Default::default();
        Self { clock, units, pass, pack_index: 0, key, base, record }
    }

    fn resolve(&mut self, value: Option<(Kind, Scalar)>, draft: &mut Draft) -> Outcome {
        let Self { clock, units, pass, pack_index, key: field, base, record } = self;
        if value.is_none() && record.sum.is_none() {
            return if record.name.is_empty() { Ok(Found::Nothing) } else { Err(Fault::NoValue) };
        }
        let unit = [&record.unit, &base.unit].into_iter().find(|unit| !unit.is_empty());
        let series = (*pack_index, base.name.trim_end_matches([':', '/']), record.name.as_str());
        if *pass == Pass::IndexUnits {
            units.add_unit(series, unit);
            return Ok(Found::Nothing);
        }
        field.clear();
        let sensor = match series {
            (_, sensor, "") | (_, "", sensor) => {
                field.push_str(unit.map_or("value", String::as_str));
                sensor
            }
            (_, sensor, name) => {
                field.push_str(name);
                if let Some(unit) = unit.filter(|_| units.has_several_units(series)) {
                    field.extend([":", unit]);
                }
                sensor
            }
        };
        draft.sensor.extend_from_slice(sensor.as_bytes());

        let seconds = base.time + record.time;
        if seconds != 0.0 {
            let origin_ms = if seconds < RELATIVE_BELOW { clock.now_ms } else { 0 };
            let origin_ns = i128::from(origin_ms) * i128::from(NS_PER_MS);
            let time =
                PreciseTime::from_ns(origin_ns + convert_to_ns(base.time) + convert_to_ns(record.time));
            draft.set_time(clock.check_precise(time))?;
        }
        let name = field.as_str();
        match value {
            Some((Kind::Number, scalar)) => match scalar.value(name)? {
                Value::Number(number) => draft.push(name.as_bytes(), Value::Number(base.value + number))?,
                Value::Text(_) if base.value != 0.0 => return Err(not_a_number("v")),
                text => draft.push(name.as_bytes(), text)?,
            },
            Some((Kind::Other, Scalar::String(text))) => draft.push(name.as_bytes(), Value::Text(text))?,
            Some((Kind::Other, scalar)) => scalar.push(name, draft)?,
            None => {}
        }
        if let Some(sum) = record.sum {
            field.push_str(":sum");
            draft.push(field.as_bytes(), Value::Number(base.sum + sum))?;
        }
        Ok(Found::Reading)
    }
}

impl Base {
    fn set(&mut self, key: &str, scalar: Scalar) -> Result<(), Fault> {
        match key {
            "bn" => set_text(&mut self.name, key, scalar, ("base name", MAX_SENSOR_BYTES))?,
            "bu" => set_text(&mut self.unit, key, scalar, ("base unit", MAX_FIELD_BYTES))?,
            "bt" => self.time = number(key, scalar)?,
            "bv" => self.value = number(key, scalar)?,
            "bs" => self.sum = number(key, scalar)?,
            "bver" if number(key, scalar)? > VERSION => {
                return Err(Fault::syntax("SenML versions after 10 are not supported"));
            }
            _ => check_optional(key)?,
        }
        Ok(())
    }
}

impl Record {
    fn set(&mut self, key: &str, scalar: Scalar, place: (usize, Peek)) -> Result<(), Fault> {
        match key {
            "n" => set_text(&mut self.name, key, scalar, ("name", MAX_SENSOR_BYTES))?,
            "u" => set_text(&mut self.unit, key, scalar, ("unit", MAX_FIELD_BYTES))?,
            "t" => self.time = number(key, scalar)?,
            "s" => self.sum = Some(number(key, scalar)?),
            "v" => self.value = Some((Kind::Number, place)),
            "vb" | "vs" | "vd" => self.value = Some((Kind::Other, place)),
            _ => check_optional(key)?,
        }
        Ok(())
    }
}

/// An extension whose name ends in `_` changes what its record means.
fn check_optional(key: &str) -> Result<(), Fault> {
    if key.ends_with('_') {
        return Err(Fault::syntax(format!(
            "the SenML extension \"{}\" is not supported",
            excerpt(key.as_bytes())
        )));
    }
    Ok(())
}

fn set_text(
    out: &mut String,
    key: &str,
    scalar: Scalar,
    (what, limit): (&'static str, usize),
) -> Result<(), Fault> {
    let text = scalar.text(key)?.unwrap_or_default();
    Fault::check_length(what, text.len(), limit).map(|()| text.clone_into(out))
}

fn number(key: &str, scalar: Scalar) -> Result<f64, Fault> {
    scalar
        .text(key)?
        .and_then(|text| text.parse().ok())
        .filter(|it: &f64| it.is_finite())
        .ok_or_else(|| not_a_number(key))
}

fn not_a_number(key: &str) -> Fault {
    Fault::syntax(format!("\"{key}\" must be a number"))
}
