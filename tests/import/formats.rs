//! JSON, line protocol, gzip, and weir's own exports.

use std::io::Write;

use anyhow::Result;
use flate2::write::GzEncoder;
use serde_json::json;

use crate::support::Site;

#[test]
fn json_and_line_protocol_are_read_and_untimed_readings_refused() -> Result<()> {
    let site = Site::start()?;
    let array = "[\n {\n  \"device_id\": 7,\n  \"ts\": \"2024-01-31 10:00\",\n  \"t\": \"23.4\", \"ok\": true, \"n\": NaN\n }\n]";
    site.check("7", array, "--tz +01:00", &["2024-01-31T09:00:00 ok=1", "2024-01-31T09:00:00 t=23.4"])?;
    let wrapped = r#"{"data": [{"time": 1700000000, "values": {"t": 1}}], "page": {"next": null}}"#;
    site.check("wrapped", wrapped, "--sensor wrapped", &["2023-11-14T22:13:20 t=1"])?;

    let lines = "# log\n{\"sensor\":\"j\",\"time\":1700000000,\"t\":1}\n{\"sensor\":\"j\",\"t\":2}\n{\"sensor\":\"j\",\"ti\n\
        {\"sensor\":\"j\",\"time\":1700000000,\"t\":3}\n";
    let phrases =
        ["line 3: the reading has no time", "line 4: invalid JSON", "1 stored, 1 repeated, 2 refused"];
    site.import(lines, "--on-conflict replace")?.says(false, &phrases);
    assert_eq!(site.values("j")?, ["2023-11-14T22:13:20 t=3"]);
    site.import("{\"rows\":[\n{\"sensor\":\"cut\",\"time\":1700000000,\"t\":1},\n", "")?
        .says(false, &["cut short"]);

    let points = "\n# DML\nm,sensor=p a=1,note=\"two\nlines\" 1700000000000000000\r\nm,sensor=p a=2\nm,sensor=p a= 1\n";
    let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(points.as_bytes())?;
    let gzip = gzip.finish()?;
    site.import(&gzip[..gzip.len() - 12], "")?.says(false, &["Nothing was written"]);
    site.import(gzip, "")?.says(false, &["line 5: the reading has no time", "line 6:", "1 stored"]);
    assert_eq!(
        site.values("p")?,
        ["2023-11-14T22:13:20 m:a=1", "2023-11-14T22:13:20 m:note=\"two\\nlines\""]
    );
    Ok(())
}

#[test]
fn json_is_read_as_it_is_when_posted() -> Result<()> {
    let site = Site::start()?;
    let members = [
        r#""a":1,"b":nan,"c":-inf,"d":Infinity,"e":NaN,"f":null,"g":1e999"#,
        r#""a":1,"b":"NaN","c":"-inf","d":"","e":"n/a","f":"null","g":" +3.5","h":"007""#,
        r#""a":true,"b":9007199254740993,"#,
        r#""values":{"a":1,},"firmware":"2.1","radio":{"rssi":[-80]},"field":"f","value":2"#,
        r#""field":"f","value":"23.4""#,
        r#""a":[1]"#,
        r#""values":{"a":{"b":1}}"#,
        r#""values":7"#,
        r#""a":01"#,
    ];
    for (index, members) in members.iter().enumerate() {
        for (wrapper, (before, after)) in
            [("", ""), ("[", ",]"), ("{\"readings\": [", "]}")].iter().enumerate()
        {
            let [posted, imported] = ["posted", "imported"].map(|way| format!("{way}-{index}-{wrapper}"));
            let format_body =
                |sensor| format!("{before}{{\"sensor\":\"{sensor}\",\"time\":1700000000,{members}}}{after}");
            let is_accepted = site.post("/v1/readings", format_body(&posted))?.status == 200;
            site.import(format_body(&imported), "")?.says(is_accepted, &[]);
            assert_eq!(site.values(&imported)?, site.values(&posted)?, "{}", format_body(&imported));
        }
    }
    Ok(())
}

#[test]
fn a_mapping_reads_only_messages_that_have_a_time() -> Result<()> {
    let site = Site::start()?;
    let ids = json!({ "device_id": "lora" });
    let uplink = json!({ "decoded_payload": { "level": 2.5 } });
    let timed =
        json!({ "end_device_ids": ids, "received_at": "2024-01-31T09:00:00Z", "uplink_message": uplink });
    let untimed = json!({ "end_device_ids": ids, "uplink_message": uplink });
    let nameless = json!({ "received_at": "2024-01-31T09:00:00Z", "uplink_message": uplink });
    let file = format!("{untimed}\n{timed}\n{nameless:#}\n");
    site.import(&file, "")?.says(false, &["--mapping"]);
    site.import(&file, "--mapping nope")?.says(false, &["nope"]);
    // A time under another key than the mapping's, a message without values, and one that is no uplink.
    let misplaced = json!({ "end_device_ids": ids, "uplink_message": { "received_at": "2024-01-31T09:00:00Z", "decoded_payload": { "level": 1 } } });
    let empty = json!({ "end_device_ids": ids, "received_at": "2024-01-31T10:00:00Z", "uplink_message": { "decoded_payload": {} } });
    let file =
        format!("{file}{misplaced}\n{empty}\n{}\n", json!({ "end_device_ids": ids, "join_accept": {} }));
    let phrases = [
        "line 1: the reading has no time",
        "line 3:",
        "2 messages that hold no reading",
        "1 stored, 0 repeated, 3 refused",
        "1 new",
    ];
    site.import(&file, "--mapping ttn --dry-run")?.says(false, &phrases);
    site.import(&file, "--mapping ttn")?.says(false, &phrases);
    let pack = r#"[{"bn":"ml:","n":"a","t":1700000000,"v":1},{"n":"b","t":-5,"v":2},{"n":"c","v":3}]"#;
    site.import(pack, "--mapping senml")?.says(false, &["has no time", "1 stored, 0 repeated, 2 refused"]);
    assert_eq!(site.values("lora")?, ["2024-01-31T09:00:00 level=2.5"]);
    Ok(())
}

#[test]
fn exports_come_back_unchanged_and_a_second_import_changes_nothing() -> Result<()> {
    let site = Site::start()?;
    #[rustfmt::skip]
    let texts = [
        "23.4", "007", "", " padded ", "NaN", "true", "n/a", "-", "?", "=1+1", "'quoted'", "a,\"b\"\r\nc", "12,5",
        "9007199254740993", "Total", "µ€😀", "2024-01-01", "WAHR", "#NV", "(2)", "45%", "unknown", "'",
    ];
    let numbers = [0.1, -0.0, 1.234, 1e300, 5e-324, -7999.0, 1e21, 9007199254740992.0];
    let values = texts.map(|it| json!(it)).into_iter().chain(numbers.map(|it| json!(it)));
    for (index, value) in values.enumerate() {
        let sensor = ["# 1", "-2", " a, \"b\" ", "007", "Total", "#\n{\"x", "a b=1 1700000000"][index % 7];
        let location = [None, Some("@sea"), Some("x;y")][index % 3];
        let field = ["=f", "value", "type", "timestamp", "values.b c", "_id"][index % 6];
        let time = jiff::Timestamp::from_millisecond(631_152_000_123 + 3_600_000 * index as i64)?.to_string();
        site.send(
            json!({ "sensor": sensor, "location": location, "time": time, "field": field, "value": value }),
        )?;
    }
    let all = "/v1/readings?from=1980-01-01T00:00:00Z";
    let original = site.rows(all)?;
    assert_eq!(original.len(), texts.len() + numbers.len());

    for (index, (format, layout)) in
        itertools::iproduct!(["csv", "json", "ndjson", "parquet"], ["long", "wide"]).enumerate()
    {
        let zone = ["UTC", "Asia/Kolkata"][index / 2 % 2];
        let export = site.get(&format!("{all}&format={format}&layout={layout}&tz={zone}"))?.success()?;
        let uri =
            format!("{}/copy{index}", site.mongod.uri().trim_end_matches("/weir").trim_end_matches('/'));
        let copy = weir_load_tests::Weir::builder(crate::PROGRAM).mongodb_uri(uri).start()?;
        let url = format!("http://{}", copy.http().address());
        let documents = site.mongod.client()?.database(&format!("copy{index}")).collection("buckets");
        let mut stored = Vec::<Vec<mongodb::bson::Document>>::new();
        for _ in 0..2 {
            crate::import(&url, &[("export", &export.body[..])], "")?.says(true, &["0 repeated"]);
            copy.http().post("/v1/flush", "")?.success()?;
            stored.push(documents.find(mongodb::bson::doc! {}).run()?.collect::<Result<_, _>>()?);
        }
        let rows = copy.http().get(all)?.success()?.json()?["rows"].take();
        assert_eq!(rows.to_string(), json!(original).to_string(), "{format}, {layout}:\n{}", export.text());
        assert!(!stored[0].is_empty() && stored[0] == stored[1], "{format}, {layout}");
    }
    Ok(())
}

#[test]
fn exported_text_stays_text_when_the_file_is_read_as_any_other() -> Result<()> {
    let site = Site::start()?;
    let texts = ["12,5", "1 234", "(2)", "WAHR", "#NV", "-", "?", "\\N", "45%", "None", "'a'", "１２"];
    for (index, text) in texts.iter().enumerate() {
        site.send(
            json!({ "sensor": "s", "time": 1_700_000_000, "field": format!("f{index}"), "value": text }),
        )?;
    }
    let original = site.values("s")?;
    for layout in ["long", "wide"] {
        let export =
            site.get(&format!("/v1/readings?sensor=s&from=1700000000&format=csv&layout={layout}"))?;
        let edited = format!("A title\n{}", export.success()?.text());
        site.import(edited, &format!("--sensor {layout}"))?.says(true, &[]);
        assert_eq!(site.values(layout)?, original);
    }

    site.send(json!({ "sensor": "t", "time": 1_700_000_000, "values": { "field": 1, "value": 2 } }))?;
    let wide = site.get("/v1/readings?sensor=t&from=1700000000&format=csv&layout=wide")?.success()?;
    site.import(&*wide.text(), "--sensor u")?.says(true, &[]);
    assert_eq!(site.values("u")?, site.values("t")?);
    Ok(())
}
