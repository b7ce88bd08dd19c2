//! Which columns name the sensor, the location and the field, and which hold values.

use anyhow::{bail, ensure};
use itertools::Itertools;

use super::rows::Row;
use super::sample::Sample;
use super::time_columns::TimeColumns;
use crate::import::{Pass, names};
use crate::spelling;

pub struct Roles {
    pub sensor: Vec<usize>,
    pub location: Option<usize>,
    pub field_name: Option<usize>,
    pub fields: Vec<usize>,
}

impl Roles {
    pub fn of_export(sample: &Sample, is_long: bool) -> Self {
        let field_name = is_long.then_some(3);
        let fields =
            (field_name.map_or(3, |_| 4)..sample.names.len()).filter(|at| !sample.ignored.contains(at));
        Self { sensor: vec![0], location: Some(1), field_name, fields: fields.collect() }
    }

    pub fn find(sample: &Sample, time: &TimeColumns, pass: &Pass) -> anyhow::Result<Self> {
        let (naming, keys) = (&pass.options.naming, &sample.keys);
        let flagged = |flag: &Option<String>| flag.as_ref().map(|name| sample.named(name)).transpose();
        let mut sensor: Vec<usize> =
            naming.sensor_column.iter().map(|name| sample.named(name)).try_collect()?;
        let location = flagged(&naming.location_column)?;
        let [field_name, value] = [flagged(&naming.field_column)?, flagged(&naming.value_column)?];
        let mut taken = time.columns().chain(sample.ignored.clone()).collect_vec();
        taken.extend([location, field_name, value].iter().flatten().chain(&sensor));
        let best = |taken: &[usize], known: &[&str], fits: &dyn Fn(usize) -> bool| {
            names::best(keys, known, |column| !taken.contains(&column) && fits(column))
        };
        // A column called "sensor" may hold what the sensor measured.
        let holds_names =
            |at| !sample.mostly(at, |cell| cell.contains(['.', ',']) && spelling::is_number(cell));
        let is_not_location =
            |at: usize| pass.sensor.is_none() || !names::LOCATION.contains(&keys[at].as_str());
        let is_shared = |column| {
            !sample.cells(column).all_unique()
                || !sample.cells(time.main).all_unique() && time.columns().count() == 1
        };
        // Some loggers give their serial number in the first row only.
        let is_filled = |at| {
            let has_cell = |row: &&Row| !row.cell(at).is_empty();
            sample.rows.len() < 3 || sample.rows[1..].iter().any(has_cell)
        };
        // Once a flag names the sensor, changing numbers under this heading are what it measured.
        let is_measured = |at: usize| {
            pass.sensor.is_some()
                && keys[at] == "sensor"
                && sample.mostly(at, spelling::is_number)
                && !sample.cells(at).all_equal()
                && sample.cells(time.main).all_unique()
        };
        let names_sensor = |at| holds_names(at) && is_not_location(at) && is_filled(at) && !is_measured(at);
        if sensor.is_empty() {
            sensor.extend(best(&taken, names::SENSOR, &names_sensor).or_else(|| {
                best(&taken, &["id"], &|at| pass.sensor.is_none() && holds_names(at) && is_shared(at))
            }));
        }
        ensure!(
            !sensor.is_empty() || pass.sensor.is_some(),
            "no column names the sensor; pass --sensor ID, --sensor-from-filename or --sensor-column NAME"
        );
        taken.extend(&sensor);
        let location = location.or_else(|| best(&taken, names::LOCATION, &holds_names));
        taken.extend(location);

        let is_text = |column| !sample.mostly(column, spelling::is_number) || keys[column] == "parametercode";
        let varies = |column| is_text(column) && !sample.cells(column).all_equal();
        let rest =
            (0..keys.len()).filter(|&at| !taken.contains(&at) && !sample.is_row_number(at)).collect_vec();
        let value = value.or_else(|| best(&taken, names::VALUE, &|_| true)).or_else(|| {
            field_name
                .and_then(|_| rest.iter().copied().filter(|&column| !is_text(column)).exactly_one().ok())
        });
        let found =
            || best(&taken, names::FIELD, &is_text).or_else(|| best(&taken, names::WEAK_FIELD, &varies));
        Ok(match (field_name.or_else(|| value.and_then(|_| found())), value) {
            (Some(_), None) => bail!("--field-column needs --value-column NAME"),
            (Some(field), Some(value)) => {
                Self { sensor, location, field_name: Some(field), fields: vec![value] }
            }
            (None, Some(value)) if naming.value_column.is_some() => {
                Self { sensor, location, field_name: None, fields: vec![value] }
            }
            (None, _) => Self { sensor, location, field_name: None, fields: rest },
        })
    }
}
