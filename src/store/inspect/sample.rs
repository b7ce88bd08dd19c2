//! The shape of a collection's documents, from a bounded number of them.

use std::collections::BTreeMap;

use mongodb::bson::{self, RawBsonRef, RawDocument, doc};

use super::buckets::StoredBucket;
use super::{Collection, Sizes};
use crate::store::{StoreError, cursor};

/// MongoDB samples without a scan only when asked for under a twentieth of the documents.
const SAMPLED_SHARE: u64 = 25;
const FEWEST_SAMPLED: u64 = 8;
const MOST_SAMPLED: u64 = 10_000;

#[derive(Default)]
pub struct Sample {
    pub documents: u64,
    pub is_whole: bool,
    /// Those of the documents that weir wrote. They are left out of the figures below.
    pub buckets: u64,
    pub readings: u64,
    pub values: u64,
    pub largest_bytes: u64,
    /// The top-level field that takes most of the largest document, and its size.
    pub heaviest_field: (String, u64),
    /// By path, without array positions.
    pub long_arrays: BTreeMap<String, LongArrays>,
}

pub struct LongArrays {
    pub count: u64,
    pub shortest: u64,
    pub longest: u64,
    pub largest_document_bytes: u64,
    pub are_numbers: bool,
}

impl Collection {
    /// Reads all of it if it is within `max_bytes`, and else about that much at random.
    /// Arrays count as long from `long` elements.
    pub async fn sample(&self, sizes: &Sizes, max_bytes: u64, long: u64) -> Result<Sample, StoreError> {
        let is_whole = sizes.data_bytes <= max_bytes;
        let mut pipeline = Vec::new();
        if !is_whole {
            let fitting = max_bytes / (sizes.data_bytes / sizes.documents.max(1)).max(1);
            let size = fitting.min(sizes.documents / SAMPLED_SHARE).clamp(FEWEST_SAMPLED, MOST_SAMPLED);
            pipeline.push(doc! { "$sample": { "size": size as i64 } });
        }
        let mut sample = Sample { is_whole, ..Sample::default() };
        let mut found = self.store.aggregate(pipeline).await?;
        while let Some(batch) = found.next_batch().await? {
            for document in cursor::documents(&batch)? {
                sample.add(document, long).map_err(mongodb::error::Error::from)?;
            }
        }
        Ok(sample)
    }
}

impl Sample {
    fn add(&mut self, document: &RawDocument, long: u64) -> bson::error::Result<()> {
        self.documents += 1;
        if let Ok(stored) = StoredBucket::read(document) {
            self.buckets += 1;
            self.readings += stored.readings();
            self.values += stored.values();
            return Ok(());
        }
        let document_bytes = document.as_bytes().len() as u64;
        if document_bytes > self.largest_bytes {
            (self.largest_bytes, self.heaviest_field) = (document_bytes, Default::default());
            for element in document.iter_elements() {
                let element = element?;
                if element.size() as u64 > self.heaviest_field.1 {
                    self.heaviest_field = (element.key().to_string(), element.size() as u64);
                }
            }
        }
        let mut walk = Walk { found: &mut self.long_arrays, path: Vec::new(), long, document_bytes };
        walk.document(document)
    }
}

struct Walk<'a> {
    found: &'a mut BTreeMap<String, LongArrays>,
    path: Vec<&'a str>,
    long: u64,
    document_bytes: u64,
}

impl<'a> Walk<'a> {
    fn document(&mut self, document: &'a RawDocument) -> bson::error::Result<()> {
        for element in document.iter_elements() {
            let element = element?;
            self.path.push(element.key().as_str());
            // MongoDB stores text that isn't UTF-8 without complaint, and it can hold no array.
            if let Ok(value) = element.value() {
                self.value(value)?;
            }
            self.path.pop();
        }
        Ok(())
    }

    fn value(&mut self, value: RawBsonRef<'a>) -> bson::error::Result<()> {
        let array = match value {
            RawBsonRef::Document(document) => return self.document(document),
            RawBsonRef::Array(array) => array,
            _ => return Ok(()),
        };
        let (mut length, mut are_numbers) = (0, true);
        for element in array.iter_elements() {
            let element = element?.value().unwrap_or(RawBsonRef::Null);
            length += 1;
            are_numbers &=
                matches!(element, RawBsonRef::Double(_) | RawBsonRef::Int32(_) | RawBsonRef::Int64(_));
            self.value(element)?;
        }
        if length >= self.long {
            let none =
                LongArrays { count: 0, shortest: length, longest: 0, largest_document_bytes: 0, are_numbers };
            let arrays = self.found.entry(self.path.join(".")).or_insert(none);
            arrays.count += 1;
            arrays.shortest = arrays.shortest.min(length);
            arrays.longest = arrays.longest.max(length);
            arrays.largest_document_bytes = arrays.largest_document_bytes.max(self.document_bytes);
            arrays.are_numbers &= are_numbers;
        }
        Ok(())
    }
}
