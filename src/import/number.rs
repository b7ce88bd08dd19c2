//! What a file's numbers mean: which mark is the decimal one, and which values stand for none.

use foldhash::HashMap;

use super::Trouble;
use crate::spelling::Decimal::{self, Comma, Point};
use crate::spelling::{is_plain, respell};

pub const QUOTED_IN_EXPORT: &str =
    "quoted, so kept as text as in weir's exports; --decimal makes it a number";

#[derive(Default)]
struct Column {
    /// Whether some cell can only have a decimal point, and whether some can only have a comma.
    seen: [bool; 2],
    /// The first cell that reads as two different numbers, its line, and the mark in it.
    ambiguous: Option<(String, u64, Decimal)>,
}

/// Works out from a file's own numbers whether `1,234` and `1.234` have a fraction.
pub struct Numbers {
    flag: Option<Decimal>,
    pub separator: u8,
    indexes: HashMap<String, usize>,
    columns: Vec<Column>,
    seen: [bool; 2],
    is_surveying: bool,
    spelled: [String; 2],
}

impl Numbers {
    pub fn new(flag: Option<Decimal>) -> Self {
        let (indexes, columns, seen, spelled) = Default::default();
        Self { flag, separator: b',', indexes, columns, seen, is_surveying: true, spelled }
    }

    /// The index under which evidence about the column of this name is kept.
    pub fn column(&mut self, name: &str) -> usize {
        let index = *self.indexes.entry(name.into()).or_insert(self.columns.len());
        self.columns.resize_with(self.indexes.len(), Column::default);
        index
    }

    pub fn has_commas(&self) -> bool {
        self.flag.map_or(self.seen[Comma as usize], |flag| flag == Comma)
    }

    /// `text` as a JSON number, if it is a number.
    #[inline]
    pub fn read<'a>(
        &'a mut self,
        text: &'a str,
        index: usize,
        line: u64,
    ) -> Result<Option<&'a str>, Trouble> {
        let only_points = self.columns[index].seen == [true, false] && self.flag != Some(Comma);
        if is_plain(text) && (only_points || !text.contains('.')) {
            return Ok(Some(text));
        }
        let [point, comma] = &mut self.spelled;
        let decimal = match (respell(text, Point, point), respell(text, Comma, comma)) {
            (None, None) => return Ok(None),
            (Some(()), Some(())) if point == comma => Point,
            // 192.168.100.200 is no evidence of anything.
            (None, _) if !text.contains(',') && !self.has_commas() => return Ok(None),
            (Some(()), Some(())) => {
                let mark = if text.contains('.') { Point } else { Comma };
                self.columns[index].ambiguous.get_or_insert_with(|| (text.into(), line, mark));
                match self.decide(&self.columns[index], mark) {
                    None if !self.is_surveying => return Err(Trouble::Ask(question(text, line))),
                    decided => decided.unwrap_or(mark),
                }
            }
            (as_point, _) => {
                let decimal = if as_point.is_some() { Point } else { Comma };
                self.columns[index].seen[decimal as usize] = true;
                self.seen[decimal as usize] = true;
                decimal
            }
        };
        Ok(Some(&self.spelled[decimal as usize]))
    }

    /// The decimal mark of a column, for a cell that has `mark` before its last three digits.
    fn decide(&self, column: &Column, mark: Decimal) -> Option<Decimal> {
        self.flag.or(match (column.seen, self.seen, mark, self.separator) {
            ([true, false], ..) => Some(Point),
            ([false, true], ..) | ([false, false], [false, true], Comma, _) => Some(Comma),
            ([false, false], [true, false], Point, _) | ([false, false], [true, false], Comma, b',') => {
                Some(Point)
            }
            // Semicolons are how spreadsheets with decimal commas save CSV.
            (_, [false, false], Point, separator) if separator != b';' => Some(Point),
            _ => None,
        })
    }

    fn open_question(&self) -> Option<String> {
        self.columns.iter().find_map(|column| {
            let (text, line, mark) = column.ambiguous.as_ref()?;
            self.decide(column, *mark).is_none().then(|| question(text, *line))
        })
    }

    pub fn is_open(&self) -> bool {
        self.open_question().is_some()
    }

    /// Ends the survey.
    pub fn settle(&mut self) -> Result<(), String> {
        self.is_surveying = false;
        self.open_question().map_or(Ok(()), Err)
    }
}

fn question(text: &str, line: u64) -> String {
    format!(
        "the number {text} (line {line}) is ambiguous: its mark could start a fraction or separate \
         thousands; pass --decimal point or --decimal comma"
    )
}
