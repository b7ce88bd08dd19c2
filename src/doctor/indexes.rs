//! Indexes that another makes redundant, and indexes that nothing uses.

use std::time::Duration;

use indicatif::{HumanBytes, HumanDuration};

use super::{Check, Examined, Finding, Level, Options, buckets, counted, in_shell, quoted, skipped};
use crate::store::inspect::Index;

const CHECK: Check = Check::Indexes;

pub fn judge(examined: &[Examined], options: &Options, now_ms: i64) -> Vec<Finding> {
    let mut findings = Vec::new();
    for it in examined {
        let is_needed =
            |index: &Index| index.has_duty || (it.is_weirs(options.buckets) && buckets::is_own(index));
        let is_used = |index: &Index| {
            it.usage.as_ref().is_ok_and(|usage| usage.get(&index.name).is_some_and(|it| it.operations > 0))
        };
        let replacement = |index: &Index| {
            // Of two that cover each other, one has to stay.
            let outranks =
                |other: &Index| !covers(index, other) || is_needed(other) || other.name < index.name;
            let others = it.indexes.iter().filter(|other| other.name != index.name);
            others.filter(|other| covers(other, index) && outranks(other)).max_by_key(|it| it.keys.len())
        };
        for index in it.indexes.iter().filter(|index| !is_needed(index)) {
            // It takes over the queries of a redundant one, so advice to drop both would do harm.
            let inherits = |other: &Index| is_used(other) && !is_needed(other) && covers(index, other);
            if let Some(other) = replacement(index) {
                findings.push(redundant(it, index, other));
            } else if !is_used(index) && !it.indexes.iter().any(inherits) {
                findings.extend(unused(it, index, options.unused_after, now_ms));
            }
        }
    }
    let refusal = examined.iter().find_map(|it| it.usage.as_ref().err());
    let count: usize = examined.iter().map(|it| it.indexes.len()).sum();
    let verdict = if refusal.is_some() { "none redundant" } else { "none redundant or unused" };
    let mut findings = Finding::ok(CHECK, format!("{}, {verdict}", counted(count, "index"))).unless(findings);
    findings.extend(refusal.map(|error| skipped(CHECK, "their use is unknown", error)));
    findings
}

/// Whether `longer` serves every query and sort that `shorter` does. An index can be read backwards.
fn covers(longer: &Index, shorter: &Index) -> bool {
    let Some(prefix) = longer.keys.get(..shorter.keys.len()).filter(|it| !it.is_empty()) else {
        return false;
    };
    let is_reversed = prefix[0].1 != shorter.keys[0].1;
    prefix.iter().zip(&shorter.keys).all(|(a, b)| a.0 == b.0 && (a.1 != b.1) == is_reversed)
        && !longer.is_hidden
        && longer.restriction == shorter.restriction
        && longer.collation == shorter.collation
}

fn redundant(it: &Examined, index: &Index, other: &Index) -> Finding {
    let text =
        format!("redundant index {}: {:?} starts with the same fields", describe(it, index), other.name);
    let remedy = "It costs cache and slows every write. Unless a query names it in a hint, drop it:";
    Finding::warning(CHECK, text, format!("{remedy}\n{}", command(it, "dropIndex", index)))
}

fn unused(it: &Examined, index: &Index, unused_after: Duration, now_ms: i64) -> Option<Finding> {
    let since_ms = it.usage.as_ref().ok()?.get(&index.name)?.since_ms;
    let watched = Duration::from_millis((now_ms - since_ms).max(0) as u64);
    let text = format!(
        "unused index {}: no query in the {} that MongoDB has counted",
        describe(it, index),
        HumanDuration(watched)
    );
    if watched < unused_after {
        let remedy = format!(
            "Counts start again with mongod, so it is too early to tell. Look again after {}.",
            HumanDuration(unused_after)
        );
        return Some(Finding::new(CHECK, Level::Note, text).remedy(remedy));
    }
    let remedy = format!(
        "Reads on secondaries aren't counted. Hide it, which can be undone at once, and drop it if nothing \
         slows down:\n{}\n{}",
        command(it, "hideIndex", index),
        command(it, "dropIndex", index)
    );
    Some(Finding::warning(CHECK, text, remedy))
}

fn describe(it: &Examined, index: &Index) -> String {
    let bytes = it.sizes.index_bytes.get(&index.name).copied().unwrap_or(0);
    format!("{:?} of {:?}, {}", index.name, it.name(), HumanBytes(bytes))
}

fn command(it: &Examined, method: &str, index: &Index) -> String {
    format!("{}.{method}({})", in_shell(it.name()), quoted(&index.name))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A capital descends.
    fn index(fields: &str) -> Index {
        let keys = fields.chars().map(|it| (it.to_lowercase().to_string(), it.is_lowercase()));
        Index { keys: keys.collect(), ..Index::default() }
    }

    #[test]
    fn only_a_prefix_in_the_same_or_the_opposite_order_is_covered() {
        for (longer, shorter, expected) in [
            ("ab", "a", true),
            ("ab", "A", true),
            ("aBc", "Ab", true),
            ("abc", "aB", false),
            ("ab", "b", false),
            ("a", "ab", false),
            ("ab", "", false),
        ] {
            assert_eq!(covers(&index(longer), &index(shorter)), expected, "{longer} {shorter}");
        }
        assert!(!covers(&Index { is_hidden: true, ..index("ab") }, &index("a")));
        assert!(!covers(&Index { restriction: Some("sparse".into()), ..index("ab") }, &index("a")));
    }
}
