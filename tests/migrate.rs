//! `weir migrate` against a real `mongod`.

mod support;

use std::process::{Command, Stdio};

use anyhow::Result;
use support::{PROGRAM, Site};
use weir_load_tests::eventually;
use weir_load_tests::mongodb::bson::{Bson, DateTime, Document, doc};

/// 2024-01-31T00:00:00Z
const START_MS: i64 = 1_706_659_200_000;

fn minute(minutes: i64) -> DateTime {
    DateTime::from_millis(START_MS + minutes * 60_000)
}

impl Site {
    fn insert(&self, collection: &str, documents: impl IntoIterator<Item = Document>) -> Result<()> {
        Ok(self.database.collection(collection).insert_many(documents).run().map(drop)?)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(PROGRAM);
        command.arg("migrate").args(arguments.split(' ')).env("WEIR_MONGODB_URI", self.mongod.uri());
        command
    }

    /// Runs a migration that must end as `succeeds` says, and print each of `phrases`.
    #[track_caller]
    fn migrate(&self, arguments: &str, succeeds: bool, phrases: &[&str]) -> String {
        let output = self.command(arguments).output().expect("weir runs");
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let text = text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        assert_eq!(output.status.success(), succeeds, "{text}");
        phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no {phrase:?} in:\n{text}"));
        text
    }

    fn bucket(&self, id: &str) -> Result<Document> {
        Ok(self.buckets().find_one(doc! { "_id": id }).run()?.unwrap_or_default())
    }

    fn hash(&self, collection: &str) -> Result<Bson> {
        let reply = self.database.run_command(doc! { "dbHash": 1, "collections": [collection] }).run()?;
        Ok(reply.get_str("md5")?.into())
    }
}

#[test]
fn each_layout_becomes_buckets() -> Result<()> {
    let site = Site::start()?;
    site.send(r#"{"sensor": "a", "time": "2024-01-31T00:00:30Z", "turbidity": 9}"#)?;
    site.flush()?;

    let reading =
        |at: i64| doc! { "sensorId": "a", "location": "Pawnee", "timestamp": minute(at), "turbidity": at };
    site.insert("readings", (0..90).map(reading))?;
    let source = site.hash("readings")?;
    site.migrate("readings --dry-run", true, &["90 documents read", "key \"sensorId\""]);
    assert_eq!(site.documents()?.len(), 1);
    let sizes =
        ["collections documents data size on disk index size", "before (source) 1 90", "after (buckets) 1 2"];
    let text = site.migrate("readings", true, &sizes);
    assert!(text.contains("turbidity 90 90 4005.000 4005.000"), "{text}");
    let merged = site.bucket("a@2024-01-31T00")?;
    assert_eq!((merged.get_i32("count")?, merged.get_str("location")?), (61, "pawnee"));
    let first_run = site.documents()?;
    site.migrate("readings", true, &["Verified"]);
    assert_eq!((site.documents()?, site.hash("readings")?), (first_run, source));

    for (day, value) in [("day_2024_01_31", "1.5"), ("day_2024_02_01", "2.5")] {
        let serial: mongodb::bson::Decimal128 = "12345678901234567890123".parse()?;
        let data = doc! { "t": value, "big": 9_007_199_254_740_993_i64, "serial": serial, "none": null };
        site.insert(day, [doc! { "device_id": 7.0, "time": "2024-01-31 01:00", "data": data }])?;
    }
    site.migrate("day_*", false, &["--tz", "Nothing was written"]);
    site.migrate("day_* --tz Europe/Berlin", true, &["before (source) 2 2", "3 values replaced"]);
    let expected = doc! { "data%2Ebig": ["9007199254740993"], "data%2Eserial": ["12345678901234567890123"], "data%2Et": [2.5] };
    assert_eq!(site.bucket("7@2024-01-31T00")?.get_document("values")?, &expected);

    for (name, meta) in [("plain", Bson::from("plain")), ("nested", doc! { "sensor_id": "nested" }.into())] {
        site.database
            .run_command(doc! { "create": name, "timeseries": { "timeField": "w", "metaField": "m" } })
            .run()?;
        site.insert(name, (0..3).map(|at| doc! { "w": minute(at), "m": &meta, "level": 0.5 }))?;
        site.migrate(name, true, &["level 3 3 1.500 1.500"]);
        assert_eq!(
            site.bucket(&format!("{name}@2024-01-31T00"))?.get_document("values")?,
            &doc! { "level": [0.5, 0.5, 0.5] }
        );
    }

    site.insert(
        "long",
        ["ph", "do"].map(|kind| doc! { "sensor": "l", "ts": START_MS, "type": kind, "value": 7 }),
    )?;
    site.migrate("long", true, &["do 1 1", "ph 1 1"]);
    Ok(())
}

#[test]
fn what_cannot_be_migrated_is_named() -> Result<()> {
    let site = Site::start()?;
    site.insert(
        "odd",
        [doc! { "gauge": "g", "at": minute(0), "v": 1 }, doc! { "_id": 5, "gauge": "g", "v": 2 }],
    )?;
    site.migrate("none_*", false, &["none_*", "odd"]);
    site.migrate("odd", false, &["--sensor-column", "gauge", "Nothing was written"]);
    assert_eq!(site.documents()?, []);
    site.migrate("odd --sensor-column gauge", false, &["odd, _id 5: the reading has no time", "v 1 1"]);
    site.migrate("buckets", false, &["no collection of readings"]);

    let uri = format!("mongodb://nobody:hunter2@{}/weir", site.mongod.address());
    for arguments in [format!("odd --mongodb-uri {uri}"), format!("odd --source-uri {uri}?nope=1")] {
        assert!(!site.migrate(&arguments, false, &["MongoDB"]).contains("hunter2"));
    }

    // A view whose values change with each reading stands in for a source that is being written to.
    let pipeline =
        [doc! { "$set": { "sensor": "r", "v": { "$rand": {} } } }, doc! { "$match": { "at": minute(0) } }];
    site.database
        .run_command(doc! { "create": "moving", "viewOn": "odd", "pipeline": pipeline.to_vec() })
        .run()?;
    site.migrate("moving", false, &["verification failed: 1 values"]);
    Ok(())
}

#[test]
fn a_layout_that_would_be_misread_stops_before_anything_is_written() -> Result<()> {
    let site = Site::start()?;
    site.insert(
        "wells",
        ["A", "B"].map(|well| doc! { "sensor": "s", "time": minute(0), "well": well, "v": 1 }),
    )?;
    site.migrate("wells", false, &["documents 1 and 2", "--sensor-column \"well\""]);
    let samples = [0, 1].map(|at| doc! { "time": minute(at), "ph": 7 }).to_vec();
    site.insert("hourly", [doc! { "sensor": "h", "time": minute(0), "samples": samples }])?;
    site.migrate("hourly", false, &["samples.0.time", "$unwind"]);
    site.insert("twice", [doc! { "sensor": "t", "date": minute(90), "time": "10:00", "v": 1 }])?;
    site.migrate("twice --tz UTC", false, &["--time-column"]);
    assert_eq!(site.documents()?, []);

    let project = doc! { "_id": 0, "sensor": 1, "time": "$samples.time", "ph": "$samples.ph" };
    let pipeline = vec![doc! { "$unwind": "$samples" }, doc! { "$project": project }];
    site.database.run_command(doc! { "create": "flat", "viewOn": "hourly", "pipeline": pipeline }).run()?;
    site.migrate("flat", true, &["ph 2 2 14.000 14.000"]);
    site.insert("apart", [doc! { "sensor": "d", "date": minute(0), "time": "10:00", "v": 1 }])?;
    site.migrate("apart --tz +01:00", true, &[]);
    assert_eq!(site.bucket("d@2024-01-31T09")?.get_i32("count")?, 1);
    Ok(())
}

#[test]
fn the_settings_for_retention_and_packing_apply() -> Result<()> {
    let site = Site::start()?;
    site.insert(
        "readings",
        [minute(0), DateTime::now()].map(|time| doc! { "sensor": "s", "time": time, "v": 1 }),
    )?;
    let config = tempfile::NamedTempFile::with_suffix(".toml")?;
    std::fs::write(&config, "[store]\nretention = '1d'\nsamples = 'packed'")?;
    let phrases = ["past retention", "2 documents read, 0 without values, 1 refused", "v 1 1 1.000 1.000"];
    site.migrate(&format!("readings --config {}", config.path().display()), false, &phrases);
    let documents = site.documents()?;
    assert!(documents.len() == 1 && documents[0].get_array("offset_ms").is_err(), "{documents:?}");
    Ok(())
}

#[test]
fn a_killed_migration_is_finished_by_the_next() -> Result<()> {
    const BUCKETS: i64 = 6000;
    let site = Site::start()?;
    site.insert(
        "readings",
        (0..BUCKETS).map(|hour| doc! { "sensor": "s", "time": minute(60 * hour), "v": 2 }),
    )?;
    let mut first = site.command("readings").stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let has_begun =
        eventually("a bucket is written", || Ok(site.buckets().find_one(doc! {}).run()?.is_some()));
    first.kill()?;
    first.wait()?;
    has_begun?;

    site.migrate("readings", true, &["v 6,000 6,000 12000.000 12000.000"]);
    assert_eq!(site.buckets().count_documents(doc! { "count": 1, "rev": 1 }).run()?, BUCKETS as u64);
    Ok(())
}
