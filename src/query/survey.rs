//! A first pass over a selection, for answers whose columns must be known before their rows.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use super::QueryError;
use super::context::Context;
use super::hours::{Data, Hours, Need, SensorHour};
use super::output::{Column, Kind};
use super::selection::Selection;
use crate::bucket::Point;

/// One more than the wide layout takes, so that it can refuse.
const MAX_FIELDS: usize = super::output::MAX_COLUMNS + 1;

#[derive(Default)]
pub struct Survey {
    /// Whether each has numbers, and whether it has text.
    fields: BTreeMap<SmolStr, (bool, bool)>,
}

impl Survey {
    pub async fn take(
        context: &Context,
        sensors: &[SmolStr],
        selection: &Selection,
        need: Need,
    ) -> Result<Self, QueryError> {
        let mut survey = Self::default();
        // A field that is asked for gets its column even with nothing in it.
        selection.fields.iter().for_each(|field| survey.note(field, true, false));
        let mut hours = Hours::of_sensors(context, sensors, selection, need);
        while let Some(SensorHour { key, data, .. }) = hours.next().await? {
            match data {
                Data::Stats(all, _) => {
                    let selected = all.iter().filter(|(field, _)| selection.has_field(field));
                    selected.for_each(|(field, _)| survey.note(field, true, false));
                }
                Data::Values(slice) => {
                    for (field, points) in selection.columns(key.hour, &slice.bucket) {
                        let texts = points.iter().filter(|point| matches!(point, Point::Text(..))).count();
                        survey.note(field, texts < points.len(), texts > 0);
                    }
                }
            }
        }
        Ok(survey)
    }

    fn note(&mut self, field: &SmolStr, has_numbers: bool, has_text: bool) {
        if self.fields.len() < MAX_FIELDS {
            let seen = self.fields.entry(field.clone()).or_default();
            *seen = (seen.0 || has_numbers, seen.1 || has_text);
        }
    }

    /// Ascending.
    pub fn fields(&self) -> Vec<Column> {
        let kind = |has_text| if has_text { Kind::Mixed } else { Kind::Number };
        self.fields.iter().map(|(field, &(_, has_text))| Column::new(field.clone(), kind(has_text))).collect()
    }

    /// Ascending.
    pub fn numeric_fields(&self) -> Vec<Column> {
        let numeric = self.fields.iter().filter(|(_, (has_numbers, _))| *has_numbers);
        numeric.map(|(field, _)| Column::new(field.clone(), Kind::Number)).collect()
    }
}
