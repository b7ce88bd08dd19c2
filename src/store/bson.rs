//! Writes nested BSON straight into one buffer, and reads back what has a fixed shape.
//!
//! The `bson` crate builds each array and sub-document in a buffer of its own and copies it into its
//! parent, which for a command of a thousand buckets means ten thousand allocations.

use mongodb::bson::spec::ElementType;
use mongodb::bson::{RawArray, RawBsonRef, RawDocument, RawDocumentBuf};

const DOUBLE: u8 = ElementType::Double as u8;
const INT32: u8 = ElementType::Int32 as u8;
const INT64: u8 = ElementType::Int64 as u8;
const NULL: u8 = ElementType::Null as u8;
const STRING: u8 = ElementType::String as u8;

pub trait Name: Copy {
    fn write(self, out: &mut Vec<u8>);
}

/// Names never hold a NUL: readings with one are refused.
impl Name for &str {
    #[inline]
    fn write(self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.as_bytes());
    }
}

/// An index in an array.
impl Name for usize {
    #[inline]
    fn write(self, out: &mut Vec<u8>) {
        match self {
            0..10 => out.push(b'0' + self as u8),
            10..100 => out.extend_from_slice(&[b'0' + self as u8 / 10, b'0' + self as u8 % 10]),
            _ => out.extend_from_slice(itoa::Buffer::new().format(self).as_bytes()),
        }
    }
}

/// An open document or array.
pub struct Writer(Vec<u8>);

/// Where a document or array that must yet be closed starts.
#[must_use]
pub struct Open(usize);

impl Writer {
    pub fn with_capacity(bytes: usize) -> Self {
        let mut out = Vec::with_capacity(bytes);
        out.extend_from_slice(&[0; 4]);
        Self(out)
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn finish(mut self) -> RawDocumentBuf {
        self.close(Open(0));
        RawDocumentBuf::from_bytes(self.0).expect("it has its length and its terminator")
    }

    #[inline]
    fn element(&mut self, kind: ElementType, name: impl Name, value: &[u8]) {
        self.0.push(kind as u8);
        name.write(&mut self.0);
        self.0.push(0);
        self.0.extend_from_slice(value);
    }

    #[inline]
    pub fn double(&mut self, name: impl Name, value: f64) {
        self.element(ElementType::Double, name, &value.to_le_bytes());
    }

    /// In 32 bits where it fits.
    #[inline]
    pub fn integer(&mut self, name: impl Name, value: i64) {
        match i32::try_from(value) {
            Ok(value) => self.element(ElementType::Int32, name, &value.to_le_bytes()),
            Err(_) => self.element(ElementType::Int64, name, &value.to_le_bytes()),
        }
    }

    pub fn date(&mut self, name: impl Name, time_ms: i64) {
        self.element(ElementType::DateTime, name, &time_ms.to_le_bytes());
    }

    pub fn boolean(&mut self, name: impl Name, value: bool) {
        self.element(ElementType::Boolean, name, &[value.into()]);
    }

    pub fn null(&mut self, name: impl Name) {
        self.element(ElementType::Null, name, &[]);
    }

    pub fn string(&mut self, name: impl Name, value: &str) {
        self.element(ElementType::String, name, &(value.len() as i32 + 1).to_le_bytes());
        self.0.extend_from_slice(value.as_bytes());
        self.0.push(0);
    }

    /// `fill` appends the bytes.
    pub fn binary(&mut self, name: impl Name, fill: impl FnOnce(&mut Vec<u8>)) {
        self.element(ElementType::Binary, name, &[0; 5]);
        let start = self.0.len();
        fill(&mut self.0);
        let length = (self.0.len() - start) as i32;
        self.0[start - 5..start - 1].copy_from_slice(&length.to_le_bytes());
    }

    /// Adds all of another document's elements.
    pub fn extend(&mut self, other: &RawDocument) {
        let bytes = other.as_bytes();
        self.0.extend_from_slice(&bytes[4..bytes.len() - 1]);
    }

    pub fn open_array(&mut self, name: impl Name) -> Open {
        self.element(ElementType::Array, name, &[0; 4]);
        Open(self.0.len() - 4)
    }

    pub fn close(&mut self, Open(start): Open) {
        self.0.push(0);
        let length = (self.0.len() - start) as i32;
        self.0[start..start + 4].copy_from_slice(&length.to_le_bytes());
    }

    pub fn array(&mut self, name: impl Name, fill: impl FnOnce(&mut Self)) {
        let open = self.open_array(name);
        fill(self);
        self.close(open);
    }

    pub fn document(&mut self, name: impl Name, fill: impl FnOnce(&mut Self)) {
        self.element(ElementType::EmbeddedDocument, name, &[0; 4]);
        let open = Open(self.0.len() - 4);
        fill(self);
        self.close(open);
    }
}

/// The first elements, if they are doubles or 32-bit integers with just these names in this order.
#[inline]
pub fn numbers<const N: usize>(document: &RawDocument, names: [&str; N]) -> Option<[f64; N]> {
    let (mut rest, mut numbers) = (&document.as_bytes()[4..], [0.0; N]);
    for (number, name) in numbers.iter_mut().zip(names) {
        let kind = *rest.split_off_first()?;
        rest = rest.strip_prefix(name.as_bytes())?.strip_prefix(&[0])?;
        *number = match kind {
            DOUBLE => f64::from_le_bytes(take(&mut rest)?),
            INT32 => i32::from_le_bytes(take(&mut rest)?).into(),
            _ => return None,
        };
    }
    Some(numbers)
}

/// An array's numbers, texts and nulls, and `None` at anything else. The `bson` crate checks each
/// index as text, which takes most of the time.
#[inline]
pub fn scalars(array: &RawArray) -> impl Iterator<Item = Option<RawBsonRef<'_>>> {
    let mut rest = &array.as_bytes()[4..array.as_bytes().len() - 1];
    std::iter::from_fn(move || {
        let kind = *rest.split_off_first()?;
        let value = scalar(kind, &mut rest);
        if value.is_none() {
            rest = &[];
        }
        Some(value)
    })
}

#[inline(always)]
fn scalar<'a>(kind: u8, rest: &mut &'a [u8]) -> Option<RawBsonRef<'a>> {
    while *rest.split_off_first()? != 0 {}
    Some(match kind {
        DOUBLE => RawBsonRef::Double(f64::from_le_bytes(take(rest)?)),
        INT32 => RawBsonRef::Int32(i32::from_le_bytes(take(rest)?)),
        INT64 => RawBsonRef::Int64(i64::from_le_bytes(take(rest)?)),
        NULL => RawBsonRef::Null,
        STRING => {
            let length = u32::from_le_bytes(take(rest)?) as usize;
            RawBsonRef::String(str::from_utf8(rest.split_off(..length)?.strip_suffix(&[0])?).ok()?)
        }
        _ => return None,
    })
}

#[inline(always)]
fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use mongodb::bson::{RawArrayBuf, RawBson};

    use super::*;

    #[test]
    fn scalars_read_as_the_bson_crate_reads_them_up_to_another_type() {
        let kinds: [RawBson; 6] =
            [1.5.into(), (-7).into(), (1i64 << 40).into(), RawBson::Null, "ü".into(), "".into()];
        let mut array = RawArrayBuf::from_iter(kinds.iter().cycle().take(120).cloned());
        assert!(scalars(&array).eq(array.into_iter().map(Result::ok)));
        array.push(true);
        array.push(2.5);
        assert_eq!(scalars(&array).skip(120).collect::<Vec<_>>(), [None]);
    }
}
