//! The merge of two versions of an hour.
//!
//! For each value, and for the location, the write or deletion with the later [`WriteTime`] wins. On a tie,
//! the incoming side wins, so writes with equal times apply in log order.

use itertools::{EitherOrBoth, Itertools};

use super::tombstone::{self, Filter};
use super::{Bucket, Column, Location, Point};

impl Location {
    /// The one that was measured later; at the same instant, the one written later.
    pub fn merge(current: Option<&Self>, incoming: Option<&Self>) -> Option<Self> {
        if let Some((a, b)) = current.zip(incoming).filter(|(a, b)| a.is_deleted != b.is_deleted) {
            let (deleted, live) = if a.is_deleted { (a, b) } else { (b, a) };
            let is_replaced = live.write_time >= deleted.write_time || live.offset_ms > deleted.offset_ms;
            return Some(if is_replaced { live } else { deleted }.clone());
        }
        let candidates = current.into_iter().chain(incoming);
        candidates.max_by_key(|location| (location.offset_ms, location.write_time)).cloned()
    }
}

impl Bucket {
    /// Merges `incoming` into this bucket. Returns whether anything changed, a write time included.
    pub fn merge(&mut self, incoming: &Self) -> bool {
        let location = self.merge_location(incoming);
        let mut changed = location != self.location;
        self.location = location;
        changed |= self.remove_deleted_by(incoming);
        let mut filtered = None;
        if !self.tombstones.is_empty() {
            let filter = Filter { tombstones: &self.tombstones, is_incoming: false };
            filtered.insert(incoming.clone()).remove_deleted(filter);
        }
        changed |= self.merge_columns(&filtered.as_ref().unwrap_or(incoming).columns);
        for added in &incoming.tombstones {
            changed |= tombstone::insert(&mut self.tombstones, added);
        }
        changed
    }

    /// Returns true if merging the values and location of `incoming` could change only write times.
    pub fn has_content_of(&self, incoming: &Self) -> bool {
        let has_column = |Column { field, points }: &Column| {
            let has_point = |own: &Column, point: &Point| {
                own.find_point(point.offset_ms()).is_some_and(|held| held.has_same_value(point))
            };
            self.column(field).is_some_and(|own| points.iter().all(|point| has_point(own, point)))
        };
        let get_content = |location: Option<Location>| location.map(|it| (it.name, it.offset_ms));
        get_content(self.merge_location(incoming)) == get_content(self.location.clone())
            && incoming.columns.iter().all(has_column)
    }

    /// Adds a later document of the same hour. Its location and tombstones replace these, and delete nothing here.
    pub fn append_part(&mut self, part: &Self) {
        self.location = part.location.clone().or(self.location.take());
        self.merge_columns(&part.columns);
        if !part.tombstones.is_empty() {
            self.tombstones.clone_from(&part.tombstones);
        }
    }

    /// The location that [`Bucket::merge`] would give.
    pub fn merge_location(&self, incoming: &Self) -> Option<Location> {
        let current = self.filter_location(Filter { tombstones: &incoming.tombstones, is_incoming: true });
        let filter = Filter { tombstones: &self.tombstones, is_incoming: false };
        // A write of which no value survives names no location either.
        let is_effective = |location: &Location| {
            !location.is_deleted || incoming.cells().any(|(field, point)| !filter.deletes(field, point))
        };
        Location::merge(current.as_ref(), incoming.filter_location(filter).filter(is_effective).as_ref())
    }

    /// Returns true if some value at `offset_ms` survives the tombstones of `incoming`.
    pub fn keeps_row(&self, offset_ms: u32, incoming: &Self) -> bool {
        self.has_surviving_value(offset_ms, Filter { tombstones: &incoming.tombstones, is_incoming: true })
    }

    /// Removes the values that the tombstones of `incoming` delete. Returns whether there were any.
    pub fn remove_deleted_by(&mut self, incoming: &Self) -> bool {
        self.remove_deleted(Filter { tombstones: &incoming.tombstones, is_incoming: true })
    }

    /// Removes the values that would lose if this bucket were merged into `current`.
    pub fn remove_superseded_by(&mut self, current: &Self) {
        for Column { field, points } in &mut self.columns {
            let Some(held) = current.column(field) else { continue };
            points.retain(|point| {
                held.find_point(point.offset_ms()).is_none_or(|held| held.write_time() <= point.write_time())
            });
        }
        self.columns.retain(|column| !column.points.is_empty());
        self.remove_deleted(Filter { tombstones: &current.tombstones, is_incoming: false });
    }

    fn filter_location(&self, filter: Filter) -> Option<Location> {
        let mut location = self.location.clone()?;
        location.is_deleted |= filter.find_later(location.offset_ms, location.write_time).next().is_some()
            && !self.has_surviving_value(location.offset_ms, filter);
        Some(location)
    }

    fn has_surviving_value(&self, offset_ms: u32, filter: Filter) -> bool {
        self.columns.iter().any(|column| {
            column.find_point(offset_ms).is_some_and(|point| !filter.deletes(&column.field, point))
        })
    }

    fn remove_deleted(&mut self, filter: Filter) -> bool {
        let mut changed = false;
        for tombstone in filter.tombstones {
            for Column { field, points } in &mut self.columns {
                let find_index = |offset_ms| points.partition_point(|point| point.offset_ms() < offset_ms);
                let covered = find_index(tombstone.offsets_ms.start)..find_index(tombstone.offsets_ms.end);
                if !covered.is_empty() && tombstone.has_field(field) {
                    let deleted =
                        points.extract_if(covered, |point| filter.wins(tombstone, point.write_time()));
                    changed |= deleted.count() > 0;
                }
            }
        }
        if changed {
            self.columns.retain(|column| !column.points.is_empty());
        }
        changed
    }

    fn merge_columns(&mut self, incoming: &[Column]) -> bool {
        let mut changed = false;
        self.columns = std::mem::take(&mut self.columns)
            .into_iter()
            .merge_join_by(incoming, |current, incoming| current.field.cmp(&incoming.field))
            .map(|pair| match pair {
                EitherOrBoth::Left(current) => current,
                EitherOrBoth::Right(incoming) => {
                    changed = true;
                    incoming.clone()
                }
                EitherOrBoth::Both(mut current, incoming) => {
                    changed |= merge_points(&mut current.points, &incoming.points);
                    current
                }
            })
            .collect();
        changed
    }
}

fn merge_points(points: &mut Vec<Point>, incoming: &[Point]) -> bool {
    // Only the overlap is rebuilt, so that readings in time order cost an append.
    let untouched = points.partition_point(|point| point.offset_ms() < incoming[0].offset_ms());
    let overlap = points.split_off(untouched);
    points.reserve(overlap.len() + incoming.len());
    let mut changed = false;
    let pairs = overlap.into_iter().merge_join_by(incoming, |a, b| a.offset_ms().cmp(&b.offset_ms()));
    points.extend(pairs.map(|pair| match pair {
        EitherOrBoth::Left(current) => current,
        EitherOrBoth::Both(current, incoming)
            if current.write_time() > incoming.write_time() || current == *incoming =>
        {
            current
        }
        EitherOrBoth::Right(incoming) | EitherOrBoth::Both(_, incoming) => {
            changed = true;
            incoming.clone()
        }
    }));
    changed
}
