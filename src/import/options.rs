//! The flags that say how to read an input.

use std::num::NonZeroUsize;

use encoding_rs::Encoding;

use super::missing::MissingRule;
use super::time::TimeOptions;
use crate::spelling::Decimal;

/// Where a reading's parts are, in files and in collections alike.
#[derive(Clone, Default, clap::Args)]
pub struct Naming {
    /// The sensor of every reading
    #[arg(long, value_name = "ID")]
    pub sensor: Option<String>,
    /// The location of every reading
    #[arg(long, value_name = "NAME")]
    pub location: Option<String>,
    #[command(flatten)]
    pub time: TimeOptions,
    /// A value that means "no value", such as -9999, or gust=99.0 for one column; may be repeated
    #[arg(long, value_name = "[COLUMN=]VALUE", allow_hyphen_values = true)]
    pub missing: Vec<MissingRule>,
    /// The column or key that holds the time; repeated, its parts from the date or year down
    #[arg(long, value_name = "NAME", alias = "time-field")]
    pub time_column: Vec<String>,
    /// The column or key that names the sensor; may be repeated
    #[arg(long, value_name = "NAME", alias = "sensor-field", conflicts_with = "sensor")]
    pub sensor_column: Vec<String>,
    /// The column or key that names the location
    #[arg(long, value_name = "NAME", alias = "location-field", conflicts_with = "location")]
    pub location_column: Option<String>,
    /// With one value to a row: the column or key that names its field
    #[arg(long, value_name = "NAME")]
    pub field_column: Option<String>,
    /// With one value to a row: the column or key that holds it
    #[arg(long, value_name = "NAME")]
    pub value_column: Option<String>,
    /// A column or key to leave out; may be repeated
    #[arg(long, value_name = "NAME")]
    pub ignore: Vec<String>,
}

impl Naming {
    pub(super) fn names_a_column(&self) -> bool {
        let flags = [&self.location_column, &self.field_column, &self.value_column];
        flags.iter().any(|flag| flag.is_some())
            || !self.time_column.is_empty()
            || !self.sensor_column.is_empty()
    }
}

#[derive(Clone, Default, clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub naming: Naming,
    /// Name each file's sensor after the file, without its extension
    #[arg(long, conflicts_with_all = ["sensor", "sensor_column"])]
    pub sensor_from_filename: bool,
    /// Read JSON through this mapping of the server's, such as ttn
    #[arg(long, value_name = "NAME", conflicts_with_all = ["sensor", "location", "sensor_from_filename", "missing"])]
    pub mapping: Option<String>,
    /// The decimal mark, where the numbers don't settle it
    #[arg(long, value_name = "MARK")]
    pub decimal: Option<Decimal>,
    /// What separates cells: one character, or "tab" [default: found from the file]
    #[arg(long, value_name = "CHAR", value_parser = separator)]
    pub separator: Option<u8>,
    /// The names of the columns, for a file without a header
    #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
    pub columns: Vec<String>,
    /// Import only this table of a file that has several, counted from 1
    #[arg(long, value_name = "N")]
    pub table: Option<NonZeroUsize>,
    /// A workbook's sheet, by name or by number from 1; may be repeated [default: the only one with readings]
    #[arg(long, value_name = "NAME")]
    pub sheet: Vec<String>,
    /// The retention policy to import from an InfluxDB export; may be repeated
    #[arg(long, value_name = "NAME")]
    pub rp: Vec<String>,
    /// The InfluxDB database or bucket of an export that names none, as live writes give it
    #[arg(long, value_name = "NAME")]
    pub db: Option<String>,
    /// Such as windows-1252 [default: UTF-8, or what a byte-order mark says]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,
}

fn separator(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] => Ok(byte),
        _ => Err("expected one character, or \"tab\""),
    }
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label(label.as_bytes()).ok_or("expected a name such as windows-1252, shift_jis or utf-16le")
}
