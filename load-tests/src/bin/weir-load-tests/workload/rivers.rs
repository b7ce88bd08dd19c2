//! What a year of readings takes in MongoDB.

use anyhow::{Context, Result};

use super::queries::Sent;
use super::{Workload::Rivers, load, verify};
use crate::options::Options;
use crate::table::Figure;
use crate::target::Target;
use crate::target::answer::{Scope, Timed};

pub fn run(target: &dyn Target, options: &Options) -> Result<Vec<Figure>> {
    let buckets = target.buckets().context("only weir has buckets")?;
    let fleet = options.fleet(Rivers);
    let readings = fleet.readings().len();
    load(target, 0..readings, options, |index| fleet.reading(index))?;
    target.flush()?;
    target.prepare_for_queries()?;
    let (sizes, collections) = (buckets.sizes()?, buckets.database.list_collection_names().run()?);

    // `verify` reads only the statistics, and the sizes are mostly those of the values.
    let (sent, sensor) =
        (Sent { fleet: &fleet, sensors: options.sensors(Rivers) }, Scope::Sensor(fleet.reading(0)));
    let export = target.exports(&fleet, sensor).into_iter().next().context("it has no export")?;
    export.shape.verify(&Timed::get(target.http()?, &export.path)?.answer.body, &sent.totals(sensor))?;
    Ok(vec![
        Figure::new("collections", collections.len() as f64, 0),
        Figure::new("indexes on disk, MB", sizes.indexes_on_disk / 1e6, 1),
        Figure::new("data on disk, MB", sizes.data_on_disk / 1e6, 1),
        Figure::new("data uncompressed, MB", sizes.data / 1e6, 1),
        Figure::new("data on disk, bytes per reading", sizes.data_on_disk / readings as f64, 2),
        verify(target, &fleet, 0..readings)?,
    ])
}
