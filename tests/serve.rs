//! The main job, end to end: starting, writing, merging, storing and stopping.

mod support;

use std::io::Write;
use std::net::TcpStream;

use anyhow::Result;
use serde_json::json;
use support::{PROGRAM, Site};
use weir_load_tests::mongodb::bson::{Bson, DateTime, Document, doc};
use weir_load_tests::mongodb::sync::Client;
use weir_load_tests::{Weir, eventually};

#[test]
fn a_reading_becomes_the_documented_document_in_one_collection_with_one_more_index() -> Result<()> {
    let site = Site::start()?;
    eventually("the index exists", || {
        Ok(site.buckets().list_index_names().run().is_ok_and(|names| names.len() == 2))
    })?;
    let response = site.post(
        "/v1/readings",
        json!([
            { "sensor": "a@1", "time": "2026-01-02T13:01:00Z", "pm2.5": 4, "door": "open", "location": " Pawnee " },
            { "time": "2026-01-02T13:02:00Z", "pm2.5": 9 },
            { "sensor": "a@1", "time": "2026-01-02T13:00:00Z", "values": { "pm2.5": 2.5, "rain": null } },
        ])
        .to_string(),
    )?;
    let answer = response.json()?;
    assert_eq!(
        (response.status, &answer["accepted"], &answer["rejected"][0]["index"]),
        (207, &json!(2), &json!(1))
    );

    eventually("a first try shows up unasked", || Ok(!site.documents()?.is_empty()))?;
    let mut stored = site.documents()?.remove(0);
    for name in ["updated_at", "heard_at"] {
        assert!(stored.remove(name).is_some_and(|time| time.as_datetime().is_some()));
    }
    assert!(matches!(stored.remove("write_times"), Some(Bson::Binary(_))));
    let stats =
        doc! { "count": 2, "min": 2.5, "max": 4.0, "mean": 3.25, "sum": 6.5, "first": 2.5, "last": 4.0 };
    let expected = doc! {
        "_id": "a%401@2026-01-02T13", "schema": 1, "rev": 1, "sensor": "a@1",
        "hour": DateTime::parse_rfc3339_str("2026-01-02T13:00:00Z")?, "count": 2,
        "location": "pawnee", "location_ms": 60_000, "stats": { "pm2%2E5": stats },
        "offset_ms": [0, 60_000], "values": { "door": [null, "open"], "pm2%2E5": [2.5, 4.0] },
    };
    assert_eq!(stored, expected);
    assert_eq!(site.database.list_collection_names().run()?, ["buckets"]);
    assert_eq!(site.buckets().list_index_names().run()?, ["_id_", "location_1_sensor_1_hour_1"]);
    assert_eq!(site.metric("weir_readings_accepted_total")?, 2.0);
    assert_eq!((site.get("/health")?.status, site.get("/ready")?.status), (200, 200));
    Ok(())
}

#[test]
fn late_repeated_and_corrected_readings_merge_whether_or_not_they_are_flushed() -> Result<()> {
    let site = Site::start()?;
    let first = "m,sensor=s value=5 1767358920\nm,sensor=s value=1 1767358860\n";
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(first.as_bytes())?;
    let sent =
        site.weir.http().request("POST", "/api/v2/write", &[("content-encoding", "gzip")], gzip.finish()?)?;
    assert_eq!(sent.status, 204);
    site.flush()?;
    let read_content = || {
        let metadata = doc! { "rev": 0, "updated_at": 0, "heard_at": 0, "write_times": 0 };
        site.buckets().find(doc! {}).projection(metadata).run()?.collect::<Result<Vec<_>, _>>()
    };
    let once = read_content()?;
    site.post("/write", first)?.success()?;
    site.flush()?;
    assert_eq!(read_content()?, once, "resending changes no value");

    site.buckets().update_one(doc! {}, doc! { "$set": { "note": "calibrated" } }).run()?;
    site.send(json!([
        { "sensor": "s", "time": 1767358920, "m": 3, "location": "B" },
        { "sensor": "s", "time": 1767358800, "m": 2, "location": "A" },
    ]))?;
    let expected = json!({
        "sensor": "s", "location": "b", "time": "2026-01-02T13:00:00Z", "field": "m",
        "count": 3, "min": 1.0, "max": 3.0, "mean": 2.0, "sum": 6.0, "first": 2.0, "last": 3.0,
    });
    for _ in 0..2 {
        assert_eq!(site.rows("/v1/buckets?location=B")?, std::slice::from_ref(&expected));
        assert!(site.rows("/v1/buckets?location=a")?.is_empty());
        site.flush()?;
    }
    let stored = site.documents()?.remove(0);
    assert_eq!((stored.get_i32("rev")?, stored.get_str("note")?), (3, "calibrated"));
    Ok(())
}

fn mongod_address(weir: &Weir) -> String {
    weir.mongodb_uri().trim_start_matches("mongodb://").trim_end_matches("/weir").to_owned()
}

fn count(weir: &Weir) -> Result<u64> {
    let database = Client::with_uri_str(weir.mongodb_uri())?.database("weir");
    Ok(database.collection::<Document>("buckets").count_documents(doc! {}).run()?)
}

#[test]
fn a_local_mongod_lives_and_dies_with_weir_and_nothing_is_lost() -> Result<()> {
    // More than a handful of sensors, so that nothing is flushed unasked.
    let lines = |hour: i64| {
        (0..100).map(|n| format!("m,sensor={n} v=1 {}\n", 1767358800 + 3600 * hour)).collect::<String>()
    };
    let mut weir = Weir::builder(PROGRAM).start()?;
    assert!(mongod_address(&weir).starts_with("127.0.0.1:"));
    weir.http().post("/write", lines(0))?.success()?;
    weir.restart()?;
    assert_eq!(weir.http().get("/v1/readings")?.json()?["rows"].as_array().map(Vec::len), Some(100));

    weir.http().post("/write", lines(1))?.success()?;
    let address = mongod_address(&weir);
    assert!(weir.terminate()?.success());
    assert!(TcpStream::connect(&address).is_err(), "mongod stops with weir");
    assert_eq!(std::fs::read_dir(weir.data_dir().join("wal"))?.count(), 0, "SIGTERM flushed everything");
    weir.restart()?;
    assert_eq!(count(&weir)?, 200);

    let address = mongod_address(&weir);
    weir.kill()?;
    eventually("mongod follows a killed weir", || Ok(TcpStream::connect(&address).is_err()))
}

#[test]
fn without_any_mongod_it_says_what_to_install() -> Result<()> {
    let empty = tempfile::tempdir()?;
    let nowhere = empty.path().to_string_lossy();
    let error = Weir::builder(PROGRAM).env("PATH", &*nowhere).env("XDG_CACHE_HOME", &*nowhere).start().err();
    let message = format!("{error:?}");
    assert!(message.contains("--mongodb-uri") && message.contains("micromamba"), "{message}");
    Ok(())
}

#[test]
fn settings_come_from_a_file_and_variables_and_a_mistake_stops_the_start() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, "[store]\ncollection = 'from_file'\n[line_protocol]\nsensor_tags = ['id']\n")?;
    let mut site = Site::start_with(|weir| {
        weir.arg("--config").arg(file.path().to_string_lossy()).env("WEIR_STORE_COLLECTION", "from_variable")
    })?;
    site.post("/write", "m,id=7,rssi=-80 v=1")?.success()?;
    site.flush()?;
    assert_eq!(site.database.list_collection_names().run()?, ["from_variable"]);
    assert_eq!(site.rows("/v1/readings")?[0]["sensor"], "7");

    std::fs::write(&file, "[flush]\nmax_stalness = '1m'\n")?;
    assert!(format!("{:?}", site.weir.restart().err()).contains("max_stalness"));
    Ok(())
}

#[test]
fn the_few_stored_buckets_of_a_large_batch_are_merged_although_it_is_only_sampled() -> Result<()> {
    let site = Site::start()?;
    for round in 0..5 {
        let line =
            |sensor, second: i64| format!("m,sensor={round}-{sensor} value=1 {}\n", 1_700_000_000 + second);
        site.post("/write", line(7, 0))?.success()?;
        site.flush()?;
        site.post("/write", (0..3000).map(|sensor| line(sensor, 1)).collect::<String>())?.success()?;
        site.flush()?;
    }
    let count = |readings: i32| site.buckets().count_documents(doc! { "count": readings }).run();
    assert_eq!((count(1)?, count(2)?), (5 * 2999, 5));
    Ok(())
}

#[test]
fn statistics_are_read_in_any_order_and_numeric_type() -> Result<()> {
    let site = Site::start()?;
    site.post("/write", "s value=1 1700000000\ns value=3 1700000001")?.success()?;
    site.flush()?;
    let as_written = site.rows("/v1/buckets")?;
    let resaved = doc! { "last": 3, "first": 1i64, "sum": 4, "mean": 2.0, "max": 3, "min": 1, "count": 2.0 };
    site.buckets().update_one(doc! {}, doc! { "$set": { "stats.s": resaved } }).run()?;
    assert_eq!((site.rows("/v1/buckets")?, &as_written[0]["mean"]), (as_written.clone(), &json!(2.0)));
    Ok(())
}
