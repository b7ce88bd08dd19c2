//! Names, times, values and batches, and their limits.

mod batch;
mod deletion;
mod draft;
mod fault;
pub mod time;
pub mod time_syntax;
mod write_time;
pub mod zone;

pub use batch::{Batch, Malformed, Reader, Reading};
pub use deletion::Deletion;
pub use draft::Draft;
pub use fault::Fault;
pub use write_time::WriteTime;

pub const MAX_SENSOR_BYTES: usize = 4096;
pub const MAX_LOCATION_BYTES: usize = 1024;
pub const MAX_FIELD_BYTES: usize = 1024;
pub const MAX_TEXT_BYTES: usize = 64 << 10;
pub const MAX_FIELDS: usize = 10_000;

/// What a field holds at one instant. Numbers are always finite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Number(f64),
    Text(&'a str),
}

/// As [`str::from_utf8`], which is slow to start for names of a few bytes.
#[inline]
pub fn to_str(bytes: &[u8]) -> Option<&str> {
    // SAFETY: ASCII is UTF-8.
    if bytes.is_ascii() {
        Some(unsafe { str::from_utf8_unchecked(bytes) })
    } else {
        str::from_utf8(bytes).ok()
    }
}

/// Appends `location` in the one spelling that is stored and queried.
#[inline(always)]
pub fn push_location(out: &mut String, location: &str) {
    if location.bytes().all(|byte| byte.is_ascii_graphic() & !byte.is_ascii_uppercase()) {
        return out.push_str(location);
    }
    let location = location.trim();
    if location.is_ascii() {
        let start = out.len();
        out.push_str(location);
        out[start..].make_ascii_lowercase();
    } else if location.contains('Σ') {
        // The one letter whose lower case depends on its neighbours.
        out.push_str(&location.to_lowercase());
    } else {
        out.extend(location.chars().flat_map(char::to_lowercase));
    }
}

/// `location` in the one spelling that is stored and queried.
pub fn location(location: &str) -> String {
    let mut out = String::new();
    push_location(&mut out, location);
    out
}

/// A pattern of sensor names, with `*`, `?`, `[0-9]` and `{a,b}`.
pub fn sensor_pattern(pattern: &str) -> Result<globset::Glob, globset::Error> {
    // Names from line protocol hold backslashes of their own.
    globset::GlobBuilder::new(pattern).backslash_escape(false).build()
}
