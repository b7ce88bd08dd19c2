use super::{CLOCK, as_lines, check, run};
use crate::decode::line_protocol::{Options, decode};
use crate::decode::{Decoded, SensorTags};
use crate::reading::time::Clock;

#[track_caller]
fn case(body: impl AsRef<[u8]>, expected: &str) {
    check(&as_lines, body, expected);
}

#[track_caller]
fn with(precision: Option<&str>, database: Option<&str>, sensor_tags: &str, body: &str, expected: &str) {
    let clock = Clock { precision: precision.map(|name| name.parse().unwrap()), ..CLOCK };
    let sensor_tags: &SensorTags = &serde_json::from_str(sensor_tags).unwrap();
    let options = Options { clock, database, sensor_tags };
    check(&|body: &[u8], out: &mut Decoded| decode(body, options, out), body, expected);
}

#[test]
fn the_sensor_is_the_sorted_tags() {
    case("m,sensor=1,location=a v=1", "location=a,sensor=1@a m:v=1");
    case("m,sensor=S1 v=1", "S1 m:v=1");
    case("m,host=h v=1", "host=h m:v=1");
    case("m v=1", "m m:v=1");
    case(r"m,location=\ Old\ Mill v=1", "location= Old Mill@old mill m:v=1");
    case("m,a=1,b=2,a=3 v=1", "#0 line 1: duplicate tag \"a\"");
}

#[test]
fn a_database_other_than_weir_is_a_tag() {
    with(None, Some("weir"), "[]", "m,sensor=s v=1", "s m:v=1");
    with(None, Some("farm"), "[]", "m,sensor=s,a=1 v=1", "a=1,db=farm,sensor=s m:v=1");
    with(None, Some("a,b"), "[]", "m v=1", r"db=a\,b m:v=1");
    with(None, Some("farm"), "[]", "m,db=x v=1", "db=farm,db=x m:v=1");
}

#[test]
fn sensor_tags_pick_the_identity() {
    with(None, Some("farm"), r#"["id"]"#, "m,id=7,fw=2,location=L v=1", "7@l m:v=1");
    with(None, None, r#"["id","bus"]"#, "m,id=7,fw=2,bus=1 v=1\nm,id=7 v=2", "bus=1,id=7 m:v=1 | id=7 m:v=2");
    with(None, None, r#"["id"]"#, "m,host=h v=1", "host=h m:v=1");
    with(None, None, r#"{"m":["a"],"*":["b"]}"#, "m,a=1,b=2 v=1\nn,a=1,b=2 v=1", "1 m:v=1 | 2 n:v=1");
}

#[test]
fn a_chirpstack_device_is_its_eui_unless_sensor_tags_pick_another() {
    let uplink = "device_uplink,dev_eui=01,device_name=n,dr=5,frequency=868100000 value=1i";
    with(None, Some("lora"), "[]", uplink, "01 device_uplink=1");
    with(None, None, r#"["host"]"#, uplink, "01 device_uplink=1");
    with(None, None, r#"["device_name"]"#, uplink, "n device_uplink=1");
    case(
        "device_uplink,dr=5 value=1\ndevice_x,dev_eui=01,dr=5 value=1",
        "dr=5 device_uplink=1 | dev_eui=01,dr=5 device_x=1",
    );
}

#[test]
fn a_field_is_named_after_its_measurement() {
    case("air,sensor=s value=1,rh=2", "s air=1 air:rh=2");
    case("°C,sensor=s value=1\n%,sensor=s value=2", "s °C=1 | s %=2");
}

#[test]
fn separators_inside_a_part_are_escaped() {
    case(r"a:b,sensor=s c:d=1,value=2", r"s a\:b:c\:d=1 a\:b=2");
    case(r"m,sensor=a\=1\,b\=2 v=1", r"a\=1\,b\=2 m:v=1");
    case(r"m,k\=\ =a=b\c v\,\ w=1", r"k\= =a\=b\\c m:v, w=1");
    case(r"a\,b\=c value=1", r"a\,b\\\=c a,b\\=c=1");
}

#[test]
fn series_merge_only_where_the_naming_rules_say_so() {
    case("m v=1\nm,sensor=m v=2", "m m:v=1 | m m:v=2");
    case("m,db=farm v=1", "db=farm m:v=1");
    with(None, Some("farm"), "[]", "m v=1", "db=farm m:v=1");
}

#[test]
fn a_value_is_a_number_a_boolean_or_text() {
    case("m a=20,b=20.1,c=-3i,d=4u,e=1e3,f=.5", "m m:a=20 m:b=20.1 m:c=-3 m:d=4 m:e=1000 m:f=0.5");
    case("m a=t,b=TRUE,c=F,d=false", "m m:a=1 m:b=1 m:c=0 m:d=0");
    case(r#"m a="23.4",b="x, \"y\" \\ z=",c="""#, r#"m m:a='23.4' m:b='x, "y" \ z=' m:c=''"#);
    case("m a=9007199254740992i,b=9007199254740993i", "m m:a=9007199254740992 m:b='9007199254740993'");
    case("m a=18446744073709551615u", "m m:a='18446744073709551615'");
    for bad in ["on", "1.5i", "-1u", "i", "-i", "0x1f", "1_000", "'a'", ""] {
        case(format!("m v={bad}"), "#0 line 1: invalid value …for field \"v\"");
    }
}

#[test]
fn nan_and_infinity_are_counted_and_left_out() {
    let line = "m a=NaN,b=nan,c=-inf,d=+Inf,e=1e999,value=1";
    case(line, "m m=1");
    assert_eq!(run(&as_lines, line).batch.missing_values(), 5);
    case("m v=nan", "#0 line 1: …no value");
}

#[test]
fn a_time_is_in_the_declared_unit_or_the_one_that_fits() {
    case("m value=1 1700000007", "m 1700000007000 m=1");
    for time in ["1700000007123", "1700000007123456", "1700000007123456789"] {
        case(format!("m value=1 {time}"), "m 1700000007123 m=1");
    }
    with(Some("h"), None, "[]", "m value=1 472222", "m 1699999200000 m=1");
    with(Some("ns"), None, "[]", "m value=1 -446751900000000001", "m -446751900001 m=1");
    with(Some("ns"), None, "[]", "m value=1 1700000007", "#0 line 1: …the declared precision is wrong");
    case("m v=1 0", "#0 line 1: …clock is probably not set");
    case("m v=1 2085978496", "#0 line 1: …more than a day in the future");
    for bad in ["2027-01-02T13:05:00Z", "1700000007.5", "1700000007 x", "99999999999999999999"] {
        case(format!("m v=1 {bad}"), "#0 line 1: …bad timestamp");
    }
}

#[test]
fn comments_blanks_and_marks_between_lines_are_passed_over() {
    case("# DML\r\n\r\n  a value=1  1700000007 \r\n\tb  value=2\r\n", "a 1700000007000 a=1 | b b=2");
    case("\u{feff}a value=1\n\0\u{feff}b value=2\0", "a a=1 | b b=2");
    case("# c\ra value=1\rb value=2\r 1700000007\rc value=3\r", "a a=1 | b 1700000007000 b=2 | c c=3");
    case("\n", "");
}

#[test]
fn a_bad_line_has_its_position_and_spares_its_neighbours() {
    for (line, cause) in [
        (&b"m"[..], "missing fields"),
        (b",a=1 v=1", "missing measurement"),
        (b"m,a v=1", "a tag needs"),
        (b"m,a= v=1", "a tag needs"),
        (b"m,a=old mill v=1", "a space in a name"),
        (b"m v=1,", "a field needs"),
        (b"m v=23,4", "a field needs"),
        (b"m v=\"open", "unbalanced quotes"),
        (b"m v=\"\xb0\"", "not valid UTF-8"),
        (b"\xb0C v=1", "not valid UTF-8"),
        (b"m,a=\0 v=1", "NUL"),
        (b"m,a=b\\", "missing fields"),
    ] {
        let body = [b"# c\na value=1\n", line, b"\nb value=\"x\""].concat();
        case(body, &format!("a a=1 | b b='x' | #1 line 3: …{cause}"));
    }
}

#[test]
fn a_line_inside_a_string_is_never_a_reading() {
    case("m value=\"a\nx v=1\n\"\nbad", "m m='a\nx v=1\n' | #1 line 4: missing fields");
    case("m,t v=\"a\nx v=1\n\"", "#0 line 1: …a tag needs");
}

/// The expected parts are those that influxd 1.6.7 stores. In weir's names, each backslash is doubled.
#[test]
fn a_backslash_escapes_only_separators() {
    case(r"m,t=a\b value=1", r"t=a\\b m=1");
    case(r"m,t=a\\b value=1", r"t=a\\\\b m=1");
    case(r"m,t=a\\\b value=1", r"t=a\\\\\\b m=1");
    case(r"m,t=a\\,b value=1", r"t=a\\\,b m=1");
    case(r"m,t=a\\ b value=1", r"t=a\\ b m=1");
    case(r"m,t=a\\=b value=1", r"t=a\\\=b m=1");
    case(r"m,k\\k=a value=1", r"k\\\\k=a m=1");
    case(r"m,k\\=a=b value=1", r"k\\\=a=b m=1");
    case(r"m\\n,sensor=s f\\g=1,f\g=2", r"s m\\\\n:f\\\\g=1 m\\\\n:f\\g=2");
    for line in
        [r"m,t=D:\,u=x v=1", r"m,t=D:\\,u=x v=1", r"m,t=a\\ v=1", r"m,k\\=a v=1", r"m\\ v=1", r"m f\\=1"]
    {
        case(line, "#0 line 1: …");
    }
    case("m,t=a v=1\nm,t=D:\\,u=x v=2\nm,t=b v=3", "t=a m:v=1 | t=b m:v=3 | #1 line 2: …end in a backslash");
}

#[test]
fn nanoseconds_before_2001_need_no_precision_where_no_other_unit_fits() {
    for time_ms in [978_307_199_999i64, 631_152_000_000, 40_000_000_000, -631_152_000_000] {
        case(format!("m value=1 {}", time_ms * 1_000_000), &format!("m {time_ms} m=1"));
    }
    // Uptimes in nanoseconds, earlier times in other units, and the zero time of Go.
    for time in ["5000000000000000", "30000000000000000", "631152000", "631152000000000", "-631152000000000"]
    {
        case(format!("m value=1 {time}"), "#0 line 1: …the device's clock is probably");
    }
    case("m value=1 -6795364578871345152", "#0 line 1: …before 1800");
}
