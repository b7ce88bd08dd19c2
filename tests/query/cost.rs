//! A query's memory and work follow what it selects. weir's memory is capped in these tests.

use std::thread;

use anyhow::Result;
use itertools::Itertools;
use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::{Value, json};
use weir_load_tests::mongodb::bson::{DateTime, Document, doc};
use weir_load_tests::{Mongod, Weir};

use crate::fleet::table;
use crate::model::{HOUR_MS, START_MS};
use crate::support::{PROGRAM, Site};

const MIB: u64 = 1 << 20;

fn start_capped(settings: &[(&str, &str)]) -> Result<Site> {
    let mongod = Mongod::start()?;
    let weir = Weir::builder(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/limits/capped.sh"));
    let common = [("CAPPED_PROGRAM", PROGRAM), ("TOKIO_WORKER_THREADS", "2")];
    let weir = common.iter().chain(settings).fold(weir, |weir, &(name, value)| weir.env(name, value));
    let weir = weir.mongodb_uri(mongod.uri()).start()?;
    Ok(Site { weir, database: mongod.client()?.database("weir"), mongod })
}

/// Restarts weir, so that its peak memory isn't that of the writes. Returns by how much `run` raises it.
fn measure_memory(site: &mut Site, run: impl FnOnce(&Site) -> Result<()>) -> Result<u64> {
    site.weir.terminate()?;
    site.weir.restart()?;
    site.rows("/v1/buckets?sensor=none")?;
    let before = site.weir.process().usage()?.peak_resident_bytes;
    run(site)?;
    Ok(site.weir.process().usage()?.peak_resident_bytes - before)
}

/// Returns the profiler's entries for the reads that `run` makes.
fn profile_reads(site: &Site, run: impl FnOnce() -> Result<()>) -> Result<Vec<Document>> {
    site.database.run_command(doc! { "profile": 2 }).run()?;
    run()?;
    site.database.run_command(doc! { "profile": 0 }).run()?;
    let profile = site.database.collection::<Document>("system.profile");
    let entries = profile.find(doc! { "appName": "weir", "docsExamined": { "$exists": true } }).run()?;
    Ok(entries.collect::<Result<_, _>>()?)
}

fn run_concurrently(count: usize, run: impl Fn() -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let threads = (0..count).map(|_| scope.spawn(&run)).collect_vec();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
fn one_second_of_a_fast_sensor_reads_one_field_of_one_document() -> Result<()> {
    let mut site = start_capped(&[])?;
    let lines = (0..150_000).map(|ms| format!("m,sensor=s a={ms},b=1,c=2,d=3,e=4,f=5 {}\n", START_MS + ms));
    site.post("/write?precision=ms", lines.collect::<String>())?.success()?;
    site.flush()?;
    let path = format!("/v1/readings?sensor=s&field=m:a&from={}&to={}", START_MS + 70_000, START_MS + 71_000);
    let check_query = |site: &Site| {
        assert_eq!(
            table(site, &path, &["value"])?,
            (70_000..71_000).map(|ms| json!([f64::from(ms)])).collect::<Value>()
        );
        Ok(())
    };
    let reads = profile_reads(&site, || check_query(&site))?;
    let reply_bytes: i32 = reads.iter().filter_map(|read| read.get_i32("responseLength").ok()).sum();
    assert!((1..1 << 20).contains(&reply_bytes), "{reply_bytes} bytes");
    assert!(reads.iter().all(|read| !read.contains_key("hasSortStage")));

    let bytes = measure_memory(&mut site, |site| run_concurrently(16, || check_query(site)))?;
    assert!(bytes < 80 * MIB, "{bytes} bytes");
    Ok(())
}

#[test]
fn packed_documents_are_decoded_one_at_a_time() -> Result<()> {
    let mut site = start_capped(&[("WEIR_STORE_SAMPLES", "packed")])?;
    let lines =
        (0..3600).map(|second| format!("m,sensor=s a={second},b=1,c=2,d=3 {}\n", START_MS / 1000 + second));
    site.post("/write?precision=s", lines.collect::<String>())?.success()?;
    site.flush()?;
    let template = site.documents()?.remove(0);
    let copies = (0..64).cartesian_product(0..6).map(|(index, hour)| {
        let (mut copy, sensor) = (template.clone(), format!("s{index:02}"));
        let start = DateTime::from_millis(START_MS + hour * HOUR_MS);
        copy.extend(
            doc! { "_id": format!("{sensor}@2026-10-23T{hour:02}"), "sensor": sensor, "hour": start },
        );
        copy
    });
    site.buckets().insert_many(copies).run()?;
    // Decoded at once, the values take 130 MB.
    let bytes = measure_memory(&mut site, |site| {
        assert_eq!(site.rows("/v1/latest")?.len(), 65 * 4);
        Ok(())
    })?;
    assert!(bytes < 40 * MIB, "{bytes} bytes");
    Ok(())
}

#[test]
fn nulls_in_wide_parquet_take_no_memory() -> Result<()> {
    const COLUMN_COUNT: i64 = 8000;
    let mut site = start_capped(&[])?;
    // Descending, so that a step's fields arrive out of order too.
    let to_reading =
        |index| json!({ "sensor": "s", "time": START_MS - index * 60_000, format!("f{index:04}"): index });
    site.send((0..COLUMN_COUNT).map(to_reading).collect::<Value>())?;
    let bytes = measure_memory(&mut site, |site| {
        let response = site.get("/v1/readings?layout=wide&format=parquet")?.success()?;
        let reader = SerializedFileReader::new(bytes::Bytes::from(response.body))?;
        let (group, counts) = (reader.metadata().row_group(0), reader.metadata().file_metadata());
        assert_eq!((counts.num_rows(), group.num_rows()), (COLUMN_COUNT, COLUMN_COUNT));
        let null_counts = group.columns().iter().skip(3).map(|column| column.statistics()?.null_count_opt());
        assert!(null_counts.eq([Some(COLUMN_COUNT as u64 - 1); COLUMN_COUNT as usize]));
        Ok(())
    })?;
    assert!(bytes < 60 * MIB, "{bytes} bytes");
    let sums = table(&site, "/v1/buckets?step=1mo", &["sum"])?;
    assert_eq!(sums, (0..COLUMN_COUNT).map(|index| json!([index as f64])).collect::<Value>());
    Ok(())
}

#[test]
fn queries_wait_for_memory_and_one_that_needs_too_much_is_rejected() -> Result<()> {
    let site = start_capped(&[("WEIR_LIMITS_MAX_QUERY_MEMORY", "64 MiB")])?;
    let lines = (0..30_000).map(|minute| format!("m,sensor=s a={minute} {}\n", START_MS / 60_000 - minute));
    site.post("/write?precision=m", lines.collect::<String>())?.success()?;
    site.flush()?;
    // Each holds over 8 MiB of rows, so together they exceed the budget.
    let path = "/v1/buckets?step=1m&fill=null&where=max%3E29998";
    run_concurrently(8, || {
        assert_eq!(table(&site, path, &["max"])?, json!([[29_999.0]]));
        Ok(())
    })?;
    let percentiles = (1..=56).map(|rank| format!("p{rank}")).join(",");
    let response = site.get(&format!("{path}&stats={percentiles}"))?;
    assert!(
        response.status == 400 && response.text().contains("limits.max_query_memory"),
        "{}",
        response.text()
    );
    Ok(())
}

#[test]
fn many_locations_are_read_in_one_pass() -> Result<()> {
    let site = start_capped(&[])?;
    let to_reading = |index| {
        let (sensor, location) = (format!("s{index:04}"), format!("l{:03}", index % 500));
        json!({ "sensor": sensor, "location": location, "time": START_MS, "level": index })
    };
    site.send((0..2000).map(to_reading).collect::<Value>())?;
    site.flush()?;
    let expected: Value =
        (0..500).map(|index| json!([format!("l{index:03}"), 4, f64::from(index)])).collect();
    let reads = profile_reads(&site, || {
        assert_eq!(table(&site, "/v1/buckets?by=location", &["location", "count", "min"])?, expected);
        Ok(())
    })?;
    assert!((1..100).contains(&reads.len()), "{} reads", reads.len());
    assert!(reads.iter().all(|read| !read.contains_key("hasSortStage")));
    Ok(())
}
