//! `/v1/buckets` and `/v1/readings` give the right rows, and get them cheaply.

use anyhow::Result;
use serde_json::{Value, json};
use weir_load_tests::mongodb::bson::{Document, doc};

use crate::model::{FIELDS, HOUR_MS, Model, Question, SENSORS, SPAN_MS, START_MS};
use crate::support::Site;

/// Compares what both have, which must be `columns`, less `location` where none is expected.
fn assert_rows(path: &str, found: &[Value], expected: &[Value], columns: usize) {
    assert_eq!(found.len(), expected.len(), "{path}");
    for (found, expected) in found.iter().zip(expected) {
        let shared = found
            .as_object()
            .unwrap()
            .iter()
            .filter_map(|(name, value)| Some((name, value, expected.get(name)?)));
        let agrees = shared.filter(|(name, value, expected)| match (value.as_f64(), expected.as_f64()) {
            (None, Some(time_ms)) if *name == "time" => {
                value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond() as f64 == time_ms
            }
            (Some(a), Some(b)) => (a - b).abs() < 1e-7,
            _ => value == expected,
        });
        let columns = columns - usize::from(expected.get("location").is_none());
        assert_eq!(agrees.count(), columns, "{path}\n   found {found}\nexpected {expected}");
    }
}

#[test]
fn answers_agree_with_an_independent_calculation_on_random_data() -> Result<()> {
    let mut site = Site::start()?;
    let (mut model, mut random) = (Model::default(), fastrand::Rng::with_seed(4));
    for round in 0..12 {
        // From then on, the hours that change are packed and the others stay arrays.
        if round == 5 {
            site.weir.restart_with(|weir| weir.env("WEIR_STORE_SAMPLES", "packed"))?;
        }
        // Mostly stored, with some hours in both the buffer and MongoDB.
        site.send(model.grow(&mut random, if round == 0 { 2500 } else { 60 }))?;
        if round % 3 == 1 {
            site.flush()?;
        }
        for step in ["20m", "1h", "90m", "6h", "1d", "1w", "1mo"] {
            let from_ms = START_MS + random.i64(-HOUR_MS..SPAN_MS / 2);
            let length_ms = if random.u8(..4) == 0 { 3 * HOUR_MS } else { SPAN_MS };
            let mut question = Question {
                step,
                zone: ["UTC", "Europe/Paris", "Asia/Kolkata"][random.usize(..3)],
                times: from_ms..from_ms + random.i64(1..length_ms),
                location: [None, Some("north"), Some("south")][random.usize(..3)],
                by_location: random.bool(),
                sensor: None,
                field: random.choice(FIELDS).filter(|_| random.u8(..3) == 0),
            };
            if question.field.is_some() && question.location.is_none() && !question.by_location {
                question.sensor = random.choice(SENSORS);
            }
            let names =
                [("location", question.location), ("sensor", question.sensor), ("field", question.field)];
            let names: String =
                names.iter().filter_map(|(key, name)| Some(format!("&{key}={}", (*name)?))).collect();
            let selection = format!("from={from_ms}&to={}&tz={}{names}", question.times.end, question.zone);
            let by = if question.by_location { "location" } else { "sensor" };
            let expected = model.buckets(&question);
            let base_path = format!("/v1/buckets?{selection}&step={step}&by={by}");
            let columns = if question.by_location { 10 } else { 11 };
            for (stats, added) in [("", 0), ("&stats=stddev,p90,increase,resets,change", 5)] {
                let path = format!("{base_path}{stats}");
                assert_rows(&path, &site.rows(&path)?, &expected, columns + added);
            }
            let max_gap = [None, Some(20), Some(45), Some(24 * 60)][random.usize(..4)];
            let fill = max_gap.map_or("null".into(), |minutes| format!("previous&max_gap={minutes}m"));
            let mut expected = model.fill_buckets(&question, max_gap.map(|minutes| minutes * 60_000));
            let path = format!("{base_path}&fill={fill}");
            assert_rows(&path, &site.rows(&path)?, &expected, columns);
            expected.retain(|row| row["min"].as_f64().is_some_and(|min| min > 300.0));
            let path = format!("{path}&where=min%3E300");
            assert_rows(&path, &site.rows(&path)?, &expected, columns);
            if step == "1d" {
                let path = format!("/v1/readings?{selection}");
                assert_rows(&path, &site.rows(&path)?, &model.readings(&question), 5);
            }
        }
    }
    Ok(())
}

fn column(site: &Site, path: &str, name: &str) -> Result<Value> {
    Ok(site.rows(path)?.iter().map(|row| row[name].clone()).collect())
}

#[test]
fn gaps_thresholds_and_mistakes() -> Result<()> {
    let site = Site::start()?;
    site.post("/write?precision=h", "m,sensor=s value=2 490001\nm,sensor=s value=8 490004")?.success()?;
    let range = "/v1/buckets?from=2025-11-24T16:00Z&to=2025-11-24T22:00Z";
    for (query, name, expected) in [
        ("fill=null", "mean", json!([null, 2.0, null, null, 8.0, null])),
        ("fill=previous", "mean", json!([null, 2.0, 2.0, 2.0, 8.0, 8.0])),
        ("fill=linear&by=location", "max", json!([null, 2.0, 4.0, 6.0, 8.0, null])),
        ("fill=linear", "sum", json!([null, 2.0, null, null, 8.0, null])),
        ("fill=previous", "count", json!([0, 1, 0, 0, 1, 0])),
        ("where=max%3E5", "time", json!(["2025-11-24T20:00:00Z"])),
        ("where=increase%3E=6&tz=Asia/Tokyo", "time", json!(["2025-11-25T05:00:00+09:00"])),
        ("where=min%3E2&where=max%3C8", "time", json!([])),
        ("layout=wide", "m", json!([2.0, 8.0])),
        ("layout=wide&stats=count,max", "m_count", json!([1, 1])),
    ] {
        assert_eq!(column(&site, &format!("{range}&{query}"), name)?, expected, "{query}");
    }
    assert_eq!(column(&site, "/v1/buckets?fill=null", "count")?, json!([1, 0, 0, 1]));
    assert_eq!(column(&site, "/v1/readings?where=value%3C5", "value")?, json!([2.0]));

    for (query, named) in [
        ("buckets?sensr=s", "sensr"),
        ("buckets?sensor=", "sensor"),
        ("buckets?step=5", "step"),
        ("buckets?step=0m", "step"),
        ("buckets?step=1d&step=1w", "step"),
        ("buckets?tz=Mars/Olympus", "tz"),
        ("buckets?from=2026", "from"),
        ("buckets?from=2026-01-02&to=2026-01-01", "from"),
        ("buckets?stats=p101", "stats"),
        ("buckets?where=turbidity%3E5", "where"),
        ("buckets?fill=null&step=1m&from=1900-01-01", "fill"),
        ("buckets?fill=previous&max_gap=0s", "max_gap"),
        ("buckets?fill=linear&max_gap=1h", "max_gap"),
        ("readings?step=1h", "step"),
        ("readings?format=xml", "format"),
        ("sensors?silent=soon", "silent"),
    ] {
        let response = site.get(&format!("/v1/{query}"))?;
        let message = response.json()?["error"].to_string();
        assert!(
            response.status == 400 && message.contains(&format!("\\\"{named}\\\"")),
            "{query}: {message}"
        );
    }
    Ok(())
}

#[test]
fn a_location_too_large_to_hold_at_once_is_read_in_stretches() -> Result<()> {
    const MINUTES: usize = 100_000;
    let site = Site::start()?;
    for sensor in ["a", "b"] {
        let lines = (0..MINUTES)
            .map(|minute| format!("m,location=x,id={sensor} v={minute} {}\n", 29_000_040 + minute));
        site.post("/write?precision=m", lines.collect::<String>())?.success()?;
    }
    let csv = site
        .get("/v1/buckets?by=location&step=1m&stats=count,sum,increase&layout=wide&format=csv")?
        .success()?;
    let found: Vec<String> =
        csv.text().lines().skip(1).filter_map(|line| Some(line.split_once("Z,")?.1.into())).collect();
    let expected = (0..MINUTES).map(|minute| format!("2,{}.0,{}.0", 2 * minute, 2 * minute.min(1)));
    assert!(found.iter().cloned().eq(expected), "{} rows", found.len());
    Ok(())
}

#[test]
fn no_query_scans_the_collection_and_whole_hours_read_no_values() -> Result<()> {
    let site = Site::start()?;
    let lines =
        (0..40 * 200).map(|n| format!("m,location=l{},id={} v=1 {}\n", n % 4, n % 40, 490_000 + n / 40));
    site.post("/write?precision=h", lines.collect::<String>())?.success()?;
    site.flush()?;
    let (profile, sensor) =
        (site.database.collection::<Document>("system.profile"), "sensor=id%3D1,location%3Dl1");
    // The most documents that each may read, of 8,000.
    for (query, documents) in [
        (format!("buckets?{sensor}&step=1d"), 200),
        (format!("buckets?{sensor}&from=2025-11-25T00:30Z&to=2025-11-25T02:00Z"), 3),
        (format!("readings?{sensor}&from=2025-11-25&to=2025-11-26"), 24),
        (format!("latest?{sensor}"), 202),
        ("buckets?location=l2&by=location&step=1w".into(), 2000),
        ("readings?location=l2&location=l3&from=2025-11-25&to=2025-11-26".into(), 480),
        ("buckets?from=2025-11-25&to=2025-11-26".into(), 960),
        ("readings?from=2025-11-25&to=2025-11-25T03:00Z".into(), 120),
        ("buckets?from=2025-11-25&to=2025-11-25T04:00Z".into(), 160),
        ("buckets?by=location&step=1w".into(), 8000),
        ("sensors?location=l2".into(), 50),
        ("locations".into(), 50),
    ] {
        profile.drop().run()?;
        site.database.run_command(doc! { "profile": 2 }).run()?;
        assert!(!site.rows(&format!("/v1/{query}"))?.is_empty(), "{query}");
        site.database.run_command(doc! { "profile": 0 }).run()?;

        let mut examined = 0;
        for operation in
            profile.find(doc! { "appName": "weir", "docsExamined": { "$exists": true } }).run()?
        {
            let operation = operation?;
            examined += operation.get_i32("docsExamined")?;
            assert!(!operation.contains_key("hasSortStage"), "{query}: {operation}");
            let command = operation.get_document("command")?;
            if command.contains_key("find") || command.contains_key("aggregate") {
                let is_plain = |(name, _): &(String, _)| {
                    !name.starts_with('$') && name != "maxTimeMS" && name != "lsid" && name != "readConcern"
                };
                let command: Document = command.clone().into_iter().filter(is_plain).collect();
                assert!(
                    !query.contains("step=")
                        || command.contains_key("projection")
                        || command.contains_key("aggregate")
                );
                let plan = site
                    .database
                    .run_command(doc! { "explain": command, "verbosity": "queryPlanner" })
                    .run()?
                    .to_string();
                assert!(!plan.contains("COLLSCAN"), "{query}: {plan}");
            }
        }
        assert!((1..=documents).contains(&examined), "{query} read {examined} documents");
    }
    Ok(())
}
