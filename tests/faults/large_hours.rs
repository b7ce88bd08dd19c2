//! Hours that need several documents: fast sensors, many fields, long text.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde_json::{Value, json};
use weir_load_tests::HOUR_MS;
use weir_load_tests::mongodb::bson::{Bson, Document, doc};

use crate::clock::FakeClock;
use crate::support::Site;

/// 2024-01-01T00:00Z.
const START_MS: i64 = 1_704_067_200_000;
const HOUR: &str = "from=2024-01-01T00:00:00Z&to=2024-01-01T01:00:00Z";
/// A megabyte, and a quarter more for corrections.
const MAX_DOCUMENT_BYTES: i64 = 1_320_000;

/// An offset in the hour, a field and a value.
type Cell = (i64, String, Value);

/// One sensor's hour, and what it should hold.
struct Hour {
    site: Site,
    expected: BTreeMap<String, BTreeMap<i64, Value>>,
}

impl Hour {
    fn start() -> Result<Self> {
        Ok(Self { site: Site::start()?, expected: BTreeMap::new() })
    }

    /// In one request, with neighbouring cells of one instant as one reading.
    fn send_from(&mut self, location: &str, cells: impl IntoIterator<Item = Cell>) -> Result<()> {
        let mut body = String::new();
        for (offset_ms, reading) in &cells.into_iter().chunk_by(|cell| cell.0) {
            let time = START_MS + offset_ms;
            body += &format!(r#"{{"sensor":"s","location":"{location}","time":{time}"#);
            for (_, field, value) in reading {
                body += &format!(r#","{field}":{value}"#);
                self.expected.entry(field).or_default().insert(offset_ms, value);
            }
            body += "}\n";
        }
        self.site.send(body)
    }

    fn store(&mut self, cells: impl IntoIterator<Item = Cell>) -> Result<()> {
        self.send_from("dam", cells)?;
        self.site.flush()
    }

    /// Fails unless each value is in exactly one of a chain of bounded documents. Returns those.
    fn verify(&self) -> Result<Vec<Document>> {
        let documents = self.site.documents()?;
        let mut found: BTreeMap<String, BTreeMap<i64, Value>> = BTreeMap::new();
        for (part, document) in documents.iter().enumerate() {
            let suffix = if part == 0 { String::new() } else { format!("#{part:04}") };
            assert_eq!(document.get_str("_id")?, format!("s@2024-01-01T00{suffix}"));
            assert_eq!(document.contains_key("continued"), part + 1 < documents.len());
            for (field, column) in document.get_document("values")? {
                let (found, mut numbers) = (found.entry(field.clone()).or_default(), 0);
                let column = column.as_array().context("a column isn't an array")?;
                for (offset_ms, value) in document.get_array("offset_ms")?.iter().zip_eq(column) {
                    numbers += i64::from(value.as_f64().is_some());
                    let value = value.as_f64().map(Value::from).or(value.as_str().map(Value::from));
                    let twice = value.and_then(|value| found.insert(integer(offset_ms), value));
                    ensure!(twice.is_none(), "{field} at {offset_ms} is stored twice");
                }
                let stats = document.get_document("stats")?.get_document(field);
                assert_eq!(stats.map_or(0, |stats| at(stats, "count")), numbers);
            }
        }
        ensure!(found == self.expected, "the documents don't hold what was sent");
        let largest = doc! { "$group": { "_id": null, "bytes": { "$max": { "$bsonSize": "$$ROOT" } } } };
        let largest = self.site.buckets().aggregate([largest]).run()?.next().context("no documents")??;
        assert!(at(&largest, "bytes") <= MAX_DOCUMENT_BYTES, "{largest}");
        Ok(documents)
    }

    /// A resend renews only the write times: no value moves, and no document is added.
    fn verify_with_resend(&mut self, cells: impl IntoIterator<Item = Cell>) -> Result<Vec<Document>> {
        let read_content = |hour: &Self| {
            let mut documents = hour.verify()?;
            for document in &mut documents {
                ["rev", "updated_at", "heard_at", "write_times", "location_ms"]
                    .iter()
                    .for_each(|name| _ = document.remove(name));
            }
            anyhow::Ok(documents)
        };
        let documents = read_content(self)?;
        self.store(cells)?;
        ensure!(read_content(self)? == documents, "the resend changed a document");
        Ok(documents)
    }

    /// The size of the documents, divided by the number of values.
    fn measure_bytes_per_value(&self) -> Result<usize> {
        let sizes = self.verify()?.into_iter().map(|document| Ok(document.to_vec()?.len()));
        Ok(sizes.sum::<Result<usize>>()? / self.expected.values().map(BTreeMap::len).sum::<usize>())
    }

    fn verify_query(&self) -> Result<()> {
        let rows = self.site.rows(&format!("/v1/readings?sensor=s&{HOUR}"))?;
        assert_eq!(rows.len(), self.expected.values().map(BTreeMap::len).sum::<usize>());
        for row in rows {
            let time: jiff::Timestamp = row["time"].as_str().context("no time")?.parse()?;
            let column = &self.expected[row["field"].as_str().context("no field")?];
            let value = row["value"].as_f64().map_or_else(|| row["value"].clone(), Value::from);
            assert_eq!(value, column[&(time.as_millisecond() - START_MS)]);
        }
        Ok(())
    }

    fn cost_of(&mut self, cells: impl IntoIterator<Item = Cell>) -> Result<Cost> {
        let status = |site: &Site| site.database.run_command(doc! { "serverStatus": 1 }).run();
        let before = status(&self.site)?;
        self.store(cells)?;
        let after = status(&self.site)?;
        let rise = |path| at(&after, path) - at(&before, path);
        Ok(Cost {
            documents_read: rise("metrics.queryExecutor.scannedObjects"),
            documents_written: rise("metrics.document.inserted") + rise("metrics.document.updated"),
            bytes_read: rise("network.bytesOut"),
            bytes_written: rise("network.bytesIn"),
        })
    }
}

/// By `mongod`'s own counters.
#[derive(Debug)]
struct Cost {
    documents_read: i64,
    documents_written: i64,
    bytes_read: i64,
    bytes_written: i64,
}

impl Cost {
    /// The first and last documents are read; the last is found again, replaced, and perhaps continued.
    fn assert_is_of_an_append(&self) {
        assert!(self.documents_read <= 3 && (1..=2).contains(&self.documents_written), "{self:?}");
        assert!(self.bytes_read < 2_300_000 && self.bytes_written < 1_600_000, "{self:?}");
    }
}

fn integer(value: &Bson) -> i64 {
    value.as_i64().or(value.as_i32().map(i64::from)).expect("an integer")
}

fn at(document: &Document, path: &str) -> i64 {
    match path.split_once('.') {
        Some((outer, rest)) => at(document.get_document(outer).expect(outer), rest),
        None => integer(document.get(path).expect(path)),
    }
}

/// 200 a second. Quarters add up exactly in any order.
fn levels(offsets_ms: Range<i64>) -> impl Iterator<Item = Cell> {
    offsets_ms.step_by(5).map(|offset_ms| (offset_ms, "level".into(), json!((offset_ms % 997) as f64 / 4.0)))
}

fn notes(offsets_ms: impl Iterator<Item = i64>, bytes: usize) -> impl Iterator<Item = Cell> {
    offsets_ms.map(move |offset_ms| (offset_ms, "note".into(), json!(format!("n{offset_ms:x<bytes$}"))))
}

#[test]
fn an_hour_at_200_hz_is_stored_whole_at_a_steady_cost() -> Result<()> {
    let mut hour = Hour::start()?;
    for start_ms in (0..HOUR_MS).step_by(90_000) {
        hour.cost_of(levels(start_ms..start_ms + 90_000))?.assert_is_of_an_append();
    }
    assert!(hour.verify_with_resend(levels(0..HOUR_MS))?.len() > 15);

    let numbers = hour.expected["level"].values().filter_map(Value::as_f64).collect_vec();
    let [row] = &hour.site.rows(&format!("/v1/buckets?sensor=s&{HOUR}"))?[..] else { panic!("not one row") };
    let statistics = ["count", "sum", "first", "last"].map(|name| row[name].as_f64());
    assert_eq!(statistics, [720_000.0, numbers.iter().sum(), numbers[0], numbers[719_999]].map(Some));
    Ok(())
}

#[test]
fn thousands_of_field_names_are_stored_whole() -> Result<()> {
    let field = |offset_ms, number| (offset_ms, format!("f{number}"), json!(f64::from(number) + 0.5));
    // Each at an instant of its own, which pads every column; then more at once than a document holds.
    let sparse = || (0..2000).map(|number| field(i64::from(number), number));
    let wide = || (0..9000).map(|number| field(5000, number));
    let mut hour = Hour::start()?;
    for cells in &sparse().chunks(100) {
        let cost = hour.cost_of(cells)?;
        // An append, in documents of ten fields each.
        assert!(cost.documents_read <= 3 && (1..=11).contains(&cost.documents_written), "{cost:?}");
        assert!(cost.bytes_read < 2_300_000 && cost.bytes_written < 1_600_000, "{cost:?}");
    }
    hour.store(wide())?;
    assert!(hour.verify_with_resend(sparse().chain(wide()))?.len() > 5);
    hour.verify_query()?;
    assert_eq!(hour.site.rows("/v1/latest?sensor=s")?.len(), 9000);
    Ok(())
}

#[test]
fn long_text_is_stored_whole() -> Result<()> {
    let mut hour = Hour::start()?;
    for start_ms in (0..100).step_by(5) {
        hour.cost_of(notes(start_ms..start_ms + 5, 65_000))?.assert_is_of_an_append();
    }
    assert!(hour.verify_with_resend(notes(0..100, 65_000))?.len() > 5);
    hour.verify_query()
}

#[test]
fn a_correction_rewrites_only_the_sealed_document_that_holds_it() -> Result<()> {
    let mut hour = Hour::start()?;
    hour.store(notes((0..800).step_by(2), 10_000))?;
    let revisions = |hour: &Hour| anyhow::Ok(hour.verify()?.iter().map(|it| at(it, "rev")).collect_vec());
    assert_eq!(revisions(&hour)?, [1, 1, 1, 1]);

    hour.send_from("dam", [(300, "note".into(), json!(1.5))])?;
    hour.verify_query()?;
    hour.site.flush()?;
    assert_eq!(revisions(&hour)?, [1, 2, 1, 1]);

    // Late values, at a new instant and at a known one, go to the last document.
    hour.store([(1, "note".into(), json!(0.5)), (2, "other".into(), json!(7.5))])?;
    assert_eq!(revisions(&hour)?, [1, 2, 1, 2]);
    let rows = hour.site.rows(&format!("/v1/buckets?field=note&{HOUR}"))?;
    assert_eq!((rows.len(), &rows[0]["first"], &rows[0]["last"]), (1, &json!(0.5), &json!(1.5)));
    hour.verify_query()
}

#[test]
fn short_values_corrected_to_long_text_move_on() -> Result<()> {
    let mut hour = Hour::start()?;
    hour.store(notes(0..200, 5))?;
    assert_eq!(hour.verify()?.len(), 1);
    // First out of a lone document, then out of sealed ones, which that leaves empty.
    for bytes in [12_000, 30_000] {
        hour.store(notes(0..200, bytes))?;
        assert!(hour.verify_with_resend(notes(0..200, bytes))?.len() > 2);
        hour.verify_query()?;
        assert_eq!(hour.site.rows("/v1/sensors")?[0]["last_time"], "2024-01-01T00:00:00.199Z");
    }
    hour.store(notes(0..200, 5))?;
    hour.verify()?;
    hour.verify_query()
}

#[test]
fn a_new_location_moves_every_document_of_the_hour() -> Result<()> {
    let mut hour = Hour::start()?;
    hour.store(notes(0..300, 10_000))?;
    hour.send_from("mill", levels(1000..1001))?;
    // Measured earlier, so it doesn't move the hour back.
    hour.send_from("dam", levels(5..6))?;
    for _ in ["buffered", "stored"] {
        for route in ["buckets", "readings", "latest"] {
            let rows =
                |location| hour.site.rows(&format!("/v1/{route}?location={location}&field=level&{HOUR}"));
            assert_eq!((rows("dam")?.is_empty(), rows("mill")?.is_empty()), (true, false), "{route}");
        }
        let locations = hour.site.rows("/v1/locations")?;
        assert_eq!(locations.iter().map(|row| &row["location"]).collect_vec(), ["mill"]);
        hour.site.flush()?;
    }
    let documents = hour.verify()?;
    assert_eq!(documents.iter().map(|it| it.get_str("location").ok()).collect_vec(), [Some("mill"); 3]);
    Ok(())
}

#[test]
fn a_seal_whose_writer_died_is_followed_by_an_open_document() -> Result<()> {
    let mut hour = Hour::start()?;
    hour.store(levels(0..50))?;
    hour.site.buckets().update_one(doc! {}, doc! { "$set": { "continued": true } }).run()?;
    // Were the seal's writer only slow, it would go on to continue the hour under the old location.
    hour.send_from("mill", levels(45..50))?;
    hour.site.flush()?;
    assert_eq!(hour.verify()?[1].get_str("location")?, "mill");
    assert_eq!(hour.site.rows("/v1/sensors")?[0]["last_time"], "2024-01-01T00:00:00.045Z");
    hour.store(levels(0..100))?;
    hour.verify()?;
    hour.verify_query()
}

#[test]
fn fields_sent_at_their_own_milliseconds_cost_under_200_bytes_a_value() -> Result<()> {
    // Fields, minutes, and minutes in a flush.
    for (field_count, minute_count, flush_minutes) in [(400, 20, 20), (300, 30, 10), (3000, 1, 1)] {
        let mut hour = Hour::start()?;
        for minutes in &(0..minute_count).chunks(flush_minutes) {
            let cells = minutes.cartesian_product(0..field_count);
            hour.store(
                cells.map(|(minute, field)| (minute * 60_000 + field, format!("f{field}"), json!(0.5))),
            )?;
        }
        let bytes = hour.measure_bytes_per_value()?;
        assert!(bytes < 200, "{bytes} bytes a value with {field_count} fields");
        hour.verify_query()?;
    }
    Ok(())
}

#[test]
fn a_deletion_reaches_every_document_and_leaves_the_location_correctable() -> Result<()> {
    let mut hour = Hour::start()?;
    hour.store(notes(0..300, 10_000))?;
    let path = format!("/v1/readings?sensor=s&from={}&to={}", START_MS + 50, START_MS + 300);
    assert_eq!(hour.site.weir.http().request("DELETE", &path, &[], [])?.success()?.json()?["values"], 250);
    hour.expected.entry("note".into()).or_default().retain(|&offset_ms, _| offset_ms < 50);
    hour.verify()?;
    hour.send_from("mill", notes(10..11, 5))?;
    for _ in ["buffered", "stored"] {
        assert_eq!(hour.site.rows(&format!("/v1/readings?location=mill&{HOUR}"))?.len(), 50);
        hour.site.flush()?;
    }
    hour.send_from("mill", notes(200..210, 5))?;
    hour.site.flush()?;
    assert_eq!(hour.verify()?.iter().map(|it| it.get_str("location").ok()).collect_vec(), [Some("mill"); 3]);
    hour.verify_query()
}

#[test]
fn an_hour_past_its_last_document_is_set_aside_and_not_retried() -> Result<()> {
    let mut hour = Hour::start()?;
    hour.store(notes(0..150, 10_000))?;
    let mut last = hour
        .site
        .buckets()
        .find_one_and_delete(doc! { "prior_ms": { "$exists": true } })
        .run()?
        .context("no second document")?;
    last.insert("_id", "s@2024-01-01T00#9999");
    hour.site.buckets().insert_one(last).run()?;

    hour.send_from("dam", notes(150..300, 10_000))?;
    let mut write_counts = Vec::new();
    // Each request retries every bucket that is retryable.
    for _ in 0..3 {
        crate::assert_unavailable(&hour.site.post("/v1/flush", "")?, "limit of 10000 documents");
        write_counts.push(hour.site.metric("weir_mongodb_writes_total")?);
    }
    assert!(write_counts.iter().all_equal(), "{write_counts:?}");
    assert_eq!(
        (hour.site.metric("weir_set_aside_buckets")?, hour.site.metric("weir_log_bytes")?),
        (1.0, 0.0)
    );
    hour.send_from("dam", notes(5..6, 5))?;
    hour.verify_query()
}

#[test]
fn deleting_one_field_of_the_reading_that_named_the_location_keeps_it_in_force() -> Result<()> {
    let mut hour = Hour::start()?;
    hour.send_from("dam", [(900_000, "a".into(), json!(0.5))])?;
    // Measured earlier, in a first document that they fill.
    hour.store(notes(0..100, 10_000))?;
    hour.store(notes(100..300, 10_000))?;
    let path = format!("/v1/readings?sensor=s&field=note&{HOUR}");
    hour.site.weir.http().request("DELETE", &path, &[], [])?.success()?;
    hour.send_from("mill", levels(5..6))?;
    hour.site.flush()?;
    assert_eq!(hour.site.buckets().distinct("location", doc! {}).run()?, [Bson::from("dam")]);
    Ok(())
}

#[test]
fn values_sent_after_a_deletion_are_all_returned_when_their_write_times_tie() -> Result<()> {
    let clock = FakeClock::build()?;
    let mut hour = Hour { site: Site::start_with(|weir| clock.preload(weir))?, expected: BTreeMap::new() };
    hour.store(notes(0..1, 5))?;
    clock.set_offset_ms(-HOUR_MS)?;
    hour.site.weir.http().request("DELETE", &format!("/v1/readings?sensor=s&{HOUR}"), &[], [])?.success()?;
    hour.store(notes(0..300, 10_000))?;
    assert!(hour.verify()?.len() > 1);
    hour.verify_query()
}
