//! Assigns times to a body's untimed readings, and reports those that can't have one.

use std::fmt::Display;

use super::{Decoded, MAX_LISTED_REFUSALS, MAX_NAMED_REFUSALS, Refusal, excerpt, kind_index};
use crate::reading::Fault;

impl Decoded {
    /// Call this after each body. `allocate` gets each untimed reading's sensor and fields, in order.
    pub fn assign_times<E: Display>(
        &mut self,
        mut allocate: impl FnMut(&[u8], &mut dyn Iterator<Item = &[u8]>) -> Result<i64, E>,
    ) {
        let (mut positions, mut errors) = (self.untimed_positions.drain(..), Vec::new());
        self.batch.stamp(|sensor, fields| {
            let position = positions.next().unwrap_or_default();
            let record_error = |error| {
                if errors.len() < MAX_LISTED_REFUSALS {
                    errors.push((position, error));
                }
            };
            allocate(sensor, fields).map_err(record_error).ok()
        });
        drop(positions);
        if errors.is_empty() {
            return;
        }
        let (mut errors, kind) = (errors.into_iter().enumerate(), kind_index(&Fault::Time(String::new())));
        self.batch.remove_untimed(|sensor, location| {
            self.refused_by_kind[kind] += 1;
            self.refusals.extend(errors.next().map(|(number, ((index, line), error))| Refusal {
                index,
                line,
                cause: error.to_string(),
                // The body is no longer available.
                excerpt: excerpt(sensor.as_bytes()),
                subject: (number < MAX_NAMED_REFUSALS).then(|| (sensor.into(), location.map(Into::into))),
            }));
        });
        self.refusals.sort_by_key(|refusal| refusal.index);
        self.refusals.truncate(MAX_LISTED_REFUSALS);
        if self.is_atomic {
            self.discard_partial_batch();
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::decode::{Decoded, json};
    use crate::reading::time::Clock;

    /// Decodes three readings, and gives the second no time.
    fn decode_and_assign(is_atomic: bool) -> Decoded {
        let body = ["a", "b", "c"].map(|sensor| format!(r#"{{"sensor": "{sensor}", "v": 1}}"#)).join("\n\n");
        let mut decoded = Decoded::new(0, usize::MAX);
        json::decode(body.as_bytes(), Clock::new(None), &mut decoded).unwrap();
        if is_atomic {
            decoded.discard_partial_batch();
        }
        decoded.assign_times(|sensor, _| if sensor == b"b" { Err("no time is free") } else { Ok(1) });
        decoded
    }

    #[test]
    fn a_reading_without_a_free_time_is_rejected_alone_unless_the_request_is_atomic() {
        let decoded = decode_and_assign(false);
        let rejection = &decoded.refusals[0];
        assert_eq!((rejection.index, rejection.line, &*rejection.cause), (1, 3, "no time is free"));
        assert_eq!((decoded.batch.readings(), decoded.refused()), (2, 1));
        assert_eq!(decode_and_assign(true).batch.readings(), 0);
    }
}
