//! Files of JSON: an array of readings, JSON Lines, or weir's own `{"rows": [...]}`, of any size.

use std::io::Read;

use jiter::{Jiter, Peek};

use super::outbox::PLACEHOLDER_NOW_MS;
use super::record::{BOOKKEEPING, Kind, Record};
use super::record_writer::RecordWriter;
use super::source::{NOT_UTF8, Window};
use super::{Pass, Trouble};
use crate::decode::Decoded;
use crate::decode::json::mapping::{self, Sent, Zone};
use crate::decode::json::tokens::{self, Broken, Tokens};
use crate::decode::json::{WRAPPERS, senml};
use crate::reading::time::Clock;

/// How `mongoexport` writes the types that JSON lacks.
const MONGODB_TYPES: [&str; 6] =
    ["$date", "$oid", "$numberInt", "$numberLong", "$numberDouble", "$numberDecimal"];

/// A mapping repeats an object's path in each field's name, so readings can outgrow their message.
const MAX_MESSAGE_BATCH_BYTES: usize = 64 << 20;

/// Whether JSON starts on one of the first lines. A log may begin with a comment, or in mid-line.
pub fn recognises(head: &[u8]) -> bool {
    let mut lines = head.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty()).take(5);
    starts_readings(head) || lines.any(|line| line.starts_with(b"{\"") || matches!(line, b"[" | b"{"))
}

/// `[Logger settings]` doesn't, nor does an array of numbers.
fn starts_readings(text: &[u8]) -> bool {
    let mut bytes = text.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!((bytes.next(), bytes.next()), (Some(b'{'), _) | (Some(b'['), Some(b'{' | b'[' | b']')))
}

pub fn read(input: Box<dyn Read + Send>, pass: &mut Pass) -> anyhow::Result<()> {
    let options = pass.options;
    let (mut writer, mut record, mapping) =
        (RecordWriter::new(pass), Record::default(), options.mapping.as_deref());
    let format = mapping.map_or("JSON".into(), |name| format!("JSON, through the mapping {name:?}"));
    pass.out.report.describe("format", format);
    let (mut window, mut length, mut nesting) = (Window::new(input), 0, Nesting::default());
    let (mut key, clock) = (String::new(), options.naming.time.clock());
    while window.advance(length)? {
        if !pass.goes_on()? {
            return writer.finish(pass);
        }
        if let Some(skipped) = nesting.skip(&window, mapping) {
            length = skipped;
            continue;
        }
        let (line, text) = (window.line, window.rest());
        record.clear();
        key.clear();
        record.is_export = options.decimal.is_none() && is_export(text);
        let mut walk =
            Walk { tokens: Tokens::new(text), key: &mut key, record: &mut record, is_nested: [false; 2] };
        let walked = walk.tokens.peek().and_then(|peek| walk.value(peek, 0));
        let is_nested = walk.is_nested[usize::from(walk.record.has_values_object)];
        length = walk.tokens.at();
        if options.decimal.is_none() {
            record.keep_exported_value_as_text();
        }
        let outcome = match walked {
            Err(Broken(fault)) => {
                length = end_of_broken(&window);
                let is_utf8 = str::from_utf8(&text[..length]).is_ok();
                Err(if is_utf8 { fault.into() } else { Trouble::Refuse(NOT_UTF8.into()) })
            }
            _ if mapping.is_some() => Ok(add_message(&text[..length], &clock, pass, line)?),
            _ if text[0] != b'{' => {
                length = length.max(window.end_of_line(0) * usize::from(nesting.arrays == 0));
                Err(Trouble::Refuse("a reading must be a JSON object".into()))
            }
            _ if !record.is_export && record.entries().any(|(key, _)| key == "values") => {
                Err(Trouble::Refuse("\"values\" must be an object of field names and values".into()))
            }
            _ if is_nested => Err(Trouble::Refuse("nested JSON needs --mapping NAME".into())),
            _ => writer.add_record(&record, pass, line),
        };
        outcome.or_else(|trouble| pass.refuse(line, trouble))?;
    }
    if nesting.arrays > 0 {
        pass.refuse(
            window.line,
            Trouble::Refuse("the file ends before its array does: it was cut short".into()),
        )?;
    }
    if mapping.is_none() { writer.finish(pass) } else { Ok(()) }
}

/// Decodes one message as `POST /v1/ingest/NAME` would.
fn add_message(message: &[u8], clock: &Clock, pass: &mut Pass, line: u64) -> anyhow::Result<()> {
    // SenML counts small times from now.
    let placeholder_clock = Clock { now_ms: PLACEHOLDER_NOW_MS, ..*clock };
    let mut decoded = Decoded::new(message.len(), MAX_MESSAGE_BATCH_BYTES);
    let zone = Zone(pass.options.naming.time.tz.as_ref().map(|(zone, _)| zone.clone()));
    let outcome = match &pass.settings.mapping {
        Some(mapping) => mapping.decode(
            message,
            mapping::Options { clock: placeholder_clock, zone: &zone, sent: Sent::Unknown },
            &mut decoded,
        ),
        None => senml::decode(message, placeholder_clock, &mut decoded),
    };
    match outcome {
        Ok(()) => pass.out.add_decoded(decoded, clock, line),
        Err(oversized) => pass.refuse(line, Trouble::Refuse(oversized.to_string())),
    }
}

/// What is open around the next reading.
#[derive(Default)]
struct Nesting {
    arrays: u32,
    is_in_wrapper: bool,
    has_begun: bool,
}

impl Nesting {
    /// The length of what comes next, if that lies between readings.
    fn skip(&mut self, window: &Window, mapping: Option<&str>) -> Option<usize> {
        let text = window.rest();
        match text {
            [b',' | 0, ..] => {}
            [0xef, 0xbb, 0xbf, ..] => return Some(3),
            [b'#' | b'`', ..] | [b'/', b'/', ..] => return Some(window.end_of_line(0)),
            [b'}', ..] => self.is_in_wrapper &= self.arrays > 0,
            [b']', ..] => self.arrays = self.arrays.saturating_sub(1),
            // The records of a SenML pack depend on those before them.
            [b'[', ..] if mapping != Some("senml") && starts_readings(text) => self.arrays += 1,
            [b'{', ..] if self.arrays == 0 && mapping.is_none() => {
                let length = wrapper_length(text, !std::mem::replace(&mut self.has_begun, true));
                self.is_in_wrapper = length.is_some();
                return length;
            }
            // The wrapper's other keys, and their values.
            [first @ (b'"' | b':'), ..] if self.is_in_wrapper && self.arrays == 0 => {
                let start = usize::from(*first == b':');
                let mut json = Jiter::new(&text[start..]);
                return json.next_skip().ok().map(|()| start + json.current_index());
            }
            _ => return None,
        }
        Some(1)
    }
}

/// Up to the array of readings that an object wraps. Only in a file's first object may other keys come
/// before it: in JSON Lines they would be what tells the lines' readings apart.
fn wrapper_length(text: &[u8], is_first: bool) -> Option<usize> {
    let mut json = Jiter::new(text);
    let mut key = json.next_object().ok()??;
    while !WRAPPERS.contains(&key) {
        json.next_skip().ok().filter(|()| is_first)?;
        key = json.next_key().ok()??;
    }
    let length = (json.peek().ok()? == Peek::Array).then(|| json.current_index())?;
    starts_readings(&text[length..]).then_some(length)
}

/// Whether the object starts exactly as weir's exports do. In those, a string is never a number.
fn is_export(text: &[u8]) -> bool {
    let mut json = Jiter::new(text);
    let mut then = |literal: &[u8], first: bool| {
        let is_there = text[json.current_index()..].starts_with(literal);
        is_there
            && (if first { json.next_object() } else { json.next_key() }).is_ok()
            && json.next_skip().is_ok()
    };
    then(b"{\"sensor\":\"", true)
        && then(b",\"location\":", false)
        && then(b",\"time\":\"", false)
        && !text[json.current_index()..].starts_with(b",\"values\":{")
        && matches!(text[..json.current_index()], [.., b'Z', _] | [.., b'+' | b'-', _, _, b':', _, _, _])
}

/// Up to the next line that starts an object or ends an array.
fn end_of_broken(window: &Window) -> usize {
    let (text, mut end) = (window.rest(), window.end_of_line(0));
    loop {
        let next = text[end..].trim_ascii_start();
        match next.first() {
            Some(b'"' | b'}') => end = window.end_of_line(text.len() - next.len()),
            _ => return end.max(1),
        }
    }
}

/// Copies one value into a record, with the tokenizer that reads posted JSON.
struct Walk<'a, 'j> {
    tokens: Tokens<'j>,
    key: &'a mut String,
    record: &'a mut Record,
    /// Whether an object or array stands for a value: anywhere, and inside `values`.
    is_nested: [bool; 2],
}

impl Walk<'_, '_> {
    fn value(&mut self, peek: Peek, depth: usize) -> Result<(), Broken> {
        match peek {
            Peek::Array => return self.array(depth),
            Peek::Object => return self.object(depth),
            _ => {}
        }
        let (kind, text) = match self.tokens.scalar(peek, depth)? {
            tokens::Scalar::Null | tokens::Scalar::Nested => (Kind::Null, ""),
            tokens::Scalar::Bool(truth) => (Kind::Number, if truth { "1" } else { "0" }),
            tokens::Scalar::Number(literal) => (Kind::Number, literal),
            tokens::Scalar::String(text) => {
                (if self.record.is_export { Kind::Text } else { Kind::Quoted }, text)
            }
        };
        if self.record.is_export || !BOOKKEEPING.contains(&self.key.as_str()) {
            self.record.push(self.key, kind, text);
        }
        Ok(())
    }

    fn mark_nested(&mut self) {
        self.is_nested = [true, self.is_nested[1] || self.key.starts_with("values.")];
    }

    fn array(&mut self, depth: usize) -> Result<(), Broken> {
        if depth > 0 {
            self.mark_nested();
        }
        self.tokens.skip(Peek::Array, depth)
    }

    fn object(&mut self, depth: usize) -> Result<(), Broken> {
        let (outer, inner_depth) = (self.key.len(), tokens::deeper(depth)?);
        let is_values = depth == 1 && self.key == "values";
        self.record.has_values_object |= is_values;
        let separator = if outer > 0 { "." } else { "" };
        self.key.push_str(separator);
        let mut next = self.tokens.first_member(self.key)?;
        while let Some(peek) = next {
            if depth > 0 && MONGODB_TYPES.contains(&&self.key[outer + separator.len()..]) {
                self.key.truncate(outer);
            } else if depth > 0 && !is_values {
                self.mark_nested();
            }
            self.value(peek, inner_depth)?;
            self.key.truncate(outer);
            self.key.push_str(separator);
            next = self.tokens.next_member(self.key)?;
        }
        self.key.truncate(outer);
        Ok(())
    }
}
