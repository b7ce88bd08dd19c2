//! The sensors that a query has to look at.

use smol_str::SmolStr;

use super::QueryError;
use super::context::Context;
use super::selection::Selection;

/// Returns the named sensors, or else those that may have readings in the selection. Ascending.
pub async fn list_sensors(context: &Context, selection: &Selection) -> Result<Vec<SmolStr>, QueryError> {
    let (hours, locations) = (selection.hours(), &*selection.locations);
    let mut sensors = selection.sensors.to_vec();
    if sensors.is_empty() {
        // The buffer can't list the sensors that have no location, so then it lists all.
        let has_unnamed = locations.iter().any(|name| name.is_empty());
        sensors = context.list_unflushed_sensors(&hours, if has_unnamed { &[] } else { locations }).await?;
        sensors.extend(context.ingest.store().sensors(&hours, locations, &context.memory).await?);
    }
    sensors.retain(|name| selection.scope.has_sensor(name.as_bytes()));
    sensors.sort_unstable();
    sensors.dedup();
    Ok(sensors)
}
