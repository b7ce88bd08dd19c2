//! Removes the readings that were given no time from a batch.

use std::ops::Range;

use super::{Batch, Cursor, FIELDS, LOCATION, Malformed, SENSOR, TIME, UNTIMED, put, put_name};

impl Batch {
    /// Calls `visit` with the sensor and location of each removed reading, in order.
    /// Only the readings from the first untimed one on are rewritten, so earlier datagrams cost nothing.
    pub fn remove_untimed(&mut self, visit: impl FnMut(&str, Option<&str>)) {
        if self.has_untimed() {
            let (length, last) = self.before_untimed.clone();
            let tail = self.bytes.split_off(length);
            (self.last, self.last_time_ms) = (last, None);
            self.copy_timed_readings(&tail, visit).expect("Batch::push wrote these bytes");
            self.untimed.clear();
        }
    }

    fn copy_timed_readings(
        &mut self,
        tail: &[u8],
        mut visit: impl FnMut(&str, Option<&str>),
    ) -> Result<(), Malformed> {
        let (mut rest, out, last) = (Cursor(tail), &mut self.bytes, &mut self.last);
        // What the first reading of `tail` may repeat. It is untimed, so it has a time part of its own.
        let copy_part = |range: &Range<usize>| out[range.clone()].to_vec();
        let [sensor, location, fields] = [&last.sensor, &last.location, &last.fields].map(copy_part);
        let (mut sensor, mut location, mut fields) = (&sensor[..], &location[..], &fields[..]);
        let mut names = Cursor(fields);
        let mut field_count = std::iter::from_fn(|| names.name_bytes().ok()).count() as u16;
        let mut time = [0; 8];
        // The parts that removed readings changed, which the next kept reading must carry.
        let mut carried = 0;
        while let Ok([changed]) = rest.array() {
            if changed & SENSOR != 0 {
                sensor = rest.name_bytes()?;
            }
            if changed & LOCATION != 0 {
                location = rest.name_bytes()?;
            }
            if changed & TIME != 0 {
                time = rest.array()?;
            }
            if changed & FIELDS != 0 {
                field_count = u16::from_le_bytes(rest.array()?);
                fields = rest.skip_items(field_count, Cursor::name_bytes)?;
            }
            let values = rest.skip_items(field_count, Cursor::value)?;
            if i64::from_le_bytes(time) == UNTIMED {
                let [sensor, location] =
                    [sensor, location].map(|name| str::from_utf8(name).unwrap_or_default());
                visit(sensor, Some(location).filter(|name| !name.is_empty()));
                carried |= changed & (SENSOR | LOCATION | TIME | FIELDS);
                self.readings -= 1;
                continue;
            }

            let changed = changed | std::mem::take(&mut carried);
            out.push(changed);
            if changed & SENSOR != 0 {
                last.sensor = put_name(out, sensor);
            }
            if changed & LOCATION != 0 {
                last.location = put_name(out, location);
            }
            if changed & TIME != 0 {
                last.time = put(out, &time);
            }
            if changed & FIELDS != 0 {
                put(out, &field_count.to_le_bytes());
                last.fields = put(out, fields);
            }
            put(out, values);
        }
        Ok(())
    }
}

impl<'a> Cursor<'a> {
    /// Reads `count` items, and returns their bytes.
    fn skip_items<T>(
        &mut self,
        count: u16,
        read_item: impl Fn(&mut Self) -> Result<T, Malformed>,
    ) -> Result<&'a [u8], Malformed> {
        let start = self.0;
        (0..count).try_for_each(|_| read_item(self).map(drop))?;
        Ok(&start[..start.len() - self.0.len()])
    }
}

#[cfg(test)]
mod tests {
    use crate::reading::{Batch, Draft, Reader, Value};

    fn format_readings(batch: Batch) -> Vec<String> {
        let bytes = batch.into_bytes();
        let mut reader = Reader::new(&bytes).unwrap();
        std::iter::from_fn(|| Some(format!("{:?}", reader.next_reading().unwrap()?))).collect()
    }

    #[test]
    fn the_other_readings_are_unchanged_and_more_can_follow() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut batch, mut expected) = (Batch::with_capacity(0), Batch::with_capacity(0));
        for number in 0..2000 {
            let mut draft = Draft::default();
            draft.sensor.push(rng.u8(b'a'..=b'b'));
            draft.set_location(rng.choice(["", "x", "y"]).unwrap());
            draft.time_ms = rng.choice([None, Some(1), Some(2)]).unwrap();
            draft.push(&[rng.u8(b'f'..=b'g')], Value::Number(number.into())).unwrap();
            if rng.bool() {
                draft.push(b"state", Value::Text("on")).unwrap();
            }
            batch.push(&draft).unwrap();
            // Of the untimed readings, only those of sensor "a" get a time.
            draft.time_ms = draft.time_ms.or((draft.sensor == b"a").then_some(7));
            if draft.time_ms.is_some() {
                expected.push(&draft).unwrap();
            }
            if rng.u8(..8) == 0 || number == 1999 {
                batch.stamp(|sensor, _| (sensor == b"a").then_some(7));
                batch.remove_untimed(|sensor, _| assert_eq!(sensor, "b"));
            }
        }
        assert_eq!(batch.readings(), expected.readings());
        assert_eq!(format_readings(batch), format_readings(expected));
    }
}
