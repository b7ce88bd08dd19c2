//! What the first rows of a table show about each column.

use anyhow::Context;
use itertools::Itertools;

use super::rows::Row;
use crate::import::missing::Missing;
use crate::import::names;
use crate::spelling;

const CODE_ENDINGS: [&str; 7] = ["id", "code", "cd", "no", "serial", "number", "zip"];

pub struct Sample<'a> {
    pub names: Vec<String>,
    /// Beside `names`, as [`names::key`] gives them.
    pub keys: Vec<String>,
    pub ignored: Vec<usize>,
    pub rows: Vec<&'a Row>,
    pub missing: &'a Missing,
}

impl Sample<'_> {
    /// The cells that hold something.
    pub fn cells(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        let cells = self.rows.iter().map(move |row| row.cell(column));
        cells.filter(move |cell| {
            !spelling::is_no_value(cell) && !self.missing.holds(&self.names[column], cell)
        })
    }

    pub fn mostly(&self, column: usize, fits: impl Fn(&str) -> bool) -> bool {
        let fitting = self.cells(column).filter(|cell| fits(cell)).count();
        fitting > 0 && 2 * fitting >= self.cells(column).count()
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        names::find_column(&self.names, name)
    }

    /// The column that a flag gives by name, or by number from 1.
    pub fn named(&self, name: &str) -> anyhow::Result<usize> {
        self.position(name).with_context(|| format!("there is no column {name:?}, only {:?}", self.names))
    }

    pub fn is_row_number(&self, column: usize) -> bool {
        let numbers = self.cells(column).map(|cell| cell.parse::<i64>().ok());
        let steps = numbers.tuple_windows().map(|(one, next)| next?.checked_sub(one?).map(i64::abs));
        let (all, by_one) =
            steps.fold((0, 0), |(all, by_one), step| (all + 1, by_one + i32::from(step == Some(1))));
        let key = self.keys[column].as_str();
        let is_record = names::RECORD_NUMBER.contains(&key) || self.names[column] == "#";
        let is_named = is_record || column == 0 && names::ROW_NUMBER.contains(&key);
        // Where the heading leaves no doubt, or is blank as a data frame leaves it, the numbers may have gaps.
        let is_certain = is_record || key.is_empty() && self.cells(column).all_unique();
        is_named
            && self.mostly(column, |cell| cell.parse::<u64>().is_ok())
            && (is_certain || 10 * by_one >= 9 * all)
    }

    pub fn kind(&self, column: usize) -> Kind {
        let cells = self.cells(column);
        let is_digits = |cell: &str| cell.bytes().all(|byte| byte.is_ascii_digit());
        // A wind direction may be padded to 045, and is a number all the same.
        let is_code = |cell: &str| {
            let is_named = CODE_ENDINGS.iter().any(|ending| self.keys[column].ends_with(ending));
            cell.len() > 1 && cell.starts_with('0') && (is_named || cell.len() > 3)
        };
        if cells.clone().all(is_digits) && cells.clone().any(is_code) {
            return Kind::Code;
        }
        let present = cells.clone().filter(|cell| !spelling::is_absence(cell));
        let is_most = |count: usize| count > 0 && 2 * count >= present.clone().count();
        let numbers =
            cells.clone().filter(|cell| spelling::is_number(cell) || spelling::truth(cell).is_some());
        if cells.clone().next().is_none() || is_most(numbers.count()) {
            return Kind::Number { unit: String::new() };
        }
        // Numbers in different units can't share a field.
        let units = cells.filter_map(spelling::unit);
        match units.clone().all_equal_value() {
            Ok(unit) if is_most(units.count()) => Kind::Number { unit: unit.into() },
            _ => Kind::Text,
        }
    }
}

#[derive(PartialEq)]
pub enum Kind {
    Number {
        unit: String,
    },
    Text,
    /// Digits whose leading zeros matter.
    Code,
}
