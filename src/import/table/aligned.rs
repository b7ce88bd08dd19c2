//! Tables whose cells are separated by spaces, where position says which column a word belongs to.

use std::ops::Range;

use anyhow::ensure;
use itertools::Itertools;

use super::header::{self, Start};
use super::rows::Row;
use super::time_cells::is_half_day;
use crate::import::names;
use crate::import::time::stamp;

/// How many lines above the one with the time's heading can be part of the header.
const MAX_UPPER_LINES: usize = 3;

/// The character positions that each column's cells occupy.
pub struct Layout {
    spans: Vec<Range<usize>>,
    /// Whether some cells are more than one space apart. Otherwise the alignment may be a coincidence.
    is_padded: bool,
}

/// The words that one header line gives each column, as indexes into that line.
type WordsByColumn = Vec<Vec<usize>>;

impl Layout {
    /// Returns `None` unless the rows that have `width` cells line up.
    pub fn find(rows: &[&Row], width: usize) -> Option<Self> {
        let mut full_rows = rows.iter().filter(|row| row.width() == width);
        let mut spans = full_rows.clone().next()?.spans.clone();
        for row in full_rows.clone() {
            for (span, cell) in spans.iter_mut().zip(&row.spans) {
                *span = span.start.min(cell.start)..span.end.max(cell.end);
            }
        }
        let is_padded = full_rows.any(|row| split_phrases(row).count() > 1);
        spans
            .iter()
            .tuple_windows()
            .all(|(left, right)| left.end < right.start)
            .then_some(Self { spans, is_padded })
    }

    /// Returns `row` with an empty cell for each blank column, if every cell lies in exactly one column.
    pub fn insert_blank_cells(&self, row: &Row) -> Option<Row> {
        // A last line without its line break may be truncated.
        (self.is_padded && row.is_terminated && row.width() < self.spans.len()).then_some(())?;
        let mut cells = vec![String::new(); self.spans.len()];
        for (cell, span) in row.cells().zip(&row.spans) {
            let column = self.find_overlapping(span).exactly_one().ok()?;
            cells[column].is_empty().then(|| cells[column] = cell.into())?;
        }
        Some(row.with_cells(&cells))
    }

    fn find_overlapping(&self, word: &Range<usize>) -> impl Iterator<Item = usize> {
        self.spans.iter().positions(|span| measure_overlap(span, word) > 0)
    }

    /// The column that overlaps `word` most or, if none does, the nearest.
    fn find_nearest(&self, word: &Range<usize>) -> usize {
        self.spans.iter().position_max_by_key(|span| measure_overlap(span, word)).unwrap_or(0)
    }

    /// Returns `None` if some word could belong to either of two columns.
    fn assign_words(&self, line: &Row) -> Option<WordsByColumn> {
        let mut columns = vec![Vec::new(); self.spans.len()];
        for phrase in split_phrases(line) {
            let span = line.spans[phrase.start].start..line.spans[phrase.end - 1].end;
            let is_one_name = self.find_overlapping(&span).count() <= 1;
            for index in phrase.clone() {
                let word = if is_one_name { &span } else { &line.spans[index] };
                (is_one_name || self.find_overlapping(word).next().is_some()).then_some(())?;
                let words = &mut columns[self.find_nearest(word)];
                words.iter().all(|earlier| phrase.contains(earlier)).then(|| words.push(index))?;
            }
        }
        Some(columns)
    }

    /// As [`Layout::assign_words`], for a line that could also be a title: its words must line up with
    /// the data, or with the words of `main_line`.
    fn assign_aligned_words(&self, line: &Row, main_line: Option<&Row>) -> Option<WordsByColumn> {
        let (columns, main_words) = (self.assign_words(line)?, main_line.map_or(&[][..], |row| &row.spans));
        let (mut name_count, mut aligned_count) = (0, 0);
        for (column, words) in columns.iter().enumerate().filter(|(_, words)| !words.is_empty()) {
            let span = line.spans[words[0]].start..line.spans[words[words.len() - 1]].end;
            let below = || main_words.iter().filter(|word| measure_overlap(word, &span) > 0);
            // A heading that spans several columns applies to an unknown number of them.
            below().map(|word| self.find_nearest(word)).all_equal().then_some(())?;
            name_count += 1;
            aligned_count +=
                usize::from(below().chain([&self.spans[column]]).any(|it| are_aligned(it, &span)));
        }
        (4 * aligned_count >= 3 * name_count).then_some(columns)
    }

    /// Joins the words of all the header's lines by column. Returns `None` if a name is in doubt.
    fn join_names(&self, rows: &[Row], start: &Start, header_index: usize) -> Option<Vec<String>> {
        let main_line = &rows[header_index];
        let main_words = match main_line.cells().any(names::may_say_time) {
            true => self.assign_words(main_line)?,
            false => self.assign_aligned_words(main_line, None)?,
        };
        (self.is_padded || main_words.iter().all(|words| words.len() == 1)).then_some(())?;
        let mut lines = vec![(main_line, main_words)];
        for line in list_upper_lines(rows, header_index) {
            // `Station  North` above complete names is a title, however well it lines up.
            let starts_over_time = self.find_nearest(&line.spans[0]) <= start.time_column;
            if starts_over_time && main_line.filled().all_unique() && !names::may_say_time(line.cell(0)) {
                break;
            }
            let is_prose = split_phrases(line).count() == 1 && line.spans[0].start < self.spans[0].end;
            match self.assign_aligned_words(line, Some(main_line)).filter(|_| !is_prose) {
                Some(words) => lines.insert(0, (line, words)),
                None if !is_prose
                    && line.spans[0].start >= self.spans[0].end
                    && split_phrases(line).count() > 1 =>
                {
                    return None;
                }
                None => break,
            }
        }
        let mut names = vec![String::new(); self.spans.len()];
        lines.iter().for_each(|(line, words)| append_words(&mut names, line, words));

        for line in rows[header_index + 1..start.data].iter().take_while(|line| !line.is_ruler()) {
            let Some(words) = self.assign_aligned_words(line, Some(main_line)) else { break };
            let has_no_unit = !line.is_comment() && !line.cells().any(header::is_unit);
            if words[start.time_column.min(words.len() - 1)].is_empty() && has_no_unit || has_repeats(&names)
            {
                append_words(&mut names, line, &words);
            }
        }
        Some(names)
    }
}

/// Negative for the distance between spans that don't overlap.
fn measure_overlap(one: &Range<usize>, other: &Range<usize>) -> isize {
    one.end.min(other.end) as isize - one.start.max(other.start) as isize
}

/// Whether two spans are flush left, flush right or centred.
fn are_aligned(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start == other.start
        || one.end == other.end
        || (one.start + one.end).abs_diff(other.start + other.end) <= 2
}

/// The index ranges of the words that are one space apart.
fn split_phrases(line: &Row) -> impl Iterator<Item = Range<usize>> {
    let phrases = line.spans.chunk_by(|left, right| right.start == left.end + 1);
    phrases.scan(0, |end, phrase| Some(std::mem::replace(end, *end + phrase.len())..*end))
}

fn append_words(names: &mut [String], line: &Row, columns: &WordsByColumn) {
    for (name, words) in names.iter_mut().zip(columns) {
        for &index in words {
            name.extend([if name.is_empty() { "" } else { " " }, line.cell(index)]);
        }
    }
}

fn has_repeats(names: &[String]) -> bool {
    !names.iter().filter(|name| !name.is_empty()).all_unique()
}

/// The lines directly above the header that could hold parts of its names, nearest first.
fn list_upper_lines(rows: &[Row], header_index: usize) -> impl Iterator<Item = &Row> {
    let pairs = rows[..=header_index].windows(2).rev().take(MAX_UPPER_LINES);
    let is_candidate = move |pair: &&[Row]| {
        let (line, below) = (&pair[0], &pair[1]);
        line.line + 1 == below.line
            && !line.is_ruler()
            && !header::is_setting(line)
            && !header::has_date(line)
            && line.is_comment() == below.is_comment()
    };
    pairs.take_while(is_candidate).map(|pair| &pair[0])
}

/// Names the columns that need no heading: the parts of a time, and a data frame's index. Returns false
/// if another column lacks a name.
fn complete_names(names: &mut [String], first_row: &Row) -> bool {
    let is_clock = |column| stamp::parse(first_row.cell(column)).is_some_and(|it| it.day.is_none());
    for column in (0..names.len()).filter(|&column| names[column].is_empty()).collect_vec() {
        names[column] = match column {
            _ if first_row.has_date_at(column) && is_clock(column + 1) => "date",
            1.. if is_clock(column) && first_row.has_date_at(column - 1) => "time of day",
            1.. if is_half_day(first_row.cell(column)) && is_clock(column - 1) => "AM/PM",
            0 if first_row.cell(0).parse::<u64>().is_ok() => continue,
            _ => return false,
        }
        .into();
    }
    true
}

/// Returns a header with one name for each column of `data_rows`, or an error if the names are in doubt.
pub fn pair_header(
    rows: &[Row],
    start: &Start,
    header_index: usize,
    data_rows: &[&Row],
) -> anyhow::Result<Row> {
    let main_line = &rows[header_index];
    let widths = data_rows.iter().map(|row| row.width()).counts();
    let usual_width =
        widths.iter().max_by_key(|&(width, count)| (count, width)).map_or(start.width, |it| *it.0);
    // Where most rows have a blank cell, only the widest show every column.
    let by_position = [usual_width].into_iter().chain(widths.into_keys().max()).find_map(|width| {
        let mut names = Layout::find(data_rows, width)?.join_names(rows, start, header_index)?;
        complete_names(&mut names, data_rows.iter().find(|row| row.width() == width)?).then_some(names)
    });
    let upper_line = list_upper_lines(rows, header_index).next().filter(|line| line.width() > 1);
    let (header, is_certain) = match by_position {
        Some(names) => (main_line.with_cells(&names), upper_line.is_none() || !has_repeats(&names)),
        None => {
            let header = header::completed(main_line.clone(), &rows[start.data]);
            let may_continue_above =
                |line: &Row| line.spans[0].start > main_line.spans[0].end || !header.filled().all_unique();
            let is_certain = header.width() == usual_width
                && header.cells().any(names::may_say_time)
                && !upper_line.is_some_and(may_continue_above);
            (header, is_certain)
        }
    };
    ensure!(
        is_certain,
        "line {} may be a header, but its words don't pair with the {usual_width} columns of line {}; pass \
         --columns time,NAME,...",
        main_line.line,
        rows[start.data].line
    );
    Ok(header)
}
