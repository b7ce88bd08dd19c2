//! Old buckets go only when retention is set and its cutoff is approved. Old readings are then rejected.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use weir_load_tests::mongodb::bson::{Document, doc};
use weir_load_tests::{HOUR_MS, Weir, eventually, now_ms};

use crate::clock::FakeClock;
use crate::support::{PROGRAM, Site};
use crate::{read_output, run};

const DAY_MS: i64 = 24 * HOUR_MS;
const SWEEP_FINISHED: &str = "retention sweep finished";
const SWEEP_WAITING: &str = "waiting for confirmation";
const WAITING_GAUGE: &str = "weir_retention_sweep_waiting";

/// Returns the first log line of the running process that contains `phrase`.
fn wait_for_log(weir: &Weir, phrase: &str) -> Result<String> {
    let find_line = || weir.process().output().lines().find(|line| line.contains(phrase)).map(String::from);
    eventually(phrase, || Ok(find_line().is_some()))?;
    find_line().context("the line was logged")
}

/// Restarts weir with the cutoff that its log asks for.
pub fn confirm_sweep(weir: &mut Weir) -> Result<()> {
    let line = wait_for_log(weir, SWEEP_WAITING)?;
    let cutoff =
        line.split(' ').skip_while(|word| *word != "--confirm-retention").nth(1).context("no flag")?;
    weir.restart_with(|weir| weir.arg("--confirm-retention").arg(cutoff))
}

fn format_readings(ages_days: impl IntoIterator<Item = i64>) -> String {
    ages_days.into_iter().map(|age| format!("s v=1 {}\n", now_ms() - age * DAY_MS)).collect()
}

fn post_readings(weir: &Weir, ages_days: impl IntoIterator<Item = i64>) -> Result<u16> {
    let status = weir.http().post("/write", format_readings(ages_days))?.status;
    weir.http().post("/v1/flush", "")?.success()?;
    Ok(status)
}

fn restart_with_retention(weir: &mut Weir, retention: &str) -> Result<()> {
    weir.restart_with(|weir| weir.env("WEIR_STORE_RETENTION", retention))
}

#[test]
fn old_buckets_are_removed_by_the_existing_index() -> Result<()> {
    let (mut site, now_ms) = (Site::start()?, now_ms());
    let reading = |sensor: i64, hours_ago: i64| {
        let location = (sensor % 2 == 0).then_some("l");
        json!({"sensor": format!("s-{sensor}"), "location": location, "time": now_ms - hours_ago * HOUR_MS, "v": 1})
    };
    let hours = || (0..46).chain(50..200);
    site.send((0..4).flat_map(|sensor| hours().map(move |ago| reading(sensor, ago))).collect::<Value>())?;
    site.flush()?;
    site.weir.restart()?;
    assert_eq!(site.documents()?.len(), 4 * 196);

    site.database.run_command(doc! { "profile": 2 }).run()?;
    site.weir.restart_with(|weir| {
        weir.env("WEIR_STORE_RETENTION", "2d").env("WEIR_MONITORING_SILENT_AFTER", "off")
    })?;
    confirm_sweep(&mut site.weir)?;
    assert!(wait_for_log(&site.weir, SWEEP_FINISHED)?.contains("deleted_documents=600"));
    assert_eq!(site.metric("weir_buckets_expired_total")?, 600.0);
    let profile = site.database.collection::<Document>("system.profile");
    let scans = profile.count_documents(doc! { "planSummary": "COLLSCAN" });
    assert_eq!(scans.run()?, 0);
    assert_eq!((site.documents()?.len(), site.buckets().list_index_names().run()?.len()), (4 * 46, 2));

    // VictoriaMetrics#167: such writes vanished without a word.
    let answer = site.post("/v1/readings", json!([reading(9, 49), reading(9, 47)]).to_string())?;
    assert!(answer.status == 207 && answer.text().contains("past retention"), "{}", answer.text());
    let answer = site.post("/write", "m v=1 1700000000")?;
    assert!(answer.status == 400 && answer.text().contains("past retention"), "{}", answer.text());
    Ok(())
}

#[test]
fn a_mistyped_retention_deletes_and_rejects_nothing() -> Result<()> {
    let mut site = Site::start()?;
    post_readings(&site.weir, [1, 10, 50, 88, 100])?;
    restart_with_retention(&mut site.weir, "90d")?;
    assert!(wait_for_log(&site.weir, SWEEP_WAITING)?.contains("would delete 1 document,"));
    confirm_sweep(&mut site.weir)?;
    wait_for_log(&site.weir, SWEEP_FINISHED)?;
    assert_eq!((site.documents()?.len(), post_readings(&site.weir, [95])?), (4, 400));

    // The flag that confirmed 90d is still set.
    restart_with_retention(&mut site.weir, "90h")?;
    let line = wait_for_log(&site.weir, SWEEP_WAITING)?;
    assert!(line.contains(r#""90h""#) && line.contains("would delete 3 documents"), "{line}");
    assert_eq!((site.metric(WAITING_GAUGE)?, post_readings(&site.weir, [20])?), (1.0, 204));
    let socket = std::net::UdpSocket::bind("127.0.0.1:0")?;
    socket.send_to(format_readings([30]).as_bytes(), site.weir.udp_address())?;
    eventually("the datagram is stored", || Ok(site.rows("/v1/readings")?.len() == 6))?;
    site.flush()?;

    let (uri, data_directory) = (site.mongod.uri(), site.weir.data_dir().display().to_string());
    let run_command = |args: &[&str], retention| {
        let variables = [
            ("WEIR_MONGODB_URI", &*uri),
            ("WEIR_DATA_DIR", &data_directory),
            ("WEIR_STORE_RETENTION", retention),
        ];
        run(args, &variables).map(read_output)
    };
    let diagnosis = run_command(&["doctor", "--json"], "90h")?;
    assert!(
        diagnosis.contains("would delete 5 documents") && diagnosis.contains("--confirm-retention"),
        "{diagnosis}"
    );
    let diagnosis = run_command(&["doctor", "--json"], "86d")?;
    assert!(
        diagnosis.contains("would delete 1 document,") && !diagnosis.contains("--confirm"),
        "{diagnosis}"
    );
    let legacy = doc! { "sensor": "s", "time": now_ms() - 40 * DAY_MS, "v": 1 };
    site.database.collection("legacy").insert_one(legacy).run()?;
    let migration = run_command(&["migrate", "legacy"], "90h")?;
    assert!(migration.contains("0 refused") && site.documents()?.len() == 7, "{migration}");

    // Within a week of the saved cutoff, a sweep needs no confirmation.
    restart_with_retention(&mut site.weir, "86d")?;
    assert!(wait_for_log(&site.weir, SWEEP_FINISHED)?.contains("deleted_documents=1"));
    assert_eq!((site.metric(WAITING_GAUGE)?, site.documents()?.len()), (0.0, 6));
    Ok(())
}

#[test]
fn a_clock_that_is_years_ahead_deletes_and_rejects_nothing() -> Result<()> {
    let clock = FakeClock::build()?;
    let mut site = Site::start_with(|weir| clock.preload(weir).env("WEIR_STORE_RETENTION", "90d"))?;
    wait_for_log(&site.weir, SWEEP_FINISHED)?;
    assert_eq!((post_readings(&site.weir, [1, 50])?, post_readings(&site.weir, [95])?), (204, 400));

    clock.set_offset_ms(1000 * DAY_MS)?;
    assert_eq!(post_readings(&site.weir, [2])?, 204);
    wait_for_log(&site.weir, SWEEP_WAITING)?;
    site.weir.restart()?;
    assert!(wait_for_log(&site.weir, SWEEP_WAITING)?.contains("would delete 3 documents"));

    clock.set_offset_ms(0)?;
    assert!(wait_for_log(&site.weir, SWEEP_FINISHED)?.contains("deleted_documents=0"));
    assert_eq!((site.metric(WAITING_GAUGE)?, post_readings(&site.weir, [95])?), (0.0, 400));
    assert_eq!(site.documents()?.len(), 3);
    Ok(())
}

#[test]
fn each_instance_and_database_needs_its_own_approved_cutoff() -> Result<()> {
    let mut site = Site::start_with(|weir| weir.env("WEIR_STORE_RETENTION", "90h"))?;
    wait_for_log(&site.weir, SWEEP_FINISHED)?;
    let other_uri = site.mongod.uri() + "other";
    let mut other = Weir::builder(PROGRAM).mongodb_uri(&other_uri).start()?;
    post_readings(&other, [5])?;
    site.weir.restart_with(|weir| weir.mongodb_uri(&other_uri))?;
    assert!(wait_for_log(&site.weir, SWEEP_WAITING)?.contains("no earlier cutoff"));

    // Once another instance has deleted the buckets, there is nothing left to confirm.
    restart_with_retention(&mut other, "90h")?;
    confirm_sweep(&mut other)?;
    wait_for_log(&site.weir, SWEEP_FINISHED)?;

    restart_with_retention(&mut other, "off")?;
    post_readings(&other, [50])?;
    site.weir.restart()?;
    assert!(wait_for_log(&site.weir, SWEEP_WAITING)?.contains("over a week older"));
    assert_eq!(site.rows("/v1/readings")?.len(), 1);
    Ok(())
}
