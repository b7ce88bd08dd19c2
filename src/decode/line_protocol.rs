//! InfluxDB line protocol: `measurement[,tag=value...] field=value[,field=value...] [time]`.

use super::scanner::Scanner;
use super::series::{self, Part, SensorTags};
use super::{Decoded, Interruption, MAX_LINE_BYTES, Oversized, excerpt, number, skip_padding};
use crate::reading::time::{Clock, PreciseTime};
use crate::reading::{Draft, Fault, MAX_FIELD_BYTES, MAX_FIELDS, MAX_SENSOR_BYTES, Value};

pub const MAX_TAGS: usize = 256;

#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub clock: Clock,
    /// The request's `db` or `bucket`. Any but `weir` counts as a tag.
    pub database: Option<&'a str>,
    pub sensor_tags: &'a SensorTags,
}

pub fn decode(body: &[u8], options: Options, out: &mut Decoded) -> Result<(), Oversized> {
    out.decode_body(body, |body, out| decode_lines(body, options, out))
}

fn decode_lines(body: &[u8], options: Options, out: &mut Decoded) -> Result<(), Interruption> {
    let options =
        Options { database: options.database.filter(|name| !["", "weir"].contains(name)), ..options };
    let mut parser = Parser {
        body,
        at: 0,
        scanner: Scanner::new(),
        options,
        unescaped: Vec::new(),
        measurement: Name { start: 0, end: 0, spelling: Spelling::Plain },
        tags: Vec::new(),
        leads: Vec::new(),
        were_sorted: true,
        fault: None,
    };
    while parser.skip_to_reading() {
        let start = parser.at;
        if parser.line_like_last(&mut out.draft).is_none() {
            parser.at = start;
            parser.line(&mut out.draft);
        }
        parser.at = match body.get(parser.at) {
            Some(b'\n') => parser.at + 1,
            _ => parser.next_line(),
        };
        if parser.fault.is_none() {
            out.finish(body, (start, parser.at), Ok(()))?;
        } else {
            out.finish(body, (start, parser.at), parser.fault.take().map_or(Ok(()), Err))?;
        }
    }
    Ok(())
}

/// A name in the body or, if it had escapes, in [`Parser::unescaped`].
#[derive(Clone, Copy)]
struct Name {
    start: usize,
    end: usize,
    spelling: Spelling,
}

#[derive(Clone, Copy, PartialEq)]
#[repr(usize)]
enum Spelling {
    Plain,
    HasSeparator,
    Escaped,
}

impl Name {
    #[inline]
    fn len(self) -> usize {
        self.end - self.start
    }
}

#[derive(Clone, Copy)]
struct Tag {
    key: Name,
    value: Name,
    /// Its index as written.
    lead: usize,
}

struct Parser<'a> {
    body: &'a [u8],
    at: usize,
    scanner: Scanner,
    options: Options<'a>,
    unescaped: Vec<u8>,
    measurement: Name,
    /// Sorted by key, once they are all read.
    tags: Vec<Tag>,
    were_sorted: bool,
    /// The text that led up to each value of the last line, and for a tag its index in `tags`.
    /// Empty unless the next line can be read by them.
    leads: Vec<(&'a [u8], usize)>,
    /// Why the line is refused. Kept here, because passing results about costs a third of the time.
    fault: Option<Fault>,
}

impl<'a> Parser<'a> {
    /// The end of the body reads as the end of a line.
    #[inline]
    fn peek(&self) -> u8 {
        self.body.get(self.at).copied().unwrap_or(b'\n')
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == byte;
        self.at += usize::from(found);
        found
    }

    #[inline]
    fn skip_blanks(&mut self) {
        loop {
            match self.peek() {
                b' ' | b'\t' => self.at += 1,
                b'\r' if self.body.get(self.at + 1).is_none_or(u8::is_ascii_whitespace) => self.at += 1,
                _ => return,
            }
        }
    }

    /// After blanks. A carriage return that text follows directly ends a line too, as on serial links.
    #[inline]
    fn at_end_of_line(&self) -> bool {
        matches!(self.peek(), b'\n' | b'\r')
    }

    fn next_line(&self) -> usize {
        let rest = &self.body[self.at..];
        self.at + memchr::memchr2(b'\n', b'\r', rest).map_or(rest.len(), |length| length + 1)
    }

    #[inline]
    fn at_end_of_value(&self) -> bool {
        matches!(self.peek(), b',' | b' ' | b'\t' | b'\r' | b'\n')
    }

    /// Passes over blank lines and comments. False at the end of the body.
    #[inline]
    fn skip_to_reading(&mut self) -> bool {
        loop {
            self.at = skip_padding(self.body, self.at);
            match self.body.get(self.at) {
                None => return false,
                Some(b'#') => self.at = self.next_line(),
                Some(_) => return true,
            }
        }
    }

    /// For a fault that leaves the syntax clear, so the line is read to its end. Its strings may hold
    /// newlines, and what follows one must not be taken for another reading.
    #[inline(always)]
    fn note(&mut self, outcome: Result<(), Fault>) {
        if let Err(fault) = outcome {
            self.fault.get_or_insert(fault);
        }
    }

    #[cold]
    fn give_up<T>(&mut self, message: &'static str) -> Option<T> {
        self.fault = Some(Fault::syntax(message));
        None
    }

    /// Reads a line that differs from the last only in its tags' values, its numbers and its time, as most
    /// do. Its keys need no checking, and the draft has its field names already. `None` for any other line.
    #[inline(always)]
    fn line_like_last(&mut self, draft: &mut Draft) -> Option<()> {
        self.leads.first()?;
        self.unescaped.clear();
        let (tags_start, mut is_plain) = (self.at + self.measurement.len() + 1, self.were_sorted);
        for index in 0..self.tags.len() {
            let place = self.skip_lead(index)?;
            let (key, value) = (self.tags[place].key, self.name(false));
            check_tag(key, value).ok()?;
            is_plain &= value.spelling == Spelling::Plain;
            self.tags[place].value = value;
        }
        draft.clear_all_but_fields();
        self.name_sensor(draft, self.body.get(tags_start..self.at).filter(|_| is_plain)).ok()?;
        for index in self.tags.len()..self.leads.len() {
            self.skip_lead(index)?;
            let Value::Number(number) = self.unquoted()? else { return None };
            draft.push_next(number).then_some(())?;
        }
        self.end_line(draft).ok()
    }

    #[inline(always)]
    fn skip_lead(&mut self, index: usize) -> Option<usize> {
        let (lead, place) = self.leads[index];
        self.body[self.at..].starts_with(lead).then(|| self.at += lead.len())?;
        Some(place)
    }

    /// A line with more has a fault or lacks values, and its leads won't be used.
    fn keep_lead(&mut self, start: usize) {
        if self.leads.len() < MAX_TAGS + MAX_FIELDS {
            self.leads.push((&self.body[start..self.at], self.leads.len()));
        }
    }

    /// Reads any line, and leaves `at` on the reading's last one.
    fn line(&mut self, draft: &mut Draft) {
        draft.clear();
        self.unescaped.clear();
        self.tags.clear();
        self.leads.clear();
        if self.series(draft).and_then(|lead_start| self.fields(draft, lead_start)).is_some()
            && let Err(fault) = self.end_line(draft)
        {
            self.fault = Some(fault);
        }
        if self.fault.is_some() || !self.unescaped.is_empty() || draft.lacks_values() {
            self.leads.clear();
        }
    }

    /// Returns where the last tag ends, or else where the line starts. `None` if it gave up.
    #[inline(always)]
    fn series(&mut self, draft: &mut Draft) -> Option<usize> {
        let mut lead_start = self.at;
        self.measurement = self.name(false);
        if self.measurement.len() == 0 {
            return self.give_up("missing measurement");
        }
        let (tags_start, mut is_plain) = (self.at + 1, true);
        while self.eat(b',') {
            let key = self.name(true);
            // Without one, the value is empty.
            self.eat(b'=');
            self.keep_lead(lead_start);
            let value = self.name(false);
            lead_start = self.at;
            self.note(check_tag(key, value));
            if self.tags.len() == MAX_TAGS {
                self.note(Err(Fault::TooMany { what: "tags", limit: MAX_TAGS }));
            } else {
                is_plain &= key.spelling != Spelling::Escaped && value.spelling == Spelling::Plain;
                self.tags.push(Tag { key, value, lead: self.tags.len() });
            }
        }
        if self.fault.is_none() {
            let named = self.sort_tags().and_then(|()| {
                self.name_sensor(
                    draft,
                    self.body.get(tags_start..self.at).filter(|_| is_plain && self.were_sorted),
                )
            });
            self.note(named);
        }
        Some(lead_start)
    }

    #[inline(always)]
    fn fields(&mut self, draft: &mut Draft, lead_start: usize) -> Option<()> {
        self.skip_blanks();
        if self.at_end_of_line() {
            return self.give_up("missing fields");
        }
        self.field(draft, lead_start)?;
        while self.eat(b',') {
            self.field(draft, self.at - 1)?;
        }
        Some(())
    }

    #[inline(always)]
    fn end_line(&mut self, draft: &mut Draft) -> Result<(), Fault> {
        self.skip_blanks();
        if self.at_end_of_line() { Ok(()) } else { draft.set_time(self.time()) }
    }

    /// Reads up to an unescaped comma or space and, for a key, an equals sign.
    #[inline(always)]
    fn name(&mut self, is_key: bool) -> Name {
        let (start, mut spelling) = (self.at, Spelling::Plain);
        loop {
            self.at = self.scanner.next_special(self.body, self.at);
            match self.peek() {
                b'\\' => {
                    let (start, end) = self.escaped_name(start, is_key);
                    return Name { start, end, spelling: Spelling::Escaped };
                }
                b'=' if is_key => break,
                b'=' | b':' => (self.at, spelling) = (self.at + 1, Spelling::HasSeparator),
                _ => break,
            }
        }
        Name { start, end: self.at, spelling }
    }

    /// As in InfluxDB 1 and 2, a backslash escapes only a separator: `\\` is two backslashes.
    #[cold]
    fn escaped_name(&mut self, from: usize, is_key: bool) -> (usize, usize) {
        // Only in a measurement, which is the first name of its line, does `\=` keep its backslash.
        let is_measurement = !is_key && (from == 0 || self.body[from - 1] != b'=');
        let start = self.unescaped.len();
        let mut has_escaped_comma = false;
        self.at = from;
        loop {
            match (self.peek(), self.body.get(self.at + 1)) {
                (b'\\', Some(b',')) => (self.at, has_escaped_comma) = (self.at + 1, true),
                (b'\\', Some(b' ')) => self.at += 1,
                (b'\\', Some(b'=')) if !is_measurement => self.at += 1,
                (b',' | b' ' | b'\n', _) => break,
                (b'=', _) if is_key => break,
                // In `path=C:\,host=h`, the backslash would make the tag `host` part of this value.
                (b'=', _) if has_escaped_comma && !is_measurement => self.note(Err(Fault::syntax(
                    "invalid tag format: a tag value has an unescaped \"=\" after \"\\,\"; it can't end in a backslash",
                ))),
                _ => {}
            }
            self.keep_unescaped(self.peek());
            self.at += 1;
        }
        (start, self.unescaped.len())
    }

    /// A line that outgrows this is refused for its length anyway.
    fn keep_unescaped(&mut self, byte: u8) {
        if self.unescaped.len() <= MAX_LINE_BYTES {
            self.unescaped.push(byte);
        }
    }

    #[inline(always)]
    fn sort_tags(&mut self) -> Result<(), Fault> {
        let key = |tag: &Tag| part(self.body, &self.unescaped, tag.key).bytes;
        self.were_sorted = self.tags.is_sorted_by(|a, b| key(a).iter().lt(key(b)));
        if self.were_sorted {
            return Ok(());
        }
        self.tags.sort_unstable_by_key(key);
        for (place, tag) in self.tags.iter().enumerate() {
            self.leads[tag.lead].1 = place;
        }
        match self.tags.windows(2).find(|pair| key(&pair[0]) == key(&pair[1])) {
            Some(pair) => Err(Fault::syntax(format!("duplicate tag \"{}\"", excerpt(key(&pair[0]))))),
            None => Ok(()),
        }
    }

    /// `written` is the text of the tags, if they are in order and nothing in them needs escaping.
    #[inline(always)]
    fn name_sensor(&self, draft: &mut Draft, written: Option<&[u8]>) -> Result<(), Fault> {
        let part = |name: Name| part(self.body, &self.unescaped, name);
        let key = |tag: &Tag| part(tag.key).bytes;
        let (measurement, sensor_tags) = (part(self.measurement), self.options.sensor_tags);
        Fault::check_length("measurement", measurement.bytes.len(), MAX_FIELD_BYTES)?;
        let parts = |tag: &Tag| (part(tag.key), part(tag.value));
        let Some(database) = self.options.database else {
            let written = written.filter(|_| self.tags.len() > 1);
            return series::name_sensor(
                draft,
                measurement,
                self.tags.iter().map(parts),
                written,
                sensor_tags,
            );
        };
        let part = |bytes| Part { bytes, is_plain: false };
        let before = self.tags.partition_point(|tag| key(tag) < b"db".as_slice());
        let tags = (self.tags[..before].iter().map(parts))
            .chain([(part(b"db".as_slice()), part(database.as_bytes()))])
            .chain(self.tags[before..].iter().map(parts));
        series::name_sensor(draft, measurement, tags, None, sensor_tags)
    }

    #[inline(always)]
    fn field(&mut self, draft: &mut Draft, lead_start: usize) -> Option<()> {
        let key = self.name(true);
        if key.len() == 0 || !self.eat(b'=') {
            return self.give_up(
                "a field needs a key, \"=\" and a value; a space in a name must be written \"\\ \"",
            );
        }
        self.keep_lead(lead_start);
        let (start, text_start) = (self.at, self.unescaped.len());
        let value = if self.eat(b'"') {
            self.string()?;
            str::from_utf8(&self.unescaped[text_start..]).ok().map(Value::Text)
        } else {
            self.unquoted()
        };
        if self.fault.is_none() {
            let part = |name| part(self.body, &self.unescaped, name);

            let pushed = match value {
                _ if key.len() > MAX_FIELD_BYTES => {
                    Fault::check_length("field name", key.len(), MAX_FIELD_BYTES)
                }
                Some(value) => draft.push_with(
                    #[inline(always)]
                    |out| series::name_field(out, part(self.measurement), part(key)),
                    value,
                ),
                None => Err(bad_value(part(key).bytes, &self.body[start..self.at])),
            };
            self.note(pushed);
        }
        Some(())
    }

    #[inline(always)]
    fn unquoted(&mut self) -> Option<Value<'a>> {
        let start = self.at;
        if let Some((number, length)) = number::leading(&self.body[start..]) {
            self.at += length;
            if self.at_end_of_value() {
                return Some(Value::Number(number));
            }
        }
        while !self.at_end_of_value() {
            self.at += 1;
        }
        let integer = |literal: &'a [u8], digits: &[u8]| {
            let is_integer = digits.iter().all(u8::is_ascii_digit);
            is_integer.then(|| number::exact(str::from_utf8(literal).ok()?)).flatten()
        };
        match &self.body[start..self.at] {
            b"t" | b"T" | b"true" | b"True" | b"TRUE" => Some(Value::Number(1.0)),
            b"f" | b"F" | b"false" | b"False" | b"FALSE" => Some(Value::Number(0.0)),
            [digits @ .., b'u'] => integer(digits, digits),
            [literal @ .., b'i'] => integer(literal, literal.strip_prefix(b"-").unwrap_or(literal)),
            _ => None,
        }
    }

    /// Reads a string after its opening quote into `unescaped`.
    fn string(&mut self) -> Option<()> {
        let start = self.at;
        while let Some(&byte) = self.body.get(self.at) {
            self.at += 1;
            match (byte, self.peek()) {
                (b'"', _) if self.at_end_of_value() => return Some(()),
                (b'"', _) => break,
                (b'\\', escaped @ (b'"' | b'\\')) => {
                    self.keep_unescaped(escaped);
                    self.at += 1;
                }
                _ => self.keep_unescaped(byte),
            }
        }
        // The lines after a string that was never closed are readings of their own.
        self.at = start;
        self.give_up("unbalanced quotes")
    }

    #[inline(always)]
    fn time(&mut self) -> Result<PreciseTime, Fault> {
        let start = self.at;
        if let Ok((number, length)) = atoi_simd::parse_prefix::<i64, true, false>(&self.body[start..]) {
            self.at += length;
            self.skip_blanks();
            if self.at_end_of_line() {
                return self.options.clock.resolve_line_timestamp(number);
            }
        }
        self.at = start;
        let text = excerpt(&self.body[start..self.next_line()]);
        Err(Fault::Time(format!("bad timestamp \"{text}\": it must be a whole Unix number")))
    }
}

#[inline]
fn part<'a>(body: &'a [u8], unescaped: &'a [u8], name: Name) -> Part<'a> {
    let source = if name.spelling == Spelling::Escaped { unescaped } else { body };
    Part { bytes: &source[name.start..name.end], is_plain: name.spelling == Spelling::Plain }
}

#[inline(always)]
fn check_tag(key: Name, value: Name) -> Result<(), Fault> {
    if key.len() == 0 || value.len() == 0 {
        return Err(Fault::syntax("a tag needs a key, \"=\" and a value"));
    }
    Fault::check_length("tag", key.len() + value.len(), MAX_SENSOR_BYTES)
}

#[cold]
fn bad_value(key: &[u8], literal: &[u8]) -> Fault {
    if literal.starts_with(b"\"") {
        return Fault::NotUtf8("text value");
    }
    let (key, literal) = (excerpt(key), excerpt(literal));
    Fault::Value(format!(
        "invalid value \"{literal}\" for field \"{key}\": expected a number, a boolean or quoted text"
    ))
}
