//! Which spellings of a number are numbers, and which must stay text to stay exact.

use crate::reading::Value;

/// Every integer of this many digits fits a double exactly.
const ALWAYS_EXACT_DIGITS: usize = 15;
/// With its country code.
const MIN_PHONE_NUMBER_DIGITS: usize = 8;

/// A decimal literal as a number, or as text if it is an integer that a double can't hold.
#[inline]
pub fn exact(literal: &str) -> Option<Value<'_>> {
    let number: f64 = fast_float2::parse(literal).ok()?;
    let digits = literal.trim_start_matches(['-', '+', '0']);
    let is_long_integer =
        digits.len() > ALWAYS_EXACT_DIGITS && digits.bytes().all(|byte| byte.is_ascii_digit());
    if is_long_integer && !is_exactly(number.abs(), digits) {
        return Some(Value::Text(literal));
    }
    Some(Value::Number(number))
}

/// The number that `text` starts with, and its length.
#[inline(always)]
pub fn leading(text: &[u8]) -> Option<(f64, usize)> {
    // A short decimal is an exact integer over an exact power of ten, so one division rounds it rightly.
    const POWERS: [f64; 8] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7];
    let (mut digits, mut point) = (0u32, None);
    for (at, &byte) in text.iter().take(POWERS.len() + 1).enumerate() {
        match (byte, point) {
            (b'0'..=b'9', _) => digits = 10 * digits + u32::from(byte - b'0'),
            (b'.', None) if at > 0 => point = Some(at + 1),
            (b',' | b' ' | b'\n', _) if at > 0 => {
                return Some((f64::from(digits) / POWERS[point.map_or(0, |point| at - point)], at));
            }
            _ => break,
        }
    }
    fast_float2::parse_partial(text).ok()
}

fn is_exactly(number: f64, digits: &str) -> bool {
    match digits.parse::<i128>() {
        Ok(integer) => number as u128 == integer.unsigned_abs(),
        Err(_) => format!("{number:.0}") == digits,
    }
}

/// Text that firmware may have quoted around a number: `23.4`, ` +3.2` and `1.2e-05` are numbers. The code
/// `007`, the hexadecimal id `12e4` and the phone number `+15551234567` are not.
pub fn quoted(text: &str) -> Value<'_> {
    let literal = text.trim();
    let unsigned = literal.strip_prefix(['-', '+']).unwrap_or(literal);
    if matches!(unsigned, "NaN" | "nan" | "NAN" | "inf" | "Infinity") {
        return Value::Number(f64::NAN);
    }
    let (mantissa, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_integer = |part: &str| is_digits(part) && (part == "0" || !part.starts_with('0'));
    let is_number = match mantissa.split_once('.') {
        Some((whole, fraction)) => (whole.is_empty() || is_integer(whole)) && is_digits(fraction),
        None if exponent.is_empty() => {
            is_integer(mantissa) && !(literal.starts_with('+') && mantissa.len() >= MIN_PHONE_NUMBER_DIGITS)
        }
        None => is_integer(mantissa) && literal.contains(['-', '+']),
    };
    match is_number.then(|| exact(literal)).flatten() {
        Some(Value::Number(number)) if number.is_finite() => Value::Number(number),
        _ => Value::Text(text),
    }
}
