//! `DELETE /v1/readings`: what it asks for, and how many values that is.

use std::sync::Arc;

use serde::Serialize;
use smol_str::SmolStr;

use super::context::Context;
use super::hours::{Hours, Need};
use super::params::{Params, invalid};
use super::selection::{self, Selection};
use super::{Parameter, QueryError};
use crate::access::Scope;
use crate::ingest::Ingest;
use crate::memory_budget::MemoryBudget;
use crate::reading::Deletion;

pub struct Removal {
    pub deletion: Deletion,
    pub is_dry_run: bool,
    selection: Selection,
    scope: Scope,
}

#[derive(Default, Serialize)]
pub struct Extent {
    pub values: u64,
    pub hours: u64,
}

impl Removal {
    pub fn parse(query: &str, scope: Scope) -> Result<Self, QueryError> {
        let mut params = Params::parse(query, scope.clone());
        let (sensor, selection, is_dry_run) = Self::read(&mut params)?;
        params.finish()?;
        let sensor = sensor.ok_or_else(|| invalid("sensor", "it is required"))?;
        if !scope.has_sensor(sensor.as_bytes()) {
            return Err(QueryError::out_of_scope("sensor", &sensor));
        }
        // A script's unset variable must not cost a sensor its history.
        if selection.from_ms.or(selection.to_ms).is_none() {
            return Err(invalid("from", "it or \"to\" is required; to=now removes all that is past"));
        }
        let (times_ms, fields) = (selection.times(), selection.fields.to_vec());
        let selection = Selection { sensors: [sensor.clone()].into(), ..selection };
        let deletion = Deletion { id: fastrand::u64(..), sensor, times_ms, fields };
        Ok(Self { deletion, is_dry_run, selection, scope })
    }

    fn read(params: &mut Params) -> Result<(Option<SmolStr>, Selection, bool), QueryError> {
        let sensor = params.one("sensor", "Whose values. Required.", |name| Ok::<_, String>(name.into()))?;
        let zone = selection::parse_zone(params)?;
        let selection = Selection::default().with_fields_and_times(params, &zone)?;
        let choices = [("true", true), ("false", false), ("1", true), ("0", false)];
        let is_dry_run = params.choice("dry_run", "Only counts the values.", &choices)?;
        Ok((sensor, selection, is_dry_run.unwrap_or(false)))
    }

    pub fn parameters() -> Vec<Parameter> {
        let mut params = Params::parse("", Scope::default());
        Self::read(&mut params).and_then(|_| params.finish()).expect("none is given")
    }

    /// Fails if any of it lies outside the scope, or can't be read.
    pub async fn measure(
        &self,
        ingest: &Arc<Ingest>,
        budget: &Arc<MemoryBudget>,
    ) -> Result<Extent, QueryError> {
        let context = Context::open(ingest, budget).await?;
        let mut hours = Hours::open(&context, &self.selection, Need::Values).await?;
        let (mut extent, mut counted_hour) = (Extent::default(), None);
        while let Some(hour) = hours.next().await? {
            let columns = self.selection.columns(hour.key.hour, hour.values());
            let values: u64 = columns.map(|(_, points)| points.len() as u64).sum();
            if values > 0 && !self.scope.has_location(hour.location.as_deref()) {
                return Err(QueryError::Forbidden(
                    "some of these values are outside the token's location".into(),
                ));
            }
            extent.values += values;
            extent.hours +=
                u64::from(values > 0 && counted_hour.replace(hour.key.hour) != Some(hour.key.hour));
        }
        Ok(extent)
    }
}
