//! Finds, in a sample, the column that tells apart rows which would overwrite each other.

use anyhow::bail;
use itertools::Itertools;

#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    /// A sensor or a location: one difference is enough.
    Series,
    /// Corrections may differ in it now and then.
    Label,
    /// Corrections differ in it, so only a cycle counts.
    Number,
}

/// A row's position and cells.
pub type Sampled<'a> = (u64, Vec<&'a str>);

pub struct Overlaps<'a> {
    /// What positions count: lines, or documents.
    noun: &'static str,
    rows: usize,
    /// Rows that share their sensor, time and field.
    groups: Vec<Vec<Sampled<'a>>>,
}

impl<'a> Overlaps<'a> {
    pub fn new(noun: &'static str, rows: Vec<Sampled<'a>>, identity: &[usize]) -> Self {
        let key = |(_, cells): &Sampled<'a>| identity.iter().map(|&column| cells[column]).collect_vec();
        let (rows, groups) = (rows.len(), rows.into_iter().into_group_map_by(key));
        Self { noun, rows, groups: groups.into_values().sorted_by_key(|rows| rows[0].0).collect() }
    }

    pub fn check(&self, column: usize, name: &str, content: Content) -> anyhow::Result<()> {
        let pairs = self.groups.iter().flat_map(|rows| rows.iter().tuple_windows());
        let differing = pairs.filter(|(one, other)| one.1[column] != other.1[column]).collect_vec();
        let is_common =
            3 * differing.len() >= self.rows && (content == Content::Label || self.cycles(column));
        if let Some(((one, _), (other, _))) =
            differing.first().filter(|_| content == Content::Series || is_common)
        {
            bail!(
                "{} {one} and {other} have the same sensor and time but differ in {name:?}, so one would \
                 overwrite the other; pass --sensor-column {name:?} if it names the sensor (the flag may repeat), \
                 --field-column {name:?} if it names what was measured, or --ignore {name:?}",
                self.noun
            );
        }
        Ok(())
    }

    /// Whether the column has the same few values at each time, as one of depths or channels does.
    fn cycles(&self, column: usize) -> bool {
        let distinct = self.groups.iter().flatten().map(|(_, cells)| cells[column]).unique().count();
        self.groups.iter().all(|rows| rows.iter().map(|(_, cells)| cells[column]).all_unique())
            && self.groups.iter().filter(|rows| rows.len() == distinct).count() > 1
    }
}
