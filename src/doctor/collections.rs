//! Too many collections: one for each day or device, or just too many.

use itertools::Itertools;

use super::{Check, Finding, Level, counted};
use crate::store::inspect::{Collection, Kind};

const CHECK: Check = Check::TooManyCollections;
const LARGE_FAMILY: usize = 50;
const MANY_COLLECTIONS: usize = 500;
/// The most that MongoDB recommends for its smallest dedicated Atlas tier.
const MANY_COLLECTIONS_AND_INDEXES: u64 = 5000;
/// The members of a family are alike, and opening thousands would strain the server.
const EXAMINED_PER_FAMILY: usize = 5;

/// Also chooses the collections to examine further.
pub fn judge<'a>(
    all: &'a [Collection],
    indexes: Option<u64>,
    buckets: &str,
) -> (Vec<Finding>, Vec<&'a Collection>) {
    let stored = all.iter().filter(|it| it.kind != Kind::View).collect_vec();
    let mut totals = counted(stored.len(), "collection");
    totals.extend(indexes.map(|indexes| format!(" and {}", counted(indexes, "index"))));

    let (mut findings, mut chosen, mut in_families) = (Vec::new(), Vec::new(), 0);
    let families = stored.iter().copied().into_group_map_by(|it| family(&it.name));
    for (pattern, mut members) in families.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)) {
        if members.len() >= LARGE_FAMILY {
            findings.push(large_family(&pattern, &members, &totals));
            in_families += members.len();
            let unexamined = members.len() - EXAMINED_PER_FAMILY;
            chosen.extend(members.drain(..unexamined).filter(|it| it.name == buckets));
        }
        chosen.extend(members);
    }
    let files = stored.len() as u64 + indexes.unwrap_or(0);
    if stored.len() - in_families >= MANY_COLLECTIONS
        || (findings.is_empty() && files >= MANY_COLLECTIONS_AND_INDEXES)
    {
        findings.push(Finding::warning(
            CHECK,
            format!("too many collections: the database has {totals}, each a file that slows checkpoints"),
            "Drop those that are empty or unused, and merge those of one shape, with a field to tell them \
             apart. `weir migrate` merges collections of readings.",
        ));
    }
    let healthy = match all {
        [] => Finding::new(CHECK, Level::Note, "the database is empty, or doesn't exist")
            .remedy("To examine another, name it in the URI: mongodb://HOST/DATABASE."),
        _ => Finding::ok(CHECK, totals),
    };
    (healthy.unless(findings), chosen)
}

fn large_family(pattern: &str, members: &[&Collection], totals: &str) -> Finding {
    let (first, last) = (&members[0].name, &members[members.len() - 1].name);
    let text = format!(
        "too many collections: {} are named {pattern:?}, from {first:?} to {last:?}. The database has \
         {totals}, each a file that slows checkpoints. The other checks look at the last \
         {EXAMINED_PER_FAMILY} of these",
        members.len()
    );
    let remedy = format!(
        "Keep one collection, with the varying part of the name in an indexed field. If they hold readings, \
         this shows how they would become buckets:\nweir migrate '{}' --dry-run",
        pattern.replace('\'', r"'\''")
    );
    Finding::warning(CHECK, text, remedy)
}

/// The name with `*` for its numbers, dates and hexadecimal ids.
fn family(name: &str) -> String {
    const SEPARATORS: [char; 4] = ['_', '-', '.', ':'];
    let mut pattern = String::new();
    for part in name.split_inclusive(SEPARATORS) {
        let word = part.trim_end_matches(SEPARATORS);
        let is_id = word.bytes().all(|it| it.is_ascii_hexdigit())
            && (word.len() >= 8 || word.bytes().any(|it| it.is_ascii_digit()));
        for (index, character) in part.char_indices() {
            if !character.is_ascii_digit() && !(is_id && index < word.len()) {
                pattern.push(character);
            } else if let Some(before) = pattern.trim_end_matches(SEPARATORS).strip_suffix('*') {
                pattern.truncate(before.len() + 1);
            } else {
                pattern.push('*');
            }
        }
    }
    pattern
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_that_differ_in_a_number_are_one_family() {
        for (name, expected) in [
            ("readings_2027_01_02", "readings_*"),
            ("day20270102.raw", "day*.raw"),
            ("dev-a3f9c2-température", "dev-*-température"),
            ("s_550e8400-e29b-41d4-a716-446655440000", "s_*"),
            ("feed_cafe", "feed_cafe"),
        ] {
            assert_eq!(super::family(name), expected);
        }
    }
}
