//! weir's own JSON: `sensor`, `location` and `time`, with the values in `values`, beside them, or as
//! the `field` and `value` of an exported row.

use jiter::Peek;

use super::deferred::DeferredMembers;
use super::tokens::{Broken, Scalar, Tokens};
use super::{Found, Outcome, Shape, compact, keep_first};
use crate::decode::SENSOR_KEYS;
use crate::decode::time_key::TimeKey;
use crate::reading::time::Clock;
use crate::reading::{Draft, Fault, Value};

/// Keys whose meaning depends on what else the object holds. Those left without one are values.
const UNSURE: [&str; 4] = [SENSOR_KEYS[1], SENSOR_KEYS[2], "field", "value"];

/// Where the value of each [`UNSURE`] key starts, to be read once the object's end is known.
type Unsure = [Option<(usize, Peek)>; UNSURE.len()];

pub struct Native {
    clock: Clock,
    key: String,
    time_candidates: DeferredMembers,
}

impl Shape for Native {
    const HAS_ROWS: bool = true;

    #[inline]
    fn read_quickly(&self, text: &[u8], draft: &mut Draft) -> Option<usize> {
        compact::read(text, &self.clock, draft)
    }

    #[inline]
    fn read(&mut self, tokens: &mut Tokens, draft: &mut Draft) -> Result<Outcome, Broken> {
        let (mut head, mut values) = (Ok(()), Ok(()));
        let (mut has_values_key, mut has_others, mut unsure) = (false, false, None::<Unsure>);
        self.time_candidates.clear();
        tokens.members(&mut self.key, |tokens, key, peek| {
            match key.as_str() {
                "sensor" | "location" | "time" => {
                    let scalar = tokens.scalar(peek, 1)?;
                    keep_first(&mut head, || set_head(draft, key, scalar, &self.clock));
                }
                "values" if peek == Peek::Object => {
                    if !std::mem::replace(&mut has_values_key, true) {
                        draft.clear_values();
                        values = Ok(());
                    }
                    tokens.members(key, |tokens, field, peek| {
                        let scalar = tokens.scalar(peek, 2)?;
                        keep_first(&mut values, || scalar.push(field, draft));
                        Ok(())
                    })?;
                }
                "values" => {
                    tokens.skip(peek, 1)?;
                    let message = "\"values\" must be an object of field names and values";
                    keep_first(&mut head, || Err(Fault::Value(message.into())));
                }
                key if let Some(index) = UNSURE.iter().position(|&name| name == key) => {
                    unsure.get_or_insert_default()[index] = Some((tokens.at(), peek));
                    tokens.skip(peek, 1)?;
                }
                field => {
                    let position = (tokens.at(), peek);
                    let scalar = tokens.scalar(peek, 1)?;
                    let mut is_value = !has_values_key;
                    let time_key = match scalar {
                        _ if draft.has_time() => None,
                        Scalar::Number(literal) => TimeKey::parse_for_number(field, literal),
                        _ => TimeKey::parse(field),
                    };
                    if let Some(key) = time_key {
                        keep_first(&mut head, || {
                            is_value &=
                                !self.time_candidates.add_time_candidate(field, position, key, scalar)?;
                            Ok(())
                        });
                    }
                    if is_value {
                        keep_first(&mut values, || scalar.push(field, draft));
                        has_others = true;
                    }
                }
            }
            Ok(())
        })?;
        let mut outcome = head.and(values);
        if unsure.is_some() || self.time_candidates.count_members() > 0 {
            let (end, mut unsure) = (tokens.at(), unsure.unwrap_or_default());
            self.complete_head(tokens, &mut unsure, draft, &mut outcome)?;
            let time_index = self.resolve_time(tokens, draft, &mut outcome)?;
            if !has_values_key {
                let unused = (0..self.time_candidates.count_members()).filter(|&it| Some(it) != time_index);
                has_others |= unused.clone().next().is_some();
                self.complete_values(tokens, unsure, has_others, draft, &mut outcome)?;
                for index in unused {
                    let scalar = self.time_candidates.read_value(index, tokens)?;
                    keep_first(&mut outcome, || scalar.push(self.time_candidates.get_name(index), draft));
                }
            }
            tokens.seek(end);
        }
        Ok(outcome.map(|()| Found::Reading))
    }
}

impl Native {
    pub fn new(clock: Clock) -> Self {
        Self { clock, key: String::new(), time_candidates: DeferredMembers::default() }
    }

    /// Sets the time from another time key if `time` is missing. Returns that candidate's index.
    fn resolve_time(
        &mut self,
        tokens: &mut Tokens,
        draft: &mut Draft,
        outcome: &mut Result<(), Fault>,
    ) -> Result<Option<usize>, Broken> {
        let mut time_index = None;
        if !draft.has_time() {
            keep_first(outcome, || self.time_candidates.select_time().map(|index| time_index = index));
        }
        if let Some(index) = time_index {
            let scalar = self.time_candidates.read_value(index, tokens)?;
            keep_first(outcome, || {
                set_head(draft, self.time_candidates.get_name(index), scalar, &self.clock)
            });
        }
        Ok(time_index)
    }

    /// Lets the other names for `sensor` stand in where that is missing.
    fn complete_head(
        &self,
        tokens: &mut Tokens,
        unsure: &mut Unsure,
        draft: &mut Draft,
        outcome: &mut Result<(), Fault>,
    ) -> Result<(), Broken> {
        for (key, place) in UNSURE.into_iter().zip(unsure) {
            if let Some(place) = place.take_if(|_| draft.sensor.is_empty() && SENSOR_KEYS.contains(&key)) {
                let scalar = tokens.scalar_at(place)?;
                keep_first(outcome, || set_head(draft, key, scalar, &self.clock));
            }
        }
        Ok(())
    }

    fn complete_values(
        &mut self,
        tokens: &mut Tokens,
        unsure: Unsure,
        has_others: bool,
        draft: &mut Draft,
        outcome: &mut Result<(), Fault>,
    ) -> Result<(), Broken> {
        if let ([None, None, Some(field @ (_, Peek::String)), Some(value)], false) = (unsure, has_others) {
            if let Scalar::String(field) = tokens.scalar_at(field)? {
                field.clone_into(&mut self.key);
            }
            let scalar = tokens.scalar_at(value)?;
            keep_first(outcome, || match scalar {
                // An export quotes only what was stored as text.
                Scalar::String(text) => draft.push(self.key.as_bytes(), Value::Text(text)),
                other => other.push(&self.key, draft),
            });
            return Ok(());
        }
        for (field, place) in UNSURE.into_iter().zip(unsure) {
            if let Some(place) = place {
                let scalar = tokens.scalar_at(place)?;
                keep_first(outcome, || scalar.push(field, draft));
            }
        }
        Ok(())
    }
}

#[inline]
fn set_head(draft: &mut Draft, key: &str, scalar: Scalar, clock: &Clock) -> Result<(), Fault> {
    let Some(text) = scalar.text(key)? else { return Ok(()) };
    match key {
        "location" => draft.set_location(text),
        _ if SENSOR_KEYS.contains(&key) => text.as_bytes().clone_into(&mut draft.sensor),
        _ => draft.set_time(clock.parse_precise(text))?,
    }
    Ok(())
}
