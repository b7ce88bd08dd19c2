//! One pass over a message, which picks up what its mapping names.

use jiff::civil::DateTime;
use jiter::Peek;

use super::{Mapping, Options, Pairs, Sent};
use crate::decode::json::deferred::DeferredMembers;
use crate::decode::json::list_items::{self, ItemNamer};
use crate::decode::json::tokens::{Broken, Scalar, Tokens, deeper};
use crate::decode::json::{Found, Outcome, Shape, keep_first};
use crate::decode::time_key::TimeKey;
use crate::reading::time::PreciseTime;
use crate::reading::{Draft, Fault, MAX_FIELD_BYTES};

/// Top-level objects that describe the message itself, and so may hold its time.
const HEADER_KEYS: [&str; 3] = ["meta", "metadata", "header"];

/// What a message has at the mapping's `when` paths.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Payload {
    Absent,
    Empty,
    Present,
}

/// The role of the JSON value at the current path.
#[derive(Clone, Copy, PartialEq)]
enum Context {
    OutsideValues,
    InValues,
    /// A list item that its labels name.
    LabelledItem,
    /// With the offset of its key in `path`.
    LabelledItemMember(usize),
}

/// A member whose role depends on the rest of the message.
#[derive(Clone, Copy)]
struct DeferredRole {
    is_value: bool,
    /// The index of the `sensor` path that it may replace, and its own among that path's fallbacks.
    fallback: Option<(usize, usize)>,
}

pub struct MessageReader<'a> {
    mapping: &'a Mapping,
    options: Options<'a>,
    /// Of the current value, with a dot before each part.
    path: String,
    /// Its field name in the same form. It has labels where `path` has list indexes.
    field: String,
    key: String,
    name: String,
    sensor: Vec<String>,
    payload: Payload,
    item_namer: ItemNamer,
    deferred: DeferredMembers,
    /// Parallel to `deferred`.
    deferred_roles: Vec<DeferredRole>,
    outcome: Result<(), Fault>,
}

impl Shape for MessageReader<'_> {
    fn read(&mut self, tokens: &mut Tokens, draft: &mut Draft) -> Result<Outcome, Broken> {
        let Mapping { sensor, values, when, .. } = self.mapping;
        self.path.clear();
        self.field.clear();
        self.sensor.iter_mut().for_each(String::clear);
        self.item_namer.start_message();
        self.deferred.clear();
        self.deferred_roles.clear();
        self.payload = if when.all().is_empty() { Payload::Present } else { Payload::Absent };
        self.outcome = Ok(());
        self.visit(tokens, Peek::Object, 0, Context::OutsideValues, draft)?;
        if !self.deferred_roles.is_empty() {
            let end = tokens.at();
            self.resolve_deferred(tokens, draft)?;
            tokens.seek(end);
        }

        for part in self.sensor.iter().filter(|part| !part.is_empty()) {
            draft.sensor.extend((!draft.sensor.is_empty()).then_some(b'/'));
            draft.sensor.extend_from_slice(part.as_bytes());
        }
        Ok(match std::mem::replace(&mut self.outcome, Ok(())) {
            Ok(()) if draft.sensor.is_empty() => {
                Err(Fault::NotFound { what: "sensor", paths: sensor.all().join(", ") })
            }
            _ if self.payload == Payload::Absent && !draft.sensor.is_empty() => Ok(Found::Nothing),
            _ if self.payload == Payload::Empty && !draft.sensor.is_empty() => Ok(Found::EmptyMessage),
            Ok(()) if draft.is_empty() => {
                Err(Fault::NotFound { what: "value", paths: values.all().join(", ") })
            }
            outcome => outcome.map(|()| Found::Reading),
        })
    }
}

impl<'a> MessageReader<'a> {
    pub fn new(mapping: &'a Mapping, options: Options<'a>) -> Self {
        let (path, field, key, name, item_namer, deferred, deferred_roles) = Default::default();
        let (sensor, payload) = (vec![String::new(); mapping.sensor.all().len()], Payload::Absent);
        let outcome = Ok(());
        Self {
            mapping,
            options,
            path,
            field,
            key,
            name,
            sensor,
            payload,
            item_namer,
            deferred,
            deferred_roles,
            outcome,
        }
    }

    fn visit(
        &mut self,
        tokens: &mut Tokens,
        peek: Peek,
        depth: usize,
        context: Context,
        draft: &mut Draft,
    ) -> Result<(), Broken> {
        let (mapping, path) = (self.mapping, self.path.get(1..).unwrap_or_default());
        if mapping.ignore.position(path).is_some() {
            return tokens.skip(peek, depth);
        }
        let is_when = mapping.when.position(path).is_some();
        let is_values = mapping.values.position(path).is_some();
        let has_content = if matches!(peek, Peek::Object | Peek::Array) {
            let is_values_root = is_values && context == Context::OutsideValues;
            let context = if is_values_root { Context::InValues } else { context };
            let has_children = match peek {
                Peek::Array => self.visit_array(tokens, deeper(depth)?, context, draft)?,
                _ => self.visit_object(tokens, deeper(depth)?, context, draft)?,
            };
            if is_values_root {
                self.field.clear();
            }
            has_children
        } else {
            let position = (tokens.at(), peek);
            let scalar = tokens.scalar(peek, depth)?;
            if self.outcome.is_ok() {
                self.outcome = self.read_scalar(scalar, position, context, is_values, draft);
            }
            !matches!(scalar, Scalar::Null | Scalar::String(""))
        };
        if is_when {
            self.payload = self.payload.max(if has_content { Payload::Present } else { Payload::Empty });
        }
        Ok(())
    }

    /// Returns true if the object has members.
    fn visit_object(
        &mut self,
        tokens: &mut Tokens,
        depth: usize,
        context: Context,
        draft: &mut Draft,
    ) -> Result<bool, Broken> {
        self.path.push('.');
        let member_context = match context {
            Context::LabelledItem => Context::LabelledItemMember(self.path.len()),
            Context::LabelledItemMember(_) => Context::InValues,
            other => other,
        };
        let (key_start, field_length) = (self.path.len(), self.field.len());
        let mut next = tokens.first_member(&mut self.path)?;
        let has_members = next.is_some();
        while let Some(peek) = next {
            if context != Context::OutsideValues {
                self.field.extend([".", &self.path[key_start..]]);
            }
            self.visit(tokens, peek, depth, member_context, draft)?;
            self.field.truncate(field_length);
            self.path.truncate(key_start);
            next = tokens.next_member(&mut self.path)?;
        }
        Ok(has_members)
    }

    /// Returns true if the array has elements.
    fn visit_array(
        &mut self,
        tokens: &mut Tokens,
        depth: usize,
        context: Context,
        draft: &mut Draft,
    ) -> Result<bool, Broken> {
        let (mapping, is_in_values) = (self.mapping, context != Context::OutsideValues);
        let (path_length, field_length, mut index, mut has_elements) =
            (self.path.len(), self.field.len(), 0u64, false);
        tokens.elements(|tokens, peek| {
            has_elements = true;
            let is_item = is_in_values && peek == Peek::Object;
            if let Some(pairs) = mapping.pairs.as_ref().filter(|_| is_item) {
                return self.pair(tokens, pairs, deeper(depth)?, draft);
            }
            let mut buffer = itoa::Buffer::new();
            let index_text = buffer.format(index);
            index += 1;
            self.path.truncate(path_length);
            self.path.extend([".", index_text]);
            let mut element_context = context;
            if is_in_values {
                self.field.truncate(field_length);
                self.field.push('.');
                // A longer name is rejected, and hashing it for each item would take quadratic time.
                let may_have_labels = is_item && field_length <= MAX_FIELD_BYTES;
                if may_have_labels && self.item_namer.append_labels(tokens, deeper(depth)?, &mut self.field) {
                    element_context = Context::LabelledItem;
                } else {
                    element_context = Context::InValues;
                    self.field.push_str(index_text);
                }
            }
            self.visit(tokens, peek, depth, element_context, draft)
        })?;
        Ok(has_elements)
    }

    fn read_scalar(
        &mut self,
        scalar: Scalar,
        position: (usize, Peek),
        context: Context,
        is_values_path: bool,
        draft: &mut Draft,
    ) -> Result<(), Fault> {
        let (mapping, path) = (self.mapping, self.path.get(1..).unwrap_or_default());
        let is_at = |expected: &Option<String>| expected.as_deref() == Some(path);
        if let Some(index) = mapping.sensor.position(path) {
            scalar.text(path)?.unwrap_or_default().clone_into(&mut self.sensor[index]);
            return Ok(());
        } else if is_at(&mapping.location) {
            draft.set_location(scalar.text(path)?.unwrap_or_default());
            return Ok(());
        } else if is_at(&mapping.time) {
            return scalar.text(path)?.map_or(Ok(()), |text| set_time(draft, text, mapping, self.options));
        }

        let is_value = match context {
            _ if is_values_path => true,
            Context::OutsideValues => false,
            Context::LabelledItemMember(key_start) => !list_items::is_label(&self.path[key_start..], scalar),
            _ => true,
        };
        let name = match is_value {
            true if is_values_path => path.rsplit('.').next().unwrap_or(path),
            true => &self.field[1..],
            false => path,
        };
        let fallback = mapping
            .find_sensor_fallback(path)
            .filter(|_| matches!(scalar, Scalar::String(_) | Scalar::Number(_)));
        let is_deferred = if fallback.is_some() {
            self.deferred.add_member(name, position).map(|_| true)?
        } else if let Some(key) = mapping.find_time_key(path) {
            self.deferred.add_time_candidate(name, position, key, scalar)?
        } else {
            false
        };
        if is_deferred {
            self.deferred_roles.push(DeferredRole { is_value, fallback });
        } else if is_value {
            scalar.push(name, draft)?;
        }
        Ok(())
    }

    /// Uses each deferred member as the time, as part of the sensor's name, or else as a value.
    fn resolve_deferred(&mut self, tokens: &mut Tokens, draft: &mut Draft) -> Result<(), Broken> {
        let Self { mapping, options, sensor, deferred, deferred_roles, outcome, .. } = self;
        let mut time_index = None;
        keep_first(outcome, || deferred.select_time().map(|index| time_index = index));
        for role in deferred_roles.iter_mut() {
            role.fallback.take_if(|(sensor_index, _)| !sensor[*sensor_index].is_empty());
        }
        for (index, role) in deferred_roles.iter().enumerate().filter(|(_, role)| role.fallback.is_none()) {
            let (name, scalar) = (deferred.get_name(index), deferred.read_value(index, tokens)?);
            keep_first(outcome, || match Some(index) == time_index {
                true => scalar.text(name)?.map_or(Ok(()), |text| set_time(draft, text, mapping, *options)),
                false if role.is_value => scalar.push(name, draft),
                false => Ok(()),
            });
        }
        // An event such as a motion sensor's has nothing but its code, which then is its value too.
        let has_no_values = draft.is_empty();
        // In the mapping's order, whatever the message's.
        let mut previous = None;
        while let Some((fallback, index)) = (deferred_roles.iter().enumerate())
            .filter_map(|(index, role)| Some((role.fallback.filter(|&it| Some(it) > previous)?, index)))
            .min()
        {
            previous = Some(fallback);
            let (name, scalar) = (deferred.get_name(index), deferred.read_value(index, tokens)?);
            let part = &mut sensor[fallback.0];
            keep_first(outcome, || {
                part.extend([if part.is_empty() { "" } else { "/" }, scalar.text(name)?.unwrap_or_default()]);
                if has_no_values && deferred_roles[index].is_value {
                    scalar.push(name, draft)
                } else {
                    Ok(())
                }
            });
        }
        Ok(())
    }

    /// Reads an object that holds a field's name and its value.
    fn pair(
        &mut self,
        tokens: &mut Tokens,
        pairs: &Pairs,
        depth: usize,
        draft: &mut Draft,
    ) -> Result<(), Broken> {
        let mut value = None;
        self.name.clear();
        tokens.members(&mut self.key, |tokens, key, peek| {
            if *key == pairs.value {
                value = Some((tokens.at(), peek));
            }
            if let (Scalar::String(name) | Scalar::Number(name), true) =
                (tokens.scalar(peek, depth)?, *key == pairs.name)
            {
                name.clone_into(&mut self.name);
            }
            Ok(())
        })?;
        let end = tokens.at();
        if !self.name.is_empty() {
            self.item_namer.append_occurrence(&mut self.name);
        }
        let scalar = value.map_or(Ok(Scalar::Null), |place| tokens.scalar_at(place))?;
        keep_first(&mut self.outcome, || scalar.push(&self.name, draft));
        tokens.seek(end);
        Ok(())
    }
}

impl Mapping {
    /// Returns the index of the `sensor` path that `path` may replace, and its own among that one's fallbacks.
    fn find_sensor_fallback(&self, path: &str) -> Option<(usize, usize)> {
        self.sensor_fallbacks.iter().find_map(|(replaced_path, fallbacks)| {
            let fallback_index = fallbacks.position(path)?;
            Some((self.sensor.position(replaced_path)?, fallback_index))
        })
    }

    /// Without a `time` path, the time may be at the top level, in a header, or in an object on a `values` path.
    fn find_time_key(&self, path: &str) -> Option<TimeKey> {
        if self.time.is_some() {
            return None;
        }
        let Some((parent, key)) = path.rsplit_once('.') else { return TimeKey::parse(path) };
        let is_on_path = |values: &String| {
            values.strip_prefix(parent).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let may_hold_time = HEADER_KEYS.contains(&parent) || self.values.all().iter().any(is_on_path);
        may_hold_time.then(|| TimeKey::parse(key)).flatten().map(TimeKey::into_nested)
    }
}

fn set_time(draft: &mut Draft, text: &str, mapping: &Mapping, options: Options) -> Result<(), Fault> {
    let Some(local) = zoneless(text) else { return draft.set_time(options.clock.parse_precise(text)) };
    let zone = options.zone.0.as_ref().or(mapping.time_zone.0.as_ref());
    let time = match (zone.map(|zone| zone.to_ambiguous_timestamp(local).unambiguous()), options.sent) {
        (Some(Ok(time)), _) => time.into(),
        (_, Sent::At(ms)) => PreciseTime { ms, remainder_ns: 0 },
        (_, Sent::Now) => return Ok(()),
        (Some(Err(_)), Sent::Unknown) => {
            return Err(Fault::Time(format!("time {local} is repeated or skipped when the clocks change")));
        }
        (None, Sent::Unknown) => {
            let fix = "add ?tz=ZONE to the address, or time_zone to the mapping";
            return Err(Fault::Time(format!("time {local} has no zone; {fix}")));
        }
    };
    draft.set_time(options.clock.check_precise(time))
}

fn zoneless(text: &str) -> Option<DateTime> {
    let (_, clock) = text.split_once([' ', 'T'])?;
    clock.bytes().all(|byte| byte.is_ascii_digit() || b":.".contains(&byte)).then(|| text.parse().ok())?
}
