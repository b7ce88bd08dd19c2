//! Filters the rows of `/v1/buckets` by `where`, and writes them.

use smol_str::SmolStr;

use super::QueryError;
use super::output::{Cell, Column, Head, Kind, Rows};
use super::summary::Statistic;
use super::threshold::Threshold;

pub struct BucketRows<'a> {
    pub rows: Rows,
    pub columns: &'a [Column],
    pub thresholds: &'a [Threshold<Statistic>],
    /// Those of `columns`, and then the subjects of `thresholds`.
    pub statistics: &'a [Statistic],
    /// `None` with `by=location`.
    pub sensor: Option<SmolStr>,
    /// Set only with `by=location`.
    pub group_location: Option<SmolStr>,
    /// Of the next row, beside `statistics`.
    pub values: Vec<Option<f64>>,
}

impl<'a> BucketRows<'a> {
    /// Each threshold, with the index of its subject in `values`.
    pub fn list_thresholds(&self) -> impl Iterator<Item = (usize, &'a Threshold<Statistic>)> + use<'a> {
        (self.columns.len()..).zip(self.thresholds)
    }

    /// Writes `values` if they pass every threshold, and returns whether they did.
    pub async fn write_row(
        &mut self,
        location: Option<&SmolStr>,
        time_ms: i64,
        field: &SmolStr,
    ) -> Result<bool, QueryError> {
        let is_admitted =
            self.list_thresholds().all(|(index, threshold)| threshold.admits(self.values[index]));
        if is_admitted {
            let cells = self.values.iter().zip(self.columns).map(|(value, column)| match *value {
                Some(count) if column.kind == Kind::Count => Cell::Count(count as u64),
                value => value.map_or(Cell::Null, Cell::Number),
            });
            self.rows.push(Head { sensor: self.sensor.as_ref(), location, time_ms }, field, cells);
        }
        self.rows.pace().await?;
        Ok(is_admitted)
    }
}
