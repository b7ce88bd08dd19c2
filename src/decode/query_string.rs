//! One reading in a query string or a form, for devices that can send nothing else: `id=shed&temp=9.88`.

use std::borrow::Cow;

use super::time_key::{TimeKey, TimeSelector};
use super::{Decoded, Interruption, MAX_LINE_BYTES, Oversized, SENSOR_KEYS, number};
use crate::reading::time::Clock;
use crate::reading::{Draft, Fault, Value};

type Pair<'a> = (Cow<'a, str>, Cow<'a, str>);

pub fn decode(text: &[u8], clock: Clock, out: &mut Decoded) -> Result<(), Oversized> {
    out.decode_body(text, |text, out| decode_pairs(text.trim_ascii(), clock, out))
}

fn decode_pairs(text: &[u8], clock: Clock, out: &mut Decoded) -> Result<(), Interruption> {
    out.draft.clear();
    if let Err(fault) = Fault::check_length("reading", text.len(), MAX_LINE_BYTES) {
        return out.finish(b"", (0, 0), Err(fault));
    }
    // Shelly appends its own `?` to an address that already has one.
    let mut pairs: Vec<_> = text.split(|&byte| byte == b'?').flat_map(form_urlencoded::parse).collect();
    // Alone, `p` is more likely a pressure than a password.
    let has_login = ["u", "p"].iter().all(|name| pairs.iter().any(|(key, _)| key == name));
    pairs.retain(|(key, _)| {
        !(matches!(&**key, "token" | "precision") || has_login && matches!(&**key, "u" | "p"))
    });
    // A refusal shows this to others, so it is made without the credentials.
    let shown = form_urlencoded::Serializer::new(String::new()).extend_pairs(&pairs).finish();
    let outcome = read(pairs, clock, &mut out.draft);
    out.finish(shown.as_bytes(), (0, shown.len()), outcome)
}

fn read(mut pairs: Vec<Pair>, clock: Clock, draft: &mut Draft) -> Result<(), Fault> {
    if pairs.iter().flat_map(|(key, value)| [key, value]).any(|it| it.contains(char::REPLACEMENT_CHARACTER)) {
        return Err(Fault::NotUtf8("query string"));
    }
    let mut take = |names: &[&str]| {
        let index = names.iter().find_map(|name| pairs.iter().position(|(key, _)| key == name))?;
        Some(pairs.remove(index).1)
    };
    let sensor = take(&SENSOR_KEYS).or_else(|| take(&["id"]));
    draft.sensor.extend(sensor.unwrap_or_default().bytes());
    draft.set_location(&take(&["location"]).unwrap_or_default());
    let mut selector = TimeSelector::default();
    for (index, (key, value)) in pairs.iter().enumerate() {
        if let Some(key) = TimeKey::parse(key) {
            selector.add_candidate(index, key, value);
        }
    }
    let selected =
        selector.into_index().map_err(|ambiguous| ambiguous.into_fault(|index| &pairs[index].0))?;
    if let Some(index) = selected {
        draft.set_time(clock.parse_precise(&pairs.remove(index).1))?;
    }
    pairs.iter().try_for_each(|(field, text)| {
        let value = match text.trim() {
            "" | "null" | "undefined" => Value::Number(f64::NAN),
            "true" => Value::Number(1.0),
            "false" => Value::Number(0.0),
            text => number::quoted(text),
        };
        draft.push(field.as_bytes(), value)
    })
}
