//! The six schema mistakes: each is found when staged, and not where a design only resembles it.

use std::process::Command;

use anyhow::Result;
use itertools::Itertools;
use weir_load_tests::Mongod;
use weir_load_tests::mongodb::bson::{Bson, DateTime, Document, doc};
use weir_load_tests::mongodb::sync::Database;

use crate::support::PROGRAM;
use crate::{Diagnosis, diagnose, doctor};

const START_MS: i64 = 1_748_782_800_000;

struct Shop {
    database: Database,
    uri: String,
    mongod: Mongod,
}

impl Shop {
    fn start() -> Result<Self> {
        let mongod = Mongod::start()?;
        Ok(Self { database: mongod.client()?.database("shop"), uri: mongod.uri() + "shop", mongod })
    }

    fn run(&self, command: Document) -> Result<Document> {
        Ok(self.database.run_command(command).run()?)
    }

    fn fill(&self, collection: &str, count: i64, document: impl Fn(i64) -> Document) -> Result<()> {
        Ok(self.database.collection(collection).insert_many((0..count).map(document)).run().map(drop)?)
    }

    fn index(&self, collection: &str, name: &str, key: Document, mut options: Document) -> Result<()> {
        options.extend(doc! { "name": name, "key": key });
        self.run(doc! { "createIndexes": collection, "indexes": [options] }).map(drop)
    }

    fn users(&self) -> Result<()> {
        self.fill("users", 500, |n| doc! { "_id": n, "email": format!("User{n}@example.org"), "team": n / 5 })
    }

    fn join(&self) -> Result<()> {
        let lookup = doc! { "from": "users", "localField": "user", "foreignField": "_id", "as": "buyer" };
        self.run(doc! { "aggregate": "orders", "pipeline": [{ "$lookup": lookup }], "cursor": {} }).map(drop)
    }

    fn diagnose(&self, arguments: &[&str]) -> Result<Diagnosis> {
        diagnose(&self.uri, arguments)
    }

    /// Contents, collections, indexes, and the profiler's level.
    fn state(&self) -> Result<Vec<Bson>> {
        let mut state = vec![self.run(doc! { "dbHash": 1 })?.remove("collections").unwrap()];
        state.push(self.run(doc! { "dbStats": 1 })?.remove("indexes").unwrap());
        state.push(self.run(doc! { "profile": -1 })?.into());
        state.push(self.mongod.client()?.list_database_names().run()?.into());
        Ok(state)
    }

    fn migrate(&self, collections: &str) -> Result<()> {
        let output =
            Command::new(PROGRAM).args(["migrate", collections, "--mongodb-uri", &self.uri]).output()?;
        assert!(output.status.success(), "{output:?}");
        Ok(())
    }
}

fn ignoring_case() -> Document {
    doc! { "locale": "en", "strength": 2 }
}

#[test]
fn a_sound_design_has_no_findings_and_is_left_as_it_was() -> Result<()> {
    let shop = Shop::start()?;
    shop.users()?;
    shop.fill("orders", 20, |n| doc! { "user": n, "lines": vec![doc! { "item": 1 }; 40] })?;
    shop.fill("articles", 5, |_| doc! { "embedding": vec![0.5; 1536], "body": "x".repeat(100_000) })?;
    shop.run(doc! { "create": "metrics", "timeseries": { "timeField": "at" } })?;
    shop.fill("metrics", 3000, |n| doc! { "at": DateTime::from_millis(START_MS + n), "v": n })?;
    shop.run(doc! { "create": "clustered", "clusteredIndex": { "key": { "_id": 1 }, "unique": true } })?;
    shop.run(doc! { "create": "everyone", "viewOn": "users", "pipeline": [] })?;
    (2020..2027).try_for_each(|year| shop.fill(&format!("invoices_{year}"), 1, |_| doc! {}))?;
    // Each is a prefix of another, or unused, and yet has a purpose.
    shop.index("users", "unique", doc! { "email": 1 }, doc! { "unique": true })?;
    shop.index("users", "pair", doc! { "email": 1, "team": 1 }, doc! {})?;
    shop.index("users", "folded", doc! { "email": 1 }, doc! { "collation": ignoring_case() })?;
    shop.index("users", "team", doc! { "team": 1 }, doc! {})?;
    shop.index("users", "expiry", doc! { "left": 1 }, doc! { "expireAfterSeconds": 60 })?;

    shop.run(doc! { "profile": 2 })?;
    shop.run(doc! { "find": "users", "filter": { "email": "x" }, "hint": "pair" })?;
    shop.run(
        doc! { "find": "users", "filter": { "email": "user7@example.org" }, "collation": ignoring_case() },
    )?;
    shop.run(
        doc! { "find": "users", "filter": { "team": 3, "email": { "$regex": "user", "$options": "i" } } },
    )?;
    (0..6).try_for_each(|_| shop.join())?;
    (0..100).try_for_each(|n| shop.run(doc! { "find": "orders", "filter": { "user": n } }).map(drop))?;

    let before = shop.state()?;
    // Statistics can't be read at this level, so the doctor mustn't inherit it.
    let diagnosis = diagnose(&format!("{}?readConcernLevel=majority", shop.uri), &["--unused-after", "0s"])?;
    diagnosis.faults(&[]);
    for check in ["huge_arrays", "too_many_collections", "indexes", "bloated_documents"] {
        diagnosis.has(check, "ok", &[]);
    }
    diagnosis.has("case_insensitive_queries", "ok", &["109 operations"]);
    diagnosis.has("frequent_lookups", "ok", &["109 operations"]);
    assert_eq!(shop.state()?, before);
    Ok(())
}

#[test]
fn huge_arrays_are_found_and_the_remedy_works() -> Result<()> {
    let shop = Shop::start()?;
    let reading = |n: i64| doc! { "time": DateTime::from_millis(START_MS + 1000 * n), "level": n };
    let readings = |n: i64| (0..500 + 1000 * n).map(reading).collect_vec();
    shop.fill("gauges", 3, |n| doc! { "sensor": format!("g{n}"), "log": { "readings": readings(n) } })?;

    let diagnosis = shop.diagnose(&[])?;
    diagnosis.faults(&["huge_arrays"]);
    let figures = [r#""log.readings" in "gauges""#, "up to 2,500 elements", "2 arrays", "its 3 documents"];
    diagnosis.has("huge_arrays", "warning", &figures);
    let view = r#"db.createView("unwound", "gauges", [{ $unwind: "$log.readings" }])"#;
    diagnosis.has("huge_arrays", "warning", &[view, "weir migrate unwound"]);

    shop.run(doc! { "create": "unwound", "viewOn": "gauges", "pipeline": [{ "$unwind": "$log.readings" }] })?;
    shop.migrate("unwound")?;
    shop.run(doc! { "drop": "gauges" })?;
    // The buckets' own arrays are as long, but bounded.
    let diagnosis = shop.diagnose(&[])?;
    diagnosis.faults(&[]);
    diagnosis.has("buckets", "ok", &["holds 4,500 readings"]);
    Ok(())
}

#[test]
fn a_large_collection_is_sampled() -> Result<()> {
    let shop = Shop::start()?;
    shop.fill("posts", 500, |n| doc! { "likes": vec![true; 1000 + n as usize] })?;
    shop.diagnose(&["--sample", "1MiB"])?.has("huge_arrays", "warning", &["20 documents sampled from 500"]);
    Ok(())
}

#[test]
fn a_collection_for_each_day_is_found_and_the_remedy_works() -> Result<()> {
    let shop = Shop::start()?;
    let add_day = |day: i64| {
        let time = DateTime::from_millis(START_MS + day * 86_400_000);
        let name = format!("readings_{}", &time.try_to_rfc3339_string()?[..10]);
        shop.fill(&name, 1, |_| doc! { "sensor": "s", "time": time, "level": day })
    };
    (0..49).try_for_each(add_day)?;
    shop.diagnose(&[])?.faults(&[]);

    add_day(49)?;
    let diagnosis = shop.diagnose(&[])?;
    diagnosis.faults(&["too_many_collections"]);
    let figures = ["50 collections and 50 indexes", "readings_2025-07-20", "weir migrate 'readings_*'"];
    diagnosis.has("too_many_collections", "warning", &figures);
    shop.migrate("readings_*")?;
    shop.diagnose(&[])?.has("buckets", "ok", &["holds 50 readings"]);
    Ok(())
}

#[test]
fn redundant_and_unused_indexes_are_found() -> Result<()> {
    let shop = Shop::start()?;
    shop.users()?;
    shop.index("users", "short", doc! { "team": -1 }, doc! {})?;
    shop.index("users", "long", doc! { "team": 1, "email": 1 }, doc! {})?;
    shop.index("users", "up", doc! { "email": 1 }, doc! {})?;
    shop.index("users", "upside_down", doc! { "email": -1 }, doc! {})?;
    shop.index("users", "idle", doc! { "bio": "text" }, doc! {})?;
    for index in ["short", "upside_down"] {
        shop.run(doc! { "find": "users", "hint": index })?;
    }

    let early = shop.diagnose(&[])?;
    early.faults(&["indexes"; 2]);
    early.has("indexes", "note", &[r#"unused index "idle""#, "too early"]);

    // Neither "long" nor "up" has been used, but each is about to be.
    let later = shop.diagnose(&["--unused-after", "0s"])?;
    later.faults(&["indexes"; 3]);
    let drop = r#"db.getCollection("users").dropIndex("short")"#;
    later.has("indexes", "warning", &[r#"redundant index "short""#, r#""long" starts"#, drop]);
    later.has("indexes", "warning", &[r#"redundant index "upside_down""#, r#""up" starts"#]);
    later.has("indexes", "warning", &[r#"unused index "idle""#, r#"hideIndex("idle")"#]);
    Ok(())
}

#[test]
fn documents_are_bloated_when_huge_or_when_they_outgrow_the_cache() -> Result<()> {
    let shop = Shop::start()?;
    shop.fill("profiles", 400, |n| doc! { "name": n, "photo": "x".repeat(64 << 10) })?;
    shop.diagnose(&[])?.faults(&[]);

    shop.fill("scans", 3, |n| doc! { "name": n, "image": "x".repeat((n as usize) << 20) })?;
    let shrink = doc! { "setParameter": 1, "wiredTigerEngineRuntimeConfig": "cache_size=20M" };
    shop.mongod.client()?.database("admin").run_command(shrink).run()?;
    let diagnosis = shop.diagnose(&[])?;
    diagnosis.faults(&["bloated_documents"; 2]);
    let figures =
        [r#""profiles": 64.05 KiB on average"#, "125% of the cache of 20.00 MiB", r#"Move "photo""#];
    diagnosis.has("bloated_documents", "warning", &figures);
    diagnosis.has("bloated_documents", "warning", &[r#""scans""#, r#"takes 2.00 MiB, 99% of it in "image""#]);
    Ok(())
}

#[test]
fn case_insensitive_queries_are_found_until_an_index_fits() -> Result<()> {
    const CHECK: &str = "case_insensitive_queries";
    let shop = Shop::start()?;
    shop.users()?;
    shop.index("users", "plain", doc! { "email": 1 }, doc! {})?;
    shop.diagnose(&[])?.has(CHECK, "skipped", &["the profiler is off", "db.setProfilingLevel(1)"]);

    shop.run(doc! { "profile": 2 })?;
    let by_regex = doc! { "email": { "$regex": "^user7@", "$options": "i" } };
    shop.run(doc! { "find": "users", "filter": &by_regex })?;
    shop.run(doc! { "update": "users", "updates": [{ "q": by_regex, "u": { "$set": { "a": 1 } }, "multi": true }] })?;
    shop.run(
        doc! { "find": "users", "filter": { "email": "user7@example.org" }, "collation": ignoring_case() },
    )?;
    let diagnosis = shop.diagnose(&[])?;
    diagnosis.faults(&[CHECK; 2]);
    let figures =
        [r#""email" in "users""#, "regular expression", "2 operations examined 1,000", "to return 2,"];
    diagnosis.has(CHECK, "warning", &figures);
    diagnosis.has(CHECK, "warning", &["by a collation", r#"collation: { locale: "en", strength: 2 }"#]);
    assert!(!diagnosis.text.contains("user7"), "a queried value was shown");

    shop.index("users", "email_en_2", doc! { "email": 1 }, doc! { "collation": ignoring_case() })?;
    let diagnosis = shop.diagnose(&[])?;
    diagnosis.faults(&[CHECK]);
    diagnosis.has(CHECK, "warning", &["regular expression"]);
    Ok(())
}

#[test]
fn frequent_lookups_are_found_in_pipelines_and_views() -> Result<()> {
    let shop = Shop::start()?;
    shop.users()?;
    shop.fill("orders", 20, |n| doc! { "user": n })?;
    let lookup = doc! { "from": "orders", "localField": "_id", "foreignField": "user", "as": "orders" };
    shop.run(doc! { "create": "buyers", "viewOn": "users", "pipeline": [{ "$lookup": lookup }] })?;
    shop.run(doc! { "profile": 2 })?;
    for n in 0..8 {
        shop.join()?;
        shop.run(doc! { "find": "orders" })?;
        shop.run(doc! { "find": "buyers", "filter": { "_id": n } })?;
    }
    let diagnosis = shop.diagnose(&[])?;
    diagnosis.faults(&["frequent_lookups"; 2]);
    diagnosis.has("frequent_lookups", "warning", &[r#"from "orders" to "users", in 50%"#, "8 operations"]);
    diagnosis.has("frequent_lookups", "warning", &[r#"from "buyers" to "orders", in 100%"#]);
    Ok(())
}

#[test]
fn the_text_is_short_and_names_cannot_steer_the_terminal() -> Result<()> {
    let shop = Shop::start()?;
    let arrays = ('a'..='l').map(|letter| (format!("{letter}\u{1b}[2J\u{9b}\n"), Bson::from(vec![1; 1000])));
    let document: Document = arrays.collect();
    shop.fill("wide", 1, |_| document.clone())?;
    let text = doctor(&["--mongodb-uri", &shop.uri])?.text;
    assert_eq!(text.matches("huge array").count(), 10, "{text}");
    assert!(text.contains("and 2 more") && text.contains(" warnings\n"), "{text}");
    assert!(text.chars().all(|it| it == '\n' || !it.is_control()), "{text:?}");
    Ok(())
}
