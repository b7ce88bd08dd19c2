//! Output formats, failures in mid-stream, `weir query`, and the OpenAPI description.

use std::process::{Command, Output};

use anyhow::Result;
use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::json;
use weir_load_tests::mongodb::bson::doc;

use crate::support::{PROGRAM, Site};

fn weir_query(site: &Site, args: &[&str]) -> Result<Output> {
    Ok(Command::new(PROGRAM).args(["query", "--url", &site.url()]).args(args).output()?)
}

#[test]
fn every_format_keeps_text_as_text_and_numbers_as_numbers() -> Result<()> {
    let site = Site::start()?;
    site.send(json!([
        { "sensor": "=cmd()", "location": "a,b", "time": 1767358800, "level": -1.5, "@note": "-1+\"x\"\u{1b}" },
        { "sensor": "s", "time": 1767358800.25, "level": 2, "@note": "007" },
    ]))?;
    let text = |query: &str| {
        Ok::<_, anyhow::Error>(site.get(&format!("/v1/readings?{query}"))?.success()?.text().into_owned())
    };
    let wide = "sensor,location,time,'@note,level\n\
                '=cmd(),\"a,b\",2026-01-02T13:00:00.000Z,\"'-1+\"\"x\"\"\u{1b}\",-1.5\n\
                s,,2026-01-02T13:00:00.250Z,\"'007\",2.0\n";
    assert_eq!(text("format=csv&layout=wide")?, wide);
    assert_eq!(text("format=csv&sensor=none")?, "sensor,location,time,field,value\n");
    let lines = text("format=ndjson")?
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<Vec<serde_json::Value>, _>>()?;
    assert_eq!((lines.len(), lines), (4, site.rows("/v1/readings")?));

    let dir = tempfile::tempdir()?;
    let file = dir.path().join("out.parquet");
    assert!(
        weir_query(&site, &["readings", "--sensor", "s", "-o", &file.to_string_lossy()])?.status.success()
    );
    let rows = SerializedFileReader::try_from(file.as_path())?
        .get_row_iter(None)?
        .map(|row| Ok(row?.to_string()))
        .collect::<Result<Vec<_>>>()?;
    assert!(
        rows[0].contains("13:00:00.250")
            && rows[0].ends_with(r#"field: "@note", value: null, value_text: "007"}"#),
        "{rows:?}"
    );
    assert!(rows[1].ends_with(r#"field: "level", value: 2.0, value_text: null}"#), "{rows:?}");

    assert_eq!(
        weir_query(&site, &["readings", "--layout", "wide", "--from", "-100y"])?.stdout,
        wide.as_bytes()
    );
    let table = weir_query(&site, &["latest", "--format", "table", "--location", "A,B"])?.stdout;
    let expected = "sensor  location  time                  field         value\n\
                    =cmd()  a,b       2026-01-02T13:00:00Z  @note  -1+\"x\"\\u{1b}\n\
                    =cmd()  a,b       2026-01-02T13:00:00Z  level          -1.5\n";
    assert_eq!(String::from_utf8(table)?, expected);
    let ambiguous = site.get("/v1/readings?layout=wide&field=field&field=value")?;
    assert!(ambiguous.status == 400 && ambiguous.text().contains("pass for long"));
    let refused = weir_query(&site, &["--step", "often"])?;
    assert!(!refused.status.success() && String::from_utf8(refused.stderr)?.contains("\"step\""));

    let description = site.get("/openapi.json")?.json()?;
    assert!(description["paths"]["/v1/buckets"]["get"]["parameters"].to_string().contains("\"fill\""));
    for (path, methods) in description["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let status = site
                .weir
                .http()
                .request(&method.to_uppercase(), &path.replace("{name}", "ttn"), &[], [])?
                .status;
            assert!(![404, 405].contains(&status), "{method} {path} is described, and answers {status}");
        }
    }
    Ok(())
}

#[test]
fn a_failure_in_mid_stream_never_passes_for_a_whole_answer() -> Result<()> {
    let site = Site::start()?;
    let lines = (0..3000 * 30).map(|n| format!("m,sensor=s a={n},b=1 {}\n", 29_000_040 + 2 * n));
    site.post("/write?precision=m", lines.collect::<String>())?.success()?;
    site.flush()?;
    let last = site.documents()?.pop().unwrap();
    site.buckets()
        .update_one(doc! { "_id": last.get_str("_id")? }, doc! { "$set": { "schema": 2 } })
        .run()?;

    assert!(site.get("/v1/readings?format=csv").is_err(), "the client sees a broken transfer");
    let at_once =
        site.get(&format!("/v1/readings?from={}", last.get_datetime("hour")?.timestamp_millis()))?;
    assert!(at_once.status == 500 && at_once.text().contains("schema is 2"), "{}", at_once.text());

    let dir = tempfile::tempdir()?;
    let saved = weir_query(&site, &["readings", "-o", &dir.path().join("out.csv").to_string_lossy()])?;
    assert!(!saved.status.success() && String::from_utf8(saved.stderr)?.contains("cut short"));
    assert_eq!(std::fs::read_dir(&dir)?.count(), 0);
    Ok(())
}
