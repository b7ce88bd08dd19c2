//! Recognizes the rows without a time that are no damaged data: row counts, totals and footers.

use super::rows::Row;
use crate::import::names;

#[rustfmt::skip]
const SUMMARIES: &[&str] = &[
    "total", "totals", "sum", "mean", "average", "avg", "min", "max", "minimum", "maximum", "count", "summe",
    "gesamt", "mittelwert", "moyenne", "somme",
];
#[rustfmt::skip]
const FOOTER_WORDS: &[&str] = &[
    "row", "rows", "record", "records", "lines", "samples", "readings", "entries", "points", "results", "zeilen",
    "datensätze", "lignes", "filas", "registros", "end", "ende", "fin", "eof", "page", "seite", "exported",
    "generated", "created", "printed", "downloaded", "copyright", "checksum",
];
/// How far into a footer its keyword may be, as in `Total number of rows`.
const MAX_LEADING_WORDS: usize = 4;

/// Whether the row starts with a word such as `Total` or `Mean value:`.
pub fn is_labelled(row: &Row) -> bool {
    let first = row.filled().next().unwrap_or_default();
    first.ends_with(':') || SUMMARIES.contains(&names::key(first).as_str())
}

fn split_words(row: &Row) -> impl Iterator<Item = &str> {
    row.filled()
        .flat_map(|cell| cell.split(|c: char| !c.is_alphabetic()))
        .filter(|word| word.chars().count() > 1)
}

/// Whether the row is a ruler, the count of the `row_count` rows above it, or a line such as `(3 rows)`.
pub fn is_footer(row: &Row, row_count: u64, time_column: usize) -> bool {
    let is_count = |cell: &str| cell.parse().is_ok_and(|count: u64| count.abs_diff(row_count) <= 1);
    let is_keyword = |word: &str| FOOTER_WORDS.contains(&word.to_lowercase().as_str());
    // A row of data whose time is damaged may have such a word in another cell.
    let has_only_footer_cells = match row.spans.is_empty() {
        true => {
            row.filled().count() == 1 || row.filled().count() == 2 && (time_column == 0 || row.numbers() == 0)
        }
        false => row.numbers() <= 2,
    };
    let starts_with_time =
        row.cell(time_column).starts_with(char::is_numeric) && row.cell(time_column).contains([':', '/']);
    row.is_ruler()
        || row.filled().count() == 1 && row.filled().all(is_count)
        || has_only_footer_cells
            && !starts_with_time
            && split_words(row).take(MAX_LEADING_WORDS).any(is_keyword)
}

/// Whether a row below the last row of data is text for a reader, and no truncated or damaged reading.
pub fn is_prose(row: &Row) -> bool {
    let has_digits = row.filled().any(|cell| cell.contains(char::is_numeric));
    let is_one_text = row.filled().count() == 1 || !row.spans.is_empty();
    let is_sentence = row.is_terminated
        && !row.filled().next().unwrap_or_default().starts_with(char::is_numeric)
        && split_words(row).count() > row.filled().count().min(2).max(2 * row.numbers())
        && (is_one_text || row.numbers() == 0 && row.cell(0).contains(' '));
    is_one_text && !has_digits || is_sentence
}
