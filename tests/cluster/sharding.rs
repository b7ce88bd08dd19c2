//! Two shards behind `mongos`, sharded on `_id`.

use anyhow::Result;
use serde_json::{Value, json};
use weir_load_tests::ledger::{Ledger, Shape, flush};
use weir_load_tests::mongodb::bson::doc;
use weir_load_tests::{HOUR_MS, Http, eventually};

use crate::servers::{Member, Sharded, buckets};
use crate::weirs::{self, ALWAYS, START_MS, await_progress, note, send};

#[test]
fn a_chunk_moved_under_load_and_a_shard_that_drops_writes_lose_nothing() -> Result<()> {
    let cluster = Sharded::start()?;
    let weir = weirs::builder(&cluster.uri).start()?;
    let (https, mut ledger) = ([weir.http()], Ledger::new(Shape { step_ms: 5000, ..Shape::default() }));
    ledger.load_during(&https, |load| {
        weirs::flushing(&https, || {
            await_progress(weir.http(), load)?;
            cluster.shard_buckets()?;
            cluster.split("s-2@")?;
            cluster.move_chunk("s-2@", "second")?;
            await_progress(weir.http(), load)?;

            // `mongos` reports this as an error of each document, although none is at fault.
            let writes = doc! {
                "failCommands": ["insert", "update"], "namespace": "weir.buckets",
                "closeConnection": true, "failInternalCommands": true,
            };
            let failures = weir.http().metric("weir_flush_failures_total")?;
            let dropping = cluster.shards()[1].fail("failCommand", writes)?;
            eventually("flushes fail", || {
                weirs::assert_nothing_was_set_aside(&weir);
                Ok(weir.http().metric("weir_flush_failures_total")? > failures)
            })?;
            drop(dropping);
            await_progress(weir.http(), load)
        })
    })?;
    ledger.verify(&https, &buckets(&cluster.client))?;
    ledger.audit_query(weir.http())?.clean()?;
    weirs::assert_nothing_was_set_aside(&weir);

    for (sensor, holders) in [("s-1", [true, false]), ("s-7", [false, true])] {
        cluster.shards().into_iter().try_for_each(Member::watch_reads)?;
        let one_hour = "from=2024-01-01T00:00:00Z&to=2024-01-01T01:00:00Z";
        for path in ranged_routes(ALWAYS).chain(ranged_routes(one_hour)).chain(listing_routes()) {
            assert!(!weirs::rows(weir.http(), &format!("{path}sensor={sensor}"))?.is_empty(), "{path}");
        }
        let [first, second] = cluster.shards().map(Member::reads);
        assert_eq!([first? > 0, second? > 0], holders, "{sensor}");
    }
    Ok(())
}

fn ranged_routes(range: &str) -> impl Iterator<Item = String> {
    ["buckets?", "buckets?step=1d&", "readings?", "latest?"]
        .into_iter()
        .map(move |it| format!("/v1/{it}{range}&"))
}

fn listing_routes() -> impl Iterator<Item = String> {
    ["/v1/latest?", "/v1/sensors?"].into_iter().map(str::to_owned)
}

/// A reading an hour from each of six sensors, at two locations or none.
fn fleet(hours: std::ops::Range<i64>) -> impl Iterator<Item = Value> {
    let sensors = [("a", "dam"), ("s-1", "dam"), ("s-10", "mill"), ("s-2", "mill"), ("z", "dam"), ("zz", "")];
    itertools::iproduct!(hours, sensors).map(|(hour, (sensor, location))| {
        let location = Some(location).filter(|name| !name.is_empty());
        json!({ "sensor": sensor, "location": location, "time": START_MS + hour * HOUR_MS, "level": hour })
    })
}

#[test]
fn every_route_answers_as_it_does_without_shards() -> Result<()> {
    let cluster = Sharded::start()?;
    cluster.shard_buckets()?;
    let sharded = weirs::builder(&cluster.uri).start()?;
    let plain = weirs::builder(&cluster.uri).env("WEIR_STORE_COLLECTION", "plain").start()?;
    let both = [sharded.http(), plain.http()];
    let store = |readings: Vec<Value>| {
        both.iter().try_for_each(|weir| send(weir, readings.clone()).and_then(|()| flush(weir)))
    };
    store(fleet(0..6).chain((0..250).map(|offset_ms| note("large", "ford", offset_ms))).collect())?;

    // Boundaries within a large hour, within a sensor's history and between sensors.
    for id in ["large@2024-01-01T00#0001", "s-10@2024-01-01T03", "s-2@", "z@"] {
        cluster.split(id)?;
    }
    cluster.move_chunk("large@2024-01-01T00#0001", "second")?;
    cluster.move_chunk("s-2@", "second")?;
    // The first shard's leftover copies of these are now out of date, and must not be seen.
    let moved =
        json!({ "sensor": "s-2", "location": "lock", "time": START_MS + 5 * HOUR_MS + 1, "level": 9 });
    store((250..350).map(|offset_ms| note("large", "quay", offset_ms)).chain([moved]).collect())?;
    assert_same_answers(both)?;

    // With a longer history, the fleet is listed a location at a time.
    store(fleet(-60..0).collect())?;
    assert_same_answers(both)?;
    let locations = weirs::rows(sharded.http(), "/v1/locations")?;
    let counts = locations.iter().map(|row| json!([row["location"], row["sensors"]]));
    let expected = json!([[null, 1], ["dam", 3], ["lock", 1], ["mill", 1], ["quay", 1]]);
    assert_eq!(Value::from_iter(counts), expected);
    Ok(())
}

fn assert_same_answers(weirs: [&Http; 2]) -> Result<()> {
    let filters = [
        "",
        "sensor=s-10",
        "sensor=large",
        "sensor=s-1&sensor=s-2&sensor=a",
        "location=mill",
        "location=quay",
    ];
    let routes =
        ranged_routes(ALWAYS).chain(ranged_routes("from=2024-01-01T00:00:00Z&to=2024-01-01T04:00:00Z"));
    let paths = itertools::iproduct!(routes.chain(listing_routes()), filters);
    for path in paths.map(|(route, filter)| route + filter).chain(["/v1/locations".into()]) {
        let [sharded, plain] = weirs.map(|weir| {
            let mut rows = weirs::rows(weir, &path)?;
            for row in &mut rows {
                row["last_heard"].take();
            }
            anyhow::Ok(rows)
        });
        let (sharded, plain) = (sharded?, plain?);
        assert!(
            sharded == plain,
            "{path}: {:.2000} and {:.2000}",
            json!(sharded).to_string(),
            json!(plain).to_string()
        );
        // The large hour has only text, and so no statistics.
        let is_of_text = path.contains("buckets") && (path.contains("large") || path.contains("quay"));
        assert_eq!(plain.is_empty(), is_of_text, "{path}");
    }
    Ok(())
}
