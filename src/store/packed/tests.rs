use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn pack(offsets: &[u32], points: &[Point]) -> (Vec<u8>, Vec<u8>) {
    let (mut times, mut values, mut scratch) = (Vec::new(), Vec::new(), Vec::new());
    put_offsets(&mut times, offsets, &mut scratch);
    put_points(&mut values, offsets, points, &mut scratch);
    (times, values)
}

fn minutes(number: impl Fn(u32) -> f64) -> (Vec<u32>, Vec<Point>) {
    (0..60)
        .map(|minute| (minute * 60_000, Point::new(minute * 60_000, Value::Number(number(minute)))))
        .unzip()
}

fn numbers() -> impl Strategy<Value = Vec<f64>> {
    let finite = |bits| Some(f64::from_bits(bits)).filter(|number| number.is_finite());
    let decimal = (-100_000i64..100_000, 0..6usize).prop_map(|(digits, point)| digits as f64 / POWERS[point]);
    let edge =
        prop::sample::select(vec![0.0, -0.0, f64::MAX, f64::MIN, 5e-324, 0.1 + 0.2, 9007199254740993.0]);
    let any_kind = prop_oneof![any::<u64>().prop_filter_map("finite", finite), decimal.clone(), edge];
    let single = (-1e3f32..1e3).prop_map(f64::from);
    let runs = |number: BoxedStrategy<f64>| prop::collection::vec(number, 70);
    prop_oneof![runs(any_kind.boxed()), runs(decimal.boxed()), runs(single.boxed())]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn any_column_comes_back_to_the_bit(
        rows in prop::collection::btree_map(0..HOUR_MS as u32, (0..6u8, ".{0,3}"), 1..70),
        numbers in numbers(),
        is_dense: bool,
    ) {
        let point = |((&offset_ms, (kind, text)), number): ((&u32, &(u8, String)), f64)| match kind {
            0 if !is_dense => None,
            1 if !is_dense => Some(Point::new(offset_ms, Value::Text(text))),
            _ => Some(Point::new(offset_ms, Value::Number(number))),
        };
        let sent: Vec<_> = rows.iter().zip(numbers).filter_map(point).collect();
        let rows: Vec<_> = rows.into_keys().collect();
        let (times, values) = pack(&rows, &sent);
        prop_assert_eq!(points(&rows, &values), Some(sent));
        prop_assert_eq!(points(&rows, &values[..values.len() - 1]), None);
        prop_assert_eq!(offsets(&times), Some(rows));
    }

    #[test]
    fn any_bytes_are_read_or_refused(bytes in prop::collection::vec(any::<u8>(), 0..40)) {
        prop_assert!(offsets(&bytes).is_none_or(|all| all.iter().all(|&offset_ms| i64::from(offset_ms) < HOUR_MS)));
        prop_assert!(points(&[1, 2, 3], &bytes).is_none_or(|all| all.len() <= 3));
    }
}

/// These bytes are stored, so they may never change. docs/packed.md explains the first pair.
#[test]
fn the_format_is_as_documented() {
    let rows = [0, 60_000, 120_000, 240_000];
    let dense: Vec<_> =
        rows.iter().zip([3.2, 3.3, 3.1, 3.1]).map(|(&at, it)| Point::new(at, Value::Number(it))).collect();
    let (times, values) = pack(&rows, &dense);
    assert_eq!(
        (hex::encode(times), hex::encode(values)),
        ("0400c0a90701e0d40304".into(), "814003020123".into())
    );
    let mixed = [Point::new(0, Value::Number(-0.0)), Point::new(120_000, Value::Text("ok"))];
    assert_eq!(hex::encode(pack(&rows, &mixed).1), "4002030301210000ffffffffffffffffff01026f6b");
}

#[test]
fn what_sensors_send_takes_few_bytes() {
    for (number, most_bytes) in [
        ((|_| 20.5) as fn(u32) -> f64, 5),
        (|minute| f64::from(2050 + minute * 7 % 13) / 100.0, 36),
        (|minute| f64::from(230 + minute * 7 % 13) * 0.1, 55),
        (|minute| f64::from(20.0 + (minute as f32).sin()), 180),
    ] {
        let (rows, points) = minutes(number);
        let (times, values) = pack(&rows, &points);
        assert!(times.len() == 6 && values.len() <= most_bytes, "{} and {}", times.len(), values.len());
    }
}
