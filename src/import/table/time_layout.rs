//! Tables in which the values of one row have different times.

use anyhow::{bail, ensure};
use itertools::Itertools;

use super::columns::Field;
use super::rows::Row;
use super::sample::Sample;
use super::time_cells::is_day_zero;
use super::time_columns::TimeColumns;
use crate::import::time::stamp;
use crate::reading::time::DAY_MS;

/// The field of the values in columns whose headings are times of day.
pub const CLOCK_COLUMN_FIELD: &str = "value";

/// Removes and returns the fields whose headings are times of day, as in a utility's export with a row for each day.
pub fn extract_clock_fields(
    fields: &mut Vec<Field>,
    header: &Row,
    time: &TimeColumns,
    sample: &Sample,
) -> anyhow::Result<Vec<(Field, String)>> {
    let parse_clock_ms = |field: &Field| {
        let heading = Some(header.cell(field.column)).filter(|heading| heading.contains(':'))?;
        let parsed = stamp::parse(heading)?;
        parsed.clock_ms.filter(|_| parsed.day.is_none_or(is_day_zero) && parsed.zone.is_empty())
    };
    let is_date =
        |cell: &str| stamp::parse(cell).is_some_and(|it| it.clock_ms.is_none_or(|clock_ms| clock_ms == 0));
    let mut clocks_ms = fields.iter().filter_map(parse_clock_ms).collect_vec();
    if clocks_ms.len() < 2 || time.columns().count() > 1 || !sample.mostly(time.main, is_date) {
        return Ok(Vec::new());
    }
    // Midnight in the last column is the end of the day.
    if let Some(last @ 0) = clocks_ms.last_mut() {
        *last = DAY_MS;
    }
    ensure!(
        clocks_ms.is_sorted(),
        "line {}: the times of day in the header aren't in ascending order, so some may be of the next day; pass \
         --ignore for those, or rename the columns with --columns",
        header.line
    );
    let clocks = clocks_ms.into_iter().map(|clock_ms| {
        let seconds = clock_ms / 1000;
        format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
    });
    Ok(fields.extract_if(.., |field| parse_clock_ms(field).is_some()).zip(clocks).collect())
}

/// Fails if tables stand side by side with different times, since each value would get the time of one table.
pub fn check_single_time(fields: &[Field], time: &TimeColumns, sample: &Sample) -> anyhow::Result<()> {
    // Repeated headings may be numbered, as in `time.1`.
    let has_same_heading = |one: usize, other: usize| {
        let get_stem =
            |column: usize| sample.keys.get(column).map(|key| key.trim_end_matches(char::is_numeric));
        get_stem(one) == get_stem(other)
    };
    for other in fields.iter().map(|field| field.column) {
        let has_other_time = |column: usize| {
            (column + other).checked_sub(time.main).is_some_and(|twin| {
                let differs = |row: &&Row| !row.cell(twin).is_empty() && row.cell(twin) != row.cell(column);
                has_same_heading(column, twin) && sample.rows.iter().any(differs)
            })
        };
        if other.abs_diff(time.main) > 1
            && has_same_heading(time.main, other)
            && time.columns().any(has_other_time)
        {
            bail!(
                "columns {} and {} are both headed {:?} but have different times, so tables may be side by side; \
                 import each with --time-column N, and --ignore N for each column of the others",
                time.main + 1,
                other + 1,
                sample.names[time.main]
            );
        }
    }
    Ok(())
}
