//! The values that `--missing`, or a logger's format, says are not measurements.

use std::convert::Infallible;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::bail;

use super::names;

/// One `--missing VALUE` or `--missing COLUMN=VALUE`.
#[derive(Clone)]
pub struct MissingRule {
    column: Option<String>,
    text: String,
    number: Option<f64>,
    /// Whether any input has the column. Clones share it.
    has_matched_column: Arc<AtomicBool>,
}

impl FromStr for MissingRule {
    type Err = Infallible;

    fn from_str(argument: &str) -> Result<Self, Infallible> {
        let (column, text) = match argument.rsplit_once('=') {
            Some((column, text)) if !column.is_empty() && !text.is_empty() => {
                (Some(names::normalize_heading(column)), text)
            }
            _ => (None, argument),
        };
        let number = text.replace(',', ".").parse().ok();
        Ok(Self { column, text: text.into(), number, has_matched_column: Arc::default() })
    }
}

impl MissingRule {
    fn applies_to(&self, name: &str) -> bool {
        self.column.as_ref().is_none_or(|column| {
            let is_match = names::is_same_name(column, name);
            if is_match {
                self.has_matched_column.store(true, Relaxed);
            }
            is_match
        })
    }

    /// Fails if no input had the rule's column, since its marker would then be stored as a value.
    pub fn check_matched(&self) -> anyhow::Result<()> {
        match &self.column {
            Some(column) if !self.has_matched_column.load(Relaxed) => {
                bail!("--missing {column}={}: no column, key or field is named {column:?}", self.text)
            }
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Default)]
pub struct Missing {
    rules: Vec<MissingRule>,
}

impl Missing {
    pub fn new(rules: &[MissingRule]) -> Self {
        Self { rules: rules.into() }
    }

    pub fn add_marker(&mut self, marker: &str) {
        self.rules.extend(marker.parse());
    }

    /// Matches the rules to a table's columns, which they may also give by number.
    pub fn resolve_columns(&mut self, column_names: &[String]) {
        for rule in &mut self.rules {
            if let Some(index) = rule.column.as_ref().and_then(|name| names::find_column(column_names, name))
            {
                rule.column = Some(column_names[index].clone());
                rule.has_matched_column.store(true, Relaxed);
            }
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// Whether `text` stands for no value under `name`. Numbers match by value, so -9999 covers -9999.0.
    pub fn holds(&self, name: &str, text: &str) -> bool {
        let has_number =
            |rule: &MissingRule| rule.number.is_some() && rule.number == fast_float2::parse(text).ok();
        self.rules.iter().any(|rule| rule.applies_to(name) && (rule.text == text || has_number(rule)))
    }
}
