//! Each format finds the time under the same keys.

use super::devices::{as_query, mapped};
use super::{as_json, check};
use crate::decode::json::mapping::Sent;

const TIME: &str = "2026-05-06T07:08:09Z";
const TIME_MS: i64 = 1_778_051_289_000;

/// Checks a reading of sensor `s` with `v=1` and the text `members`, in each format.
#[track_caller]
fn check_formats(members: &[(&str, &str)], expected: &str) {
    let json: String = members.iter().map(|(key, value)| format!(r#","{key}":"{value}""#)).collect();
    check(&as_json, format!(r#"{{"sensor":"s","v":1{json}}}"#), expected);
    let message = format!(r#"{{"id":"s","v":1{json}}}"#);
    mapped("sensor = 'id'; values = ''", Sent::Unknown, &message, expected);
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(members).finish();
    check(&as_query, format!("sensor=s&v=1&{query}"), expected);
}

#[test]
fn usual_keys_hold_the_time_in_any_case() {
    let keys = "Time TIMESTAMP TS datetime DateTime date_time date createdAt CREATED_AT created measured_at \
                recordedOn observation_time sampleDate time_utc dateutc unix_time epoch t received_at \
                updatedAt @timestamp _time Zeitstempel";
    let expected = format!("s {TIME_MS} v=1");
    for key in keys.split(' ') {
        for value in [TIME, "1778051289", "1778051289000"] {
            check_formats(&[(key, value)], &expected);
        }
        check(&as_json, format!(r#"{{"{key}":"{TIME}","sensor":"s","values":{{"v":1}}}}"#), &expected);
        check(&as_json, format!(r#"{{"sensor":"s","values":{{"v":1}},"{key}":{TIME_MS}}}"#), &expected);
        check(&as_json, format!(r#"{{"sensor":"s","{key}":"{TIME}","field":"v","value":1}}"#), &expected);
    }
    check_formats(&[("timestamp_ms", "1778051289000")], &expected);
}

#[test]
fn unrelated_keys_and_quantities_stay_values() {
    for key in ["calibration_date", "installed", "expires_at", "boot_time", "sunrise", "lat", "status"] {
        check_formats(&[(key, TIME)], &format!("s v=1 {key}='{TIME}'"));
    }
    for key in ["uptime", "run_time", "time_ms", "watts", "reading", "read_time", "sent", "received"] {
        check_formats(&[(key, "1778051289")], &format!("s v=1 {key}=1778051289"));
    }
    for key in ["t", "TS", "dt", "epoch", "date", "sample_time", "time_s"] {
        check_formats(&[(key, "21.5")], &format!("s v=1 {key}=21.5"));
    }
    check_formats(&[("sample_time", "00:05:00")], "s v=1 sample_time='00:05:00'");
    check(&as_json, format!(r#"{{"sensor":"s","values":{{"date":"{TIME}"}}}}"#), &format!("s date='{TIME}'"));
}

#[test]
fn the_measurement_time_wins_and_other_times_stay_values() {
    let later = "2026-06-01T00:00:00Z";
    for (winner, loser) in
        [("time", "Time"), ("ts", "datetime"), ("measuredAt", "createdAt"), ("createdAt", "updatedAt")]
    {
        let expected = format!("s {TIME_MS} v=1 {loser}='{later}'");
        check_formats(&[(winner, TIME), (loser, later)], &expected);
        check_formats(&[(loser, later), (winner, TIME)], &expected);
    }
    let members = [("time_local", "2026-05-06 09:08:09"), ("time_utc", TIME)];
    check_formats(&members, &format!("s {TIME_MS} v=1 time_local='2026-05-06 09:08:09'"));
    let members = [("datetime", TIME), ("timestamp_ms", "1778051289250")];
    check_formats(&members, &format!("s 1778051289250 v=1 datetime='{TIME}'"));
}

#[test]
fn an_ambiguous_or_invalid_time_is_rejected_with_its_cause() {
    let members = [("measured_at", TIME), ("recorded_at", "2026-06-01T00:00:00Z")];
    check_formats(&members, "#0 line 1: …\"measured_at\" and \"recorded_at\" differ");
    check_formats(&[("Time", "2026-05-06T07:08:09")], "#0 line 1: …has no zone");
    check_formats(&[("date", "2026-05-06")], "#0 line 1: …has no zone");
    check_formats(&[("date", "06/05/2026 07:08")], "#0 line 1: …neither RFC 3339");
    check_formats(&[("createdAt", "12")], "#0 line 1: …not set");
    for key in ["ts", "Time", "Time_Stamp", "createdAt", "_time_"] {
        check(&as_json, format!(r#"{{"sensor":"s","{key}":12,"v":1}}"#), "#0 line 1: …not set");
    }
    let nested = r#"{"sensor":"s","createdAt":{"seconds":1778051289},"values":{"v":1}}"#;
    check(&as_json, nested, "#0 line 1: \"createdAt\" must be a string or a number");
}
