//! A database and a data directory with a backlog that version 0.1.0 wrote.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::Result;
use flate2::read::GzDecoder;
use serde_json::{Value, json};
use weir_load_tests::mongodb::bson::{Document, doc};

use crate::support::Site;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/faults/fixtures/0.1.0");
const START_MS: i64 = 1_704_067_200_000;

fn open_fixture(name: &str) -> Result<impl BufRead> {
    Ok(BufReader::new(GzDecoder::new(File::open(Path::new(FIXTURES).join(name))?)))
}

fn copy_directory(source: &Path, target: &Path) -> Result<()> {
    fs::create_dir(target)?;
    for entry in source.read_dir()? {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            true => copy_directory(&entry.path(), &target.join(entry.file_name()))?,
            false => _ = fs::copy(entry.path(), target.join(entry.file_name()))?,
        }
    }
    Ok(())
}

fn read_manifest(site: &Site) -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(site.weir.data_dir().join("weir.json"))?)?)
}

/// Leaves weir stopped.
fn install_fixtures() -> Result<Site> {
    let mut site = Site::start()?;
    site.weir.kill()?;
    let (data_dir, destination) = (site.weir.data_dir(), read_manifest(&site)?["destination"].take());
    fs::remove_dir_all(&data_dir)?;
    copy_directory(&Path::new(FIXTURES).join("data"), &data_dir)?;
    // The test's MongoDB has another port.
    let mut manifest = read_manifest(&site)?;
    manifest["destination"] = destination;
    fs::write(data_dir.join("weir.json"), manifest.to_string())?;
    let mut dump = open_fixture("buckets.bson.gz")?;
    while !dump.fill_buf()?.is_empty() {
        site.buckets().insert_one(Document::from_reader(&mut dump)?).run()?;
    }
    Ok(site)
}

fn read_expected_rows() -> Result<Vec<Value>> {
    open_fixture("readings.ndjson.gz")?.lines().map(|line| Ok(serde_json::from_str(&line?)?)).collect()
}

#[test]
fn a_database_and_a_backlog_open_whole() -> Result<()> {
    let (mut site, expected) = (install_fixtures()?, read_expected_rows()?);
    site.weir.restart()?;
    assert_eq!(site.rows("/v1/readings")?, expected);
    site.flush()?;
    assert_eq!((site.metric("weir_log_bytes")?, site.metric("weir_set_aside_buckets")?), (0.0, 0.0));
    assert_eq!(site.rows("/v1/readings")?, expected);
    assert_eq!(site.buckets().count_documents(doc! { "note": "storm" }).run()?, 1);
    assert_eq!(read_manifest(&site)?["format"], 2);
    Ok(())
}

#[test]
fn a_log_with_records_of_both_versions_replays_in_order() -> Result<()> {
    let (mut site, mut expected) = (install_fixtures()?, read_expected_rows()?);
    site.mongod.freeze()?;
    site.weir.restart()?;
    for sensor in ["arrays", "packed", "aside", "backlog", "pending"] {
        site.send(json!({ "sensor": sensor, "time": START_MS, "level": -1 }))?;
        let first_row = expected.iter_mut().find(|row| row["sensor"] == sensor).expect("it has rows");
        first_row["value"] = json!(-1.0);
    }
    site.weir.restart()?;
    site.mongod.thaw()?;
    weir_load_tests::ledger::flush(site.weir.http())?;
    assert_eq!(site.rows("/v1/readings")?, expected);
    Ok(())
}
