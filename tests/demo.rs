//! `weir serve --demo` shows a fleet with a past and a present, and leaves nothing behind.

mod support;

use anyhow::Result;
use itertools::Itertools;
use support::Site;
use tempfile::TempDir;
use weir_load_tests::eventually;
use weir_load_tests::mongodb::bson::doc;
use weir_load_tests::now_ms;

#[test]
fn the_demo_fills_a_database_of_its_own_keeps_sending_and_cleans_up() -> Result<()> {
    let temporary = TempDir::new()?;
    let mut site =
        Site::start_with(|weir| weir.arg("--demo").env("TMPDIR", temporary.path().to_string_lossy()))?;
    assert_eq!(temporary.path().read_dir()?.count(), 1);

    for what in ["the history has reached the present", "another reading follows"] {
        let from_now = format!("/v1/readings?from={}", now_ms());
        eventually(what, || Ok(!site.rows(&from_now)?.is_empty()))?;
    }
    let oldest_day = site.rows("/v1/buckets?field=turbidity&to=-29d")?;
    let rivers = oldest_day.iter().filter_map(|row| row["location"].as_str()).sorted().dedup();
    assert_eq!(rivers.collect_vec(), ["cimarron", "niobrara", "pawnee"]);
    let sensors = |rows: &[serde_json::Value]| rows.iter().map(|row| &row["sensor"]).dedup().count();
    assert_eq!(sensors(&oldest_day), 24);
    assert_eq!(sensors(&site.rows("/v1/buckets?from=-2h")?), 23, "one sensor has fallen silent");
    assert!(site.metric("weir_readings_accepted_total")? > 1e6, "the page's ingest rate comes from this");

    assert!(site.weir.terminate()?.success(), "{}", site.weir.process().tail());
    assert_eq!(temporary.path().read_dir()?.count(), 0);
    assert!(!site.weir.data_dir().exists(), "the demo used the real data directory");
    assert_eq!(site.buckets().count_documents(doc! {}).run()?, 0, "the demo used the real database");
    Ok(())
}
