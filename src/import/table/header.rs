//! Finds the header among titles, comments and rows of units, and the column names in it.

use itertools::Itertools;

use super::rows::Row;
use super::{aligned, title};
use crate::import::time::stamp;
use crate::import::{Options, names};
use crate::spelling;

/// How many rows of units, formats and comments may lie between a header and its data.
const MAX_ROWS_BETWEEN: usize = 8;
/// How many rows with a date are tried, as a preamble may have some.
const MAX_TRIES: usize = 40;
#[rustfmt::skip]
const UNITS: &[&str] = &[
    "%", "m", "cm", "mm", "ft", "in", "c", "f", "k", "degc", "deg c", "degf", "deg f", "v", "mv", "volts", "hpa",
    "kpa", "mbar", "psi", "ntu", "fnu", "ppm", "ppb", "mg/l", "m/s", "km/h", "µs/cm", "w/m2", "unit", "units",
];

/// From most to least sure.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    /// A heading names a time, and below it is one, beside a number.
    Named,
    /// Likewise, but all values are text.
    NamedWithoutNumbers,
    /// Only the cells look like dates.
    Unnamed,
}

/// Where a table starts, by index among the rows that were searched.
#[derive(Clone, Copy)]
pub struct Start {
    pub evidence: Evidence,
    pub header: Option<usize>,
    pub data: usize,
    /// How many cells its first row of data has.
    pub width: usize,
    pub time_column: usize,
}

/// As [`find`], but also finds a table without a named time above one that has it.
pub fn find_first(rows: &[Row], time_heading: Option<&str>) -> Option<Start> {
    let found = find(rows, time_heading)?;
    let preamble = &rows[..found.header.unwrap_or(0)];
    let has_two_rows = |start: &Start| {
        preamble.get(start.data + 1).is_some_and(|row| has_time(row, start.time_column) && row.numbers() > 0)
    };
    let earlier = (0..preamble.len()).find_map(|index| find_unnamed_at(preamble, index).filter(has_two_rows));
    earlier.or(Some(found))
}

/// The table whose header is `rows[index]`, judged by shape alone: names, directly above dates and numbers.
pub fn find_unnamed_at(rows: &[Row], index: usize) -> Option<Start> {
    // A commented line is a header only where an empty line sets it apart from the rows above.
    let follows_gap = rows[..index].last().is_none_or(|above| above.line + 1 < rows[index].line);
    let header =
        Some(&rows[index]).filter(|row| has_only_names(row) && (follows_gap || !row.is_comment()))?;
    let (data_index, column) = (index + 1..rows.len()).take(MAX_ROWS_BETWEEN).find_map(|at| {
        let row = Some(&rows[at]).filter(|row| row.numbers() > 0 && row.filled().count() > 1)?;
        Some((at, (0..row.width()).find(|&column| has_time(row, column))?))
    })?;
    // A row of data with a damaged time has its sensor's name in common with the next row.
    let shares_cell =
        header.cells().zip(rows[data_index].cells()).any(|(name, cell)| !name.is_empty() && name == cell);
    (unnamed_header(rows, data_index) == Some(index) && !header.cell(column).is_empty() && !shares_cell)
        .then(|| start(rows, Evidence::Unnamed, Some(index), data_index, column))
}

pub fn has_only_names(row: &Row) -> bool {
    let is_value =
        |cell: &str| spelling::is_number(cell) || spelling::is_no_value(cell) || spelling::is_absence(cell);
    let is_other_line = || is_setting(row) || is_units(row) || has_date(row);
    !(row.filled().all_equal() || row.filled().any(is_value) || is_other_line())
}

/// Whether the row is a line such as `Name =LEVEL`, `Serial: 7` or `[Channel 1]`.
pub fn is_setting(row: &Row) -> bool {
    let (first, last) = (row.cell(0), row.filled().last().unwrap_or_default());
    let is_section = first.starts_with('[') && !first.contains(']') && last.ends_with(']');
    is_section || row.filled().any(|cell| cell.starts_with('=') || cell.ends_with([':', '=']))
}

/// The rows that belong to the table at `start`: those up to the next header.
pub fn list_table_rows<'a>(rows: &'a [Row], start: &Start) -> &'a [Row] {
    let is_header = |&index: &usize| {
        let row = &rows[index];
        let has_time_digits = row.cell(start.time_column).contains(char::is_numeric);
        (!has_time_digits || row.numbers() == 0) && may_be_header(row, "\0")
            || find_unnamed_at(rows, index).is_some()
            || rows.get(index + 1).is_some_and(|next| {
                title::is_title(row, next.line > rows[index - 1].line + 2)
                    && !has_time(row, start.time_column)
                    && has_time(next, start.time_column)
            })
    };
    &rows[start.data..(start.data + 1..rows.len()).find(is_header).unwrap_or(rows.len())]
}

/// `time_heading` is a name that is known to head a time column.
pub fn find(rows: &[Row], time_heading: Option<&str>) -> Option<Start> {
    let cells = |needs_number: bool| {
        let with_values = rows.iter().enumerate().filter(move |(_, row)| {
            let is_commented = row.is_comment() && row.cell(0).starts_with("# ");
            !is_commented && row.filled().count() > 1 && (!needs_number || row.numbers() > 0)
        });
        with_values.flat_map(|(index, row)| (0..row.width()).map(move |column| (index, column)))
    };
    let dated = |needs_number| {
        cells(needs_number).filter(|&(index, column)| has_time(&rows[index], column)).take(MAX_TRIES)
    };
    let named = |evidence, (index, column)| {
        let header = named_header(rows, index, column, time_heading)?;
        Some(start(rows, evidence, Some(header), index, column))
    };
    let unnamed =
        |(index, column)| start(rows, Evidence::Unnamed, unnamed_header(rows, index), index, column);
    let cell = |&(index, column): &(usize, usize)| rows[index].cell(column);

    // Dates in a preamble don't come one below the other.
    let goes_on = |&(index, column): &(usize, usize)| {
        let is_footer =
            |offset: usize, row: &Row| offset == 2 && row.numbers() <= 1 && !row.cell(column).contains(':');
        rows[index..]
            .iter()
            .take(3)
            .enumerate()
            .all(|(offset, row)| row.has_date_at(column) || is_footer(offset, row))
    };
    // The times may be in a form that only a flag explains, or spread over several columns.
    let with_digits = cells(true).filter(|at| cell(at).contains(char::is_numeric)).take(50 * MAX_TRIES);
    let is_full = |start: &Start| start.header.is_some_and(|at| rows[at].width() + 1 >= start.width);

    // From the surest sign of a table to the weakest, which is a long number.
    (dated(true).filter_map(|at| named(Evidence::Named, at)))
        .chain(dated(false).filter_map(|at| named(Evidence::NamedWithoutNumbers, at)))
        .chain(dated(true).filter(goes_on).map(unnamed))
        .chain(with_digits.filter_map(|at| named(Evidence::Unnamed, at)).filter(is_full))
        .chain(dated(true).filter(|at| is_unix(cell(at))).map(unnamed))
        .next()
}

pub fn has_time(row: &Row, column: usize) -> bool {
    row.has_date_at(column) || is_unix(row.cell(column))
}

pub fn is_unix(cell: &str) -> bool {
    cell.bytes().take_while(u8::is_ascii_digit).count() >= 9 && spelling::is_plain(cell)
}

/// Whether `row` has only names in it, one of them that of a time.
pub fn may_be_header(row: &Row, time_heading: &str) -> bool {
    let names_time = |cell: &str| cell == time_heading || names::says_time(cell);
    row.filled().count() > 1 && row.filled().any(names_time) && !has_date(row)
}

pub fn has_date(row: &Row) -> bool {
    (0..row.width()).any(|column| row.has_date_at(column) && !spelling::is_number(row.cell(column)))
}

fn named_header(rows: &[Row], index: usize, column: usize, time_heading: Option<&str>) -> Option<usize> {
    let above = (0..index).rev().filter(|&at| !has_date(&rows[at]) && !is_unix(rows[at].cell(column)));
    // Headings above the end of an earlier table are that table's.
    let follows_table = |at: usize| {
        let is_data = |row: &Row| has_date(row) || row.numbers() > 0 && row.line + 1 < rows[at].line;
        rows[..at].last().is_some_and(is_data)
            && has_only_names(&rows[at])
            && !rows[at].cell(column).is_empty()
    };
    let above = above.take(MAX_ROWS_BETWEEN).take_while_inclusive(|&at| !follows_table(at));
    let above = above.filter(|&at| rows[at].filled().count() > 1).collect_vec();
    let heading = |at: usize| rows[at].cell(column);
    let nearest = |fits: &dyn Fn(usize) -> bool| above.iter().copied().find(|&at| fits(at));
    nearest(&|at| time_heading.is_some_and(|name| heading(at).eq_ignore_ascii_case(name)))
        .or_else(|| nearest(&|at| names::says_time(heading(at)) && !is_units(&rows[at])))
        .or_else(|| nearest(&|at| names::may_say_time(heading(at)) && !is_units(&rows[at])))
        .or_else(|| nearest(&|at| names::may_say_time(heading(at))))
}

/// The nearest row of names that is as wide as the data, with no other text between the two.
fn unnamed_header(rows: &[Row], index: usize) -> Option<usize> {
    let needed = rows[index].filled().count().saturating_sub(1);
    let fits = |&at: &usize| {
        let (row, filled) = (&rows[at], rows[at].filled().count());
        // `Site,North` above a date and a value names no columns.
        let is_label = |name: &&str| names::key(row.cell(0)) == **name && has_time(&rows[index], 0);
        row.width() > 1
            && filled >= needed
            && 2 * row.numbers() <= filled
            && !(has_date(row) || row.is_ruler() || is_setting(row))
            && !names::SENSOR.iter().chain(names::LOCATION).any(is_label)
    };
    let is_between = |&at: &usize| {
        let row = &rows[at];
        let is_section = row.cell(0).starts_with('[') && row.width() == 1 && rows[index].width() > 1;
        !(is_section || is_setting(row) && !row.is_comment() || has_date(row))
    };
    let mut above = (0..index).rev().take(MAX_ROWS_BETWEEN).take_while(is_between).filter(fits);
    above.clone().find(|&at| !is_units(&rows[at])).or_else(|| above.next())
}

pub fn is_unit(cell: &str) -> bool {
    cell.starts_with(['[', '(', '°']) || UNITS.contains(&cell.to_lowercase().as_str())
}

fn is_units(row: &Row) -> bool {
    let units = row.filled().filter(|cell| is_unit(cell)).count();
    units > 0 && 2 * units >= row.filled().count()
}

/// A damaged first row must be refused, not passed over as a row of units.
fn start(rows: &[Row], evidence: Evidence, header: Option<usize>, index: usize, column: usize) -> Start {
    let is_data = |&at: &usize| {
        let row = &rows[at];
        let is_row_count = row.filled().count() == 1 && row.cell(0).parse::<u32>().is_ok();
        !row.is_comment()
            && (has_time(row, column)
                || !is_row_count && row.numbers() > 0 && 3 * row.numbers() >= row.filled().count())
    };
    let data = (header.map_or(index, |header| header + 1)..index).find(is_data).unwrap_or(index);
    Start { evidence, header, data, width: rows[index].width(), time_column: column }
}

/// The header's row, or the one that --columns stands for.
pub fn row(rows: &[Row], start: &Start, data_rows: &[&Row], options: &Options) -> anyhow::Result<Row> {
    let first_row = &rows[start.data];
    match start.header {
        _ if !options.columns.is_empty() => Ok(completed(Row::of(&options.columns), first_row)),
        Some(index) if first_row.spans.is_empty() => Ok(completed(rows[index].clone(), first_row)),
        Some(index) => aligned::pair_header(rows, start, index, data_rows),
        None => anyhow::bail!(
            "no header names the columns of line {}; pass --columns time,NAME,...",
            first_row.line
        ),
    }
}

/// Adds the name that a header lacks: R gives its row names none, and spaces split a date from its time.
pub fn completed(mut header: Row, data: &Row) -> Row {
    let is_one_short = data.width() == header.width() + 1 && !data.cell(header.width()).is_empty();
    let time = header.cells().positions(names::may_say_time).exactly_one().ok();
    let time = time.or_else(|| header.cells().positions(names::says_time).exactly_one().ok());
    if let Some(time) = time.filter(|_| is_one_short) {
        let next = stamp::parse(data.cell(time + 1));
        match (data.has_date_at(time), next.map(|it| it.day.is_some())) {
            (false, Some(true)) => header.insert(0, ""),
            (true, Some(false)) => header.insert(time + 1, "time of day"),
            _ => {}
        }
    }
    header
}

/// The names in `header`. Where they repeat, the row above may hold their first halves.
pub fn names(header: &Row, above: Option<&Row>) -> Vec<String> {
    let mut names = header.cells().map(names::normalize_heading).collect_vec();
    if header.is_comment() {
        names[0] = names[0].trim_start_matches(['#', '/', ' ']).into();
    }
    let is_first_half = |row: &&Row| {
        let is_label = |cell: &str| cell.ends_with(':');
        row.line + 1 == header.line
            && row.spans.is_empty()
            && row.filled().count() > 1
            && row.numbers() == 0
            && !row.cells().any(is_label)
    };
    if let Some(above) = above.filter(is_first_half)
        && !header.filled().all_unique()
    {
        let mut group = "";
        for (column, name) in names.iter_mut().enumerate().filter(|(_, name)| !name.is_empty()) {
            // A merged cell spans the repeated names below it.
            let repeats = header.filled().filter(|cell| *cell == header.cell(column)).count() > 1;
            if !above.cell(column).is_empty() || !repeats {
                group = above.cell(column);
            }
            *name = names::normalize_heading(&format!("{group} {name}"));
        }
    }
    names
}

/// Names the nameless columns, and numbers the second and later of one name.
pub fn make_distinct(names: &mut [String]) {
    let written: foldhash::HashSet<String> = names.iter().cloned().collect();
    let mut used = foldhash::HashSet::default();
    for (column, name) in names.iter_mut().enumerate() {
        if name.is_empty() {
            *name = format!("column {}", column + 1);
        }
        if used.contains(name) {
            let mut numbered = (2..).map(|count| format!("{name} ({count})"));
            *name = numbered.find(|it| !used.contains(it) && !written.contains(it)).unwrap_or_default();
        }
        used.insert(name.clone());
    }
}
