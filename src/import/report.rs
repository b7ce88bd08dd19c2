//! How a file was read and what became of its rows.

use std::collections::BTreeMap;
use std::fmt;

use indicatif::HumanCount;
use itertools::Itertools;

use super::conflict::ConflictPolicy;
use super::protocol::MAX_LISTED_CHANGES;

const MAX_RANGES: usize = 20;
const MAX_CAUSES: usize = 20;
const MAX_DESCRIPTIONS: usize = 60;

/// Counts lines that come in any order, and keeps the lowest of them as ranges.
#[derive(Default)]
pub struct Lines {
    pub count: u64,
    /// Inclusive, ascending and not adjacent.
    ranges: Vec<(u64, u64)>,
    has_more: bool,
}

impl Lines {
    pub fn add(&mut self, line: u64) {
        self.count += 1;
        let index = self.ranges.partition_point(|&(_, last)| last + 1 < line);
        match self.ranges.get_mut(index) {
            Some((first, last)) if *first <= line + 1 => {
                (*first, *last) = (line.min(*first), line.max(*last))
            }
            _ => self.ranges.insert(index, (line, line)),
        }
        if self.ranges.get(index + 1).is_some_and(|&(first, _)| first == line + 1) {
            self.ranges[index].1 = self.ranges.remove(index + 1).1;
        }
        self.has_more |= self.ranges.len() > MAX_RANGES;
        self.ranges.truncate(MAX_RANGES);
    }
}

impl fmt::Display for Lines {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = |&(first, last): &(u64, u64)| match last - first {
            0 => first.to_string(),
            _ => format!("{first}-{last}"),
        };
        let plural = if self.count == 1 { "" } else { "s" };
        let more = if self.has_more { " and more" } else { "" };
        write!(out, "line{plural} {}{more}", self.ranges.iter().map(range).join(", "))
    }
}

/// Inserts a message by its line, and keeps those of the `limit` lowest lines.
fn insert_message(messages: &mut Vec<(u64, String)>, limit: usize, line: u64, message: String) {
    messages.insert(messages.partition_point(|(other, _)| *other <= line), (line, message));
    messages.truncate(limit);
}

#[derive(Default)]
pub struct Refusals {
    pub lines: Lines,
    causes: Vec<(u64, String)>,
}

impl Refusals {
    pub fn add(&mut self, line: u64, cause: String) {
        self.lines.add(line);
        insert_message(&mut self.causes, MAX_CAUSES, line, cause);
    }
}

/// An input's values, by how they relate to what is stored.
#[derive(Default)]
pub struct ValueCounts {
    pub new: u64,
    pub identical: u64,
    /// Includes `deleted`.
    pub changed: u64,
    pub deleted: u64,
}

#[derive(Default)]
pub struct Report {
    descriptions: Vec<(&'static str, String)>,
    notes: BTreeMap<&'static str, Lines>,
    other_notes: Vec<String>,
    /// Rows handed on, repeats included.
    pub sent: u64,
    /// Messages that a mapping passes over by design.
    pub ignored_count: u64,
    pub repeated: Lines,
    /// Those of `repeated` that have another value than the earlier row.
    pub conflicting: Lines,
    pub refusals: Refusals,
    pub values: ValueCounts,
    changes: Vec<(u64, String)>,
}

impl Report {
    pub fn describe(&mut self, label: &'static str, text: impl Into<String>) {
        if self.descriptions.len() < MAX_DESCRIPTIONS {
            self.descriptions.push((label, text.into()));
        }
    }

    /// As [`Report::describe`], for what each of many tables may repeat.
    pub fn describe_once(&mut self, label: &'static str, text: String) {
        if !self.descriptions.iter().any(|known| (known.0, &known.1) == (label, &text)) {
            self.describe(label, text);
        }
    }

    /// Notes something about a line that the user should know, but that isn't a refusal.
    pub fn note(&mut self, what: &'static str, line: u64) {
        self.notes.entry(what).or_default().add(line);
    }

    pub fn add_note(&mut self, text: String) {
        self.other_notes.push(text);
    }

    /// Records that the server rejected a row that was handed on.
    pub fn add_server_rejection(&mut self, line: u64, cause: String) {
        self.sent = self.sent.saturating_sub(1);
        self.refusals.add(line, cause);
    }

    pub fn add_change(&mut self, line: u64, description: String) {
        insert_message(&mut self.changes, MAX_LISTED_CHANGES, line, description);
    }

    /// `uncompared_reason` is why the values weren't compared with stored ones, if they weren't.
    pub fn format(
        &self,
        policy: ConflictPolicy,
        is_stopped: bool,
        uncompared_reason: Option<&str>,
    ) -> String {
        let mut rows = self.descriptions.clone();
        if self.ignored_count > 0 {
            rows.push(("ignored", format!("{} messages that hold no reading", self.ignored_count)));
        }
        rows.extend(self.notes.iter().map(|(what, lines)| ("note", format!("{what}: {lines}"))));
        rows.extend(self.other_notes.iter().map(|text| ("note", text.clone())));
        let (repeated, conflicting, refused) = (&self.repeated, &self.conflicting, &self.refusals.lines);
        if repeated.count > 0 {
            rows.push(("repeated", format!("{repeated}: the sensor, field and time of an earlier row")));
        }
        if conflicting.count > 0 {
            let winner = if policy == ConflictPolicy::Replace { "later" } else { "earlier" };
            rows.push((
                "conflict",
                format!("{conflicting}: another value than the earlier row; the {winner} wins"),
            ));
        }
        if refused.count > self.refusals.causes.len() as u64 {
            rows.push(("refused", format!("{refused}, among them:")));
        }
        for (label, messages) in [("refused", &self.refusals.causes), ("changed", &self.changes)] {
            rows.extend(messages.iter().map(|(line, message)| (label, format!("line {line}: {message}"))));
        }
        let counts = [self.sent.saturating_sub(repeated.count), repeated.count, refused.count];
        let ([valid, repeated, refused], state) =
            (counts.map(HumanCount), if is_stopped { "valid" } else { "stored" });
        rows.push(("rows", format!("{valid} {state}, {repeated} repeated, {refused} refused")));
        rows.push(match uncompared_reason {
            Some(reason) => ("values", format!("not compared with stored data: {reason}")),
            None => ("values", self.values.format(policy)),
        });
        rows.iter().map(|(label, text)| format!("  {label:<9} {text}\n")).join("")
    }
}

impl ValueCounts {
    fn format(&self, policy: ConflictPolicy) -> String {
        let [new, identical, changed, deleted] =
            [self.new, self.identical, self.changed, self.deleted].map(HumanCount);
        let deletions = if self.deleted > 0 { format!(" ({deleted} by deletion)") } else { String::new() };
        let outcome = match policy {
            ConflictPolicy::Keep if self.changed > 0 => "; what is stored wins",
            ConflictPolicy::Replace if self.changed > 0 => "; the file wins",
            _ => "",
        };
        format!("{new} new, {identical} identical, {changed} changed{deletions}{outcome}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_in_any_order_merge_into_ranges() {
        let mut lines = Lines::default();
        [9, 3, 5, 4, 4, 1, 8, 12].into_iter().for_each(|line| lines.add(line));
        assert_eq!(lines.to_string(), "lines 1, 3-5, 8-9, 12");
    }
}
