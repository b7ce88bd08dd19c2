//! Times of one request that differ only below the millisecond.

use std::collections::HashMap;

use fastrand::Rng;

use super::devices::{as_senml, mapped};
use super::{as_json, as_lines, check, run, show};
use crate::decode::json::mapping::Sent;

#[test]
fn every_format_rejects_a_second_time_in_one_millisecond() {
    let expected = "s 1700000007123 v=1 | s 1700000007123 v=3 | #1 line 2: …only below the millisecond";
    let create_body = |template: &str, times: [&str; 2]| {
        let create_line = |(value, time)| template.replace('V', value).replace('#', time) + "\n";
        [("1", times[0]), ("2", times[1]), ("3", times[0])].map(create_line).concat()
    };
    for times in [["1700000007123000000", "1700000007123000001"], ["1700000007123900", "1700000007123000"]] {
        check(&as_lines, create_body("v,sensor=s value=V #", times), expected);
        check(&as_json, create_body(r#"{"sensor":"s","time":#,"values":{"v":V}}"#, times), expected);
    }
    for times in [
        ["1700000007.1231", "1700000007.1232"],
        ["1700000007123.5", "1700000007123"],
        [r#""2023-11-14T22:13:27.123Z""#, r#""2023-11-14T23:13:27.1234+01:00""#],
    ] {
        let body = create_body(r#"{"sensor":"s","createdAt":#,"v":V}"#, times);
        check(&as_json, &body, expected);
        mapped("sensor = 'sensor'; values = 'v'", Sent::Unknown, &body, expected);
    }
    check(
        &as_senml,
        create_body(r#"{"bn":"s","bt":1700000007,"n":"v","t":#,"v":V}"#, ["0.123", "0.1230001"]),
        expected,
    );
}

#[test]
fn only_the_colliding_values_of_a_reading_are_rejected() {
    let body = "m a=1 1700000007000000001\nm b=\"x\",a=2,c=3 1700000007000000002\nm a=4";
    let expected = "m 1700000007000 m:a=1 | m 1700000007000 m:b='x' m:c=3 | m m:a=4 | \
                    #1 line 2: …1 of 3 values rejected, the first of field \"m:a\"";
    check(&as_lines, body, expected);
}

#[test]
fn a_rejected_reading_does_not_occupy_its_millisecond() {
    let body = r#"{"sensor":"s","time":1700000007.0001,"v":1,"":1}
                  {"sensor":"s","time":1700000007.0002,"v":2,"":1}
                  {"sensor":"s","time":1700000007.0003,"v":3}"#;
    check(&as_json, body, "s 1700000007000 v=3 | #0 line 1: …no name | #1 line 2: …no name");
}

#[test]
fn random_requests_match_a_map_of_every_value() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let (mut body, mut expected, mut rejected_count) = (String::new(), Vec::new(), 0);
        let mut remainders = HashMap::new();
        let uniform_count = rng.usize(..20);
        for index in 0..40 {
            let (sensor, time_ms) = (rng.u8(..3), 1_700_000_007_000 + rng.i64(0..4));
            let remainder_ns = if index < uniform_count { 0 } else { rng.i64(0..3) };
            let fields = &["a", "b", "c"][rng.usize(..2)..rng.usize(2..4)];
            let values = Vec::from_iter(fields.iter().map(|field| format!("{field}={index}")));
            body +=
                &format!("m,sensor={sensor} {} {}\n", values.join(","), time_ms * 1_000_000 + remainder_ns);
            let kept = Vec::from_iter(
                (fields.iter())
                    .filter(|&&field| {
                        *remainders.entry((sensor, time_ms, field)).or_insert(remainder_ns) == remainder_ns
                    })
                    .map(|field| format!(" m:{field}={index}")),
            );
            rejected_count += u64::from(kept.len() < fields.len());
            expected.extend((!kept.is_empty()).then(|| format!("{sensor} {time_ms}{}", kept.concat())));
        }
        let decoded = run(&as_lines, &body);
        assert_eq!(
            (decoded.batch.readings(), decoded.refused()),
            (expected.len() as u64, rejected_count),
            "{body}"
        );
        assert_eq!(show(decoded)[..expected.len()], expected, "{body}");
    }
}

#[test]
fn a_restart_counts_nothing_twice_and_each_body_is_a_request_of_its_own() {
    let mut decoded = run(&as_lines, "bad\nm a=nan,b=1 1700000007000001\nm b=2 1700000008000002");
    assert_eq!((decoded.batch.readings(), decoded.refused(), decoded.batch.missing_values()), (2, 1, 1));
    as_lines(b"m b=3 1700000007000003\nm b=4 1700000007000004", &mut decoded).unwrap();
    assert_eq!((decoded.batch.readings(), decoded.refused()), (3, 2));
}
