//! What a cell of a field is stored as: a number, text or nothing.

use super::columns::{self, Columns, Field};
use super::rows::{CellType, Row};
use super::sample::Kind;
use crate::import::{Pass, Trouble, number};
use crate::spelling;

/// The text after a spreadsheet's apostrophe.
#[inline]
pub fn marked_text(cell: &str) -> Option<&str> {
    cell.strip_prefix('\'').filter(|text| !text.ends_with('\'') || text.starts_with('\''))
}

#[inline]
pub fn add_exported(
    row: &Row,
    column: usize,
    name: &str,
    columns: &Columns,
    pass: &mut Pass,
) -> Result<(), Trouble> {
    let cell = row.raw(column);
    if cell.is_empty() || columns.is_missing(column, name, cell) {
        return Ok(());
    }
    if spelling::is_plain(cell) {
        return Ok(pass.out.number(name, cell)?);
    }
    if spelling::is_number(cell) {
        pass.out.report.note(number::QUOTED_IN_EXPORT, row.line);
    }
    Ok(pass.out.text(name, columns::unescape(cell))?)
}

#[inline]
pub fn add_value(
    row: &Row,
    field: &Field,
    name: &str,
    columns: &Columns,
    pass: &mut Pass,
) -> Result<(), Trouble> {
    let cell = row.cell(field.column);
    if cell.is_empty() && row.has_type(field.column, CellType::UncomputedFormula) {
        return Err(Trouble::Refuse(format!(
            "the formula under {name:?} has no saved result; open the workbook in a spreadsheet program and save it"
        )));
    }
    if cell.is_empty() || columns.is_missing(field.column, name, cell) {
        return Ok(());
    }
    let literal = match &field.kind {
        _ if columns.is_export && spelling::is_plain(cell) => Some(cell),
        Kind::Number { .. } | Kind::Text if row.has_type(field.column, CellType::Number) => Some(cell),
        Kind::Number { unit } => {
            let bare = if unit.is_empty() { cell } else { cell.strip_suffix(unit.as_str()).unwrap_or(cell) };
            pass.numbers.read(bare, field.evidence, row.line)?.or_else(|| spelling::truth(cell))
        }
        // Among text, 12e4 and 007 are more likely codes.
        Kind::Text if spelling::is_decimal(cell) => pass.numbers.read(cell, field.evidence, row.line)?,
        Kind::Text | Kind::Code => None,
    };
    let is_among_numbers = matches!(field.kind, Kind::Number { .. });
    match (literal, marked_text(cell)) {
        (Some(literal), _) if columns.is_missing(field.column, name, literal) => {}
        (Some(literal), _) => pass.out.number(name, literal)?,
        (None, Some(text)) => pass.out.text(name, text)?,
        (None, None) if spelling::is_no_value(cell) => {}
        (None, None) if is_among_numbers && columns.field_name.is_none() && spelling::is_absence(cell) => {}
        (None, None) => {
            if is_among_numbers {
                pass.out
                    .report
                    .note("text among numbers is stored as text; --missing leaves it out", row.line);
            }
            pass.out.text(name, cell)?;
        }
    }
    Ok(())
}
