//! The notations of a time's parts, where a cell holds only one of them.

use anyhow::bail;

use super::sample::Sample;
use crate::import::names;
use crate::import::time::stamp;
use crate::spelling;

pub fn is_half_day(cell: &str) -> bool {
    ["am", "pm", "a", "p"].contains(&names::key(cell).as_str())
}

pub fn find_date_in_year(year: &str, day: &str) -> Option<jiff::civil::Date> {
    stamp::date(year.parse().ok()?, 1, 1)?.with().day_of_year(day.parse().ok()?).build().ok()
}

/// The start of a range of one hour, such as `09-10` or `23 - 00`.
pub fn parse_hour_range(cell: &str) -> Option<u8> {
    let (start, end) = cell.split_once(['-', '–'])?;
    let (start, end): (u8, u8) = (start.trim().parse().ok()?, end.trim().parse().ok()?);
    (start < 24 && end <= 24 && (start + 1) % 24 == end % 24).then_some(start)
}

/// Otherwise `09-10` is ten past nine.
pub fn has_hour_ranges(sample: &Sample, column: usize) -> bool {
    sample.mostly(column, |cell| parse_hour_range(cell).is_some())
}

/// `13.25` is a time of day, unless the column also has `13.75`.
pub fn check_dotted(sample: &Sample, column: usize) -> anyhow::Result<()> {
    let is_fraction =
        |cell: &&str| cell.contains('.') && spelling::is_plain(cell) && stamp::parse_clock(cell).is_none();
    match sample.cells(column).find(is_fraction) {
        Some(cell) => bail!(
            "{cell} in column {:?} isn't hours and minutes, so the column's other times are in doubt; \
             --time-format can describe them",
            sample.names[column]
        ),
        None => Ok(()),
    }
}

/// 4 for a column of times such as `930`, 6 for one such as `93000`, and otherwise 0.
pub fn packed_digits(sample: &Sample, column: usize) -> usize {
    let is_digits = sample.mostly(column, |cell| cell.bytes().all(|byte| byte.is_ascii_digit()));
    match sample.cells(column).filter(|cell| cell.parse::<u32>().is_ok()).map(str::len).max() {
        Some(digits @ 3..=6) if is_digits => digits.next_multiple_of(2),
        _ => 0,
    }
}

/// Spreadsheets put a bare time of day on a day around 1900.
pub fn is_day_zero(day: stamp::Day) -> bool {
    match day {
        stamp::Day::Known(date) => date.year() <= 1900,
        stamp::Day::Unordered { parts: [.., year], .. } => matches!(year, 1899 | 1900),
    }
}
