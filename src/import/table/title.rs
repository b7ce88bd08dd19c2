//! The lines above a table that show that it isn't a continuation of the previous one.

use itertools::Itertools;

use super::rows::Row;
use crate::import::names;

/// Besides [`names::SENSOR`]. InfluxDB 1's shell prints `tags: host=a` above each series.
const SERIES_LABELS: [&str; 4] = ["tags", "meter", "meternumber", "channel"];
const PAGE_WORDS: [&str; 2] = ["page", "seite"];

/// The label and value of a line that names a sensor, such as `Station: North` or `Logger,17`.
pub fn parse_sensor_label(row: &Row) -> Option<(String, String)> {
    let line = row.filled().join(if row.spans.is_empty() { ":" } else { " " });
    let (label, value) = line.split_once([':', '='])?;
    let (label, value) = (names::key(label), value.trim_matches([':', ' ']));
    let is_known = names::SENSOR.iter().chain(&SERIES_LABELS).contains(&label.as_str());
    (is_known && !value.is_empty()).then(|| (label, value.into()))
}

/// Whether `row`, which has no time and is followed by data, is a title rather than a message or a damaged row.
pub fn is_title(row: &Row, has_adjacent_empty_line: bool) -> bool {
    let (first, cell_count) = (row.filled().next().unwrap_or_default(), row.filled().count());
    let first_word = first.split(|c: char| !c.is_alphabetic()).find(|word| !word.is_empty());
    let is_text = first_word.is_some_and(|word| !PAGE_WORDS.contains(&word.to_lowercase().as_str()))
        && !first.starts_with(char::is_numeric)
        && !row.is_comment();
    let is_one_text = cell_count == 1 || (cell_count == 2 || !row.spans.is_empty()) && row.numbers() == 0;
    let is_section =
        cell_count == 1 && (first.ends_with(':') || first.starts_with('[') && first.ends_with(']'));
    is_text
        && (has_adjacent_empty_line && is_one_text
            || is_section
            || cell_count <= 2 && parse_sensor_label(row).is_some())
}
