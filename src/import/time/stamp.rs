//! Takes a written date and time apart, without deciding what the text leaves open.

use jiff::civil::Date;

use crate::reading::time::{DAY_MS, HOUR_MS};
use crate::reading::zone;

/// English, German, French and Spanish, by as many letters as tell them apart.
const MONTHS: [&[&str]; 12] = [
    &["jan", "ene", "jän"],
    &["feb", "fév", "fev"],
    &["mar", "mär", "mrz"],
    &["apr", "avr", "abr"],
    &["may", "mai"],
    &["jun", "juin"],
    &["jul", "juil"],
    &["aug", "aoû", "aou", "ago"],
    &["sep"],
    &["oct", "okt"],
    &["nov"],
    &["dec", "dez", "déc", "dic"],
];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
/// German, French and Spanish. `mar` is March as well.
#[rustfmt::skip]
const OTHER_WEEKDAYS: &[&str] = &[
    "mo", "di", "mi", "do", "fr", "sa", "so", "lun", "mar", "mer", "jeu", "jue", "ven", "vie", "sáb",
];
/// Those that can't be part of a date come first.
const RANGE_SEPARATORS: [&str; 11] = [" - ", "–", "—", " to ", " bis ", " à ", " a ", "~", "--", "/", "-"];
const MAX_RANGE_BYTES: usize = 100;
/// Two-digit years from this one on are in the 1900s, as in POSIX.
const PIVOT_YEAR: i16 = 69;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Day {
    Known(Date),
    /// Three numbers whose order the text doesn't give.
    Unordered {
        parts: [i16; 3],
        year_may_lead: bool,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stamp<'a> {
    pub day: Option<Day>,
    /// Since midnight.
    pub clock_ms: Option<i64>,
    pub zone: &'a str,
}

pub fn date(year: i16, month: i16, day: i16) -> Option<Date> {
    let year = match year {
        ..PIVOT_YEAR => 2000 + year,
        PIVOT_YEAR..100 => 1900 + year,
        _ => year,
    };
    Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()
}

/// A date, a time of day, or both.
#[inline]
pub fn parse(text: &str) -> Option<Stamp<'_>> {
    parse_iso(text).or_else(|| match parse_any(text) {
        // The end of a range would pass for a zone.
        whole if whole.is_none_or(|stamp| stamp.zone.len() > 3) => parse_range(text).or(whole),
        whole => whole,
    })
}

/// The start of a range such as `2024-03-14 09:00 - 10:00` or `2024-03-14T09:00Z/2024-03-14T10:00Z`.
fn parse_range(text: &str) -> Option<Stamp<'_>> {
    (text.len() <= MAX_RANGE_BYTES && text.contains(|c: char| c.is_ascii_digit())).then_some(())?;
    let mut splits = RANGE_SEPARATORS.iter().flat_map(|separator| text.match_indices(separator));
    splits.find_map(|(index, separator)| {
        let (start_text, end_text) = (text[..index].trim_end(), text[index + separator.len()..].trim_start());
        let (mut start, end) = (parse_any(start_text)?, parse_any(end_text)?);
        // `2024-03-14 09:00-05:00` and `09:00:00-05:00` end in an offset.
        let may_be_offset = separator == "-"
            && end.day.is_none()
            && (start.day.is_some()
                || start_text.matches(':').count() != end_text.matches(':').count()
                || end.clock_ms < start.clock_ms && end.clock_ms != Some(0));
        let is_same_shape =
            start.clock_ms.is_some() == end.clock_ms.is_some() && (start.day.is_some() || end.day.is_none());
        (is_same_shape && !may_be_offset && (start.zone.is_empty() || zone::is_known(start.zone)))
            .then_some(())?;
        if start.zone.is_empty() {
            start.zone = end.zone;
        }
        // In `11:00 - 1:00 PM`, the start is the last 11:00 before the end.
        let has_half_day = |text: &str| {
            let suffix = text.rsplit(char::is_numeric).next().unwrap_or_default().trim_start();
            Scan { text: suffix, at: 0 }.half_day().is_some()
        };
        if let (Some(start_ms), Some(end_ms)) = (&mut start.clock_ms, end.clock_ms)
            && has_half_day(end_text)
            && !has_half_day(start_text)
        {
            *start_ms = (end_ms - (end_ms - *start_ms).rem_euclid(12 * HOUR_MS)).rem_euclid(DAY_MS);
        }
        Some(start)
    })
}

/// `2024-01-31T09:00:00`, which most large files have, without the search for its parts.
#[inline]
fn parse_iso(text: &str) -> Option<Stamp<'_>> {
    let bytes: &[u8; 19] = text.as_bytes().first_chunk()?;
    let fits = |(byte, shape): (&u8, &u8)| match shape {
        b'0' => byte.is_ascii_digit(),
        b'T' => matches!(byte, b'T' | b' '),
        _ => byte == shape,
    };
    bytes.iter().zip(b"0000-00-00T00:00:00").fold(true, |all, pair| all & fits(pair)).then_some(())?;
    let mut scan = Scan { text, at: bytes.len() };
    let clock_ms = clock_ms(&bytes[11..13], &bytes[14..16], &bytes[17..])? + scan.fraction_ms();
    let zone = &text[scan.at..];
    matches!(zone.as_bytes(), [] | [b'Z'] | [b'+' | b'-', ..] if zone.len() <= "+00:00".len())
        .then_some(())?;
    let day = date(number(&bytes[..4]) as i16, number(&bytes[5..7]) as i16, number(&bytes[8..10]) as i16)?;
    Some(Stamp { day: Some(Day::Known(day)), clock_ms: Some(clock_ms), zone })
}

fn parse_any(text: &str) -> Option<Stamp<'_>> {
    if text.starts_with(|first: char| first.is_ascii_alphabetic())
        && let Some(stamp) = after_weekday(text)
    {
        return Some(stamp);
    }
    let mut scan = Scan { text, at: 0 };
    let (mut stamp, mut parts, mut month) = (Stamp::default(), Parts::default(), None);
    while let Some(byte) = scan.peek(0) {
        let has_day = stamp.day.is_some();
        if byte.is_ascii_digit() {
            let digits = scan.digits();
            if stamp.clock_ms.is_none() && (has_day || matches!(scan.peek(0), Some(b':' | b'h'))) {
                stamp.clock_ms = Some(scan.clock(digits)?);
            } else if has_day {
                return None;
            } else if matches!(digits.len(), 8 | 10 | 12 | 14) && parts.count == 0 {
                let part = |range: std::ops::Range<usize>| number(&digits[range]) as i16;
                let year = Some(part(0..4)).filter(|year| (1800..2200).contains(year))?;
                stamp.day = Some(Day::Known(date(year, part(4..6), part(6..8))?));
                if digits.len() > 8 {
                    stamp.clock_ms = Some(packed_clock(&digits[8..])? + scan.fraction_ms());
                }
            } else {
                parts.push(digits, scan.peek(0))?;
            }
        } else if stamp.clock_ms.is_some() && has_day && matches!(byte, b'+' | b'-') {
            stamp.zone = scan.take(|_| true);
        } else if matches!(byte, b' ' | b'-' | b'/' | b'.' | b',' | b'_') {
            scan.at += 1;
        } else if !byte.is_ascii()
            && !scan.take(|letter| letter.is_whitespace() || "年月日".contains(letter)).is_empty()
        {
            continue;
        } else if byte == b'T' && has_day && stamp.clock_ms.is_none() {
            scan.at += 1;
        } else if let Some(clock_ms) = stamp.clock_ms
            && let Some(is_afternoon) = scan.half_day()
        {
            // Some loggers write 13:00 PM.
            let is_past_noon = clock_ms >= 13 * HOUR_MS;
            if is_past_noon && !is_afternoon {
                return None;
            }
            stamp.clock_ms = Some(clock_ms % (12 * HOUR_MS) + i64::from(is_afternoon) * 12 * HOUR_MS);
        } else if stamp.clock_ms.is_some() && (has_day || parts.count == 0) {
            stamp.zone = scan.take(|_| true).trim_start_matches("Uhr");
        } else {
            let word = scan.take(char::is_alphabetic);
            let starts = |name: &&str| word.get(..name.len()).is_some_and(|w| w.eq_ignore_ascii_case(name));
            match MONTHS.iter().position(|names| names.iter().any(starts)) {
                Some(index) if month.is_none() && !has_day => month = Some(index as i16 + 1),
                None if WEEKDAYS.iter().any(starts) || matches!(word, "st" | "nd" | "rd" | "th" | "at") => {}
                None if stamp.clock_ms.is_some() && !word.is_empty() => stamp.zone = word,
                _ => return None,
            }
        }
        if stamp.day.is_none() && parts.count + usize::from(month.is_some()) == 3 {
            stamp.day = Some(parts.day(month)?);
        }
    }
    let is_whole = stamp.day.is_some() || stamp.clock_ms.is_some() && parts.count == 0 && month.is_none();
    is_whole.then_some(stamp)
}

fn after_weekday(text: &str) -> Option<Stamp<'_>> {
    let (word, rest) = text.split_at(text.find(|letter: char| !letter.is_alphabetic())?);
    let word = word.to_lowercase();
    let is_whole_name = ["tag", "woch", "di", "che", "es", "do", "go"].iter().any(|end| word.ends_with(end));
    let names_day = |start: &&str| word.strip_prefix(start).is_some_and(|it| it.len() < 2 || is_whole_name);
    OTHER_WEEKDAYS.iter().any(names_day).then(|| parse(rest))?.filter(|stamp| stamp.day.is_some())
}

/// A cell known to hold a time of day, which may then be written `0930` or `9.30`.
pub fn parse_clock(text: &str) -> Option<Stamp<'_>> {
    parse(text).filter(|stamp| stamp.clock_ms.is_some()).or_else(|| {
        let mut scan = Scan { text, at: 0 };
        let digits = scan.digits();
        let clock_ms = Some(scan.clock(digits)?);
        scan.peek(0).is_none().then_some(Stamp { clock_ms, ..Stamp::default() })
    })
}

/// The numbers of a date, as written.
#[derive(Default)]
struct Parts {
    values: [i16; 3],
    widths: [usize; 3],
    count: usize,
    is_dotted: bool,
}

impl Parts {
    fn push(&mut self, digits: &[u8], next: Option<u8>) -> Option<()> {
        matches!(digits.len(), 1 | 2 | 4).then_some(())?;
        (self.values[self.count], self.widths[self.count]) = (number(digits) as i16, digits.len());
        self.is_dotted |= next == Some(b'.');
        self.count += 1;
        Some(())
    }

    fn day(&self, month: Option<i16>) -> Option<Day> {
        let [first, second, third] = self.values;
        Some(match (month, self.widths) {
            (Some(month), [4, ..=2, _]) => Day::Known(date(first, month, second)?),
            (Some(month), [..=2, 2 | 4, _]) => Day::Known(date(second, month, first)?),
            (None, [4, ..=2, ..=2]) => Day::Known(date(first, second, third)?),
            (None, [leading @ ..=2, ..=2, last @ (2 | 4)]) => {
                date(third, second, first).or(date(third, first, second)).or(date(first, second, third))?;
                let year_may_lead = leading == 2 && last == 2 && !self.is_dotted;
                Day::Unordered { parts: self.values, year_may_lead }
            }
            _ => return None,
        })
    }
}

struct Scan<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scan<'a> {
    #[inline]
    fn peek(&self, ahead: usize) -> Option<u8> {
        self.text.as_bytes().get(self.at + ahead).copied()
    }

    fn take(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let rest = &self.text[self.at..];
        let taken = &rest[..rest.find(|c| !belongs(c)).unwrap_or(rest.len())];
        self.at += taken.len();
        taken
    }

    #[inline]
    fn digits(&mut self) -> &'a [u8] {
        let start = self.at;
        while self.peek(0).is_some_and(|byte| byte.is_ascii_digit()) {
            self.at += 1;
        }
        &self.text.as_bytes()[start..self.at]
    }

    #[inline]
    fn digits_after(&mut self, marks: &[u8]) -> Option<&'a [u8]> {
        (marks.contains(&self.peek(0)?) && self.peek(1)?.is_ascii_digit()).then(|| {
            self.at += 1;
            self.digits()
        })
    }

    #[inline]
    fn fraction_ms(&mut self) -> i64 {
        let digits = self.digits_after(b".,").unwrap_or_default();
        let digits = &digits[..digits.len().min(3)];
        number(digits) * [0, 100, 10, 1][digits.len()]
    }

    /// Reads the time of day that starts with `hours`.
    #[inline]
    fn clock(&mut self, hours: &[u8]) -> Option<i64> {
        match hours.len() {
            1 | 2 => {}
            4 | 6 => return Some(packed_clock(hours)? + self.fraction_ms()),
            _ => return None,
        }
        // `9.5` would be a decimal hour, not five past nine.
        let is_dotted = self.peek(0) == Some(b'.');
        let minutes = self.digits_after(b":.h-").filter(|digits| digits.len() == 2 || !is_dotted)?;
        let is_dashed = self.text.as_bytes()[self.at - minutes.len() - 1] == b'-';
        let marks = if is_dotted {
            b"."
        } else if is_dashed {
            b"-"
        } else {
            b":"
        };
        let seconds = self.digits_after(marks);
        let fraction_ms = seconds.map_or(0, |_| self.fraction_ms());
        Some(clock_ms(hours, minutes, seconds.unwrap_or_default())? + fraction_ms)
    }

    /// Reads AM or PM, and says whether it was PM.
    fn half_day(&mut self) -> Option<bool> {
        let letter = self.peek(0).map(|byte| byte | 0x20).filter(|letter| b"ap".contains(letter))?;
        let rest = &self.text[self.at + 1..];
        let rest = rest
            .trim_start_matches(['.', ' ', '\u{a0}', '\u{202f}'])
            .strip_prefix(['m', 'M'])
            .unwrap_or(rest);
        (!rest.starts_with(char::is_alphabetic)).then(|| {
            self.at = self.text.len() - rest.len();
            letter == b'p'
        })
    }
}

#[inline]
fn number(digits: &[u8]) -> i64 {
    digits.iter().take(9).fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'))
}

fn packed_clock(digits: &[u8]) -> Option<i64> {
    let pair = |at: usize| digits.get(at..at + 2).unwrap_or_default();
    clock_ms(pair(0), pair(2), pair(4))
}

/// 24:00 is the end of the day, as many loggers write it.
#[inline]
fn clock_ms(hours: &[u8], minutes: &[u8], seconds: &[u8]) -> Option<i64> {
    let (minutes, seconds) = (number(minutes), number(seconds));
    let total_ms = ((number(hours) * 60 + minutes) * 60 + seconds) * 1000;
    (minutes < 60 && seconds < 60 && total_ms <= DAY_MS).then_some(total_ms)
}
