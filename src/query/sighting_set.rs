//! Collects the sightings of a listing. A sensor that is both buffered and stored usually takes one entry.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use crate::bucket::Hour;
use crate::store::Sighting;

/// The newest time and arrival at each location.
#[derive(Default)]
pub struct LocationTimes(pub BTreeMap<Option<SmolStr>, (i64, i64)>);

impl LocationTimes {
    pub fn add_sighting(&mut self, Sighting { location, time_ms, heard_ms, .. }: &Sighting) {
        let newest = self.0.entry(location.clone()).or_insert((*time_ms, *heard_ms));
        *newest = (newest.0.max(*time_ms), newest.1.max(*heard_ms));
    }
}

#[derive(Default)]
pub struct SightingSet {
    future_ms: i64,
    /// For each buffered sensor, its newest sighting before `future_ms`. Ascending by sensor.
    newest: Vec<Sighting>,
    others: Vec<Sighting>,
    /// Covers the sightings that a later hour has replaced in `newest`.
    locations: LocationTimes,
}

impl SightingSet {
    pub fn new(future_ms: i64) -> Self {
        Self { future_ms, ..Self::default() }
    }

    /// Sensors must ascend. Returns the bytes by which the set grew; the names are shared with the buffer.
    pub fn add_buffered(&mut self, sighting: Sighting) -> usize {
        let is_new = self.newest.last().is_none_or(|last| last.sensor != sighting.sensor);
        if is_new && sighting.time_ms < self.future_ms {
            return size_of_val(self.newest.push_mut(sighting));
        }
        self.add_sighting(sighting)
    }

    /// Returns the bytes by which the set grew.
    pub fn add_sighting(&mut self, sighting: Sighting) -> usize {
        self.try_merge(sighting).map_or(0, |unmerged| self.others.push_mut(unmerged).estimate_bytes())
    }

    /// Returns `sighting` if it needs an entry of its own.
    fn try_merge(&mut self, mut sighting: Sighting) -> Option<Sighting> {
        let index = self.newest.binary_search_by(|known| known.sensor.cmp(&sighting.sensor));
        let Some(known) = index.ok().map(|index| &mut self.newest[index]) else { return Some(sighting) };
        let is_same_hour = Hour::of(known.time_ms) == Hour::of(sighting.time_ms);
        if sighting.time_ms >= self.future_ms || is_same_hour && known.location != sighting.location {
            return Some(sighting);
        }
        if known.time_ms < sighting.time_ms {
            std::mem::swap(&mut known.time_ms, &mut sighting.time_ms);
            std::mem::swap(&mut known.heard_ms, &mut sighting.heard_ms);
            std::mem::swap(&mut known.location, &mut sighting.location);
        }
        known.heard_ms = known.heard_ms.max(sighting.heard_ms);
        if !is_same_hour {
            self.locations.add_sighting(&sighting);
        }
        None
    }

    /// The sightings from `future_ms` on.
    pub fn list_future(&self) -> Vec<Sighting> {
        self.others.iter().filter(|sighting| sighting.time_ms >= self.future_ms).cloned().collect()
    }

    /// Returns the sightings in any order, and the times of those that were dropped.
    pub fn into_parts(self) -> (Vec<Sighting>, LocationTimes) {
        let mut lists = [self.newest, self.others];
        lists.sort_by_key(Vec::len);
        let [shorter, mut longer] = lists;
        longer.extend(shorter);
        (longer, self.locations)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reading::time::HOUR_MS;

    fn create_sighting(sensor: &str, location: &str, time_ms: i64) -> Sighting {
        Sighting { sensor: sensor.into(), location: Some(location.into()), time_ms, heard_ms: time_ms }
    }

    #[test]
    fn a_live_sensor_takes_one_entry_across_the_top_of_an_hour() {
        let (mut set, mut bytes) = (SightingSet::new(9 * HOUR_MS), 0);
        let sensors = ["a", "b"].map(|name| name.repeat(36));
        for sensor in &sensors {
            bytes += set.add_buffered(create_sighting(sensor, "dock", HOUR_MS - 1));
            bytes += set.add_buffered(create_sighting(sensor, "ship", HOUR_MS + 1));
        }
        for sensor in &sensors {
            bytes += set.add_sighting(create_sighting(sensor, "dock", 5));
            bytes += set.add_sighting(create_sighting(sensor, "ship", HOUR_MS + 7));
        }
        assert_eq!(bytes, 2 * size_of::<Sighting>());
        let (sightings, locations) = set.into_parts();
        let found = sightings.iter().map(|it| (it.location.as_deref(), it.time_ms, it.heard_ms));
        assert!(found.eq([(Some("ship"), HOUR_MS + 7, HOUR_MS + 7); 2]));
        assert_eq!(locations.0, [(Some("dock".into()), (HOUR_MS - 1, HOUR_MS - 1))].into());
    }

    #[test]
    fn future_sightings_and_conflicting_locations_are_not_merged() {
        let mut set = SightingSet::new(HOUR_MS);
        set.add_buffered(create_sighting("s", "dock", 1));
        set.add_buffered(create_sighting("s", "dock", HOUR_MS));
        set.add_sighting(create_sighting("s", "ship", 2));
        assert_eq!(set.list_future().len(), 1);
        assert_eq!(set.into_parts().0.len(), 3);
    }
}
