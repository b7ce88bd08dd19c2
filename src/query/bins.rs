//! The bins that a rollup is still adding to.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use foldhash::HashMap;
use smol_str::SmolStr;

use super::QueryError;
use super::hold::{FinishedHold, Hold};
use super::summary::Summary;

/// For exact percentiles, a bin's numbers are all held at once: 40 MB of them.
const MAX_PERCENTILE_VALUES: usize = 5_000_000;
/// A group and the first nodes of its trees.
const GROUP_BYTES: usize = 2048;

/// A step's start, and a location.
pub type BinKey = (i64, Option<SmolStr>);

/// One step at one location.
#[derive(Default)]
pub struct Bin {
    end_ms: i64,
    /// Orders the bins of one step by their first readings.
    sequence: usize,
    /// Ascending by field while `indexes` is empty.
    fields: Vec<(SmolStr, Summary)>,
    /// Built when a field arrives out of order, because inserting it would take linear time.
    indexes: HashMap<SmolStr, usize>,
    value_count: usize,
}

impl Bin {
    fn find_field(&self, field: &SmolStr) -> Option<usize> {
        match self.indexes.is_empty() {
            true => self.fields.binary_search_by(|(known, _)| known.cmp(field)).ok(),
            false => self.indexes.get(field).copied(),
        }
    }

    fn add_summary(&mut self, field: &SmolStr, summary: Summary) {
        self.value_count += summary.values.len();
        if let Some(index) = self.find_field(field) {
            return self.fields[index].1.absorb(summary);
        }
        let is_in_order = self.indexes.is_empty() && self.fields.last().is_none_or(|(last, _)| last < field);
        if self.fields.is_empty() {
            self.fields.reserve_exact(1);
        }
        self.fields.push((field.clone(), summary));
        if !is_in_order {
            let unindexed = self.fields.iter().enumerate().skip(self.indexes.len());
            self.indexes.extend(unindexed.map(|(index, (field, _))| (field.clone(), index)));
        }
    }

    fn estimate_bytes(&self) -> usize {
        2 * size_of::<(BinKey, Self)>()
            + self.fields.capacity() * size_of::<(SmolStr, Summary)>()
            + self.indexes.capacity() * size_of::<(SmolStr, usize)>()
            + 2 * self.value_count * size_of::<f64>()
    }

    /// Ascending by field.
    pub fn into_fields(mut self) -> Vec<(SmolStr, Summary)> {
        if !self.indexes.is_empty() {
            self.fields.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        }
        self.fields
    }
}

/// What one sensor or one location has so far.
#[derive(Default)]
pub struct Group {
    bins: BTreeMap<BinKey, Bin>,
    bin_count: usize,
    bytes: usize,
    /// For each field, ascending by sensor.
    pub holds: BTreeMap<SmolStr, Vec<Hold>>,
    /// Fields that get filled rows even if they have no number.
    pub required_fields: BTreeSet<SmolStr>,
    /// Each selected location of a sensor, with the time from which it applies.
    pub locations: Vec<BinKey>,
}

impl Group {
    /// Removes the first step if it ends by `until_ms`. Returns its bins in the order of their first readings.
    pub fn pop_step(&mut self, until_ms: i64) -> Option<Vec<(BinKey, Bin)>> {
        let time_ms = self.bins.first_key_value().filter(|(_, bin)| bin.end_ms <= until_ms)?.0.0;
        let pop = || Some(self.bins.first_entry().filter(|bin| bin.key().0 == time_ms)?.remove_entry());
        let mut bins: Vec<_> = std::iter::from_fn(pop).collect();
        bins.sort_unstable_by_key(|(_, bin)| bin.sequence);
        self.bytes -= bins.iter().map(|(_, bin)| bin.estimate_bytes()).sum::<usize>();
        Some(bins)
    }

    /// With repeats.
    pub fn into_field_names(self) -> impl Iterator<Item = SmolStr> {
        let with_rows = self.bins.into_values().flat_map(|bin| bin.fields).map(|(field, _)| field);
        with_rows.chain(self.holds.into_keys()).chain(self.required_fields)
    }
}

/// The groups that one pass over the data fills: a sensor's, or those of a range of locations.
pub struct Groups {
    /// By location, with the empty name for none. A sensor's group has the empty name.
    pub all: BTreeMap<SmolStr, Group>,
    is_by_location: bool,
    /// The locations that the pass keeps.
    first_location: SmolStr,
    end_location: Option<SmolStr>,
    /// The pass keeps the steps before this time.
    pub end_ms: i64,
    initial_end_ms: i64,
    bytes: usize,
    /// The locations, kept or not, to which something was added. Consecutive repeats are left out.
    pub visited_locations: Vec<SmolStr>,
}

impl Groups {
    pub fn for_sensor() -> Self {
        Self { is_by_location: false, ..Self::for_locations(SmolStr::default(), None, i64::MAX) }
    }

    pub fn for_locations(first_location: SmolStr, end_location: Option<SmolStr>, end_ms: i64) -> Self {
        let (all, visited_locations) = Default::default();
        Self {
            all,
            is_by_location: true,
            first_location,
            end_location,
            end_ms,
            initial_end_ms: end_ms,
            bytes: 0,
            visited_locations,
        }
    }

    pub fn estimate_bytes(&self) -> usize {
        match self.is_by_location {
            true => self.bytes,
            false => self.all.values().map(|group| group.bytes).sum(),
        }
    }

    /// The first location that the pass keeps, and the first that it leaves to a later one.
    pub fn get_locations(&self) -> (SmolStr, Option<SmolStr>) {
        (self.first_location.clone(), self.end_location.clone())
    }

    pub fn find_first_step(&self) -> Option<i64> {
        Some(self.all.values().next()?.bins.first_key_value()?.0.0)
    }

    /// Calls `update` on the group of `location`, unless the pass leaves out that or the step at `time_ms`.
    fn update_group(&mut self, location: Option<&SmolStr>, time_ms: i64, update: impl FnOnce(&mut Group)) {
        const UNNAMED: &SmolStr = &SmolStr::new_inline("");
        let name = location.filter(|_| self.is_by_location).unwrap_or(UNNAMED);
        if self.is_by_location && self.visited_locations.last() != Some(name) {
            self.visited_locations.push(name.clone());
        }
        let has_location =
            *name >= self.first_location && self.end_location.as_ref().is_none_or(|end| name < end);
        // Only the pass's first location may be cut short in time. If an earlier one turns up, it is dropped.
        if has_location && self.end_ms < self.initial_end_ms && !self.all.contains_key(name) {
            self.end_location = self.all.pop_first().map(|(dropped, _)| dropped);
            (self.end_ms, self.bytes) = (self.initial_end_ms, 0);
        }
        if has_location && time_ms < self.end_ms {
            let group = self.all.entry(name.clone()).or_default();
            self.bytes = self.bytes.wrapping_sub(group.bytes);
            group.bytes = group.bytes.max(GROUP_BYTES);
            update(group);
            self.bytes = self.bytes.wrapping_add(group.bytes);
        }
    }

    pub fn add_summaries<'a>(
        &mut self,
        step: &Range<i64>,
        location: Option<&SmolStr>,
        summaries: impl IntoIterator<Item = (&'a SmolStr, Summary)>,
    ) -> Result<(), QueryError> {
        let mut value_count = 0;
        self.update_group(location, step.start, |Group { bins, bin_count, bytes, .. }| {
            let bin = bins.entry((step.start, location.cloned())).or_insert_with(|| {
                *bin_count += 1;
                let bin = Bin { end_ms: step.end, sequence: *bin_count, ..Bin::default() };
                *bytes += bin.estimate_bytes();
                bin
            });
            *bytes -= bin.estimate_bytes();
            summaries.into_iter().for_each(|(field, summary)| bin.add_summary(field, summary));
            *bytes += bin.estimate_bytes();
            value_count = bin.value_count;
        });
        if value_count > MAX_PERCENTILE_VALUES {
            return Err(QueryError::Invalid(format!(
                "percentiles are exact, and limited to {MAX_PERCENTILE_VALUES} values in one step; \
                 use a shorter step, or fewer sensors or fields"
            )));
        }
        Ok(())
    }

    /// Returns `None` if the pass has left the bin out.
    pub fn find_summary(&mut self, key: &BinKey, field: &SmolStr) -> Option<&mut Summary> {
        let name = key.1.as_deref().filter(|_| self.is_by_location).unwrap_or_default();
        let bin = self.all.get_mut(name)?.bins.get_mut(key)?;
        bin.find_field(field).map(|index| &mut bin.fields[index].1)
    }

    pub fn add_hold(&mut self, FinishedHold { location, field, hold }: FinishedHold) {
        self.update_group(location.as_ref(), hold.times.start, |group| {
            let holds = group.holds.entry(field).or_default();
            group.bytes += 2 * size_of::<Hold>() * if holds.is_empty() { 4 } else { 1 };
            holds.push(hold);
        });
    }

    pub fn require_fields(&mut self, location: Option<&SmolStr>, fields: &[SmolStr]) {
        self.update_group(location, i64::MIN, |group| {
            let inserted = fields.iter().filter(|&field| group.required_fields.insert(field.clone()));
            group.bytes += 2 * size_of::<SmolStr>() * inserted.count();
        });
    }

    /// Notes that the sensor is at `location` from `time_ms` on.
    pub fn add_location(&mut self, time_ms: i64, location: Option<&SmolStr>) {
        if !self.is_by_location {
            self.update_group(location, time_ms, |group| {
                if group.locations.last().is_none_or(|(_, last)| last.as_ref() != location) {
                    group.bytes += 2 * size_of_val(group.locations.push_mut((time_ms, location.cloned())));
                }
            });
        }
    }

    /// Leaves the last locations, and then the last steps of the first one, to later passes until at most
    /// `max_bytes` or a single step remain.
    pub fn shrink_to(&mut self, max_bytes: usize) {
        while self.bytes > max_bytes && self.all.len() > 1 {
            let Some((name, group)) = self.all.pop_last() else { break };
            (self.end_location, self.bytes) = (Some(name), self.bytes - group.bytes);
        }
        let Some((name, group)) = self.all.iter_mut().next().filter(|_| self.bytes > max_bytes) else {
            return;
        };
        // `end_ms` applies to one location, so the later ones are left out from now on.
        self.end_location = Some(format!("{name}\0").into());
        let old_end_ms = self.end_ms;
        while group.bytes > max_bytes && group.bins.len() > 1 {
            let Some(((time_ms, _), bin)) = group.bins.pop_last() else { break };
            (self.end_ms, group.bytes) = (time_ms, group.bytes - bin.estimate_bytes());
        }
        if self.end_ms < old_end_ms {
            for holds in group.holds.values_mut() {
                let removed_count = holds.extract_if(.., |hold| hold.times.start >= self.end_ms).count();
                group.bytes -= 2 * size_of::<Hold>() * removed_count;
            }
        }
        self.bytes = group.bytes;
    }
}
