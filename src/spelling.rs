//! Numbers as spreadsheets write them, and the marks that stand for no value. An import reads these, and
//! an export guards the text that would pass for one.

#[rustfmt::skip]
const NO_VALUE: &[&str] = &[
    "nan", "-nan", "na", "n/a", "n.a.", "null", "inf", "-inf", "+inf", "infinity", "-infinity", "\\n",
    "#n/a", "#nv", "#value!", "#wert!", "#valeur!", "#div/0!", "#num!", "#zahl!", "#ref!", "#name?", "#null!",
];
const GROUP_MARKS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Decimal {
    Point,
    Comma,
}

use Decimal::{Comma, Point};

pub fn is_no_value(text: &str) -> bool {
    text.chars().all(|c| matches!(c, '-' | '.' | '*' | '?' | '–' | '—'))
        || NO_VALUE.iter().any(|mark| text.eq_ignore_ascii_case(mark))
}

/// Words that mean no value among numbers, and are text anywhere else.
pub fn is_absence(text: &str) -> bool {
    ["none", "nil", "undefined", "unavailable", "unknown"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// What follows the number in `72.3 °F` or `45%`.
pub fn unit(cell: &str) -> Option<&str> {
    let (value, unit) = cell.split_at(cell.find([' ', '\u{a0}', '°', '%'])?);
    (is_number(value) && unit.len() <= 8 && !unit.trim_start().starts_with(char::is_numeric)).then_some(unit)
}

pub fn truth(cell: &str) -> Option<&'static str> {
    let is = |words: [&str; 3]| words.iter().any(|word| cell.eq_ignore_ascii_case(word));
    is(["true", "wahr", "vrai"]).then_some("1").or(is(["false", "falsch", "faux"]).then_some("0"))
}

/// Whether some table's cell that held `text` would be stored as anything but that text.
pub fn may_not_stay_text(text: &str) -> bool {
    is_no_value(text) || is_absence(text) || is_number(text) || truth(text).or(unit(text)).is_some()
}

/// Whether `text` is a number as JSON writes it.
#[inline]
pub fn is_plain(text: &str) -> bool {
    fn digits(bytes: &[u8]) -> Option<&[u8]> {
        let count = bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| &bytes[count..])
    }
    let unsigned = text.as_bytes().strip_prefix(b"-").unwrap_or(text.as_bytes());
    let mut rest = unsigned.strip_prefix(b"0").or_else(|| digits(unsigned));
    if let Some([b'.', fraction @ ..]) = rest {
        rest = digits(fraction);
    }
    if let Some([b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..]) = rest {
        rest = digits(exponent);
    }
    rest.is_some_and(<[u8]>::is_empty)
}

/// Whether `text` is digits with at most a sign and either decimal mark, and no leading zero.
pub fn is_decimal(text: &str) -> bool {
    !text.contains(['e', 'E']) && (is_plain(text) || text.contains(',') && is_plain(&text.replace(',', ".")))
}

/// Whether `text` is a number with either decimal mark.
pub fn is_number(text: &str) -> bool {
    is_plain(text) || [Point, Comma].iter().any(|&mark| respell(text, mark, &mut String::new()).is_some())
}

/// Digits and signs as East Asian keyboards type them.
fn is_full_width(letter: char) -> bool {
    ('＋'..='９').contains(&letter)
}

/// Writes `text` to `out` as JSON would, if it is a number with this decimal mark.
pub fn respell(text: &str, decimal: Decimal, out: &mut String) -> Option<()> {
    let (mark, group_mark) = if decimal == Point { ('.', ',') } else { (',', '.') };
    if text.contains(is_full_width) {
        let narrow = |c: char| if is_full_width(c) { char::from((u32::from(c) - 0xfee0) as u8) } else { c };
        return respell(&text.chars().map(narrow).collect::<String>(), decimal, out);
    }
    let negative = (text.strip_prefix(['-', '\u{2212}']).or_else(|| text.strip_suffix('-')))
        .or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
    let unsigned = negative.or_else(|| text.strip_prefix('+')).unwrap_or(text);
    let (mantissa, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    if whole.len() + fraction.len() == 0 || !is_digits(fraction) {
        return None;
    }
    out.clear();
    out.extend(negative.map(|_| '-'));
    if is_digits(whole) {
        out.push_str(Some(whole.trim_start_matches('0')).filter(|rest| !rest.is_empty()).unwrap_or("0"));
    } else {
        for (index, group) in whole.split(|c| c == group_mark || GROUP_MARKS.contains(&c)).enumerate() {
            let fits = if index == 0 { matches!(group.len(), 1..=3) } else { group.len() == 3 };
            (fits && is_digits(group) && exponent.is_empty()).then(|| out.push_str(group))?;
        }
    }
    if !fraction.is_empty() {
        out.extend([".", fraction]);
    }
    out.push_str(exponent);
    is_plain(out).then_some(())
}
