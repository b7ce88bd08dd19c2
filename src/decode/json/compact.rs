//! A short cut through the one layout that bulk senders and `weir import` write:
//! `{"sensor":"a","location":"b","time":1,"values":{"c":2.5}}`, with no spaces or escapes.
//!
//! It refuses nothing. At anything else it gives up, and the object is read again in the general way.

use crate::decode::number;
use crate::reading::time::Clock;
use crate::reading::{Draft, Value};

/// Fills `draft` from the object that `text` starts with, and returns its length.
#[inline]
pub fn read(text: &[u8], clock: &Clock, draft: &mut Draft) -> Option<usize> {
    let mut rest = Rest(text);
    rest.skip(b"{\"sensor\":")?;
    draft.sensor.extend_from_slice(rest.string()?);
    if rest.skip(b",\"location\":").is_some() {
        draft.set_location(str::from_utf8(rest.string()?).ok()?);
    }
    if rest.skip(b",\"time\":").is_some() {
        let time = match rest.0.first()? {
            b'"' => clock.parse_precise(str::from_utf8(rest.string()?).ok()?),
            _ => clock.resolve_integer(atoi_simd::parse::<i64, false, false>(rest.integer()?).ok()?),
        };
        draft.set_time(Ok(time.ok()?)).ok()?;
    }
    rest.skip(b",\"values\":{")?;
    loop {
        let field = rest.string()?;
        rest.skip(b":")?;
        draft.push(field, rest.number()?).ok()?;
        if rest.skip(b",").is_none() {
            return rest.skip(b"}}").map(|()| text.len() - rest.0.len());
        }
    }
}

struct Rest<'a>(&'a [u8]);

impl<'a> Rest<'a> {
    #[inline]
    fn skip<const N: usize>(&mut self, literal: &[u8; N]) -> Option<()> {
        let (first, rest) = self.0.split_first_chunk()?;
        (first == literal).then(|| self.0 = rest)
    }

    #[inline]
    fn take_while(&mut self, belongs: impl Fn(u8) -> bool) -> Option<&'a [u8]> {
        self.0.split_off(..self.0.iter().position(|&byte| !belongs(byte))?)
    }

    #[inline]
    fn string(&mut self) -> Option<&'a [u8]> {
        self.skip(b"\"")?;
        let text = self.take_while(|byte| !matches!(byte, ..b' ' | b'"' | b'\\'))?;
        self.skip(b"\"")?;
        (text.is_ascii() || str::from_utf8(text).is_ok()).then_some(text)
    }

    #[inline]
    fn integer(&mut self) -> Option<&'a [u8]> {
        self.take_while(|byte| byte.is_ascii_digit())
            .filter(|digits| matches!(digits, [_] | [b'1'..=b'9', ..]))
    }

    #[inline]
    fn number(&mut self) -> Option<Value<'a>> {
        let start = self.0;
        self.skip(b"-");
        self.integer()?;
        let has_fraction = self.skip(b".").is_some();
        if has_fraction {
            self.take_while(|byte| byte.is_ascii_digit())?.first()?;
        }
        let literal = &start[..start.len() - self.0.len()];
        match has_fraction {
            true => fast_float2::parse(literal).ok().map(Value::Number),
            false => number::exact(str::from_utf8(literal).ok()?),
        }
    }
}
