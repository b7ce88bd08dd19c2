//! Which columns of one of InfluxDB's tables are the measurement, the tags and the fields.

use anyhow::{Context, ensure};
use itertools::Itertools;

use super::Dialect;
use crate::decode::SensorTags;
use crate::import::conflict::{SourceCell, SourceRole};
use crate::import::missing::Missing;
use crate::import::table::rows::Row;
use crate::import::{Pass, names};
use crate::spelling;

/// The columns that Flux adds, which are neither tags nor fields.
const FLUX_COLUMNS: [&str; 5] = ["", "result", "table", "_start", "_stop"];
/// Besides the names of sensors and locations, Telegraf's and Home Assistant's tags.
const KNOWN_TAGS: [&str; 4] = ["host", "topic", "domain", "room"];
/// The last words of names that usually identify a series.
#[rustfmt::skip]
const IDENTIFIER_WORDS: &[&str] = &[
    "id", "no", "nr", "number", "index", "channel", "ch", "port", "address", "addr", "unit", "probe", "floor",
    "zone", "rack", "slot", "cpu", "core", "phase", "line", "meter", "serial", "version",
];

/// The rows above a header. Each is empty if the table lacks it.
#[derive(Default)]
pub struct Annotations {
    group: Row,
    datatype: Row,
    default: Row,
}

impl Annotations {
    pub fn add_row(&mut self, row: &Row) {
        match row.cell(0) {
            "#group" => self.group = row.clone(),
            "#datatype" => self.datatype = row.clone(),
            "#default" => self.default = row.clone(),
            _ => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.group.width() + self.datatype.width() + self.default.width() == 0
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum ValueType {
    Double,
    IntegerOrBoolean,
    Text,
    Unknown,
}

pub struct Schema {
    pub names: Vec<String>,
    defaults: Row,
    pub time: Option<usize>,
    pub measurement: Option<usize>,
    /// The column that names the one value of each row.
    pub field: Option<usize>,
    pub values: Vec<(usize, ValueType)>,
    pub tags: Vec<usize>,
    /// The column that holds all tags.
    pub joined_tags: Option<usize>,
    pub location: Option<usize>,
    /// From `--sensor-column`, in place of the server's setting.
    pub sensor_tags: Option<SensorTags>,
    pub missing: Missing,
}

impl Schema {
    /// `rows` follow `header`. They show which columns hold text, where no annotation says so.
    pub fn find(
        dialect: Dialect,
        header: &Row,
        annotations: Annotations,
        rows: &[Row],
        pass: &mut Pass,
    ) -> anyhow::Result<Self> {
        let (naming, names) = (&pass.options.naming, header.cells().map(String::from).collect_vec());
        let find_named = |name: &str| names.iter().position(|known| known == name);
        let find_flagged = |name: &String| names::find_column(&names, name);
        let (time, measurement, field, joined_tags) = match dialect {
            Dialect::Annotated => (
                find_named("_time"),
                find_named("_measurement"),
                find_named("_value").and(find_named("_field")),
                None,
            ),
            Dialect::Shell => {
                (find_named("time"), Some(0), None, find_named("tags").filter(|&column| column == 1))
            }
        };
        let is_free = |column: &usize| {
            let is_from_flux =
                dialect == Dialect::Annotated && FLUX_COLUMNS.contains(&names[*column].as_str());
            let is_ignored = naming.ignore.iter().any(|name| find_flagged(name) == Some(*column));
            !(is_from_flux || is_ignored || [time, measurement, field, joined_tags].contains(&Some(*column)))
        };
        let free = (0..names.len()).filter(is_free).collect_vec();

        // The header repeats for each series, so a sample may go on past it.
        let sample = rows.iter().take_while(|row| !dialect.is_header(row) || row.cells().eq(header.cells()));
        let sample = sample
            .filter(|row| row.width() == names.len() && !row.is_comment() && !dialect.is_header(row))
            .collect_vec();
        let has_text = |column: usize| {
            let is_text = |cell: &str| !["", "true", "false"].contains(&cell) && !spelling::is_plain(cell);
            sample.iter().any(|row| is_text(row.raw(column)))
        };
        let get_type = |column: usize| match annotations.datatype.cell(column) {
            "double" => ValueType::Double,
            "long" | "unsignedLong" | "boolean" => ValueType::IntegerOrBoolean,
            "" => ValueType::Unknown,
            _ => ValueType::Text,
        };

        // Without GROUP BY, InfluxDB 1 prints tags as it prints fields.
        let is_grouped =
            joined_tags.is_some_and(|column| sample.iter().any(|row| !row.cell(column).is_empty()));
        let are_tags_known = field.is_some() || annotations.group.width() > 0 || is_grouped;
        let flagged_tags = naming.sensor_column.iter().map(|name| match find_flagged(name) {
            None if is_grouped => Ok(name.clone()),
            found => found
                .map(|column| names[column].clone())
                .with_context(|| format!("there is no column {name:?}, only {names:?}")),
        });
        let flagged_tags: Vec<String> = flagged_tags.try_collect()?;
        let flagged_value = naming.value_column.as_ref().and_then(find_flagged);
        let is_tag = |&column: &usize| match names[column].as_str() {
            "_value" => false,
            _ if flagged_value == Some(column) => false,
            _ if flagged_tags.contains(&names[column]) => true,
            _ if field.is_some() => matches!(get_type(column), ValueType::Text | ValueType::Unknown),
            _ if are_tags_known => annotations.group.cell(column) == "true",
            name => flagged_tags.is_empty() && is_known_tag(name),
        };
        let (tags, mut values): (Vec<usize>, Vec<usize>) = free.into_iter().partition(is_tag);
        let quote =
            |columns: &[usize]| columns.iter().map(|&column| format!("{:?}", names[column])).join(", ");
        // Every point has a field, and --value-column confirms that the numeric columns are fields.
        let may_have_numeric_tag = values.len() > 1 && flagged_value.is_none();
        let may_be_tag = |column: usize| {
            has_text(column)
                || may_have_numeric_tag
                    && may_be_numeric_tag(&names[column], sample.iter().map(|row| row.raw(column)))
        };
        let undecided = values
            .iter()
            .copied()
            .filter(|&column| {
                may_be_tag(column) && flagged_value != Some(column) && names[column] != "_value"
            })
            .collect_vec();
        ensure!(
            are_tags_known || !flagged_tags.is_empty() || undecided.is_empty(),
            "the export doesn't say whether {} are tags or fields; export again with GROUP BY * or with annotations, \
             or name every tag and no field, as in {} (if there is no tag, name a field with --value-column)",
            quote(&undecided),
            tags.iter()
                .chain(&undecided)
                .map(|&column| format!("--sensor-column {:?}", names[column]))
                .join(" ")
        );
        ensure!(
            measurement.is_some() || !tags.is_empty() || pass.sensor.is_some(),
            "the table has neither a tag nor _measurement to name its sensor; pass --sensor ID"
        );
        ensure!(
            flagged_tags.is_empty() || !values.is_empty(),
            "no column is left for values, among {names:?}; --sensor-column names tags only"
        );
        let left_out =
            values.extract_if(.., |column| field.is_some() && names[*column] != "_value").collect_vec();

        for (label, columns) in [("tags", &tags), ("fields", &values), ("left out", &left_out)] {
            if !columns.is_empty() {
                pass.out.report.describe_once(label, quote(columns));
            }
        }
        let mut missing = Missing::new(&naming.missing);
        missing.resolve_columns(&names);
        Ok(Self {
            values: values.into_iter().map(|column| (column, get_type(column))).collect(),
            location: naming.location_column.as_ref().and_then(find_flagged),
            sensor_tags: (are_tags_known && !flagged_tags.is_empty())
                .then_some(SensorTags::Overall(flagged_tags)),
            defaults: annotations.default,
            names,
            time,
            measurement,
            field,
            tags,
            joined_tags,
            missing,
        })
    }

    pub fn has_header(&self, header: &Row) -> bool {
        header.cells().eq(&self.names)
    }

    /// The cell exactly as written or, if it is empty, its column's `#default`.
    pub fn get_cell<'a>(&'a self, row: &'a Row, column: usize) -> &'a str {
        Some(row.raw(column))
            .filter(|cell| !cell.is_empty() || column == 0)
            .unwrap_or(self.defaults.raw(column))
    }

    /// The cells of `row` that could explain a conflict with another row.
    pub fn list_source_cells(&self, row: &Row) -> Vec<SourceCell> {
        let tags = self.tags.iter().map(|&column| (column, SourceRole::Sensor));
        let values = self.values.iter().map(|&(column, _)| (column, SourceRole::Value));
        let columns =
            self.time.map(|column| (column, SourceRole::Time)).into_iter().chain(tags).chain(values);
        columns
            .map(|(column, role)| SourceCell {
                name: self.names[column].clone(),
                text: row.cell(column).into(),
                role,
            })
            .collect()
    }
}

fn is_known_tag(name: &str) -> bool {
    [names::SENSOR, names::LOCATION, &KNOWN_TAGS]
        .iter()
        .any(|known| known.contains(&names::key(name).as_str()))
}

/// Whether a column of numbers has an identifier's name, or repeats a few unsigned integers as a tag does.
fn may_be_numeric_tag<'a>(name: &str, cells: impl Iterator<Item = &'a str>) -> bool {
    let cells = cells.filter(|cell| !cell.is_empty()).collect_vec();
    let is_repetitive = cells.iter().all(|cell| cell.bytes().all(|byte| byte.is_ascii_digit()))
        && 2 * cells.iter().unique().count() <= cells.len();
    !cells.is_empty() && name != "value" && (names::ends_with_word(name, IDENTIFIER_WORDS) || is_repetitive)
}
