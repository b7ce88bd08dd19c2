//! Runs the examples of docs/mongodb.md, as they stand on the page, against what weir has stored.

mod support;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde_json::json;
use support::Site;
use weir_load_tests::mongodb::bson::{Bson, Document, doc};

const PAGE: &str = include_str!("../docs/mongodb.md");
/// 2025-06-01T13:00:00Z
const SAMPLE_HOUR_MS: i64 = 1_748_782_800_000;
/// Documents that no example asks for, so that one which strays reads too many.
const BYSTANDERS: i64 = 200;
const MAX_EXAMINED: i64 = 20;

#[test]
fn every_example_gives_the_result_shown_without_scanning() -> Result<()> {
    let site = site_with_samples()?;
    send_dense_hour(&site)?;
    send_bystanders(&site)?;
    site.flush()?;

    let (mut blocks, mut examples) = (blocks("js"), 0);
    while let Some(example) = blocks.next() {
        let command = command(example).with_context(|| format!("reading\n{example}"))?;
        if command.contains_key("find") || command.contains_key("aggregate") {
            let shown = literal(blocks.next().context("the last example shows no result")?)?;
            let reply = site.database.run_command(command.clone()).run().context(example)?;
            let found = reply.get_document("cursor")?.get("firstBatch").context("no batch")?;
            assert_eq!(comparable(found), comparable(&shown), "{example}");
        }
        let plan = site.database.run_command(doc! { "explain": command, "verbosity": "executionStats" });
        let plan = Bson::from(plan.run().context(example)?);
        assert!(!named(&plan, "stage").contains(&&"COLLSCAN".into()), "{example}\n{plan}");
        let examined = ["totalKeysExamined", "totalDocsExamined"].map(|name| named(&plan, name)).concat();
        let most = examined.into_iter().filter_map(number).reduce(f64::max).context("no statistics")?;
        assert!(most <= MAX_EXAMINED as f64, "{example}\n{plan}");
        examples += 1;
    }
    assert_eq!(examples, PAGE.lines().filter(|line| line.starts_with("db.")).count());
    Ok(())
}

#[test]
fn a_field_added_as_shown_outlives_a_correction() -> Result<()> {
    let site = site_with_samples()?;
    let update = blocks("js").find(|block| block.contains(".updateOne(")).context("no such example")?;
    site.database.run_command(command(update)?).run()?;
    site.send(json!({ "sensor": "pawnee-07", "time": "2025-06-01T14:30:00Z", "turbidity": 8 }))?;
    site.flush()?;

    let noted = site.buckets().find_one(doc! { "note": "storm" }).run()?.context("the note is gone")?;
    assert_eq!(noted.get_document("stats")?.get_document("turbidity")?.get_f64("max")?, 8.0);
    Ok(())
}

#[test]
fn every_stored_field_and_index_is_described() -> Result<()> {
    let site = site_with_samples()?;
    send_dense_hour(&site)?;
    site.flush()?;

    let table = PAGE.lines().filter_map(|line| line.strip_prefix("| ")?.split(" | ").next()).join(" ");
    for name in site.documents()?.iter().flat_map(Document::keys).unique() {
        assert!(table.contains(&format!("`{name}`")) || table.contains(&format!("`{name}.FIELD`")), "{name}");
    }
    let indexes = site.buckets().list_index_names().run()?;
    assert_eq!(indexes, ["_id_", "location_1_sensor_1_hour_1"]);
    Ok(())
}

fn site_with_samples() -> Result<Site> {
    let site = Site::start()?;
    site.send(blocks("jsonl").join(""))?;
    site.flush()?;
    Ok(site)
}

fn send_dense_hour(site: &Site) -> Result<()> {
    let reading =
        |n: i64| json!({ "sensor": "pump-1", "time": SAMPLE_HOUR_MS + 30 * n, "vibration": 1 + n % 2 });
    site.send((0..100_000).map(reading).join("\n"))
}

/// Half are other sensors in the samples' hour, and half are a sample sensor's earlier hours.
fn send_bystanders(site: &Site) -> Result<()> {
    let reading = |n: i64| {
        let (sensor, location, hours_before) = match n % 2 {
            0 => (format!("pawnee-07{n}"), "niobrara", 0),
            _ => ("pawnee-07".into(), "pawnee", 24 + n),
        };
        let time = SAMPLE_HOUR_MS - hours_before * weir_load_tests::HOUR_MS;
        json!({ "sensor": sensor, "location": location, "time": time, "turbidity": 99 })
    };
    site.send((0..BYSTANDERS).map(reading).join("\n"))
}

fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    PAGE.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// The database command that mongosh would send for `db.buckets.method(...).method(...)`.
fn command(example: &str) -> Result<Document> {
    let calls = example.trim().strip_prefix("db.buckets.").and_then(|calls| calls.strip_suffix(')'));
    let mut command = Document::new();
    for call in calls.context("not a call on db.buckets")?.split(").") {
        let (method, arguments) = call.split_once('(').context("not a call")?;
        let arguments = literal(&format!("[{arguments}]"))?;
        command.extend(match (method, &arguments.as_array().context("not a list")?[..]) {
            ("find", [filter, fields]) => doc! { "find": "buckets", "filter": filter, "projection": fields },
            ("sort" | "limit", [argument]) => doc! { method: argument },
            ("aggregate", [stages]) => doc! { "aggregate": "buckets", "pipeline": stages, "cursor": {} },
            ("updateOne", [filter, change]) => {
                doc! { "update": "buckets", "updates": [{ "q": filter, "u": change }] }
            }
            _ => bail!("this test doesn't know {method} with these arguments"),
        });
    }
    Ok(command)
}

/// Reads JavaScript that is JSON but for bare keys and `ISODate("...")`.
fn literal(source: &str) -> Result<Bson> {
    ensure!(!source.contains('\\'), "escapes aren't understood: {source}");
    let in_word = |character: &char| character.is_ascii_alphanumeric() || "$_".contains(*character);
    let mut json = Vec::new();
    for (index, piece) in source.split('"').enumerate() {
        if index % 2 == 1 {
            json.push(piece.to_owned());
            continue;
        }
        let keys_quoted = piece.split_inclusive(':').map(|part| {
            let Some(before) = part.strip_suffix(':') else { return part.to_owned() };
            let (rest, key) =
                before.split_at(before.len() - before.chars().rev().take_while(in_word).count());
            if key.is_empty() { part.to_owned() } else { format!("{rest}\"{key}\":") }
        });
        json.push(keys_quoted.collect::<String>().replace("ISODate(", "{\"$date\":").replace(')', "}"));
    }
    serde_json::from_str(&json.join("\"")).context(source.to_owned())
}

/// Without the order of keys and the types of numbers, which the page doesn't promise.
fn comparable(value: &Bson) -> serde_json::Value {
    match value {
        Bson::Array(items) => items.iter().map(comparable).collect(),
        Bson::Document(fields) => fields.iter().map(|(name, value)| (name, comparable(value))).collect(),
        other => number(other).map_or_else(|| other.to_string().into(), Into::into),
    }
}

fn number(value: &Bson) -> Option<f64> {
    value.as_f64().or(value.as_i32().map(f64::from)).or(value.as_i64().map(|number| number as f64))
}

/// The values of every field called `name`, at any depth.
fn named<'a>(value: &'a Bson, name: &str) -> Vec<&'a Bson> {
    match value {
        Bson::Array(items) => items.iter().flat_map(|item| named(item, name)).collect(),
        Bson::Document(fields) => {
            fields.values().flat_map(|value| named(value, name)).chain(fields.get(name)).collect()
        }
        _ => Vec::new(),
    }
}
