//! JSON: one object, an array of them, or any number of either in a row, as in JSON Lines.
//!
//! This file finds the objects, also after broken ones. A [`Shape`] makes a reading of each.

mod compact;
mod deferred;
mod list_items;
pub mod mapping;
mod native;
pub mod senml;
pub mod tokens;

use jiter::Peek;

use super::{Decoded, Interruption, MAX_EXCERPT_BYTES, Oversized, end_of_line, skip_padding};
use crate::reading::time::Clock;
use crate::reading::{Draft, Fault};
use tokens::{Broken, Tokens};

/// How deep objects and arrays may nest, counting the reading itself.
pub const MAX_DEPTH: usize = 64;

/// An object with an array of readings under one of these keys only wraps them.
pub const WRAPPERS: [&str; 6] = ["rows", "readings", "data", "records", "results", "feeds"];

/// Reads weir's own JSON.
pub fn decode(body: &[u8], clock: Clock, out: &mut Decoded) -> Result<(), Oversized> {
    decode_as(native::Native::new(clock), body, out)
}

/// One way to lay a reading out in an object.
trait Shape {
    /// Whether an array of them may come inside an object, as in `{"rows": [...]}`.
    const HAS_ROWS: bool = false;

    fn start_body(&mut self) {}

    fn start_array(&mut self) {}

    /// The length of the reading that `text` starts with, if it needs no tokens to be read.
    fn read_quickly(&self, _text: &[u8], _draft: &mut Draft) -> Option<usize> {
        None
    }

    /// Reads to the end of the object even after a fault, so that the next one can be found.
    fn read(&mut self, tokens: &mut Tokens, draft: &mut Draft) -> Result<Outcome, Broken>;
}

enum Found {
    Reading,
    /// Something that by design is no reading, and no mistake either.
    Nothing,
    /// A message of the kind that holds readings, with an empty payload. It is ignored, and listed.
    EmptyMessage,
}

type Outcome = Result<Found, Fault>;

/// Takes a step, unless an earlier one has failed.
#[inline]
fn keep_first(outcome: &mut Result<(), Fault>, step: impl FnOnce() -> Result<(), Fault>) {
    if outcome.is_ok() {
        *outcome = step();
    }
}

fn decode_as(mut shape: impl Shape, body: &[u8], out: &mut Decoded) -> Result<(), Oversized> {
    out.decode_body(body, |body, out| decode_items(&mut shape, body, out))
}

fn decode_items(shape: &mut impl Shape, body: &[u8], out: &mut Decoded) -> Result<(), Interruption> {
    shape.start_body();
    let mut decoder = Decoder { body, tokens: Tokens::new(body), shape, out };
    let mut at = 0;
    loop {
        at = next_item(body, at);
        at = match body.get(at) {
            None => return Ok(()),
            Some(b'{') => decoder.line(at)?,
            Some(b'[') if !is_log_line(&body[at..]) => decoder.array(at + 1)?,
            Some(_) => {
                decoder.skip_lines(at, Fault::syntax("invalid JSON: expected an object or an array"))?
            }
        };
    }
}

/// Each method takes where something starts in the body, and returns where decoding goes on.
struct Decoder<'a, S> {
    body: &'a [u8],
    tokens: Tokens<'a>,
    shape: &'a mut S,
    out: &'a mut Decoded,
}

impl<S: Shape> Decoder<'_, S> {
    fn line(&mut self, start: usize) -> Result<usize, Interruption> {
        if let Some(end) = self.quick_item(start) {
            return self.finish(start, end, Ok(Found::Reading));
        }
        if S::HAS_ROWS
            && let Some(rows) = find_wrapped_array(self.body, start)
        {
            let end = self.array(rows)?;
            return Ok(after(self.body, end, &["}"]).unwrap_or(end));
        }
        match self.item(start) {
            Ok(outcome) => self.finish(start, self.tokens.at(), outcome),
            Err(Broken(fault)) => self.skip_lines(start, fault),
        }
    }

    fn array(&mut self, mut at: usize) -> Result<usize, Interruption> {
        self.shape.start_array();
        loop {
            at = next_item(self.body, at);
            if self.body.get(at) == Some(&b']') {
                return Ok(at + 1);
            }
            if let Some(end) = self.quick_item(at) {
                at = self.finish(at, end, Ok(Found::Reading))?;
                continue;
            }
            at = match self.item(at) {
                Ok(outcome) => self.finish(at, self.tokens.at(), outcome)?,
                Err(Broken(fault)) => match element_length(&self.body[at..]) {
                    Some(length) => self.finish(at, at + length, Err(fault))?,
                    None => {
                        let fault = Fault::syntax(format!("{fault}; nothing from here on was read"));
                        return self.refuse(at, fault).map(|()| self.body.len());
                    }
                },
            };
        }
    }

    #[inline]
    fn quick_item(&mut self, start: usize) -> Option<usize> {
        self.out.draft.clear();
        Some(start + self.shape.read_quickly(&self.body[start..], &mut self.out.draft)?)
    }

    #[inline]
    fn item(&mut self, start: usize) -> Result<Outcome, Broken> {
        self.tokens.seek(start);
        self.out.draft.clear();
        match self.tokens.peek()? {
            Peek::Object => self.shape.read(&mut self.tokens, &mut self.out.draft),
            other => {
                self.tokens.skip(other, 0).map(|()| Err(Fault::syntax("a reading must be a JSON object")))
            }
        }
    }

    #[inline]
    fn finish(&mut self, start: usize, end: usize, outcome: Outcome) -> Result<usize, Interruption> {
        if let Ok(found @ (Found::Nothing | Found::EmptyMessage)) = outcome {
            let cause = matches!(found, Found::EmptyMessage).then_some(Fault::EmptyPayload);
            self.out.ignore_message(self.body, (start, end), cause);
            return Ok(end);
        }
        self.out.finish(self.body, (start, end), outcome.map(drop)).map(|()| end)
    }

    /// Refuses a line of JSON Lines, or an object that is spread over lines.
    fn skip_lines(&mut self, start: usize, fault: Fault) -> Result<usize, Interruption> {
        let (body, mut end) = (self.body, end_of_line(self.body, start));
        while let rest @ [b'"' | b'}' | b']', ..] = body[end..].trim_ascii_start() {
            end = end_of_line(body, body.len() - rest.len());
        }
        self.refuse(start, fault).map(|()| end)
    }

    /// Refuses something whose end isn't known.
    fn refuse(&mut self, start: usize, fault: Fault) -> Result<(), Interruption> {
        let shown = end_of_line(self.body, start).min(start + MAX_EXCERPT_BYTES);
        self.finish(start, shown, Err(fault)).map(drop)
    }
}

/// Where the elements start, if the object at `start` has an array of readings under one of [`WRAPPERS`] first.
fn find_wrapped_array(body: &[u8], start: usize) -> Option<usize> {
    let key_start = after(body, start, &["{", "\""])?;
    let elements = WRAPPERS.iter().find_map(|key| after(body, key_start, &[key, "\"", ":", "["]))?;
    // Beside `values`, such a key may hold anything, such as a payload's bytes.
    let is_export = body[key_start..].starts_with(b"rows");
    (is_export || after(body, elements, &["{"]).is_some()).then_some(elements)
}

/// Where `tokens` end, if they come next.
#[inline]
fn after(body: &[u8], at: usize, tokens: &[&str]) -> Option<usize> {
    let step = |rest, token: &&str| <[u8]>::trim_ascii_start(rest).strip_prefix(token.as_bytes());
    tokens.iter().try_fold(&body[at..], step).map(|rest| body.len() - rest.len())
}

/// Commas between readings carry no meaning, and firmware's loops print one too many or too few.
#[inline]
fn next_item(body: &[u8], mut at: usize) -> usize {
    loop {
        at = skip_padding(body, at);
        if body.get(at) != Some(&b',') {
            return at;
        }
        at += 1;
    }
}

/// The length of an array's element that is invalid, if its brackets and quotes still show its end.
fn element_length(text: &[u8]) -> Option<usize> {
    let (mut depth, mut is_quoted, mut bytes) = (0usize, false, text.iter().enumerate());
    while let Some((index, byte)) = bytes.next() {
        match (byte, is_quoted) {
            (b'"', _) => is_quoted = !is_quoted,
            (b'\\', true) => _ = bytes.next(),
            (b',' | b']', false) if depth == 0 => return Some(index),
            (b'{' | b'[', false) => depth += 1,
            (b'}' | b']', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}

/// A stray line such as `[INFO] booting`, whose brackets hold something but no object.
fn is_log_line(text: &[u8]) -> bool {
    let inside = text[1..].trim_ascii_start();
    !inside.starts_with(b"]") && inside.iter().find(|byte| b"]{[\n\"".contains(byte)) == Some(&b']')
}
