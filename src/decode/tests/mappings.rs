//! What mappings infer: the time, a sensor's id under another key, and the names of list items.

use super::devices::{by_mapping, mapped};
use super::{check, run};
use crate::decode::Decoded;
use crate::decode::json::mapping::Sent;

#[test]
fn a_mapping_without_a_time_path_finds_the_time_by_its_key() {
    let check_message = |settings: &str, members: &str, expected| {
        let settings = format!("sensor = 'id'; values = 'body.data'; {settings}");
        mapped(&settings, Sent::Unknown, &format!(r#"{{"id":"s",{members}}}"#), expected);
    };
    for members in [
        r#""body":{"data":{"v":1}},"createdAt":1700000007"#,
        r#""body":{"data":{"v":1,"Time":1700000007}}"#,
        r#""body":{"ts":1700000007,"data":{"v":1}}"#,
        r#""meta":{"timestamp":1700000007},"body":{"data":{"v":1}}"#,
    ] {
        check_message("", members, "s 1700000007000 v=1");
    }
    check_message("", r#""firmware":{"date":1700000007},"body":{"data":{"time":12}}"#, "s time=12");
    check_message("time = ''", r#""time":1700000007,"body":{"data":{"v":1}}"#, "s v=1");
    check_message(
        "time = 'x'",
        r#""x":1700000007,"body":{"data":{"date":1600000000}}"#,
        "s 1700000007000 date=1600000000",
    );
    let zoneless = r#""datetime":"2027-01-02 14:05:00","body":{"data":{"v":1}}"#;
    check_message("time_zone = 'Europe/Berlin'", zoneless, "s 1798895100000 v=1");
}

#[test]
fn rtl_433_models_without_an_id_are_identified_by_their_other_keys() {
    let check_message = |members: &str, expected| {
        check(&|body, out| by_mapping("rtl_433", body, out), format!("{{{members}}}"), expected);
    };
    check_message(r#""model":"emonTx-Energy","node":8,"ct1":120"#, "emonTx-Energy/8 ct1=120");
    check_message(
        r#""model":"IDM","ERTSerialNumber":4401,"LastConsumptionCount":7"#,
        "IDM/4401 LastConsumptionCount=7",
    );
    check_message(r#""address":2,"command":"on","housecode":11,"model":"FS20""#, "FS20/11/2 command='on'");
    check_message(r#""model":"Generic-Motion","code":"a1b2c""#, "Generic-Motion/a1b2c code='a1b2c'");
    check_message(r#""model":"Smoke-GS558","code":"5f","id":3,"learn":0"#, "Smoke-GS558/3 learn=0 code='5f'");
    check_message(r#""model":"Opus-XT300","channel":2,"moisture":30"#, "Opus-XT300/2 moisture=30");
}

#[test]
fn list_items_are_named_by_their_labels() {
    let check_list = |list: &str, expected| {
        mapped("sensor = 'id'; values = ''", Sent::Unknown, &format!(r#"{{"l":{list},"id":"s"}}"#), expected);
    };
    check_list(r#"[{"type":"co2","v":400},{"v":3,"type":"volts"}]"#, "s l.co2.v=400 l.volts.v=3");
    check_list(
        r#"[{"channel":2,"sensorType":"t","v":1},{"sensorType":"t","channel":1,"v":2}]"#,
        "s l.t.2.v=1 l.t.1.v=2",
    );
    check_list(r#"[[{"measurementId":4097,"measurementValue":9}]]"#, "s l.0.4097.measurementValue=9");
    check_list(
        r#"[{"name":"a","unit":"V","v":1},{"unit":"A","v":2}]"#,
        "s l.a.unit='V' l.a.v=1 l.A.unit='A' l.A.v=2",
    );
    check_list(r#"[{"type":"t","v":1},{"type":"t","v":2}]"#, "s l.t.v=1 l.t#2.v=2");
    check_list(r#"[{"type":"gps","v":{"type":"3d","lat":5}}]"#, "s l.gps.v.type='3d' l.gps.v.lat=5");
    check_list(
        r#"[{"valid":1,"humid":2},{"type":"open"},3]"#,
        "s l.0.valid=1 l.0.humid=2 l.1.type='open' l.2=3",
    );
    check_list(
        r#"[{"type":"t","measurement":21,"n":"3","a.n":"x"}]"#,
        "s l.t.measurement=21 l.t.n=3 l.t.a.n='x'",
    );
    let list = r#"{"id":"s","l":[{"type":"a","v":1},{"type":"b","v":2}]}"#;
    mapped(
        "sensor = 'id'; values = 'l'; ignore = 'l.0'",
        Sent::Unknown,
        &list.repeat(2),
        "s b.v=2 | s b.v=2",
    );
    mapped("sensor = 'id'; values = 'l.1.v'", Sent::Unknown, list, "s v=2");
    let pairs = "sensor = 'id'; values = 'l'; pairs = { name = 'type', value = 'v' }";
    mapped(pairs, Sent::Unknown, &list.replace("\"b\"", "\"a\""), "s a=1 a#2=2");
}

#[test]
fn an_empty_uplink_is_ignored_and_listed_but_another_event_is_only_ignored() {
    let decode = |body: &[u8], out: &mut Decoded| by_mapping("chirpstack", body, out);
    for (members, listed_count) in
        [(r#""data":"","object":{}"#, 1), (r#""object":null"#, 1), (r#""margin":7"#, 0)]
    {
        let decoded = run(&decode, format!(r#"{{"deviceInfo":{{"devEui":"0b"}},{members}}}"#));
        assert_eq!((decoded.ignored, decoded.refused(), decoded.empty_messages.len()), (1, 0, listed_count));
    }
    check(
        &decode,
        r#"{"deviceInfo":{"devEui":"0b"},"data":"AQ==","object":{}}"#,
        "#0 line 1: …no value at object",
    );
}
