//! Figures from several runs, shown as a Markdown table of medians.

use std::collections::BTreeMap;
use std::fmt;

use crate::target::Kind;

const BASELINE: Kind = Kind::VictoriaMetrics;
/// weir is compared with these too, by name.
const YARDSTICKS: [Kind; 3] = [Kind::TimeSeries, Kind::PushUpserts, Kind::EmptyHandler];

/// One number from one run.
#[derive(Clone)]
pub struct Figure {
    heading: String,
    value: f64,
    decimals: usize,
    comparison: Option<Comparison>,
}

#[derive(Clone, Copy)]
enum Comparison {
    RatioToBaseline,
    TimeBesideWeir,
}

impl Figure {
    pub fn new(heading: impl Into<String>, value: f64, decimals: usize) -> Self {
        Self { heading: heading.into(), value, decimals, comparison: None }
    }

    /// Followed in the table by its ratio to the baseline's.
    pub fn compared(self) -> Self {
        Self { comparison: Some(Comparison::RatioToBaseline), ..self }
    }

    /// A time, followed in the table by how many times as fast weir is.
    pub fn time_beside_weir(self) -> Self {
        Self { comparison: Some(Comparison::TimeBesideWeir), ..self }
    }

    fn number(&self) -> String {
        match self.decimals {
            0 => thousands(self.value.round() as usize),
            decimals => format!("{:.decimals$}", self.value),
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.heading, self.number())
    }
}

pub fn thousands(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", thousands(number / 1000), number % 1000),
    }
}

pub struct Table {
    caption: String,
    rows: BTreeMap<Kind, Row>,
}

#[derive(Default)]
struct Row {
    note: String,
    figures: Vec<Figure>,
}

impl Table {
    pub fn new(caption: String) -> Self {
        Self { caption, rows: BTreeMap::new() }
    }

    /// Adds one run. `note` goes under the table.
    pub fn add(&mut self, kind: Kind, note: String, figures: Vec<Figure>) {
        let row = self.rows.entry(kind).or_default();
        row.note = note;
        row.figures.extend(figures);
    }

    fn median(&self, kind: Kind, heading: &str) -> Option<Figure> {
        let mut runs = self.rows.get(&kind)?.figures.clone();
        runs.retain(|figure| figure.heading == heading);
        runs.sort_by(|a, b| a.value.total_cmp(&b.value));
        let upper = runs.get(runs.len() / 2)?.clone();
        let lower = &runs[(runs.len() - 1) / 2];
        Some(Figure { value: lower.value.midpoint(upper.value), ..upper })
    }

    fn cell(&self, kind: Kind, heading: &str) -> String {
        let Some(figure) = self.median(kind, heading) else { return "–".to_owned() };
        let ratio_to = |other| {
            let ratio = figure.value / self.median(other, heading).filter(|_| other != kind)?.value;
            Some(format!("{ratio:.*}×", if ratio < 0.1 { 3 } else { 2 }))
        };
        let ratios: Vec<_> = match figure.comparison {
            None => Vec::new(),
            Some(Comparison::RatioToBaseline) => {
                let yardsticks = YARDSTICKS.into_iter().filter(|_| kind.is_weir());
                let named = yardsticks.filter_map(|other| Some(format!("{} {other}", ratio_to(other)?)));
                ratio_to(BASELINE).into_iter().chain(named).collect()
            }
            Some(Comparison::TimeBesideWeir) => {
                Vec::from_iter(ratio_to(Kind::Weir).map(|ratio| format!("weir {ratio} as fast")))
            }
        };
        if ratios.is_empty() {
            figure.number()
        } else {
            format!("{} ({})", figure.number(), ratios.join("; "))
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut headings = Vec::new();
        for figure in self.rows.values().flat_map(|row| &row.figures) {
            if !headings.contains(&figure.heading.as_str()) {
                headings.push(figure.heading.as_str());
            }
        }
        write!(f, "{}", self.caption)?;
        if self.rows.is_empty() {
            return write!(f, "\n\nNone of the chosen targets takes this workload.");
        }
        if self.rows.len() > 1 && self.rows.contains_key(&BASELINE) {
            write!(f, " Ratios are to {BASELINE}, unless they name another.")?;
        }
        write!(f, "\n\n| |")?;
        for kind in self.rows.keys() {
            write!(f, " {kind} |")?;
        }
        writeln!(f, "\n|---|{}", "--:|".repeat(self.rows.len()))?;
        for heading in headings {
            let cells: Vec<_> = self.rows.keys().map(|&kind| self.cell(kind, heading)).collect();
            writeln!(f, "| {heading} | {} |", cells.join(" | "))?;
        }
        self.rows.values().try_for_each(|row| write!(f, "\n- {}", row.note))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_the_median_and_its_ratio_to_the_baseline() {
        let mut table = Table::new(String::new());
        let mut add = |kind, rates: &[f64]| {
            for &rate in rates {
                table.add(kind, String::new(), vec![Figure::new("rate", rate, 0).compared()]);
            }
        };
        add(Kind::Weir, &[9e6, 1e3, 3e6]);
        add(BASELINE, &[1e6, 3e6]);
        add(Kind::TimeSeries, &[1e5]);
        assert_eq!(table.cell(Kind::Weir, "rate"), "3,000,000 (1.50×; 30.00× MongoDB time series)");
        assert_eq!(table.cell(Kind::TimeSeries, "rate"), "100,000 (0.050×)");
        assert_eq!(table.cell(BASELINE, "rate"), "2,000,000");
        assert_eq!(table.cell(Kind::Weir, "latency"), "–");
    }
}
