//! Findings, and how they are shown.

use std::fmt::{self, Write};

use itertools::Itertools;
use serde::Serialize;

use super::counted;

/// Of one check and level. A mistake repeated in a thousand collections shouldn't bury the others.
const MOST_SHOWN: usize = 10;
const WIDTH: usize = 100;

/// In the order in which they are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Configuration,
    DataDirectory,
    Connection,
    HugeArrays,
    TooManyCollections,
    Indexes,
    BloatedDocuments,
    CaseInsensitiveQueries,
    FrequentLookups,
    Buckets,
    Statistics,
    Retention,
}

impl Check {
    fn title(self) -> &'static str {
        match self {
            Self::Configuration => "Configuration",
            Self::DataDirectory => "Data directory",
            Self::Connection => "Connection",
            Self::HugeArrays => "Array sizes",
            Self::TooManyCollections => "Number of collections",
            Self::Indexes => "Indexes",
            Self::BloatedDocuments => "Document sizes",
            Self::CaseInsensitiveQueries => "Case-insensitive queries",
            Self::FrequentLookups => "Joins",
            Self::Buckets => "weir's collection",
            Self::Statistics => "Statistics",
            Self::Retention => "Retention",
        }
    }
}

/// The worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// weir can't work, or data is wrong.
    Error,
    Warning,
    /// Worth knowing, and perhaps as intended.
    Note,
    Skipped,
    Ok,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: Check,
    pub level: Level,
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

impl Finding {
    pub fn new(check: Check, level: Level, text: impl Into<String>) -> Self {
        Self { check, level, text: text.into(), remedy: None }
    }

    pub fn ok(check: Check, text: impl Into<String>) -> Self {
        Self::new(check, Level::Ok, text)
    }

    pub fn warning(check: Check, text: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(check, Level::Warning, text).remedy(remedy)
    }

    pub fn error(check: Check, text: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(check, Level::Error, text).remedy(remedy)
    }

    /// Lines after the first are commands, which are never wrapped.
    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    /// `findings`, or this if there are none.
    pub(super) fn unless(self, findings: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let findings = Vec::from_iter(findings);
        if findings.is_empty() { vec![self] } else { findings }
    }
}

#[derive(Default, Serialize)]
pub struct Report {
    findings: Vec<Finding>,
}

impl Report {
    pub fn add(&mut self, finding: Finding) {
        self.extend([finding]);
    }

    pub fn extend(&mut self, findings: impl IntoIterator<Item = Finding>) {
        self.findings.extend(findings);
        self.findings.sort_by_key(|finding| (finding.check, finding.level));
    }

    /// How many errors and warnings there are, if any.
    pub fn problems(&self) -> Option<String> {
        let count = |level| self.findings.iter().filter(|finding| finding.level == level).count();
        let counts = [(count(Level::Error), "error"), (count(Level::Warning), "warning")];
        let text =
            counts.iter().filter(|it| it.0 > 0).map(|&(count, noun)| counted(count, noun)).join(" and ");
        (!text.is_empty()).then_some(text)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for findings in self.findings.chunk_by(|a, b| a.check == b.check) {
            writeln!(out, "{}", findings[0].check.title())?;
            for alike in findings.chunk_by(|a, b| a.level == b.level) {
                let label = format!("{:?}", alike[0].level).to_lowercase();
                for finding in alike.iter().take(MOST_SHOWN) {
                    paragraph(out, &label, &finding.text)?;
                    let mut remedy = finding.remedy.iter().flat_map(|remedy| remedy.lines());
                    remedy.next().map_or(Ok(()), |prose| paragraph(out, "  remedy", prose))?;
                    remedy.try_for_each(|command| writeln!(out, "{:13}{}", "", Printable(command)))?;
                }
                if let Some(more @ 1..) = alike.len().checked_sub(MOST_SHOWN) {
                    paragraph(out, &label, &format!("and {more} more, which --json lists"))?;
                }
            }
        }
        Ok(())
    }
}

fn paragraph(out: &mut fmt::Formatter<'_>, label: &str, text: &str) -> fmt::Result {
    const INDENT: usize = 10;
    write!(out, "  {label:<8}")?;
    let mut column = INDENT;
    for word in text.split(' ') {
        if column > INDENT && column + 1 + word.len() > WIDTH {
            write!(out, "\n{:INDENT$}", "")?;
            column = INDENT;
        }
        write!(out, " {}", Printable(word))?;
        column += 1 + word.len();
    }
    writeln!(out)
}

/// Names come from any database, and must not steer the terminal.
struct Printable<'a>(&'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|it| match it.is_control() {
            true => write!(out, "{}", it.escape_default()),
            false => out.write_char(it),
        })
    }
}
