//! Two values for one sensor, field and time, and the flags that would tell their rows apart.

use indicatif::HumanCount;
use itertools::Itertools;

use super::Import;
use crate::reading::Value;
use crate::reading::time::timestamp;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum ConflictPolicy {
    /// Write nothing
    #[default]
    Stop,
    /// The stored value or deletion wins; among rows, the first
    Keep,
    /// The file's value wins; among rows, the last
    Replace,
}

/// A value, and the line that gave it.
pub struct SourceValue {
    pub input_index: usize,
    pub line: u64,
    pub sensor: String,
    pub field: String,
    pub time_ms: i64,
    /// As [`format_value`] gives it.
    pub value: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum SourceRole {
    Time,
    Sensor,
    Value,
    /// Text beside the values, or a cell that isn't stored. It may name a series.
    Label,
}

pub struct SourceCell {
    pub name: String,
    pub text: String,
    pub role: SourceRole,
}

/// A row as its file has it.
pub struct SourceRow {
    pub line: u64,
    pub table_number: usize,
    pub cells: Vec<SourceCell>,
}

impl SourceRow {
    /// The names of the cells with `role` that `other` lacks or has another text in.
    fn list_differences<'a>(&'a self, other: &'a Self, role: SourceRole) -> impl Iterator<Item = &'a str> {
        let differs = move |cell: &&SourceCell| {
            cell.role == role && !other.cells.iter().any(|it| it.name == cell.name && it.text == cell.text)
        };
        self.cells.iter().filter(differs).map(|cell| cell.name.as_str())
    }
}

pub fn format_value(value: Value) -> String {
    match value {
        Value::Number(number) => format!("{number:?}").trim_end_matches(".0").into(),
        Value::Text(text) => format!("{:?}", text.chars().take(60).collect::<String>()),
    }
}

pub struct Conflict {
    pub earlier: SourceValue,
    pub later: SourceValue,
    pub conflicting_row_count: u64,
}

impl Conflict {
    /// Returns why the import stops, or `None` if `policy` resolves the conflict. No policy resolves one that
    /// comes from a column's naming several series.
    pub fn explain(&self, imports: &mut [Import], policy: ConflictPolicy) -> anyhow::Result<Option<String>> {
        let Self { earlier, later, conflicting_row_count } = self;
        let is_one_input = earlier.input_index == later.input_index;
        let rows = match is_one_input {
            true => imports[later.input_index].inspect_lines([earlier.line, later.line])?,
            false => Vec::new(),
        };
        let find_row = |line| rows.iter().find(|row| row.line == line);
        let pair = find_row(earlier.line).zip(find_row(later.line));
        let label_hint =
            pair.filter(|(one, other)| one.table_number == other.table_number).and_then(suggest_column_flags);
        let hint = match pair {
            _ if label_hint.is_some() => label_hint.unwrap_or_default(),
            _ if policy != ConflictPolicy::Stop => return Ok(None),
            _ if !is_one_input => {
                "If the files are of different sensors, import each with its own --sensor, or pass \
                                   --sensor-from-filename. "
                    .into()
            }
            Some((one, other)) if one.table_number != other.table_number => format!(
                "They are in different tables: import --table {} and --table {} apart, each with its own --sensor or \
                 --columns. ",
                one.table_number, other.table_number
            ),
            Some((one, other)) if other.list_differences(one, SourceRole::Time).next().is_some() => {
                "Their times are written differently, but are the same millisecond, and weir stores one value per \
                 millisecond. ".into()
            }
            Some((one, other)) if other.list_differences(one, SourceRole::Value).count() > 1 => format!(
                "If one of {:?} tells the rows apart, or is part of the time, name it with --sensor-column, \
                 --field-column or --time-column. ",
                other.list_differences(one, SourceRole::Value).take(10).collect_vec()
            ),
            None => "Times that differ only below the millisecond are the same millisecond. ".into(),
            _ => String::new(),
        };
        let [earlier_name, later_name] = [earlier, later].map(|value| &imports[value.input_index].name);
        let lines = match is_one_input {
            true => format!("{later_name}: lines {} and {}", earlier.line, later.line),
            false => format!("{earlier_name}, line {} and {later_name}, line {}", earlier.line, later.line),
        };
        let total = match conflicting_row_count {
            ..=1 => String::new(),
            &count => format!(" ({} rows conflict with an earlier one)", HumanCount(count)),
        };
        let last_resort = match policy {
            ConflictPolicy::Stop => {
                "If a clock stepped back or a row corrects another, pass --on-conflict keep (the first wins) or \
                 --on-conflict replace (the last wins)"
            }
            _ => "If it names neither, leave it out with --ignore",
        };
        Ok(Some(format!(
            "{lines} give field {:?} of sensor {:?} different values at {}, {} and {}, so one would overwrite the \
             other{total}. {hint}{last_resort}",
            later.field,
            later.sensor,
            timestamp(later.time_ms),
            earlier.value,
            later.value
        )))
    }
}

fn suggest_column_flags((earlier, later): (&SourceRow, &SourceRow)) -> Option<String> {
    let label = later.list_differences(earlier, SourceRole::Label).next()?;
    let sensor_columns =
        later.cells.iter().filter(|cell| cell.role == SourceRole::Sensor).map(|cell| cell.name.as_str());
    let sensor_flags =
        sensor_columns.chain([label]).map(|name| format!("--sensor-column {name:?}")).join(" ");
    Some(format!(
        "The rows differ in {label:?}: pass --field-column {label:?} if it names what was measured, or {sensor_flags} \
         if it names the sensor. "
    ))
}
