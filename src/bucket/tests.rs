use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::reading::Reading;

/// Offset, field, value (negative ones become text) and location.
type Write = (u32, u8, i8, Option<u8>);

fn writes() -> impl Strategy<Value = Vec<Write>> {
    prop::collection::vec((0..12u32, 0..24u8, -2..6i8, prop::option::of(0..3u8)), 0..120)
}

fn bucket(writes: &[Write]) -> Bucket {
    create_open_bucket(writes).close()
}

fn create_open_bucket(writes: &[Write]) -> OpenBucket {
    let mut open = OpenBucket::default();
    for &(offset_ms, field, value, location) in writes {
        let text = value.to_string();
        let value = if value < 0 { Value::Text(&text) } else { Value::Number(value.into()) };
        open.push(offset_ms, WriteTime::UNKNOWN, &[&format!("f{field}")], &[value]);
        if let Some(location) = location {
            open.locate(offset_ms, WriteTime::UNKNOWN, &location.to_string());
        }
    }
    open
}

fn cells(bucket: &Bucket) -> Vec<((u32, String), String)> {
    let text = |point: &Point| match point.value() {
        Value::Number(number) => number.to_string(),
        Value::Text(text) => text.to_owned(),
    };
    let cells = bucket.cells();
    cells.map(|(field, point)| ((point.offset_ms(), field.to_string()), text(point))).collect()
}

fn create_point(offset_ms: u32, number: f64) -> Point {
    Point::new(offset_ms, Value::Number(number))
}

/// An offset, a field, and either a value or the length of a deletion, which is of all fields at field 0.
type Operation = (u32, u8, Result<i8, u32>);

fn create_operation_bucket(&(offset_ms, field, action): &Operation, write_time: WriteTime) -> Bucket {
    let name = format!("f{field}");
    match action {
        Ok(value) => {
            let mut open = OpenBucket::default();
            open.push(offset_ms, write_time, &[&name], &[Value::Number(value.into())]);
            open.close()
        }
        Err(length_ms) => {
            let fields = Vec::from_iter((field > 0).then(|| name.into()));
            Bucket::from_tombstones(vec![Tombstone {
                offsets_ms: offset_ms..offset_ms + length_ms,
                fields,
                write_time,
            }])
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_last_write_wins_however_writes_are_split(writes in writes(), chunk in 1..40usize) {
        let mut merged = Bucket::default();
        for chunk in writes.chunks(chunk) {
            let before = merged.clone();
            let changed = merged.merge(&bucket(chunk));
            prop_assert_eq!(changed, merged != before);
        }
        let model: BTreeMap<_, _> =
            writes.iter().map(|w| ((w.0, format!("f{}", w.1)), w.2.to_string())).collect();
        let locations: BTreeMap<_, _> = writes.iter().filter_map(|w| Some((w.0, w.3?))).collect();
        let location = locations.last_key_value().map(|(&offset_ms, name)| {
            Location { name: name.to_string().into(), offset_ms, write_time: WriteTime::UNKNOWN, is_deleted: false }
        });
        prop_assert_eq!(merged.offsets(), model.keys().map(|key| key.0).dedup().collect_vec());
        prop_assert_eq!(cells(&merged), model.into_iter().collect_vec());
        prop_assert_eq!(&merged.location, &location);
        prop_assert_eq!(merged, bucket(&writes));
    }

    #[test]
    fn writes_and_deletions_merge_by_write_time_in_any_order_and_with_repeats(
        operations in prop::collection::vec((0..8u32, 0..3u8, prop::result::maybe_ok_weighted(0.8, 0..9i8, 1..5u32)), 0..40),
        seed: u64,
    ) {
        let mut model = BTreeMap::new();
        for &(offset_ms, field, action) in &operations {
            let name = format!("f{field}");
            match action {
                Ok(value) => _ = model.insert((offset_ms, name), value.to_string()),
                Err(length_ms) => model.retain(|(at, own), _| {
                    !(offset_ms..offset_ms + length_ms).contains(at) || field > 0 && *own != name
                }),
            }
        }
        let expected = model.into_iter().collect_vec();

        let mut tied = Bucket::default();
        operations.iter().for_each(|it| _ = tied.merge(&create_operation_bucket(it, WriteTime(1))));
        prop_assert_eq!(&cells(&tied), &expected);

        let timed = (1..).zip(&operations).map(|(time, it)| create_operation_bucket(it, WriteTime(time)));
        let mut shuffled = timed.clone().chain(timed.clone()).collect_vec();
        fastrand::Rng::with_seed(seed).shuffle(&mut shuffled);
        let mut merged = Bucket::default();
        for chunk in shuffled.chunks(3) {
            let mut batch = Bucket::default();
            chunk.iter().for_each(|incoming| _ = batch.merge(incoming));
            merged.merge(&batch);
        }
        prop_assert_eq!(&cells(&merged), &expected);
        for replayed in timed {
            prop_assert!(!merged.merge(&replayed));
        }
    }

    #[test]
    fn a_projection_keeps_its_selection_and_the_rows_that_describe_the_hour(writes in writes(), from in 0..12i64) {
        let projection = Projection { times_ms: from..from + 3, has_field: &|field| field.len() == 2 };
        let whole = bucket(&writes);
        let kept_rows = [whole.offsets().pop(), whole.location.as_ref().map(|location| location.offset_ms)];
        let mut expected = cells(&whole);
        expected.retain(|((offset_ms, field), _)| {
            field.len() == 2 && projection.times_ms.contains(&i64::from(*offset_ms)) || kept_rows.contains(&Some(*offset_ms))
        });
        let projected = whole.project(Hour(0), &projection);
        prop_assert_eq!((cells(&projected), &projected.location), (expected, &whole.location));
        prop_assert_eq!(create_open_bucket(&writes).project(Hour(0), &projection), projected);
    }

    #[test]
    fn replaying_any_suffix_changes_nothing(writes in writes(), from in any::<prop::sample::Index>()) {
        let suffix = &writes[from.index(writes.len() + 1)..];
        prop_assert!(!bucket(&writes).merge(&bucket(suffix)));
    }

    #[test]
    fn taking_held_values_splits_a_bucket_in_two(ours in writes(), theirs in writes()) {
        let (mut rest, theirs) = (bucket(&ours), bucket(&theirs));
        let held = rest.take_held_by(&theirs);
        let keys: BTreeMap<_, _> = cells(&theirs).into_iter().collect();
        let (both, only_ours): (Vec<_>, Vec<_>) =
            cells(&bucket(&ours)).into_iter().partition(|cell| keys.contains_key(&cell.0));
        prop_assert_eq!((cells(&held), cells(&rest)), (both, only_ours));
    }
}

#[test]
fn statistics_leave_out_text_and_combine_by_count() {
    let text = Point::new(0, Value::Text("off"));
    let points = [text, create_point(1, 4.0), create_point(2, -1.0), create_point(3, 3.0)];
    let whole = Stats { count: 3, min: -1.0, max: 4.0, mean: 2.0, sum: 6.0, first: 4.0, last: 3.0 };
    assert_eq!(Stats::of(&points), Some(whole));
    assert_eq!(Stats::of(&points[..1]), None);
    let mut joined = Stats::of(&points[..2]).unwrap();
    joined.append(&Stats::of(&points[2..]).unwrap());
    assert_eq!(joined, whole);
}

#[test]
fn a_sum_that_overflows_leaves_the_mean_right() {
    let mut stats = Stats::of(&[create_point(0, 1e308), create_point(1, 1.5e308)]).unwrap();
    assert_eq!(stats.mean, 1.25e308);
    stats.append(&stats.clone());
    assert_eq!(stats.mean, 1.25e308);
}

#[test]
fn readings_of_any_width_and_order_keep_their_fields_though_lists_are_shared() {
    let names = (0..2500).map(|index| format!("f{index}")).collect_vec();
    let (mut lists, mut random) = (FieldLists::default(), fastrand::Rng::with_seed(1));
    let mut buckets: [(OpenBucket, BTreeMap<_, _>); 4] = Default::default();
    for time_ms in [0, HOUR_MS - 1, 7, 7, 3, 0] {
        for (open, model) in &mut buckets {
            let width = if model.is_empty() { 3 } else { [1, 1023, 1024, 2500][random.usize(..4)] };
            let has_gaps = !model.is_empty() && random.bool();
            let fields = names[..width]
                .iter()
                .map(String::as_str)
                .filter(|_| !has_gaps || random.bool())
                .collect_vec();
            let numbers =
                fields.iter().map(|_| [f64::MIN, f64::MAX, -0.0, 5e-324][random.usize(..4)]).collect_vec();
            model.extend(
                fields
                    .iter()
                    .zip(&numbers)
                    .map(|(field, number)| ((time_ms as u32, field.to_string()), number.to_string())),
            );
            let values = numbers.into_iter().map(Value::Number).collect();
            open.apply(&Reading { sensor: "s", time_ms, fields, values, ..Reading::default() }, &mut lists);
        }
    }
    for (open, model) in buckets {
        assert_eq!(cells(&open.close()), model.into_iter().collect_vec());
    }
}

#[test]
fn a_location_whose_reading_is_deleted_yields_to_any_later_write() {
    let create_reading = |offset_ms, time, location| {
        let mut open = OpenBucket::default();
        open.push(offset_ms, WriteTime(time), &["f1", "f2"], &[Value::Number(1.0); 2]);
        open.locate(offset_ms, WriteTime(time), location);
        open.close()
    };
    let mut stored = create_reading(0, 1, "right");
    stored.merge(&create_reading(50, 2, "wrong"));
    // While one of its values remains, so does the reading.
    stored.merge(&create_operation_bucket(&(50, 1, Err(1)), WriteTime(3)));
    stored.merge(&create_reading(0, 4, "right"));
    assert_eq!(stored.location_name().unwrap(), "wrong");
    stored.merge(&create_operation_bucket(&(50, 2, Err(1)), WriteTime(5)));
    // A replay of an earlier write is no correction.
    stored.merge(&create_reading(0, 1, "stale"));
    assert_eq!(stored.location_name().unwrap(), "wrong");
    for replayed in [create_reading(0, 6, "right"), create_reading(50, 2, "wrong")] {
        stored.merge(&replayed);
        assert_eq!(stored.location_name().unwrap(), "right");
    }
    stored.location = None;
    stored.merge(&create_reading(50, 2, "wrong"));
    assert_eq!(stored.location, None);
}

#[test]
fn tombstones_are_bounded_and_the_oldest_go_first() {
    let mut stored = Bucket::default();
    for offset_ms in 0..4200 {
        stored.merge(&create_operation_bucket(&(offset_ms, 0, Err(1)), WriteTime(offset_ms.into())));
    }
    assert_eq!([0, 200, 4199].map(|offset_ms| stored.is_deleted("f", offset_ms)), [false, true, true]);
    stored.merge(&create_operation_bucket(&(0, 0, Err(5000)), WriteTime(5000)));
    assert_eq!(stored.tombstones.len(), 1);
}

#[test]
fn an_open_bucket_keeps_write_times_that_jump_either_way() {
    let times =
        [17 << 40, (17 << 40) + 1, (17 << 40) + (1 << 22), 18 << 40, 0, 5, 5, (1 << 22) + 5].map(WriteTime);
    let mut open = OpenBucket::default();
    (0..).zip(times).for_each(|(offset_ms, time)| open.push(offset_ms, time, &["a"], &[Value::Number(1.0)]));
    assert_eq!(open.close().cells().map(|(_, point)| point.write_time()).collect_vec(), times);
}
