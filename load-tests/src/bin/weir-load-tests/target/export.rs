//! Raw exports, and checking what they hold.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use weir_load_tests::Total;

use super::answer::{bare_field, list, number, text};

/// By field.
pub type Totals = BTreeMap<String, Total>;

/// One way to get all of a location's values.
pub struct Export {
    pub format: &'static str,
    pub path: String,
    pub shape: Shape,
}

pub enum Shape {
    /// An object for each value, each on a line of its own.
    JsonRows,
    /// A line for each run of a series, with an array of values.
    JsonSeries,
    /// Rows that end in a field and a value.
    Csv,
    Parquet,
}

#[derive(Deserialize)]
struct JsonRow<'a> {
    field: &'a str,
    value: f64,
}

impl Shape {
    pub fn verify(&self, body: &[u8], sent: &Totals) -> Result<()> {
        let mut found = Totals::new();
        let mut add = |field: &str, value: f64| {
            let total = found.entry(bare_field(field).to_owned()).or_default();
            *total = Total { count: total.count + 1, sum: total.sum + value };
        };
        let lines = || str::from_utf8(body).map(str::lines);
        match self {
            Self::JsonRows => {
                for line in lines()?.filter(|line| line.starts_with(r#"{"sensor""#)) {
                    let row: JsonRow = serde_json::from_str(line.trim_end_matches(','))?;
                    add(row.field, row.value);
                }
            }
            Self::JsonSeries => {
                for line in lines()? {
                    let series: Value = serde_json::from_str(line)?;
                    for value in list(&series["values"])? {
                        add(text(&series["metric"]["__name__"])?, number(value)?);
                    }
                }
            }
            Self::Csv => {
                for line in lines()?.filter(|line| !line.ends_with(",value")) {
                    let mut cells = line.rsplit(',');
                    let (value, field) = cells.next().zip(cells.next()).context("a row of one cell")?;
                    add(field, value.parse()?);
                }
            }
            Self::Parquet => return verify_parquet_rows(body, values(sent)),
        }
        let agree =
            found.keys().eq(sent.keys()) && sent.values().zip(found.values()).all(|(a, b)| a.matches(b));
        ensure!(agree, "sent {sent:?}, but the export has {found:?}");
        Ok(())
    }
}

pub fn values(totals: &Totals) -> u64 {
    totals.values().map(|total| total.count).sum()
}

/// Looks in the footer for `num_rows`, which Thrift writes as a zigzag varint between two field headers.
fn verify_parquet_rows(file: &[u8], rows: u64) -> Result<()> {
    let ends = file.strip_suffix(b"PAR1").and_then(<[u8]>::split_last_chunk);
    let (rest, &footer_bytes) = ends.context("not a whole Parquet file")?;
    let footer = &rest[rest.len().saturating_sub(u32::from_le_bytes(footer_bytes) as usize)..];
    let (mut wanted, mut zigzag) = (vec![0x16], rows * 2);
    while zigzag >= 0x80 {
        wanted.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    wanted.extend([zigzag as u8, 0x19]);
    ensure!(footer.windows(wanted.len()).any(|bytes| bytes == wanted), "the footer doesn't say {rows} rows");
    Ok(())
}
