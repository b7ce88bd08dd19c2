//! The settings, the data directory, the connection, and weir's own collection.

use std::fs;

use anyhow::Result;
use itertools::Itertools;
use serde_json::json;
use tempfile::TempDir;
use weir_load_tests::mongodb::bson::doc;
use weir_load_tests::mongodb::sync::Client;
use weir_load_tests::{Mongod, Weir, free_address};

use crate::support::{PROGRAM, Site};
use crate::{diagnose, doctor};

const PASSWORD: &str = "hunter2";
const READING: &str = r#"{"sensor": "s", "level": 1}"#;

fn unreachable_uri() -> Result<String> {
    Ok(format!("mongodb://me:{PASSWORD}@{}/weir?serverSelectionTimeoutMS=200", free_address()?))
}

#[test]
fn verification_names_each_edited_document() -> Result<()> {
    let site = Site::start()?;
    let readings = (0..6).cartesian_product(0..60).map(|(sensor, minute)| {
        let values = json!({ "pm2.5": f64::from(minute) / 10.0, "state": "ok" });
        json!({ "sensor": format!("s{sensor}"), "time": 1_748_782_800 + 60 * minute, "values": values })
    });
    site.send(readings.format("\n"))?;
    // An hour of several documents, each far larger than an ordinary one.
    let fast =
        (0..70_000i64).map(|n| format!("shake,sensor=pump value={}.1 {}", n % 7, 1_748_782_800_000 + n));
    site.post("/write?precision=ms", fast.format("\n").to_string())?.success()?;
    site.flush()?;
    let (uri, before) = (site.mongod.uri(), site.documents()?);
    assert!(before.len() > 7);

    let diagnosis = diagnose(&uri, &["--verify", "--unused-after", "0s"])?;
    diagnosis.faults(&[]);
    diagnosis.has("statistics", "ok", &[&format!("all 70,720 values in {} documents", before.len())]);
    let bytes = before.iter().map(|it| it.to_vec().unwrap().len()).sum::<usize>() as f64;
    let figures =
        ["holds 70,360 readings", &format!("Bytes per reading: {:.1} uncompressed", bytes / 70_360.0)];
    diagnosis.has("buckets", "ok", &figures);
    assert_eq!(site.documents()?, before);

    let edit = |sensor, change| site.buckets().update_one(doc! { "sensor": sensor }, change).run();
    edit("s0", doc! { "$set": { "values.pm2%2E5.3": 99.0 } })?;
    edit("s1", doc! { "$set": { "stats.pm2%2E5.last": 1 } })?;
    edit("s2", doc! { "$unset": { "stats.pm2%2E5": "" } })?;
    edit("s3", doc! { "$set": { "count": 59 } })?;
    edit("s4", doc! { "$set": { "note": "a field of one's own is no fault" } })?;
    diagnose(&uri, &[])?.faults(&[]);
    let diagnosis = diagnose(&uri, &["--verify"])?;
    diagnosis.faults(&["statistics"; 5]);
    for (id, cause) in [
        ("s0@2025-06-01T13", r#"the max of "pm2.5" is stored as 5.9, and its values give 99"#),
        ("s1@2025-06-01T13", r#"the last of "pm2.5" is stored as 1, and its values give 5.9"#),
        ("s2@2025-06-01T13", "no statistics"),
        ("s3@2025-06-01T13", "its count is 59, and it holds 60"),
    ] {
        diagnosis.has("statistics", "error", &[id, cause]);
    }

    // The remedy.
    site.send(json!({ "sensor": "s0", "time": 1_748_782_980, "pm2.5": 0.3 }))?;
    site.flush()?;
    edit("s5", doc! { "$pop": { "offset_ms": 1 } })?;
    let diagnosis = diagnose(&uri, &["--verify"])?;
    assert!(!diagnosis.text.contains("s0@"), "{}", diagnosis.text);
    diagnosis.has("statistics", "error", &["s5@2025-06-01T13", "can't be read"]);
    diagnosis.has("buckets", "error", &["can't read 1 of"]);
    Ok(())
}

#[test]
fn packed_and_emptied_buckets_verify() -> Result<()> {
    let site = Site::start_with(|weir| weir.env("WEIR_STORE_SAMPLES", "packed"))?;
    site.send(
        ["kept", "fouled"]
            .map(|it| json!({ "sensor": it, "time": 1_748_782_800, "level": 1.5 }))
            .iter()
            .format("\n"),
    )?;
    site.flush()?;
    site.weir
        .http()
        .request("DELETE", "/v1/readings?sensor=fouled&from=2025-01-01&to=2026-01-01", &[], "")?
        .success()?;
    let diagnosis = diagnose(&site.mongod.uri(), &["--verify"])?;
    diagnosis.faults(&[]);
    diagnosis.has("statistics", "ok", &["all 1 value in 2 documents"]);

    site.buckets().update_one(doc! { "sensor": "kept" }, doc! { "$set": { "stats.level.sum": 2 } }).run()?;
    diagnose(&site.mongod.uri(), &["--verify"])?.has(
        "statistics",
        "error",
        &["kept@", "its values give 1.5"],
    );
    Ok(())
}

#[test]
fn a_collection_that_would_not_serve_weir_is_named() -> Result<()> {
    let mongod = Mongod::start()?;
    let create = |database, command| mongod.client().unwrap().database(database).run_command(command).run();
    create("capped", doc! { "create": "buckets", "capped": true, "size": 4096 })?;
    diagnose(&(mongod.uri() + "capped"), &[])?.has("buckets", "error", &["it is capped"]);
    create("bare", doc! { "create": "buckets" })?;
    diagnose(&(mongod.uri() + "bare"), &[])?.has(
        "buckets",
        "warning",
        &["index on location, sensor and hour"],
    );
    // A verification of nothing is no success.
    diagnose(&(mongod.uri() + "misspelt"), &["--verify"])?.faults(&["buckets"]);
    Ok(())
}

#[test]
fn it_finds_the_local_mongodb_of_a_running_weir_and_disturbs_nothing() -> Result<()> {
    let mut weir = Weir::builder(PROGRAM).start()?;
    let send = |weir: &Weir| weir.http().post("/v1/readings", READING)?.success();
    send(&weir)?;
    weir.http().post("/v1/flush", "")?.success()?;
    let dir = weir.data_dir();
    let arguments = ["--json", "--verify", "--data-dir", dir.to_str().unwrap()];
    let diagnosis = doctor(&arguments)?;
    diagnosis.faults(&[]);
    diagnosis.has("data_directory", "ok", &["in use by a running weir"]);
    diagnosis.has("connection", "ok", &[weir.mongodb_uri()]);
    diagnosis.has("statistics", "ok", &["1 value in 1 document"]);
    send(&weir)?;

    assert!(weir.terminate()?.success());
    let diagnosis = doctor(&arguments)?;
    diagnosis.has("data_directory", "ok", &["not in use, with 0 B of log"]);
    diagnosis.has("connection", "skipped", &["--mongodb-uri"]);
    Ok(())
}

#[test]
fn a_backlog_for_another_database_and_a_damaged_file_are_found() -> Result<()> {
    let uri = unreachable_uri()?;
    let mut weir = Weir::builder(PROGRAM).mongodb_uri(&uri).start()?;
    weir.http().post("/v1/readings", READING)?.success()?;
    weir.kill()?;
    let dir = weir.data_dir();
    let arguments = ["--data-dir", dir.to_str().unwrap()];
    diagnose(&uri, &arguments)?.faults(&["connection"]);

    fs::write(dir.join("wal/0.wal.1.damaged"), "torn")?;
    let diagnosis = diagnose(&uri.replace("/weir", "/other"), &arguments)?;
    diagnosis.faults(&["data_directory", "data_directory", "connection"]);
    diagnosis.has("data_directory", "error", &["/weir, collection buckets", "/other", "--move-backlog"]);
    diagnosis.has("data_directory", "warning", &["0.wal.1.damaged"]);
    assert!(!diagnosis.text.contains(PASSWORD));

    let file = dir.join("lock");
    doctor(&["--json", "--data-dir", file.to_str().unwrap()])?.has(
        "data_directory",
        "error",
        &["not a directory"],
    );
    Ok(())
}

#[test]
fn a_wrong_setting_is_named_without_the_password() -> Result<()> {
    let dir = TempDir::new()?;
    let file = dir.path().join("weir.toml");
    for (settings, cause) in [
        ("[flush]\nmax_stale = '1m'", "max_stale"),
        ("http = '0.0.0.0:8086'", "auth.secret"),
        ("http = '8086'", "setting http"),
        ("[auth]\nsecret = 'hunter2'", "auth.secret"),
        ("[tls]\ncertificate = 'absent.pem'\nkey = 'absent.key'", "absent."),
        ("mongodb_uri = mongodb://me:hunter2@127.0.0.1", "line 1"),
        ("mongodb_uri = 'mongodb://me:hunter2@@127.0.0.1'", "mongodb_uri"),
        ("mongodb_uri = 'mongodb://me:hunter2/x@127.0.0.1'", "mongodb_uri"),
        ("mongodb_uri = 'mongodb://me:hunter2?x@127.0.0.1'", "mongodb_uri"),
        ("mongodb_uri = 'mongodb://me:x?hunter2@127.0.0.1'", "mongodb_uri"),
        ("mongodb_uri = 'me:hunter2@127.0.0.1'", "mongodb_uri"),
    ] {
        fs::write(&file, settings)?;
        let diagnosis = doctor(&["--json", "--config", file.to_str().unwrap()])?;
        diagnosis.faults(&["configuration"]);
        diagnosis.has("configuration", "error", &[cause]);
        assert!(!diagnosis.text.contains(PASSWORD), "{settings}: {}", diagnosis.text);
    }
    Ok(())
}

#[test]
fn a_user_who_can_only_read_is_enough() -> Result<()> {
    let mongod = Mongod::start_with(&["--auth"])?;
    let uri =
        |user, password| format!("mongodb://{user}:{password}@{}/shop?authSource=admin", mongod.address());
    let create = |client: &Client, user: &str, roles| {
        client
            .database("admin")
            .run_command(doc! { "createUser": user, "pwd": PASSWORD, "roles": roles })
            .run()
    };
    let role = |role, database| doc! { "role": role, "db": database };
    create(&mongod.client()?, "root", vec![role("root", "admin")])?;
    let root = Client::with_uri_str(uri("root", PASSWORD))?;
    create(&root, "monitor", vec![role("read", "shop"), role("clusterMonitor", "admin")])?;
    create(&root, "reader", vec![role("read", "shop")])?;
    root.database("shop").run_command(doc! { "profile": 2 }).run()?;
    root.database("shop").collection("posts").insert_one(doc! { "likes": vec![1; 2000] }).run()?;

    let monitor = diagnose(&uri("monitor", PASSWORD), &[])?;
    monitor.faults(&["huge_arrays"]);
    assert!(monitor.findings().iter().all(|it| it["level"] != "skipped"), "{}", monitor.text);

    let reader = diagnose(&uri("reader", PASSWORD), &[])?;
    reader.faults(&["huge_arrays"]);
    for check in ["indexes", "bloated_documents", "case_insensitive_queries", "frequent_lookups"] {
        reader.has(check, "skipped", &["clusterMonitor"]);
    }

    let (wrong, anonymous) = (diagnose(&uri("reader", "hunter22"), &[])?, diagnose(&mongod.uri(), &[])?);
    wrong.has("connection", "error", &["Authentication failed"]);
    anonymous.has("connection", "error", &["requires authentication"]);
    assert!([monitor, reader, wrong].iter().all(|it| !it.text.contains(PASSWORD)));
    Ok(())
}
