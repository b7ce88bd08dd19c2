//! weir's own collection: what a reading costs, and whether statistics agree with their values.

use indicatif::{HumanBytes, HumanCount, ProgressBar};
use itertools::{EitherOrBoth, Itertools};

use super::{Check, Examined, Finding, Level, Options, counted, server};
use crate::bucket::Stats;
use crate::store::inspect::{Collection, Index, StoredBucket};

/// Wrong documents that are named. The rest are counted.
const MOST_NAMED: u64 = 1000;

/// Whether it is the index that weir makes.
pub fn is_own(index: &Index) -> bool {
    index.has_bucket_keys && index.restriction.is_none() && index.collation.is_none()
}

pub async fn judge(
    all: &[Collection],
    examined: &[Examined<'_>],
    options: &Options<'_>,
    progress: &ProgressBar,
) -> Vec<Finding> {
    let name = options.buckets;
    let another = "Set store.collection to another name.";
    let Some(collection) = all.iter().find(|it| it.name == name) else {
        let level = if options.verify { Level::Error } else { Level::Note };
        let finding = Finding::new(Check::Buckets, level, format!("there is no collection {name:?}"));
        return vec![finding.remedy("`weir serve` makes it. If it has another name, set store.collection.")];
    };
    if let Some(cause) = collection.unsuitable {
        let text = format!("{name:?} can't hold buckets, because {cause}");
        return vec![Finding::error(Check::Buckets, text, another)];
    }
    // If it couldn't be examined, that has been reported.
    let Some(it) = examined.iter().find(|it| it.name() == name) else { return Vec::new() };

    let mut findings = vec![cost(it)];
    if let strangers @ 1.. = it.sample.documents - it.sample.buckets {
        let text = format!(
            "weir can't read {} of {} read",
            HumanCount(strangers),
            counted(it.sample.documents, "document")
        );
        let remedy = format!("--verify names them. If they are another program's: {another}");
        findings.push(Finding::error(Check::Buckets, text, remedy));
    }
    if !it.indexes.iter().any(|index| is_own(index) && !index.is_hidden) {
        findings.push(Finding::warning(
            Check::Buckets,
            "the index on location, sensor and hour is missing or hidden, and listings need it",
            "Unhide it if it is hidden. Otherwise restart weir, which makes it.",
        ));
    }
    if options.verify {
        findings.extend(verify(it, progress).await);
    } else {
        let text = "--verify compares every document's statistics with its values";
        findings.push(Finding::new(Check::Statistics, Level::Skipped, text));
    }
    findings
}

fn cost(it: &Examined) -> Finding {
    let (name, sizes, sample) = (it.name(), &it.sizes, &it.sample);
    if sample.readings == 0 {
        return Finding::ok(Check::Buckets, format!("{name:?} holds no readings"));
    }
    let scale = if sample.is_whole { 1.0 } else { sizes.documents as f64 / sample.documents as f64 };
    let readings = sample.readings as f64 * scale;
    let share = |bytes: u64| format!("{:.1}", bytes as f64 / readings);
    let index_bytes = sizes.index_bytes.values().sum();
    let text = format!(
        "{name:?} holds {}{} of {:.1} values each, in {}. Bytes per reading: {} uncompressed, {} on disk and \
         {} of index. That is {} on disk in all, as of MongoDB's last checkpoint",
        if sample.is_whole { "" } else { "about " },
        counted(readings as u64, "reading"),
        sample.values as f64 / sample.readings as f64,
        counted(sizes.documents, "document"),
        share(sizes.data_bytes),
        share(sizes.disk_bytes),
        share(index_bytes),
        HumanBytes(sizes.disk_bytes + index_bytes),
    );
    Finding::ok(Check::Buckets, text)
}

async fn verify(it: &Examined<'_>, progress: &ProgressBar) -> Vec<Finding> {
    const CHECK: Check = Check::Statistics;
    progress.reset();
    progress.set_length(it.sizes.documents);
    progress.set_message("documents");
    let (mut named, mut documents, mut values, mut wrong) = (Vec::new(), 0u64, 0, 0);
    let scanned = it.collection.each_bucket(|id, stored| {
        progress.inc(1);
        documents += 1;
        values += stored.as_ref().map_or(0, StoredBucket::values);
        let fault = match stored {
            Ok(stored) => disagreement(&stored),
            Err(cause) => Some(format!("it can't be read, because {cause}")),
        };
        wrong += u64::from(fault.is_some());
        let fault = fault.filter(|_| wrong <= MOST_NAMED);
        named.extend(fault.map(|fault| Finding::new(CHECK, Level::Error, format!("{id:?}: {fault}"))));
    });
    let scanned = scanned.await;
    let read = counted(documents, "document");
    let mut findings = Vec::new();
    if let Err(error) = scanned {
        findings.push(Finding::error(
            CHECK,
            format!("stopped after {read}: {error}"),
            server::remedy(&error),
        ));
    }
    if wrong > 0 {
        findings.push(Finding::error(
            CHECK,
            format!("{} of {read} failed verification", HumanCount(wrong)),
            "Something other than weir has changed them. Send the right values again: a write that changes a \
             bucket renews all of its statistics. Or restore the documents from a backup.",
        ));
    }
    findings.extend(named);
    Finding::ok(CHECK, format!("they agree with all {} in {read}", counted(values, "value"))).unless(findings)
}

/// The first thing that a document claims and its values don't bear out.
fn disagreement(stored: &StoredBucket) -> Option<String> {
    if stored.count != Some(stored.readings()) {
        let count = stored.count.map_or("missing".into(), |count| count.to_string());
        return Some(format!("its count is {count}, and it holds {}", counted(stored.readings(), "reading")));
    }
    let columns = stored.bucket.columns().iter();
    let computed = columns.filter_map(|column| Some((&column.field, Stats::of(&column.points)?)));
    computed.merge_join_by(&stored.stats, |a, b| a.0.cmp(&b.0)).find_map(|pair| match pair {
        EitherOrBoth::Left((field, _)) => Some(format!("{field:?} has numbers but no statistics")),
        EitherOrBoth::Right((field, _)) => Some(format!("{field:?} has statistics but no numbers")),
        EitherOrBoth::Both((field, computed), (_, claimed)) => {
            let mut pairs = figures(claimed).into_iter().zip(figures(&computed));
            let ((name, claimed), (_, computed)) = pairs.find(|(a, b)| a != b)?;
            Some(format!("the {name} of {field:?} is stored as {claimed}, and its values give {computed}"))
        }
    })
}

fn figures(&Stats { count, min, max, mean, sum, first, last }: &Stats) -> [(&'static str, f64); 7] {
    let count = count as f64;
    [
        ("count", count),
        ("min", min),
        ("max", max),
        ("sum", sum),
        ("mean", mean),
        ("first", first),
        ("last", last),
    ]
}
