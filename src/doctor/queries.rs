//! What only the profiler shows: case-insensitive queries with no fitting index, and frequent joins.

use std::cmp::Reverse;

use indicatif::HumanCount;
use itertools::Itertools;

use super::{Check, Examined, Finding, Level, counted, in_shell, quoted, skipped};
use crate::store::StoreError;
use crate::store::inspect::{Collation, Folding, Operation, Profile};

const CHECKS: [Check; 2] = [Check::CaseInsensitiveQueries, Check::FrequentLookups];
/// A query that examines no more than this, or ten times what it returns, had help from some index.
const FEW_EXAMINED: u64 = 100;
const FREQUENT_LOOKUPS: usize = 5;
/// Of the operations on their collection.
const FREQUENT_PERCENT: usize = 10;

pub fn judge(profile: Result<Profile, StoreError>, examined: &[Examined], is_sharded: bool) -> Vec<Finding> {
    let skip = |text, remedy| CHECKS.map(|check| Finding::new(check, Level::Skipped, text).remedy(remedy));
    let Profile { level, operations } = match profile {
        _ if is_sharded => return skip("mongos has no profiler", "Run this against each shard.").into(),
        Err(error) => return CHECKS.map(|it| skipped(it, "the profiler can't be read", &error)).into(),
        Ok(Profile { level: 0, operations }) if operations.is_empty() => {
            let remedy = "Let it record slow operations for a while:\ndb.setProfilingLevel(1)";
            return skip("the profiler is off", remedy).into();
        }
        Ok(profile) => profile,
    };
    let source = match level {
        0 => "recorded before the profiler was turned off",
        1 => "that the profiler found slow",
        _ => "that the profiler holds",
    };
    let among = format!("among {} {source}", counted(operations.len(), "operation"));
    let unfolded = Finding::ok(CHECKS[0], format!("none lacks an index, {among}"));
    let unjoined = Finding::ok(CHECKS[1], format!("none is frequent, {among}"));
    let mut findings = unfolded.unless(case_insensitive(&operations, examined));
    findings.extend(unjoined.unless(lookups(&operations)));
    findings
}

fn case_insensitive(operations: &[Operation], examined: &[Examined]) -> Vec<Finding> {
    let is_served = |operation: &Operation| {
        let is_narrowed = operation.examined <= FEW_EXAMINED.max(10 * operation.returned);
        // The index may have been made since.
        let mut folded = operation.folded.iter();
        (is_narrowed && !operation.scans_collection)
            || folded.any(|(field, folding)| match folding {
                Folding::Collation(collation) => has_index(examined, &operation.collection, field, collation),
                _ => false,
            })
    };
    let unserved = operations.iter().filter(|it| !it.folded.is_empty() && !is_served(it));
    let by_field = unserved.flat_map(|it| it.folded.iter().map(move |folded| ((&it.collection, folded), it)));
    let finding = |((collection, (field, folding)), operations): ((&String, &(String, Folding)), Vec<_>)| {
        let (way, locale, strength) = match folding {
            Folding::Regex => ("a regular expression", "en", 2),
            Folding::Expression => ("an expression", "en", 2),
            Folding::Collation(it) => ("a collation", it.locale.as_str(), it.strength),
        };
        let text = format!(
            "no fitting index for {field:?} in {collection:?}, compared by {way} that ignores case: {}",
            cost(&operations)
        );
        let advice = match folding {
            Folding::Collation(_) => "An index serves only queries with its own collation. Make one:",
            _ => {
                "No index narrows that. Store the field in lower case, or compare whole values under a \
                  collation that both the query and an index have:"
            }
        };
        let index = format!(
            "createIndex({{ {}: 1 }}, {{ name: {}, collation: {{ locale: {}, strength: {strength} }} }})",
            quoted(field),
            quoted(&format!("{field}_{locale}_{strength}")),
            quoted(locale)
        );
        Finding::warning(CHECKS[0], text, format!("{advice}\n{}.{index}", in_shell(collection)))
    };
    costliest_first(by_field).map(finding).collect()
}

fn has_index(examined: &[Examined], collection: &str, field: &str, wanted: &Collation) -> bool {
    let fits =
        |it: &Collation| it.ignores_case && (&it.locale, it.strength) == (&wanted.locale, wanted.strength);
    examined.iter().filter(|it| it.name() == collection).flat_map(|it| &it.indexes).any(|index| {
        let leads = index.keys.first().is_some_and(|key| key.0 == field);
        leads && !index.is_hidden && index.collation.as_ref().is_some_and(fits)
    })
}

fn lookups(operations: &[Operation]) -> Vec<Finding> {
    let totals = operations.iter().counts_by(|it| &it.collection);
    let by_pair =
        operations.iter().flat_map(|it| it.lookups.iter().map(move |to| ((&it.collection, to), it)));
    let frequent = costliest_first(by_pair).filter_map(|((from, to), joins)| {
        let percent = 100 * joins.len() / totals[from];
        (joins.len() >= FREQUENT_LOOKUPS && percent >= FREQUENT_PERCENT).then(|| {
            let text = format!(
                "frequent $lookup from {from:?} to {to:?}, in {percent}% of its operations: {}",
                cost(&joins)
            );
            let remedy = format!(
                "Store together what is read together: copy the fields that these queries need from {to:?} \
                 into {from:?}. Until then, make sure that the foreignField has an index."
            );
            Finding::warning(CHECKS[1], text, remedy)
        })
    });
    frequent.collect()
}

fn costliest_first<'a, K: Copy + Ord + std::hash::Hash>(
    keyed: impl Iterator<Item = (K, &'a Operation)>,
) -> impl Iterator<Item = (K, Vec<&'a Operation>)> {
    let groups = keyed.into_group_map().into_iter();
    groups
        .sorted_by_cached_key(|(key, group)| (Reverse(group.iter().map(|it| it.examined).sum::<u64>()), *key))
}

fn cost(operations: &[&Operation]) -> String {
    let sum = |figure: fn(&Operation) -> u64| HumanCount(operations.iter().map(|it| figure(it)).sum());
    format!(
        "{} examined {} keys or documents to return {}, in {} ms",
        counted(operations.len(), "operation"),
        sum(|it| it.examined),
        sum(|it| it.returned),
        sum(|it| it.millis)
    )
}
