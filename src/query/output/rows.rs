//! Rows of sensor, location, time and field: one for each field, or one with a column for each.

use itertools::Itertools;
use smol_str::SmolStr;

use super::{Cell, Column, Format, Kind, Output, Table};
use crate::query::QueryError;
use crate::query::params::{Params, invalid};

/// What a spreadsheet can open.
pub const MAX_COLUMNS: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Long,
    Wide,
}

impl Layout {
    pub fn parse(params: &mut Params) -> Result<Self, QueryError> {
        let choices = [("long", Self::Long), ("wide", Self::Wide)];
        Ok(params.choice("layout", "`wide` gives a column for each field.", &choices)?.unwrap_or(Self::Long))
    }
}

#[derive(Clone, Copy)]
pub struct Head<'a> {
    /// `None` in an answer without that column.
    pub sensor: Option<&'a SmolStr>,
    pub location: Option<&'a SmolStr>,
    pub time_ms: i64,
}

pub struct Rows {
    table: Table,
    /// The row being made. Names stay in it from one row to the next, so that few are copied.
    cells: Vec<Cell>,
    /// Where the time is in `cells`.
    time_at: usize,
    /// In the wide layout: the fields, ascending, and how many columns each has.
    wide: Option<(Vec<Column>, usize)>,
    /// In the wide layout: the indexes of the values in `cells`.
    value_indexes: Vec<usize>,
}

fn head_columns(has_sensor: bool) -> Vec<Column> {
    let all = [("sensor", Kind::Name), ("location", Kind::Name), ("time", Kind::Time)];
    all.into_iter().skip(usize::from(!has_sensor)).map(|(name, kind)| Column::new(name, kind)).collect()
}

impl Rows {
    pub fn long_columns(has_sensor: bool, values: &[Column]) -> Vec<Column> {
        [&head_columns(has_sensor), [Column::new("field", Kind::Name)].as_slice(), values].concat()
    }

    /// With `fields`, the layout is wide.
    pub fn new(
        output: Output,
        has_sensor: bool,
        values: &[Column],
        fields: Option<Vec<Column>>,
    ) -> Result<Self, QueryError> {
        let is_json = matches!(output.format, Format::Json | Format::Ndjson);
        let columns = match &fields {
            // CSV tells the two apart by quoting the heading.
            Some(fields) if is_json && fields.iter().map(|field| &field.name).eq(["field", "value"]) => {
                return Err(invalid(
                    "layout",
                    "with just the fields \"field\" and \"value\", wide JSON would pass for long; use long",
                ));
            }
            Some(fields) => wide_columns(has_sensor, values, fields)?,
            None => Self::long_columns(has_sensor, values),
        };
        Ok(Self {
            cells: vec![Cell::Null; columns.len()],
            table: Table::new(output, columns)?,
            time_at: 1 + usize::from(has_sensor),
            wide: fields.map(|fields| (fields, values.len())),
            value_indexes: Vec::new(),
        })
    }

    /// The rows of one head must come together.
    #[inline]
    pub fn push(&mut self, head: Head, field: &SmolStr, values: impl IntoIterator<Item = Cell>) {
        let time_at = self.time_at;
        let is_same = is_name(&self.cells[time_at - 1], head.location)
            && (time_at == 1 || is_name(&self.cells[0], head.sensor));
        if !is_same || self.cells[time_at] != Cell::Time(head.time_ms) {
            self.write_wide_row();
            self.cells[time_at] = Cell::Time(head.time_ms);
        }
        if !is_same {
            self.cells[0] = head.sensor.into();
            self.cells[time_at - 1] = head.location.into();
        }
        let first = match &self.wide {
            Some((fields, width)) => match fields.binary_search_by(|known| known.name.cmp(field)) {
                Ok(index) => time_at + 1 + index * width,
                // Its first value arrived after the query did.
                Err(_) => return,
            },
            None => {
                self.cells[time_at + 1] = Cell::Name(field.clone());
                time_at + 2
            }
        };
        self.cells[first..].iter_mut().zip(values).for_each(|(cell, value)| *cell = value);
        match self.wide {
            Some((_, width)) => self.value_indexes.extend(first..first + width),
            None => self.table.push(&self.cells),
        }
    }

    fn write_wide_row(&mut self) {
        if !self.value_indexes.is_empty() {
            self.table.push_sparse(&self.cells, (0..=self.time_at).chain(self.value_indexes.iter().copied()));
            self.value_indexes.drain(..).for_each(|index| self.cells[index] = Cell::Null);
        }
    }

    #[inline]
    pub fn pace(&mut self) -> impl Future<Output = Result<(), QueryError>> {
        self.table.pace()
    }

    pub async fn finish(mut self) -> Result<(), QueryError> {
        self.write_wide_row();
        self.table.finish().await
    }
}

fn is_name(cell: &Cell, name: Option<&SmolStr>) -> bool {
    match cell {
        Cell::Name(known) => Some(known) == name,
        _ => name.is_none(),
    }
}

fn wide_columns(has_sensor: bool, values: &[Column], fields: &[Column]) -> Result<Vec<Column>, QueryError> {
    let mut columns = head_columns(has_sensor);
    if columns.len() + fields.len() * values.len() > MAX_COLUMNS {
        return Err(invalid(
            "layout",
            format!("wide is limited to {MAX_COLUMNS} columns; choose some with \"field\""),
        ));
    }
    columns.extend(fields.iter().cartesian_product(values).map(|(field, value)| {
        let name = if values.len() == 1 {
            field.name.clone()
        } else {
            format!("{}_{}", field.name, value.name).into()
        };
        Column::new(name, if value.kind == Kind::Mixed { field.kind } else { value.kind })
    }));
    match columns.iter().map(|column| &column.name).duplicates().next() {
        Some(name) => {
            Err(invalid("layout", format!("wide would have two columns called {name:?}; use long")))
        }
        None => Ok(columns),
    }
}
