//! The backup and restore of docs/operations.md. Needs `mongodump` and `mongorestore`.

use std::process::Command;

use crate::support::{PROGRAM, Site};
use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde_json::json;
use tempfile::TempDir;
use weir_load_tests::mongodb::bson::{Document, doc};
use weir_load_tests::{Mongod, Weir};

const START_MS: i64 = 1_748_782_800_000;
const EVERYTHING: &str = "/v1/readings?from=2025-06-01&to=2025-06-03&format=csv";

fn run(dir: &TempDir, program: &str, arguments: &[&str]) -> Result<()> {
    let output = Command::new(program).args(arguments).current_dir(dir).output();
    let output = output.with_context(|| format!("running {program}"))?;
    ensure!(output.status.success(), "{output:?}");
    Ok(())
}

fn send(site: &Site, sensor: &str, minutes: std::ops::Range<i64>) -> Result<()> {
    let reading = |minute: i64| {
        let values = json!({ "pm2.5": minute as f64 / 7.0, "state": "état" });
        json!({ "sensor": sensor, "location": "pawnee", "time": START_MS + 60_000 * minute, "values": values })
    };
    site.send(minutes.map(reading).format("\n"))
}

/// The collection's options, such as its compression, and the names of its indexes.
fn layout(mongod: &Mongod) -> Result<(Document, Vec<String>)> {
    let database = mongod.client()?.database("weir");
    let listed =
        database.run_cursor_command(doc! { "listCollections": 1 }).run()?.next().context("empty")??;
    let indexes = database.collection::<Document>("buckets").list_index_names().run()?;
    Ok((listed.get_document("options")?.clone(), indexes))
}

#[test]
#[ignore = "needs mongodump and mongorestore"]
fn a_lost_mongodb_is_rebuilt_from_the_backup_and_the_log() -> Result<()> {
    let (mut site, dir) = (Site::start()?, TempDir::new()?);
    send(&site, "arrays", 0..150)?;
    site.flush()?;
    site.weir.restart_with(|weir| weir.env("WEIR_STORE_SAMPLES", "packed"))?;
    send(&site, "packed", 0..150)?;

    site.flush()?;
    run(&dir, "mongodump", &["--uri", &(site.mongod.uri() + "weir"), "--gzip", "--archive=weir.archive"])?;
    let (mut expected, original) =
        (site.get(EVERYTHING)?.success()?.text().into_owned(), layout(&site.mongod)?);
    assert_eq!(expected.lines().count(), 1 + 2 * 2 * 150);

    // These join an hour that the backup holds, and reach only the log.
    site.mongod.kill()?;
    send(&site, "packed", 150..151)?;
    expected += &format!("packed,pawnee,2025-06-01T15:30:00Z,pm2.5,{}\n", 150.0 / 7.0);
    expected += "packed,pawnee,2025-06-01T15:30:00Z,state,\"état\"\n";
    site.weir.kill()?;

    let replacement = Mongod::start()?;
    let uri = replacement.uri() + "weir";
    run(&dir, "mongorestore", &["--uri", &uri, "--drop", "--gzip", "--archive=weir.archive"])?;
    assert_eq!(layout(&replacement)?, original);
    site.weir.restart_with(|weir| weir.mongodb_uri(&uri).arg("--move-backlog"))?;
    site.flush()?;
    assert_eq!(site.get(EVERYTHING)?.success()?.text().lines().collect_vec(), expected.lines().collect_vec());
    run(&dir, PROGRAM, &["doctor", "--verify", "--mongodb-uri", &uri])
}

#[test]
#[ignore = "needs mongodump"]
fn the_local_mongodb_is_dumped_with_its_password() -> Result<()> {
    let weir = Weir::builder(PROGRAM).env("WEIR_AUTH_SECRET", crate::SECRET).start()?;
    let (http, directory) = (weir.http().with_token(&crate::token("--role write")?), TempDir::new()?);
    http.post("/write", "pawnee-07 v=1")?.success()?;
    http.post("/v1/flush", "")?.success()?;
    let script =
        r#"mongodump --config <(echo "uri: $("$0" mongodb-uri --data-dir "$1")") --archive=weir.archive"#;
    run(&directory, "bash", &["-c", script, PROGRAM, &weir.data_dir().to_string_lossy()])?;
    let archive = std::fs::read(directory.path().join("weir.archive"))?;
    assert!(String::from_utf8_lossy(&archive).contains("pawnee-07@"));
    Ok(())
}
