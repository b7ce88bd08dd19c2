//! Finds numbers such as 99.0, 999 and -999 that probably stand for no value.

use indexmap::IndexMap;

use super::report::{Lines, Report};
use crate::reading::MAX_FIELDS;

const MAX_MARKERS_PER_FIELD: usize = 8;
const MAX_NOTES: usize = 40;
/// The limits of 16-bit integers and of Campbell's floats, and a DS18B20's error code.
const ERROR_CODES: [f64; 10] =
    [32767.0, 32768.0, 65535.0, 3276.7, 6553.5, 327.67, 655.35, 6999.0, 7999.0, 8888.0];
const DS18B20_DISCONNECTED: f64 = -127.0;
/// netCDF's and other fill values are near the limit of a 32-bit float.
const MIN_FILL_VALUE: f64 = 1e30;
/// How far beyond a field's other values a marker must be, as a share of itself. 99 is an ordinary humidity.
const MIN_RELATIVE_GAP: f64 = 0.2;

struct Marker {
    number: f64,
    literal: String,
    lines: Lines,
}

struct FieldRange {
    /// Of the values that don't look like markers.
    min: f64,
    max: f64,
    markers: Vec<Marker>,
}

#[derive(Default)]
pub struct MarkerDetector {
    fields: IndexMap<String, FieldRange, foldhash::fast::RandomState>,
    /// Fields come in the same order in each row, which spares a hash lookup.
    next_index: usize,
}

impl MarkerDetector {
    #[inline]
    pub fn observe(&mut self, field: &str, number: f64, literal: &str, line: u64) {
        let expected = if self.next_index < self.fields.len() { self.next_index } else { 0 };
        let is_expected = self.fields.get_index(expected).is_some_and(|(name, _)| name == field);
        let Some(index) = is_expected.then_some(expected).or_else(|| self.find_or_insert(field)) else {
            return;
        };
        self.next_index = index + 1;
        let range = &mut self.fields[index];
        if !may_be_marker(number, literal) {
            (range.min, range.max) = (range.min.min(number), range.max.max(number));
        } else if let Some(marker) = range.markers.iter_mut().find(|marker| marker.number == number) {
            marker.lines.add(line);
        } else if range.markers.len() < MAX_MARKERS_PER_FIELD {
            range
                .markers
                .push_mut(Marker { number, literal: literal.into(), lines: Lines::default() })
                .lines
                .add(line);
        }
    }

    fn find_or_insert(&mut self, field: &str) -> Option<usize> {
        self.fields.get_index_of(field).or_else(|| {
            let empty = FieldRange { min: f64::INFINITY, max: f64::NEG_INFINITY, markers: Vec::new() };
            (self.fields.len() < MAX_FIELDS).then(|| self.fields.insert_full(field.into(), empty).0)
        })
    }

    pub fn add_notes(self, report: &mut Report) {
        let outliers = self.fields.iter().flat_map(|(field, range)| {
            let is_outlier = |marker: &&Marker| {
                let gap =
                    if marker.number < 0.0 { range.min - marker.number } else { marker.number - range.max };
                gap > MIN_RELATIVE_GAP * marker.number.abs()
            };
            range.markers.iter().filter(is_outlier).map(move |marker| (field, marker))
        });
        for (field, Marker { literal, lines, .. }) in outliers.take(MAX_NOTES) {
            let flag_value = format!("{field}={literal}");
            report.add_note(format!(
                "{literal} in {field:?} may stand for no value, but is stored; --missing {flag_value:?} leaves it out: {lines}"
            ));
        }
    }
}

#[inline]
fn may_be_marker(number: f64, literal: &str) -> bool {
    let magnitude = number.abs();
    let is_all_nines = || {
        let (whole, fraction) =
            literal.trim_start_matches('-').split_once('.').unwrap_or((literal.trim_start_matches('-'), ""));
        whole.bytes().chain(fraction.trim_end_matches('0').bytes()).all(|digit| digit == b'9')
    };
    magnitude >= 99.0
        && (literal.trim_start_matches('-').starts_with("99") && is_all_nines()
            || ERROR_CODES.contains(&magnitude)
            || number == DS18B20_DISCONNECTED
            || magnitude >= MIN_FILL_VALUE)
}
