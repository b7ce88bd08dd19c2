//! Huge arrays and bloated documents. weir's buckets have a bounded size, and are neither.

use indicatif::{HumanBytes, HumanCount};

use super::{Check, Examined, Finding, Level, counted, quoted, skipped};
use crate::store::StoreError;
use crate::store::inspect::LongArrays;

pub const LONG_ARRAY: u64 = 1000;
/// Arrays of numbers that all have one length, up to this, are taken for embeddings, which don't grow.
const LONGEST_VECTOR: u64 = 4096;
const DOCUMENT_LIMIT_BYTES: u64 = 16 << 20;
const HUGE_DOCUMENT_BYTES: u64 = 1 << 20;
/// On average, in a collection that outgrows the cache.
const LARGE_DOCUMENT_BYTES: u64 = 16 << 10;

pub fn arrays(examined: &[Examined]) -> Vec<Finding> {
    let findings = examined.iter().flat_map(|it| {
        let long = it.sample.long_arrays.iter().filter(|(_, arrays)| !are_vectors(arrays));
        long.map(move |(path, arrays)| huge_array(it, path, arrays))
    });
    let read: u64 = examined.iter().map(|it| it.sample.documents).sum();
    let text =
        format!("none grows past {} in {} read", counted(LONG_ARRAY, "element"), counted(read, "document"));
    Finding::ok(Check::HugeArrays, text).unless(findings)
}

fn are_vectors(arrays: &LongArrays) -> bool {
    let is_fixed = arrays.count > 1 && arrays.shortest == arrays.longest;
    arrays.are_numbers && is_fixed && arrays.longest <= LONGEST_VECTOR
}

fn huge_array(it: &Examined, path: &str, arrays: &LongArrays) -> Finding {
    let (name, bytes) = (it.name(), arrays.largest_document_bytes);
    let text = format!(
        "huge array {path:?} in {name:?}: up to {}, and {} of {} or more in {}. Their largest document \
         takes {}, {}% of MongoDB's limit",
        counted(arrays.longest, "element"),
        counted(arrays.count, "array"),
        HumanCount(LONG_ARRAY),
        extent(it),
        HumanBytes(bytes),
        100 * bytes / DOCUMENT_LIMIT_BYTES,
    );
    let remedy = format!(
        "Start a new document for each period, or move the elements to a collection of their own. If they \
         are readings, unwind them in a view, which weir can turn into buckets:\n\
         db.createView(\"unwound\", {}, [{{ $unwind: {} }}])\n\
         weir migrate unwound --dry-run",
        quoted(name),
        quoted(&format!("${path}")),
    );
    Finding::warning(Check::HugeArrays, text, remedy)
}

pub fn bloat(examined: &[Examined], cache: Result<Option<u64>, StoreError>) -> Vec<Finding> {
    const CHECK: Check = Check::BloatedDocuments;
    let cache_bytes = *cache.as_ref().unwrap_or(&None);
    let data_bytes = examined.iter().map(|it| it.sizes.data_bytes).sum();
    let mut text = format!("{} of documents", HumanBytes(data_bytes));
    text.extend(cache_bytes.map(|bytes| format!(", and a cache of {}", HumanBytes(bytes))));
    let mut findings =
        Finding::ok(CHECK, text).unless(examined.iter().filter_map(|it| bloated(it, cache_bytes)));
    let what = "sizes weren't compared with the cache";
    match cache {
        Ok(Some(_)) => {}
        Ok(None) => {
            findings.push(Finding::new(CHECK, Level::Skipped, format!("{what}: this server shows none")))
        }
        Err(error) => findings.push(skipped(CHECK, what, &error)),
    }
    findings
}

fn bloated(it: &Examined, cache_bytes: Option<u64>) -> Option<Finding> {
    let (sizes, sample) = (&it.sizes, &it.sample);
    let mean_bytes = sizes.data_bytes.checked_div(sizes.documents)?;
    let outgrows_cache = cache_bytes.is_some_and(|cache_bytes| sizes.data_bytes > cache_bytes);
    let is_large = mean_bytes.min(sample.largest_bytes) >= LARGE_DOCUMENT_BYTES;
    if sample.largest_bytes < HUGE_DOCUMENT_BYTES && !(is_large && outgrows_cache) {
        return None;
    }
    let (field, field_bytes) = &sample.heaviest_field;
    let against_cache = cache_bytes.map_or(String::new(), |cache_bytes| {
        format!(
            ", {}% of the cache of {}",
            100 * sizes.data_bytes / cache_bytes.max(1),
            HumanBytes(cache_bytes)
        )
    });
    let text = format!(
        "bloated documents in {:?}: {} on average and {} in all{against_cache}. The largest of {} takes {}, \
         {}% of it in {field:?}",
        it.name(),
        HumanBytes(mean_bytes),
        HumanBytes(sizes.data_bytes),
        extent(it),
        HumanBytes(sample.largest_bytes),
        100 * field_bytes / sample.largest_bytes,
    );
    let remedy = format!(
        "Reading any field brings the whole document into the cache. Move {field:?}, and whatever else most \
         queries don't need, to another collection under the same _id. If they do need it, enlarge the cache."
    );
    Some(Finding::warning(Check::BloatedDocuments, text, remedy))
}

fn extent(it: &Examined) -> String {
    match it.sample.is_whole {
        true => format!("its {}", counted(it.sample.documents, "document")),
        false => {
            format!(
                "{} sampled from {}",
                counted(it.sample.documents, "document"),
                HumanCount(it.sizes.documents)
            )
        }
    }
}
