//! JSON's keys and values, one at a time and without allocating, from any place in a body.

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use super::MAX_DEPTH;
use crate::decode::{MAX_LINE_BYTES, excerpt, number};
use crate::reading::{Draft, Fault, Value};

/// A fault after which the parser can't go on from where it is.
pub struct Broken(pub Fault);

impl From<JiterError> for Broken {
    #[cold]
    fn from(error: JiterError) -> Self {
        Self(match error.error_type {
            JiterErrorType::JsonError(JsonErrorType::InvalidUnicodeCodePoint) => Fault::NotUtf8("JSON"),
            other => Fault::syntax(format!("invalid JSON: {other}")),
        })
    }
}

#[derive(Clone, Copy)]
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    String(&'a str),
    Nested,
}

impl<'a> Scalar<'a> {
    /// As a name or a time, which may be written as a number.
    #[inline]
    pub fn text(self, key: &str) -> Result<Option<&'a str>, Fault> {
        match self {
            Self::Null => Ok(None),
            Self::Number(text) | Self::String(text) => Ok(Some(text)),
            _ => Err(Fault::syntax(format!("\"{key}\" must be a string or a number"))),
        }
    }

    #[inline]
    pub fn push(self, field: &str, draft: &mut Draft) -> Result<(), Fault> {
        draft.push(field.as_bytes(), self.value(field)?)
    }

    #[inline]
    pub fn value(self, field: &str) -> Result<Value<'a>, Fault> {
        let value = match self {
            Self::Null => Some(Value::Number(f64::NAN)),
            Self::Bool(truth) => Some(Value::Number(f64::from(truth))),
            Self::Number(literal) => number::exact(literal),
            Self::String(text) => Some(number::quoted(text)),
            Self::Nested => None,
        };
        value.ok_or_else(|| {
            let field = excerpt(field.as_bytes());
            Fault::Value(format!("the value of \"{field}\" must be a number, a boolean or text"))
        })
    }
}

pub struct Tokens<'a> {
    body: &'a [u8],
    /// Where `json`'s input starts in the body.
    base: usize,
    json: Jiter<'a>,
}

impl<'a> Tokens<'a> {
    pub fn new(body: &'a [u8]) -> Self {
        Self { body, base: 0, json: Jiter::new(body) }
    }

    #[inline]
    pub fn at(&self) -> usize {
        self.base + self.json.current_index()
    }

    #[inline]
    pub fn seek(&mut self, at: usize) {
        let tape = std::mem::replace(&mut self.json, Jiter::new(&[])).into_tape();
        (self.base, self.json) = (at, Jiter::with_tape(&self.body[at..], tape));
    }

    #[inline]
    pub fn peek(&mut self) -> Result<Peek, Broken> {
        Ok(self.json.peek()?)
    }

    /// Enters an object. Gives the start of its first value, with its key appended to `key`.
    #[inline]
    pub fn first_member(&mut self, key: &mut String) -> Result<Option<Peek>, Broken> {
        let found = self.json.known_object()?.map(|found| key.push_str(bounded(found)));
        found.map(|()| self.peek()).transpose()
    }

    #[inline]
    pub fn next_member(&mut self, key: &mut String) -> Result<Option<Peek>, Broken> {
        let found = match self.json.next_key() {
            // Firmware's loops print a comma after the last member too.
            Err(JiterError {
                error_type: JiterErrorType::JsonError(JsonErrorType::TrailingComma),
                index,
            }) => {
                self.seek(self.base + index + 1);
                None
            }
            found => found?.map(|found| key.push_str(bounded(found))),
        };
        found.map(|()| self.peek()).transpose()
    }

    /// Calls `each` for every member of the object that comes next, with its key in `key`.
    #[inline]
    pub fn members(
        &mut self,
        key: &mut String,
        mut each: impl FnMut(&mut Self, &mut String, Peek) -> Result<(), Broken>,
    ) -> Result<(), Broken> {
        key.clear();
        let mut next = self.first_member(key)?;
        while let Some(peek) = next {
            each(self, key, peek)?;
            key.clear();
            next = self.next_member(key)?;
        }
        Ok(())
    }

    /// Calls `each` for every element of the array that comes next.
    pub fn elements(
        &mut self,
        mut each: impl FnMut(&mut Self, Peek) -> Result<(), Broken>,
    ) -> Result<(), Broken> {
        let mut next = self.json.known_array()?;
        while let Some(peek) = next {
            each(self, peek)?;
            next = self.json.array_step()?;
        }
        Ok(())
    }

    /// Reads a value that lies inside `depth` objects and arrays.
    #[inline]
    pub fn scalar(&mut self, peek: Peek, depth: usize) -> Result<Scalar<'_>, Broken> {
        Ok(match peek {
            Peek::String => Scalar::String(bounded(self.json.known_str()?)),
            Peek::True | Peek::False => Scalar::Bool(self.json.known_bool(peek)?),
            Peek::Array | Peek::Object => self.skip(peek, depth).map(|()| Scalar::Nested)?,
            _ if self.eat_non_number() => Scalar::Null,
            Peek::Null => self.json.known_null().map(|()| Scalar::Null)?,
            _ => Scalar::Number(str::from_utf8(self.json.known_number_bytes(peek)?).unwrap_or_default()),
        })
    }

    /// Reads again a member's value that was passed over.
    pub fn scalar_at(&mut self, (at, peek): (usize, Peek)) -> Result<Scalar<'_>, Broken> {
        self.seek(at);
        self.scalar(peek, 1)
    }

    /// Passes over a value that lies inside `depth` objects and arrays.
    pub fn skip(&mut self, peek: Peek, depth: usize) -> Result<(), Broken> {
        match peek {
            Peek::Array => {
                let depth = deeper(depth)?;
                self.elements(|tokens, peek| tokens.skip(peek, depth))
            }
            Peek::Object => {
                let (depth, mut more) = (deeper(depth)?, self.json.known_object()?.is_some());
                while more {
                    let peek = self.peek()?;
                    self.skip(peek, depth)?;
                    more = self.json.next_key()?.is_some();
                }
                Ok(())
            }
            _ => self.scalar(peek, depth).map(drop),
        }
    }

    /// NaN and infinity, as Python, JavaScript and `printf` spell them.
    #[inline]
    fn eat_non_number(&mut self) -> bool {
        let at = self.at() + usize::from(self.body[self.at()] == b'-');
        let rest = &self.body[at..];
        if !rest.first().is_some_and(u8::is_ascii_alphabetic) {
            return false;
        }
        let starts =
            |word: &&str| rest.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word.as_bytes()));
        ["nan", "infinity", "inf"]
            .into_iter()
            .find(starts)
            .inspect(|word| self.seek(at + word.len()))
            .is_some()
    }
}

/// The depth inside an object or array that lies inside `depth` others.
pub fn deeper(depth: usize) -> Result<usize, Broken> {
    if depth >= MAX_DEPTH {
        return Err(Broken(Fault::TooMany { what: "levels of nesting", limit: MAX_DEPTH }));
    }
    Ok(depth + 1)
}

/// A longer string gets its reading refused for its length, so it is never copied.
#[inline]
fn bounded(text: &str) -> &str {
    if text.len() > MAX_LINE_BYTES { "" } else { text }
}
