//! `/v1/latest`, `/v1/sensors` and `/v1/locations`.

use anyhow::Result;
use serde_json::{Value, json};
use weir_load_tests::mongodb::bson::{DateTime, doc};

use crate::support::Site;

pub fn table(site: &Site, path: &str, columns: &[&str]) -> Result<Value> {
    let cells = |row: &Value| columns.iter().map(|&name| row[name].clone()).collect::<Value>();
    Ok(site.rows(path)?.iter().map(cells).collect())
}

#[test]
fn listings_are_the_same_unflushed_half_flushed_and_after_a_restart() -> Result<()> {
    let mut site = Site::start()?;
    site.send(json!([
        { "sensor": "s-1", "location": "old", "time": "2026-01-01T00:00:00Z", "battery": 90, "level": 1 },
        { "sensor": "s-1", "location": "north", "time": "2026-03-01T00:30:00Z", "level": 3 },
        { "sensor": "s-10", "location": "north", "time": "2026-03-01T00:10:00Z", "door": "open" },
    ]))?;
    site.flush()?;
    site.send(json!([
        { "sensor": "s-1", "location": "late", "time": "2026-03-01T00:20:00Z", "level": 2 },
        { "sensor": "s-10", "location": "south", "time": "2026-03-01T00:40:00Z", "door": "shut" },
        { "sensor": "Shed", "time": "2026-02-01T00:00:00Z", "level": 7 },
    ]))?;
    for _ in 0..2 {
        let latest = json!([
            ["Shed", "level", 7.0, "2026-02-01T00:00:00Z"],
            ["s-1", "battery", 90.0, "2026-01-01T00:00:00Z"],
            ["s-1", "level", 3.0, "2026-03-01T00:30:00Z"],
            ["s-10", "door", "shut", "2026-03-01T00:40:00Z"],
        ]);
        assert_eq!(table(&site, "/v1/latest", &["sensor", "field", "value", "time"])?, latest);
        assert_eq!(table(&site, "/v1/latest?location=North", &["value"])?, json!([[90.0], [3.0]]));
        assert_eq!(table(&site, "/v1/latest?sensor=s-1&sensor=x&field=level", &["value"])?, json!([[3.0]]));
        assert_eq!(
            table(&site, "/v1/latest?sensor=s-1&to=2026-03-01T00:30Z", &["value"])?,
            json!([[90.0], [2.0]])
        );
        let sensors = json!([
            ["Shed", null, "2026-02-01T00:00:00Z"],
            ["s-1", "north", "2026-03-01T00:30:00Z"],
            ["s-10", "south", "2026-03-01T00:40:00Z"],
        ]);
        assert_eq!(table(&site, "/v1/sensors", &["sensor", "location", "last_time"])?, sensors);
        assert_eq!(table(&site, "/v1/sensors?search=sH", &["sensor"])?, json!([["Shed"]]));
        let locations = json!([[null, 1], ["north", 1], ["old", 0], ["south", 1]]);
        assert_eq!(table(&site, "/v1/locations", &["location", "sensors"])?, locations);
        site.weir.terminate()?;
        site.weir.restart()?;
    }

    let page = site.get("/v1/sensors?limit=2")?.json()?;
    assert_eq!((&page["next"], &page["total"]), (&json!("s-1"), &json!(3)));
    let page = site.get("/v1/sensors?limit=2&after=s-1")?.json()?;
    assert_eq!((&page["rows"][0]["sensor"], &page["next"]), (&json!("s-10"), &Value::Null));

    // Silence goes by arrival, and staleness by measurement.
    let long_ago = doc! { "$set": { "heard_at": DateTime::from_millis(1_767_225_600_000) } };
    site.buckets().update_many(doc! { "sensor": "Shed" }, long_ago).run()?;
    assert_eq!(
        table(&site, "/v1/sensors?silent=1h", &["sensor", "last_heard"])?,
        json!([["Shed", "2026-01-01T00:00:00Z"]])
    );
    site.send(json!({ "sensor": "Shed", "level": 8 }))?;
    assert_eq!(table(&site, "/v1/sensors?silent=1h", &["sensor"])?, json!([]));
    assert_eq!(table(&site, "/v1/sensors?stale=1d", &["sensor"])?, json!([["s-1"], ["s-10"]]));
    Ok(())
}

#[test]
fn a_reading_dated_ahead_does_not_hide_the_live_ones() -> Result<()> {
    let mut site = Site::start()?;
    let now_ms = jiff::Timestamp::now().as_millisecond();
    let at = |seconds: i64| now_ms + 1000 * seconds;
    site.send(json!([
        { "sensor": "dead", "location": "yard", "time": at(-2 * 86_400), "level": 1 },
        { "sensor": "dead", "location": "wrong", "time": at(5 * 3600), "level": 99 },
        { "sensor": "fast", "location": "yard", "time": at(20), "level": 2 },
        { "sensor": "live", "location": "yard", "time": at(-5), "level": 3 },
        { "sensor": "live", "location": "yard", "time": at(600), "level": 98 },
        { "sensor": "live", "location": "wrong", "time": at(20 * 3600), "level": 99, "later": 99 },
        { "sensor": "new", "location": "yard", "time": at(3 * 3600), "level": 99 },
    ]))?;
    let format_time = |seconds| {
        format!("{:.3}", jiff::Timestamp::from_millisecond(at(seconds)).unwrap()).replace(".000Z", "Z")
    };
    for _ in 0..2 {
        let current = json!([["dead", 1.0], ["fast", 2.0], ["live", 3.0]]);
        for query in ["", "location=yard", "from=-3d", "sensor=dead&sensor=fast&sensor=live&sensor=new"] {
            assert_eq!(
                table(&site, &format!("/v1/latest?{query}"), &["sensor", "value"])?,
                current,
                "{query}"
            );
        }
        let scrape = site.get("/v1/latest?format=prometheus")?.success()?.text().into_owned();
        let values =
            scrape.lines().filter(|line| line.starts_with("weir_value{")).map(|line| line.rsplit(' ').next());
        assert!(values.eq(["1.0", "2.0", "3.0"].map(Some)), "{scrape}");
        assert_eq!(table(&site, "/v1/latest?sensor=new&to=%2B1d", &["value"])?, json!([[99.0]]));

        let sensors = [("dead", -2 * 86_400), ("fast", 20), ("live", -5), ("new", 3 * 3600)];
        let sensors =
            Value::from_iter(sensors.map(|(name, seconds)| json!([name, "yard", format_time(seconds)])));
        for query in ["", "sensor=dead&sensor=fast&sensor=live&sensor=new"] {
            assert_eq!(
                table(&site, &format!("/v1/sensors?{query}"), &["sensor", "location", "last_time"])?,
                sensors
            );
        }
        assert_eq!(table(&site, "/v1/sensors?stale=1d", &["sensor"])?, json!([["dead"]]));
        assert_eq!(table(&site, "/v1/sensors?silent=1h", &["sensor"])?, json!([]));
        let locations = table(&site, "/v1/locations", &["location", "sensors", "last_time"])?;
        assert_eq!(locations, json!([["yard", 4, format_time(20)]]));
        site.weir.terminate()?;
        site.weir.restart()?;
    }
    Ok(())
}
