//! Decides from a record's keys which of its entries are what.

use super::names::normalize_spaces;
use super::record::{Kind, Record};
use super::{Naming, Trouble, names};
use crate::decode::time_key::{AmbiguousTime, TimeKey, TimeSelector};

#[derive(Default)]
pub struct Roles {
    pub sensor: Vec<usize>,
    pub location: Option<usize>,
    pub time: Option<usize>,
    pub clock: Option<usize>,
    /// The entry that names the field, and that which holds its value.
    pub long: Option<(usize, usize)>,
    /// Each with the length of the prefix that isn't part of its name.
    pub fields: Vec<(usize, usize)>,
    pub left_out: Vec<usize>,
    /// Those that a flag leaves out.
    pub ignored: Vec<usize>,
}

impl Roles {
    pub fn is_only_value(&self, index: usize) -> bool {
        matches!((self.long, &self.fields[..]), (Some((_, only)), _) | (_, &[(only, _)]) if only == index)
    }
}

pub fn find(record: &Record, naming: &Naming) -> Result<Roles, Trouble> {
    let paths: Vec<&str> = (0..record.width()).map(|index| record.key(index)).collect();
    let is_value = |index: usize| !record.is_export && paths[index].starts_with("values.");
    // `sensor.id` is known by its whole path, and `meta.sensor` by its end.
    let whole: Vec<String> = paths.iter().map(|path| names::key(path)).collect();
    let last: Vec<String> =
        paths.iter().map(|path| names::key(path.rsplit('.').next().unwrap_or(path))).collect();
    if names::are_statistics(&whole) {
        return Err(Trouble::Ask(names::STATISTICS.into()));
    }
    let is_ignored = |index: usize| {
        let path = normalize_spaces(paths[index]);
        let within = |name: &String| path.strip_prefix(&*normalize_spaces(name));
        naming.ignore.iter().filter_map(within).any(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let mut taken: Vec<usize> = Vec::new();
    let mut find = |flag: &Option<String>, known: &[&str], fits: &dyn Fn(usize) -> bool| {
        let is_free =
            |index: usize| !taken.contains(&index) && !is_value(index) && !is_ignored(index) && fits(index);
        let found = match flag {
            Some(name) => paths.iter().position(|path| normalize_spaces(path) == normalize_spaces(name)),
            None => names::best(&whole, known, is_free).or_else(|| names::best(&last, known, is_free)),
        };
        taken.extend(found);
        found
    };
    let sensor: Vec<usize> = match naming.sensor_column.as_slice() {
        [] => find(&None, names::SENSOR, &|_| true).into_iter().collect(),
        flagged => flagged.iter().filter_map(|name| find(&Some(name.clone()), &[], &|_| true)).collect(),
    };
    let location = find(&naming.location_column, names::LOCATION, &|_| true);
    let mut time = match naming.time_column.first() {
        Some(name) => find(&Some(name.clone()), &[], &|_| true),
        None => {
            let is_free = |index| {
                !is_value(index) && !is_ignored(index) && !sensor.contains(&index) && location != Some(index)
            };
            find_time_index(record, is_free)?
                .and_then(|index| find(&Some(paths[index].into()), &[], &|_| true))
        }
    };
    if naming.time_column.len() > 2 {
        return Err(Trouble::Ask("--time-column names at most two keys, a date and a time of day".into()));
    }
    let mut clock = naming.time_column.get(1).and_then(|name| find(&Some(name.clone()), &[], &|_| true));
    let is_only_clock =
        |index| super::time::stamp::parse(record.value(index).1).is_some_and(|it| it.day.is_none());
    if naming.time_column.is_empty() && time.is_some_and(is_only_clock) {
        (time, clock) = (find(&None, &["date", "datum", "fecha"], &|_| true), time);
    }
    let has = |flag: &Option<String>, known| flag.is_some() || names::best(&whole, known, |_| true).is_some();
    // A wide export may have fields called `field` and `value`.
    let is_field_name = |index: usize| match record.value(index).0 {
        Kind::Text => paths.get(3..) == Some(&["field", "value"]) && index == 3,
        kind => kind == Kind::Quoted,
    };
    let (mut long, known) = (None, [names::FIELD, &names::WEAK_FIELD[..2]].concat());
    if !record.has_values_object
        && has(&naming.value_column, names::VALUE)
        && let Some(field) = find(&naming.field_column, &known, &is_field_name)
    {
        long = find(&naming.value_column, names::VALUE, &|_| true).map(|value| (field, value));
    }
    // Beside a field and its value, other keys would overwrite those of the instant's other fields.
    let is_field = |&index: &usize| {
        long.is_none()
            && !taken.contains(&index)
            && !is_ignored(index)
            && (is_value(index) || !record.has_values_object)
    };
    let is_in_array = |index: usize| paths[index].split('.').any(|part| part.parse::<u32>().is_ok());
    if let Some(index) =
        (0..paths.len()).filter(is_field).find(|&at| record.value(at).0 == Kind::Instant && is_in_array(at))
    {
        return Err(Trouble::Ask(format!(
            "{:?} is a time in an array, so a document holds several readings; migrate a view that applies \
             $unwind, or leave the array out with --ignore",
            paths[index]
        )));
    }
    let prefix = |index| (index, if is_value(index) { "values.".len() } else { 0 });
    let fields = (0..paths.len()).filter(is_field).map(prefix).collect();
    let left_out = (0..paths.len()).filter(|index| !is_field(index) && !taken.contains(index)).collect();
    let ignored = (0..paths.len()).filter(|&index| is_ignored(index)).collect();
    Ok(Roles { sensor, location, time, clock, long, fields, left_out, ignored })
}

/// Returns the index of the time among the entries for which `is_free` is true, by the keys that HTTP uses.
fn find_time_index(record: &Record, is_free: impl Fn(usize) -> bool) -> Result<Option<usize>, Trouble> {
    let create_question = |AmbiguousTime(first, second)| {
        let (first, second) = (record.key(first), record.key(second));
        Trouble::Ask(format!("the time could be {first:?} or {second:?}; pass --time-column"))
    };
    let indexes = (0..record.width()).filter(|&index| is_free(index));
    let mut selector = TimeSelector::default();
    for index in indexes.clone() {
        let path = record.key(index);
        let parse_nested = || TimeKey::parse(path.rsplit_once('.')?.1).map(TimeKey::into_nested);
        match (TimeKey::parse(path).or_else(parse_nested), record.value(index)) {
            (None, _) | (_, (Kind::Null, _)) => {}
            (Some(key), (Kind::Instant, value)) => {
                _ = selector.add_candidate(index, key.into_unconditional(), value)
            }
            (Some(key), (_, value)) => _ = selector.add_candidate(index, key, value),
        }
    }
    if let Some(index) = selector.into_index().map_err(create_question)? {
        return Ok(Some(index));
    }
    // A BSON date is a time under any key.
    let mut dates = indexes.filter(|&index| record.value(index).0 == Kind::Instant);
    match (dates.next(), dates.next()) {
        (Some(first), Some(second)) => Err(create_question(AmbiguousTime(first, second))),
        (date_index, _) => Ok(date_index),
    }
}
