//! Mappings, SenML, query strings, syslog and sensor rules.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use super::{CLOCK, NOW_MS, as_json, as_lines, check, run};
use crate::decode::json::mapping::{Mapping, Options, Sent, Zone};
use crate::decode::json::senml;
use crate::decode::syslog::{self, Syslog};
use crate::decode::{Decoded, Oversized, Rules, query_string};

pub fn as_senml(body: &[u8], out: &mut Decoded) -> Result<(), Oversized> {
    senml::decode(body, CLOCK, out)
}

pub fn as_query(body: &[u8], out: &mut Decoded) -> Result<(), Oversized> {
    query_string::decode(body, CLOCK, out)
}

pub fn by_mapping(name: &str, body: &[u8], out: &mut Decoded) -> Result<(), Oversized> {
    static BUILT_IN: LazyLock<BTreeMap<String, Mapping>> = LazyLock::new(|| {
        let defaults: toml::Table = include_str!("../../../config/weir.toml").parse().unwrap();
        defaults["mappings"].clone().try_into().unwrap()
    });
    BUILT_IN[name].decode(body, Options { clock: CLOCK, zone: &Zone::default(), sent: Sent::Now }, out)
}

#[track_caller]
pub fn mapped(settings: &str, sent: Sent, body: &str, expected: &str) {
    let mapping: Mapping = toml::from_str(&settings.replace("; ", "\n")).unwrap();
    let options = Options { clock: CLOCK, zone: &Zone::default(), sent };
    check(&|body, out| mapping.decode(body, options, out), body, expected);
}

#[test]
fn a_mapping_finds_each_part_by_its_path() {
    let case = |body, expected| {
        let settings = "sensor = ['d.id', 'p.0']; location = 'at'; time = 't'; values = ['m', 'r.rssi']";
        mapped(settings, Sent::Unknown, body, expected);
    };
    case(
        r#"{"m":{"v":"1.5"},"p":[2,3],"d":{"id":"a"},"at":"Mill","t":1700000007,"x":1}"#,
        "a/2@mill 1700000007000 v=1.5",
    );
    case(
        r#"{"d":{"id":7},"m":{"g":{"x":1,"y":[true,"b"]},"n":null},"r":{"rssi":-9}}"#,
        "7 g.x=1 g.y.0=1 g.y.1='b' rssi=-9",
    );
    case(r#"[{"d":{"id":"a"},"m":1},{"m":2}]"#, "a m=1 | #1 line 1: the message has no sensor at d.id, p.0");
    case(r#"{"d":{"id":"a"},"m":{}}"#, "#0 line 1: the message has no value at m, r.rssi");
    case(r#"{"d":{"id":"a"},"m":1,"t":0}"#, "#0 line 1: …clock is probably not set");
}

#[test]
fn values_may_be_the_whole_message_or_a_list_of_pairs() {
    let whole = "sensor = 'id'; values = ''; ignore = ['raw']";
    mapped(whole, Sent::Unknown, r#"{"id":"a","v":1,"raw":{"x":2},"w":{"z":3}}"#, "a v=1 w.z=3");
    let pairs = "sensor = 'id'; values = 'l'; pairs = { name = 'k', value = 'x' }";
    mapped(
        pairs,
        Sent::Unknown,
        r#"{"l":[{"x":"1","k":"v"},{"k":"w","u":"C","x":2},{"k":"z"}],"id":1}"#,
        "1 v=1 w=2",
    );
    mapped(pairs, Sent::Unknown, r#"{"id":1,"l":[{"x":1}]}"#, "#0 line 1: a field has no name");
}

#[test]
fn other_events_are_ignored_but_foreign_messages_and_undecoded_payloads_are_refused() {
    let ttn = |body: &[u8], out: &mut Decoded| by_mapping("ttn", body, out);
    let from_device = |rest| format!(r#"{{"end_device_ids":{{"device_id":"d"}},{rest}}}"#);
    for event in [r#""join_accept":{}"#, r#""uplink_message":{"f_cnt":1,"frm_payload":""}"#] {
        let decoded = run(&ttn, from_device(event));
        assert_eq!((decoded.ignored, decoded.refused(), decoded.batch.readings()), (1, 0, 0));
    }
    check(
        &ttn,
        from_device(r#""uplink_message":{"frm_payload":"AQ=="}"#),
        "#0 line 1: …no value at uplink_message",
    );
    check(&ttn, r#"{"sensor":"s","v":1}"#, "#0 line 1: …no sensor at end_device_ids.device_id");
}

#[test]
fn a_time_without_a_zone_is_never_guessed() {
    let case = |zone, sent, time, expected| {
        let settings = format!("sensor = 'id'; time = 't'; values = 'v'; time_zone = '{zone}'");
        mapped(&settings, sent, &format!(r#"{{"id":"a","t":"{time}","v":1}}"#), expected);
    };
    case("Europe/Berlin", Sent::At(5), "2027-01-02 14:05:00", "a 1798895100000 v=1");
    case("Europe/Berlin", Sent::Now, "2027-01-02T08:05:00-0500", "a 1798895100000 v=1");
    case("Europe/Berlin", Sent::Unknown, "2026-10-25 02:30:00", "#0 line 1: …when the clocks change");
    case("", Sent::At(NOW_MS), "2027-01-02 14:05:00", "a 1798895100000 v=1");
    case("", Sent::Now, "2027-01-02 14:05:00", "a v=1");
    case("", Sent::Unknown, "2027-01-02 14:05:00", "#0 line 1: …has no zone; add ?tz=ZONE");
}

#[test]
fn a_syslog_header_is_split_from_its_message() {
    let header = Syslog { time_ms: Some(NOW_MS), program: "rtl_433", message: b"{\"a\": 1}" };
    assert_eq!(syslog::parse(b"<165>1 2027-01-02T13:05:00Z pi rtl_433 - - - {\"a\": 1}"), Some(header));
    assert_eq!(syslog::parse(b"<1>1 - - - - - - m").map(|header| header.time_ms), Some(None));
    for other in ["<1>1 v=1", "<m v=\"1 2 3 4 5 6 - 8\"", "m v=1"] {
        assert_eq!(syslog::parse(other.as_bytes()), None);
    }
}

#[test]
fn senml_resolves_its_base_fields() {
    let case = |body, expected| check(&as_senml, body, expected);
    case(r#"[{"n":"urn:a","u":"Cel","v":23.1},{"n":"urn:b","v":1}]"#, "urn:a Cel=23.1 | urn:b value=1");
    case(
        r#"[{"bn":"d:","n":"a","vb":true},{"vs":"1","n":"b"},{"bn":"e/","n":"c","vd":"aGk"}]"#,
        "d a=1 | d b='1' | e c='aGk'",
    );
    case(r#"[{"bn":"d","bu":"%RH","v":20},{"u":"lon","v":24}]"#, "d %RH=20 | d lon=24");
    case(r#"[{"bn":"d","bt":1.700000007001e9},{"n":"v","t":-5,"v":1}]"#, "d 1700000002001 v=1");
    case(r#"[{"bn":"d","n":"v","t":-60,"v":1}]"#, "d 1798895040000 v=1");
    case(r#"[{"bn":"d","n":"e","v":1,"s":2,"bv":10,"bs":100}]"#, "d e=11 e:sum=102");
    case(r#"[{"bn":"d","bv":1,"v":1}] [{"n":"e","v":1}]"#, "d value=2 | e value=1");
    case(
        r#"[{"bn":"d","n":"v"},{"x_":1,"v":1},{"x":1,"v":2}]"#,
        "d value=2 | #0 line 1: …no value | #1 line 1: …\"x_\"",
    );
    case(r#"[{"bver":11,"n":"a","v":1}]"#, "#0 line 1: …versions after 10");
}

#[test]
fn senml_never_gives_a_record_the_wrong_base() {
    for broken in [r#"{"v":1.,"bn":"b"}"#, r#"{"bt":"soon","bn":"b"}"#] {
        let expected = "a value=1 | #1 line 1: … | #2 line 1: …an earlier, invalid record";
        check(&as_senml, format!(r#"[{{"bn":"a","v":1}},{broken},{{"v":2}}]"#), expected);
    }
}

#[test]
fn a_query_string_is_one_reading() {
    let case = |text, expected| check(&as_query, text, expected);
    case("hum=89&temp=9.88&id=shellyht-1", "shellyht-1 hum=89 temp=9.88");
    case("location=Old+Mill&token=k?id=a&on=true&code=007&none=", "a@old mill on=1 code='007'");
    case("id=1&sensor=s&ts=1700000007&p=1013", "s 1700000007000 id=1 p=1013");
    case("id=%B0&v=1", "#0 line 1: …not valid UTF-8");
    case("id=a", "#0 line 1: …no value");
    assert_eq!(run(&as_query, "u=me&p=secret&token=secret&v=1").refusals[0].excerpt, "v=1");
}

#[test]
fn rules_give_a_location_and_replace_a_dead_clock() {
    let rules = r#"[
        { match = "p-*", location = "New", from = 2024-01-01 },
        { match = "p-[0-5]", location = "old" },
        { match = "p-*", location = "other" },
        { match = "dead", replace_bad_time = true },
        { match = "p-1", replace_bad_time = true },
    ]"#;
    let rules: Arc<Rules> = Arc::new(rules.parse::<toml::Value>().unwrap().try_into().unwrap());
    let lines = |body: &[u8], out: &mut Decoded| {
        out.follow(&rules, NOW_MS);
        as_lines(body, out)
    };
    let case = |body, expected| check(&lines, body, expected);
    case(
        "p-1 v=1 1704067199\np-1 v=1 1704067200",
        "p-1@old 1704067199000 p-1:v=1 | p-1@new 1704067200000 p-1:v=1",
    );
    case("p-7 value=1 1700000000\nq value=1", "p-7@other 1700000000000 p-7=1 | q q=1");
    case(
        "dead value=1 12\ndead value=2 2085978496\np-1 value=3 0",
        "dead dead=1 | dead dead=2 | p-1@new p-1=3",
    );
    case(
        "p-2 v=1 12\ndead v=1 soon\ndead v=x 12",
        "#0 line 1: …not set | #1 line 2: …bad timestamp | #2 line 3: …invalid value",
    );
    let counted = run(&lines, "p-1 v=1 0\np-1 v=nan 0\np-1 v=1").by_rules;
    assert_eq!((counted.times, counted.locations), (1, 2));

    let json = |body: &[u8], out: &mut Decoded| {
        out.follow(&rules, NOW_MS);
        as_json(body, out)
    };
    check(&json, r#"{"time":"2000-01-01T00:00:07Z","sensor":"p-1","location":"own","v":1}"#, "p-1@own v=1");
}

#[test]
fn a_senml_name_with_several_units_gets_a_field_for_each() {
    let pack = r#"[{"bn":"d:","n":"air","u":"Cel","v":1},{"n":"bat","u":"V","v":2},{"n":"air","u":"%RH","v":3,"s":4}]"#;
    check(&as_senml, pack, "d air:Cel=1 | d bat=2 | d air:%RH=3 air:%RH:sum=4");
    let pack =
        r#"[{"bn":"d:","bu":"W","n":"p","v":1},{"n":"p","u":"W","v":2},{"bn":"e:","n":"p","u":"VA","v":3}]"#;
    check(&as_senml, pack, "d p=1 | d p=2 | e p=3");
    check(&as_senml, r#"[{"bn":"d","n":"p","v":1},{"n":"p","u":"W","v":2}]"#, "d p=1 | d p:W=2");
}
