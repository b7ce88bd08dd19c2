//! Finds the reading in a record of keys and values: a JSON object, or a MongoDB document.

use std::ops::Range;

use itertools::Itertools;

use super::conflict::{SourceCell, SourceRole};
use super::missing::Missing;
use super::outbox::Head;
use super::overlap::{Content, Overlaps};
use super::roles::{self, Roles};
use super::series::SeriesNamer;
use super::time::{Times, When};
use super::{Naming, Trouble};
use crate::reading::Value;
use crate::reading::time::{DAY_MS, timestamp};
use crate::{decode, spelling};

/// How many records, or bytes of them, show whether some key tells readings apart.
const SAMPLE_RECORDS: usize = 1000;
const SAMPLE_BYTES: usize = 4 << 20;
const MAX_LISTED_FIELDS: usize = 50;

/// What MongoDB and Mongoose add to every document.
pub const BOOKKEEPING: [&str; 2] = ["_id", "__v"];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Null,
    /// Written as in JSON.
    Number,
    /// A number if it reads as one, as in a reading that is posted.
    Quoted,
    Text,
    /// A date that needs no reading: Unix milliseconds.
    Instant,
}

/// Reused, so that a record costs no allocation. A nested key is written `outer.inner`.
#[derive(Clone, Default)]
pub struct Record {
    /// Each followed by a NUL, so that two records' keys compare at once.
    keys: String,
    values: String,
    entries: Vec<(Range<usize>, Kind, Range<usize>)>,
    /// Written by weir, so that its keys and texts are taken exactly as they are.
    pub is_export: bool,
    /// JSON with an object under `values`. Its other keys are no fields, as in a reading that is posted.
    pub has_values_object: bool,
}

impl Record {
    pub fn clear(&mut self) {
        self.keys.clear();
        self.values.clear();
        self.entries.clear();
        self.has_values_object = false;
    }

    pub fn push(&mut self, key: &str, kind: Kind, value: &str) {
        let span = |held: &String, added: &str| held.len()..held.len() + added.len();
        self.entries.push((span(&self.keys, key), kind, span(&self.values, value)));
        self.keys.extend([key, "\0"]);
        self.values.push_str(value);
    }

    /// Whether the keys are those of a row of `GET /v1/readings`, in any order.
    pub fn is_exported_row(&self) -> bool {
        let has_key = |expected| self.entries().any(|(key, _)| key == expected);
        self.entries().all(|(key, _)| ["sensor", "location", "time", "field", "value"].contains(&key))
            && has_key("field")
            && has_key("value")
    }

    /// An export quotes only what was stored as text, so posting such a row keeps its value as text too.
    pub fn keep_exported_value_as_text(&mut self) {
        let is_quoted = |key| {
            (0..self.width()).find(|&index| self.key(index) == key && self.value(index).0 == Kind::Quoted)
        };
        if self.is_exported_row()
            && let (Some(_), Some(index)) = (is_quoted("field"), is_quoted("value"))
        {
            self.entries[index].1 = Kind::Text;
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &str)> {
        (0..self.entries.len()).map(|index| (self.key(index), self.value(index).1))
    }

    pub fn width(&self) -> usize {
        self.entries.len()
    }

    pub fn key(&self, index: usize) -> &str {
        &self.keys[self.entries[index].0.clone()]
    }

    pub fn value(&self, index: usize) -> (Kind, &str) {
        let (_, kind, value) = &self.entries[index];
        (*kind, &self.values[value.clone()])
    }
}

pub struct Interpreter {
    naming: Naming,
    missing: Missing,
    /// The keys that `roles` were found for.
    keys: Option<String>,
    roles: Roles,
    namer: SeriesNamer,
    /// The first readings, with their positions.
    sample: Vec<(u64, Record)>,
    sampled_bytes: usize,
}

/// A field's value. A number is written as in JSON or, if it was quoted, as `+3.2` or `.5`.
#[derive(Clone, Copy)]
pub enum Scalar<'a> {
    Number(&'a str),
    Text(&'a str),
}

impl Interpreter {
    pub fn new(naming: Naming) -> Self {
        let missing = Missing::new(&naming.missing);
        Self {
            naming,
            missing,
            keys: None,
            roles: Roles::default(),
            namer: SeriesNamer::default(),
            sample: Vec::new(),
            sampled_bytes: 0,
        }
    }

    /// The reading's sensor, location and time, and its values.
    pub fn read<'a>(
        &'a mut self,
        record: &'a Record,
        times: &mut Times,
        line: u64,
    ) -> Result<(Head<'a>, impl Iterator<Item = (&'a str, Scalar<'a>)> + Clone + use<'a>), Trouble> {
        // The time key depends on values too, so an untimed record does not decide for later ones.
        let has_time = |roles: &Roles| roles.time.is_some_and(|index| record.value(index).0 != Kind::Null);
        if self.keys.as_ref() != Some(&record.keys) || !has_time(&self.roles) {
            self.roles = roles::find(record, &self.naming)?;
            self.keys = Some(record.keys.clone());
        }
        let Self { naming, roles, missing, sample, sampled_bytes, namer, .. } = self;
        let (naming, roles, missing) = (&*naming, &*roles, &*missing);
        let text = |index: Option<usize>| index.map_or("", |index| record.value(index).1);
        let (sensor, tag_location) = match (&naming.sensor, &naming.sensor_column[..]) {
            (Some(sensor), _) => (sensor.as_str(), ""),
            (None, [] | [_]) => (text(roles.sensor.first().copied()), ""),
            _ => namer
                .join_columns(roles.sensor.iter().map(|&index| (record.key(index), record.value(index).1)))?,
        };
        let location = naming
            .location
            .as_deref()
            .unwrap_or(roles.location.map_or(tag_location, |index| text(Some(index))));
        let field = text(roles.long.map(|(field, _)| field));
        if sensor.is_empty() {
            return Err(Trouble::Refuse(
                "no sensor is named; pass --sensor ID or --sensor-column KEY".into(),
            ));
        }
        let time_ms = match roles.time.map(|index| record.value(index)) {
            None | Some((Kind::Null, _)) => return Err(Trouble::untimed()),
            Some((Kind::Instant, time_ms)) if roles.clock.is_none() => {
                times.check(time_ms.parse().unwrap_or_default())?
            }
            Some((kind, time)) => {
                let day = (kind == Kind::Instant).then(|| bare_day(time)).transpose()?;
                let (text, clock) =
                    (day.as_deref().unwrap_or(time), roles.clock.map(|index| record.value(index).1));
                times.read(&When { text, clock, series: (sensor, field), line, ..When::default() })?
            }
        };
        if sample.len() < SAMPLE_RECORDS && *sampled_bytes < SAMPLE_BYTES {
            *sampled_bytes += record.keys.len() + record.values.len();
            sample.push((line, record.clone()));
        }
        let named = roles.fields.iter().map(|&(index, prefix)| (&record.key(index)[prefix..], index));
        let values = named.chain(roles.long.map(|(_, value)| (field, value))).filter_map(|(name, index)| {
            Some((
                name,
                match record.value(index) {
                    (_, text) if missing.holds(name, text) || missing.holds(record.key(index), text) => {
                        return None;
                    }
                    (Kind::Null, _) => return None,
                    (Kind::Number | Kind::Instant, literal) => Scalar::Number(literal),
                    (Kind::Quoted, text) if let Value::Number(number) = decode::quoted(text) => {
                        number.is_finite().then_some(Scalar::Number(text.trim()))?
                    }
                    (_, text) => Scalar::Text(text),
                },
            ))
        });
        Ok((Head { sensor, location, time_ms }, values))
    }

    /// Stops where the first readings would overwrite each other, though some key tells them apart.
    /// `noun` is what their positions count.
    pub fn check_distinct(&mut self, noun: &'static str) -> anyhow::Result<()> {
        self.sampled_bytes = SAMPLE_BYTES;
        let shapes =
            std::mem::take(&mut self.sample).into_iter().into_group_map_by(|(_, it)| it.keys.clone());
        for records in shapes.values().sorted_by_key(|records| records[0].0) {
            let (first, roles) = (&records[0].1, roles::find(&records[0].1, &self.naming)?);
            let sensor = roles.sensor.iter().copied().filter(|_| self.naming.sensor.is_none());
            let identity = [roles.time, roles.clock, roles.long.map(|(field, _)| field)]
                .into_iter()
                .flatten()
                .chain(sensor);
            let rows = records.iter().map(|(line, it)| (*line, it.entries().map(|(_, text)| text).collect()));
            let overlaps = Overlaps::new(noun, rows.collect(), &identity.collect_vec());
            for index in (0..first.width())
                .filter(|index| !roles.ignored.contains(index) && !roles.is_only_value(*index))
            {
                let is_label = |(_, record): &(u64, Record)| match record.value(index) {
                    (Kind::Text | Kind::Quoted, text) => !spelling::is_plain(text),
                    _ => false,
                };
                let content = match records.iter().all(is_label) {
                    _ if roles.sensor.contains(&index) || roles.location == Some(index) => Content::Series,
                    true => Content::Label,
                    false => Content::Number,
                };
                overlaps.check(index, first.key(index), content)?;
            }
        }
        Ok(())
    }

    /// The entries of the latest record that could explain a conflict with another.
    pub fn list_source_cells(&self, record: &Record) -> Vec<SourceCell> {
        let roles = &self.roles;
        let describe_entry = |index: usize| {
            let (is_field, text) = (roles.fields.iter().any(|field| field.0 == index), record.value(index).1);
            let role = match is_field {
                _ if [roles.time, roles.clock].contains(&Some(index)) => SourceRole::Time,
                _ if roles.sensor.contains(&index) && self.naming.sensor.is_none() => SourceRole::Sensor,
                _ if roles.is_only_value(index) => SourceRole::Value,
                true if spelling::is_plain(text) => SourceRole::Value,
                _ => SourceRole::Label,
            };
            SourceCell { name: record.key(index).into(), text: text.into(), role }
        };
        (0..record.width()).map(describe_entry).collect()
    }

    /// How the latest record was read.
    pub fn describe(&self) -> Vec<(&'static str, String)> {
        let keys: Vec<&str> = self.keys.iter().flat_map(|keys| keys.split('\0')).collect();
        let key = |index: Option<usize>| Some(format!("key {:?}", keys.get(index?)?));
        let (naming, roles) = (&self.naming, &self.roles);
        let given = |name: &Option<String>| name.as_ref().map(|name| format!("{name:?}"));
        let long = roles.long.and_then(|(field, value)| {
            Some(format!("named by {}, with values in {}", key(Some(field))?, key(Some(value))?))
        });
        let wide = roles.fields.iter().filter_map(|&(index, prefix)| keys.get(index)?.get(prefix..));
        let more = if roles.fields.len() > MAX_LISTED_FIELDS { " and more" } else { "" };
        let wide = wide.take(MAX_LISTED_FIELDS).map(|name| format!("{name:?}")).join(", ") + more;
        let time = [roles.time, roles.clock].into_iter().filter_map(key).reduce(|a, b| a + " + " + &b);
        let described = [
            ("time", time),
            (
                "sensor",
                given(&naming.sensor).or(roles
                    .sensor
                    .iter()
                    .filter_map(|&index| key(Some(index)))
                    .reduce(|a, b| a + " + " + &b)),
            ),
            ("location", given(&naming.location).or(key(roles.location))),
            ("fields", long.or(Some(wide).filter(|names| !names.is_empty()))),
            (
                "left out",
                roles.left_out.iter().filter_map(|&index| key(Some(index))).reduce(|a, b| a + ", " + &b),
            ),
        ];
        described.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
    }
}

/// A date of MongoDB's that has a time of day beside it.
fn bare_day(time_ms: &str) -> Result<String, Trouble> {
    let time_ms: i64 = time_ms.parse().unwrap_or_default();
    if time_ms % DAY_MS != 0 {
        return Err(Trouble::Ask(format!(
            "the date {} has a time of day, and another key has one too; pass --time-column with the \
             date's key alone to use that",
            timestamp(time_ms)
        )));
    }
    Ok(timestamp(time_ms).strftime("%F").to_string())
}
