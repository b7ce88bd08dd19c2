//! One hour's values, stored and unflushed, as consecutive slices of a bounded size.

use std::ops::Range;

use super::QueryError;
use super::hours::WHOLE_HOUR;
use crate::bucket::Location;
use crate::memory_budget::Reservation;
use crate::store::{ChainReader, Slice, shrink_range};

/// Bounds the work between two yields, and the bins that one slice opens.
const MAX_SLICE_VALUES: usize = 1 << 16;

pub struct Slices {
    /// With the unflushed readings to merge into its slices.
    chain: Option<(Box<ChainReader>, Option<Slice>)>,
    loaded: Slice,
    /// The offsets of `loaded` that have yet to be returned.
    remaining: Range<u32>,
    /// `loaded` has nothing outside `remaining`.
    is_clipped: bool,
    /// That of the first slice, so that a concurrent write can't give one hour two locations.
    location: Option<Option<Location>>,
}

impl Slices {
    /// Returns the part of `slice` in `range`.
    pub fn from_slice(slice: Slice, range: Range<u32>) -> Self {
        Self { chain: None, loaded: slice, is_clipped: range == WHOLE_HOUR, remaining: range, location: None }
    }

    pub fn from_chain(chain: ChainReader, unflushed: Option<Slice>) -> Self {
        Self { chain: Some((chain.into(), unflushed)), ..Self::from_slice(Slice::default(), 0..0) }
    }

    /// Returns the next slice and the offset at which it ends. Resizes `reservation` to what is decoded.
    pub async fn next_slice(
        &mut self,
        reservation: &mut Reservation,
    ) -> Result<Option<(u32, Slice)>, QueryError> {
        if self.remaining.is_empty() {
            let Some((chain, unflushed)) = &mut self.chain else { return Ok(None) };
            self.loaded = Slice::default();
            let Some((range, mut slice)) = Box::pin(chain.next_slice()).await? else { return Ok(None) };
            if let Some(unflushed) = unflushed {
                slice.merge_unflushed(&unflushed.select(&range, |_| true));
            }
            slice
                .bucket
                .location
                .clone_from(self.location.get_or_insert_with(|| slice.bucket.location.clone()));
            (self.loaded, self.remaining, self.is_clipped) = (slice, range, true);
        }
        if self.is_clipped {
            reservation.resize(self.loaded.estimate_bytes(&self.remaining, |_| true)).await?;
        }
        let range =
            shrink_range(self.remaining.clone(), |range| self.loaded.count_values(range) <= MAX_SLICE_VALUES);
        let slice = match std::mem::take(&mut self.is_clipped) && range == self.remaining {
            true => std::mem::take(&mut self.loaded),
            false => self.loaded.select(&range, |_| true),
        };
        self.remaining.start = range.end;
        Ok(Some((range.end, slice)))
    }
}
