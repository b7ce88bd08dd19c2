//! `GET /v1/readings`: the values as they were sent.

use jiff::tz::TimeZone;

use super::QueryError;
use super::context::Context;
use super::hours::{Hours, Need};
use super::output::{Column, Head, Kind, Layout, Output, Rows};
use super::params::Params;
use super::selection::{Selection, time_of};
use super::spans::list_sensors;
use super::survey::Survey;
use super::threshold::Threshold;

pub struct Readings {
    selection: Selection,
    thresholds: Vec<Threshold<()>>,
    layout: Layout,
}

pub fn value_column() -> [Column; 1] {
    [Column::new("value", Kind::Mixed)]
}

impl Readings {
    pub fn parse(params: &mut Params, zone: &TimeZone) -> Result<Self, QueryError> {
        let selection = Selection::parse(params, zone)?;
        let subject = |name: &str| match name {
            "value" => Ok(()),
            _ => Err(format!("{name:?} is not \"value\"; choose the field with the parameter \"field\"")),
        };
        let thresholds = Threshold::parse_all(
            params,
            "Keeps the numbers that meet a condition such as value>5.",
            subject,
        )?;
        Ok(Self { selection, thresholds, layout: Layout::parse(params)? })
    }

    pub async fn run(self, context: &Context, output: Output) -> Result<(), QueryError> {
        let selection = &self.selection;
        let sensors = list_sensors(context, selection).await?;
        let fields = match self.layout {
            Layout::Wide => Some(Survey::take(context, &sensors, selection, Need::Values).await?.fields()),
            Layout::Long => None,
        };
        let mut rows = Rows::new(output, true, &value_column(), fields)?;
        let mut hours = Hours::of_sensors(context, &sensors, selection, Need::Values);
        while let Some(hour) = hours.next().await? {
            for (field, point) in hour.values().cells() {
                let (time_ms, number) = (time_of(hour.key.hour, point), point.number());
                if self.thresholds.iter().all(|threshold| threshold.admits(number)) {
                    let head =
                        Head { sensor: Some(&hour.key.sensor), location: hour.location.as_ref(), time_ms };
                    rows.push(head, field, [point.into()]);
                    rows.pace().await?;
                }
            }
        }
        rows.finish().await
    }
}
