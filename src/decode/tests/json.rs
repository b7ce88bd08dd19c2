use super::{CLOCK, as_json, check, run};
use crate::decode::{Decoded, MAX_LISTED_REFUSALS, is_json, json, to_utf8};
use crate::reading::time::{Clock, Precision};

#[track_caller]
fn case(body: impl AsRef<[u8]>, expected: &str) {
    check(&as_json, body, expected);
}

/// A reading of sensor `s` with these further members.
#[track_caller]
fn with(members: &str, expected: &str) {
    case(format!(r#"{{"sensor":"s",{members}}}"#), expected);
}

#[test]
fn only_a_sensor_and_one_value_are_required() {
    with(r#""location":"l","time":"2027-01-02T13:05:00Z","values":{"v":3.2}"#, "s@l 1798895100000 v=3.2");
    with(r#""a":1,"b":2"#, "s a=1 b=2");
    with(r#""a":[],"values":{"time":2},"b":{}"#, "s time=2");
    with(r#""location":null,"time":null,"v":1"#, "s v=1");
    with(r#""values":{}"#, "#0 line 1: …no value");
    with(r#""values":[1]"#, "#0 line 1: …must be an object");
    with(r#""":1"#, "#0 line 1: a field has no name");
    case(r#"{"v":1}"#, "#0 line 1: no sensor is named");
    case(r#"{"sensor":"","v":1}"#, "#0 line 1: no sensor is named");
    case(r#"{"sensor":true,"v":1}"#, "#0 line 1: …must be a string or a number");
}

#[test]
fn a_sensor_keeps_its_spelling_and_a_location_does_not() {
    case(r#"{"sensor":" Pawnee\u002d07","v":1}"#, " Pawnee-07 v=1");
    case(r#"{"sensor":12345678901234567890,"v":1}"#, "12345678901234567890 v=1");
    case(r#"{"sensor":"a\u0000","v":1}"#, "#0 line 1: the sensor name contains a NUL character");
    with(r#""location":"  Eagleton DAM\t","v":1"#, "s@eagleton dam v=1");
    with(r#""location":"ZÜRICH","v":1"#, "s@zürich v=1");
    with(r#""location":"ΒΟΛΟΣ","v":1"#, "s@βολος v=1");
    with(r#""location":" ","v":1"#, "s v=1");
    case(r#"{"sensor":"s","location":"l","v":1}{"sensor":"s","v":2}"#, "s@l v=1 | s v=2");
}

#[test]
fn a_value_is_a_number_a_boolean_or_text() {
    with(r#""a":20,"b":20.1,"c":-2e3,"d":true,"e":false"#, "s a=20 b=20.1 c=-2000 d=1 e=0");
    with(r#""a":"open","b":"","c":"°\n""#, "s a='open' b='' c='°\n'");
    with(r#""a":"23.4","b":"-0.5","c":"0""#, "s a=23.4 b=-0.5 c=0");
    with(r#""a":"007","b":"1e3","c":"1,5","d":"1.","e":"+1""#, "s a='007' b='1e3' c='1,5' d='1.' e=1");
    with(r#""a":9007199254740992,"b":9007199254740993"#, "s a=9007199254740992 b='9007199254740993'");
    with(r#""a":-9007199254740993,"b":"9007199254740993""#, "s a='-9007199254740993' b='9007199254740993'");
    with(r#""a":170141183460469231731687303715884105727"#, "s a='170141183460469231731687303715884105727'");
    with(r#""a":1,"b":{"c":2}"#, "#0 line 1: the value of \"b\" must be a number, a boolean or text");
}

#[test]
fn null_nan_and_infinity_are_counted_and_left_out() {
    for none in ["null", "NaN", "nan", "-nan", "Infinity", "-Infinity", "inf", "-INF", "1e999", "\"NaN\""] {
        let members = format!(r#""a":{none},"b":1"#);
        with(&members, "s b=1");
        assert_eq!(run(&as_json, format!(r#"{{"sensor":"s",{members}}}"#)).batch.missing_values(), 1);
    }
    with(r#""a":null"#, "#0 line 1: …no value");
    with(r#""a":nanny"#, "#0 line 1: …invalid JSON");
}

#[test]
fn a_time_is_rfc_3339_or_a_unix_number_in_the_unit_that_fits() {
    for time in ["1700000007.123", "1700000007123", "1700000007123456", "\"1700000007123456789\""] {
        with(&format!(r#""time":{time},"v":1"#), "s 1700000007123 v=1");
    }
    with(r#""time":"2023-11-14T23:13:27.1239+01:00","v":1"#, "s 1700000007123 v=1");
    with(r#""time":"1955-11-05T06:15:00Z","v":1"#, "s -446751900000 v=1");
    with(r#""time":86400,"v":1"#, "#0 line 1: …clock is probably not set");
    with(r#""time":"1970-01-01T00:00:09Z","v":1"#, "#0 line 1: …clock is probably not set");
    with(r#""time":"2027-01-03T13:05:00Z","v":1"#, "s 1798981500000 v=1");
    with(r#""time":"2027-01-03T13:05:01Z","v":1"#, "#0 line 1: …more than a day in the future");
    with(r#""time":"2027-01-02 13:05:00","v":1"#, "#0 line 1: …has no zone");
    with(r#""time":"02/01/2027","v":1"#, "#0 line 1: …neither RFC 3339 nor a Unix number");

    let clock = Clock { precision: Some(Precision::Seconds), ..CLOCK };
    let in_seconds = |body: &[u8], out: &mut Decoded| json::decode(body, clock, out);
    check(&in_seconds, r#"{"sensor":"s","time":631152000,"v":1}"#, "s 631152000000 v=1");
    check(&in_seconds, r#"{"sensor":"s","time":1700000007123,"v":1}"#, "#0 line 1: …precision is wrong");
}

/// In `body`, `A` and `B` stand for good readings.
#[track_caller]
fn around(body: &str, expected: &str) {
    let body = body.replace('A', r#"{"sensor":"a","v":1}"#).replace('B', r#"{"sensor":"b","v":2}"#);
    case(body, format!("a v=1 | b v=2 | {expected}").as_str());
}

#[test]
fn readings_come_alone_in_arrays_or_in_lines() {
    for body in ["[A,B]", "A\nB\n", "A\r\n\r\nB", "AB", "[A]\n[ ]\n[B]", "A,\nB,", "[A,B,]", "[\nA\nB\n]"] {
        around(body, "");
    }
    around("\u{feff}A\0\n\u{feff}B\0\0", "");
    with(r#""values":{"v":1, },"#, "s v=1");
    case("", "");
    assert!(is_json("\u{feff}\r\n [".as_bytes()) && !is_json(b"m v=1") && !is_json(b""));
}

#[test]
fn a_bad_reading_has_its_position_and_spares_its_neighbours() {
    around("[A,\n{},\nB]", "#1 line 2: no sensor is named");
    around("[A,7,B]", "#1 line 1: a reading must be a JSON object");
    around("[A,{\"v\":1.,\"w\":\"],\\\"\"},B]", "#1 line 1: …invalid JSON");
    around("[A,},B]", "#1 line 1: …invalid JSON");
    around("A\n{\"sensor\":\"c\",\"v\":\nB", "#1 line 2: …invalid JSON");
    around("A\n{\"sensor\":\"c\nB", "#1 line 2: …invalid JSON");
    around("{\n \"sensor\": c,\n \"v\": 1\n}\nA\nB", "#0 line 1: …invalid JSON");
    around("[info] up\nA\nready\nB", "#0 line 1: …expected an object | #2 line 3: …expected an object");
    around("[A,B,{\"sensor\":", "#2 line 1: …nothing from here on was read");
    around("[A,B", "#2 line 1: …nothing from here on was read");
    case(
        b"[{\"sensor\":\"\xb0\",\"v\":1},{\"sensor\":\"b\",\"v\":2}]",
        "b v=2 | #0 line 1: …not valid UTF-8",
    );
}

#[test]
fn other_names_stand_in_for_sensor_and_time() {
    case(r#"{"v":1,"sensor_id":7,"timestamp":1700000007}"#, "7 1700000007000 v=1");
    case(r#"{"ts":1700000007,"values":{"v":1},"device_id":"d\u0031"}"#, "d1 1700000007000 v=1");
    case(r#"{"device_id":"d","sensor_id":"s","v":1}"#, "s v=1 device_id='d'");
    with(r#""ts":5,"time":1700000007,"sensor_id":9"#, "s 1700000007000 sensor_id=9 ts=5");
    with(r#""ts":5,"v":1"#, "#0 line 1: …clock is probably not set");
}

#[test]
fn exported_rows_go_back_in_unchanged() {
    with(
        r#""location":null,"time":"2027-01-02T13:05:00Z","field":"time","value":1e21"#,
        "s 1798895100000 time=1000000000000000000000",
    );
    with(r#""value":"23.4","field":"a\"b""#, "s a\"b='23.4'");
    with(r#""field":"v","value":"NaN""#, "s v='NaN'");
    with(r#""value":"23.4""#, "s value=23.4");
    with(r#""field":"north","value":1,"rain":2"#, "s rain=2 field='north' value=1");
    around("{\"rows\":[\nA,\n{}\n]}\n{ \"rows\" : [B] }", "#1 line 3: no sensor is named");
    around("{\"rows\":[A,B", "#2 line 1: …nothing from here on was read");
    case(r#"{"rows":3,"sensor":"s"}"#, "s rows=3");
}

#[test]
fn refusals_past_the_listed_ones_are_still_counted() {
    let decoded = run(&as_json, "{}\n".repeat(MAX_LISTED_REFUSALS + 5));
    assert_eq!((decoded.refusals.len(), decoded.refused()), (MAX_LISTED_REFUSALS, 10_005));
    assert_eq!(decoded.refusals[9].excerpt, "{}");
}

#[test]
fn utf_16_is_known_by_its_mark() {
    let units = || "\u{feff}{\"sensor\":\"é\",\"v\":1}".encode_utf16();
    case(to_utf8(&units().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), "é v=1");
    case(to_utf8(&units().flat_map(u16::to_be_bytes).collect::<Vec<_>>()), "é v=1");
}

#[test]
fn quoted_numbers_may_have_a_sign_an_exponent_and_padding() {
    for (text, expected) in [
        ("4.5e-03", 0.0045),
        ("4.5E3", 4500.0),
        ("2e+02", 200.0),
        ("-2e2", -200.0),
        ("+7.25", 7.25),
        ("  8.0", 8.0),
        (r"-8.5\r\n", -8.5),
        ("-.25", -0.25),
    ] {
        with(&format!(r#""v":"{text}""#), &format!("s v={expected}"));
    }
    for text in
        [" 007", "00e5", "12E4", "0x1f", "+15551234567", "1.2.3", "1.5e", "1.0e999", "+-1", "1 2", " "]
    {
        with(&format!(r#""v":"{text}""#), &format!("s v='{text}'"));
    }
    with(r#""field":"v","value":" +7.25""#, "s v=' +7.25'");
}
