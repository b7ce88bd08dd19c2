//! Reads collections that were not written by weir, for `weir migrate`. Nothing here writes to one.

use std::fmt::Write;
use std::ops::Add;

use foldhash::HashMap;
use futures_util::TryStreamExt;
use itertools::Itertools;
use mongodb::bson::{Bson, Document, RawBsonRef, RawDocument, doc};
use mongodb::results::{CollectionSpecification, CollectionType};

use super::cursor::{self, Cursor};
use super::document::Stored;
use super::{Store, StoreError, key};
use crate::bucket::{Bucket, Key};
use crate::import::record::{BOOKKEEPING, Kind, Record};

/// A collection of readings.
pub struct Collection {
    pub name: String,
    /// The time field and meta field, if it is a time-series collection.
    pub time_series: Option<(String, Option<String>)>,
    is_view: bool,
    store: Store,
}

#[derive(Clone, Copy, Default)]
pub struct Footprint {
    pub collections: u64,
    /// Not known for a time-series collection.
    pub documents: u64,
    pub data_bytes: u64,
    pub disk_bytes: u64,
    pub index_bytes: u64,
}

impl Add for Footprint {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            collections: self.collections + other.collections,
            documents: self.documents + other.documents,
            data_bytes: self.data_bytes + other.data_bytes,
            disk_bytes: self.disk_bytes + other.disk_bytes,
            index_bytes: self.index_bytes + other.index_bytes,
        }
    }
}

impl Store {
    /// The collections of this store's database, by name.
    pub async fn collections(&self) -> Result<Vec<Collection>, StoreError> {
        let database = self.database().await?;
        let listed: Vec<CollectionSpecification> =
            self.timed(async move { database.list_collections().await?.try_collect().await }).await?;
        let collections =
            listed.into_iter().filter(|it| !it.name.starts_with("system.")).map(|found| Collection {
                time_series: found.options.timeseries.map(|options| (options.time_field, options.meta_field)),
                is_view: found.collection_type == CollectionType::View,
                store: Self { collection: found.name.as_str().into(), ..self.clone() },
                name: found.name,
            });
        Ok(collections.sorted_by(|a, b| a.name.cmp(&b.name)).collect())
    }

    /// The size of the bucket collection.
    pub async fn footprint(&self) -> Result<Footprint, StoreError> {
        // Sizes on disk lag until a checkpoint. Hosted MongoDB may refuse to make one, and then they lag.
        let admin = self.database().await?.client().database("admin");
        _ = self.timed(async move { admin.run_command(doc! { "fsync": 1 }).await }).await;
        self.measure().await
    }

    async fn measure(&self) -> Result<Footprint, StoreError> {
        let collection = self.database().await?.collection::<Document>(&self.collection);
        let stats = [doc! { "$collStats": { "storageStats": {} } }];
        let shards: Vec<Document> =
            self.timed(async move { collection.aggregate(stats).await?.try_collect().await }).await?;
        let total = |name: &str| {
            let values = shards.iter().filter_map(|shard| shard.get_document("storageStats").ok()?.get(name));
            let as_bytes = |value: &Bson| {
                value.as_i64().or(value.as_i32().map(i64::from)).or(value.as_f64().map(|it| it as i64))
            };
            values.filter_map(as_bytes).sum::<i64>() as u64
        };
        Ok(Footprint {
            collections: 1,
            documents: total("count"),
            data_bytes: total("size"),
            disk_bytes: total("storageSize"),
            index_bytes: total("totalIndexSize"),
        })
    }

    /// What is stored for `keys`, each bucket joined from all of its documents.
    pub async fn read_back(&self, mut keys: Vec<Key>) -> Result<HashMap<Key, Bucket>, StoreError> {
        let (mut buckets, mut part) = (HashMap::<Key, Bucket>::default(), 0);
        while !keys.is_empty() {
            let ids = keys.drain(..).map(|it| key::id(&it.sensor, it.hour, part)).collect_vec();
            let mut found = self.find(doc! { "filter": { "_id": { "$in": ids } } }).await?;
            while let Some(batch) = found.next_batch().await? {
                for document in cursor::documents(&batch)? {
                    let unreadable = |cause| StoreError::unreadable(document, cause);
                    let (key, stored) =
                        (cursor::key_of(document)?.0, Stored::parse(document, part).map_err(unreadable)?);
                    keys.extend(stored.envelope.continued.then(|| key.clone()));
                    buckets.entry(key).or_default().append_part(&stored.bucket().map_err(unreadable)?);
                }
            }
            part += 1;
        }
        Ok(buckets)
    }
}

impl Collection {
    pub async fn footprint(&self) -> Result<Footprint, StoreError> {
        if self.is_view {
            Ok(Footprint { collections: 1, ..Footprint::default() })
        } else {
            self.store.measure().await
        }
    }

    /// Reads in `_id` order where an index gives it, so that the same one of two repeats wins in every run.
    pub async fn read(&self, limit: Option<u32>) -> Result<Documents, StoreError> {
        let mut find = doc! { "limit": i64::from(limit.unwrap_or(0)) };
        if self.time_series.is_none() && !self.is_view {
            find.insert("sort", doc! { "_id": 1 });
        }
        Ok(Documents { cursor: self.store.find(find).await?, flat: Flat::default() })
    }
}

pub struct Documents {
    cursor: Cursor,
    flat: Flat,
}

/// A document's scalars, by their paths.
#[derive(Default)]
pub struct Flat {
    pub record: Record,
    /// How many values had a type that no reading can hold, such as binary data.
    pub unsupported: u64,
    path: String,
    text: String,
}

impl Documents {
    /// Calls `visit` with each document of the next batch and a way to show its id. False at the end.
    /// `wants_id` puts the time of an ObjectId `_id` in the record.
    pub async fn next_batch(
        &mut self,
        wants_id: bool,
        mut visit: impl FnMut(&Flat, &dyn Fn() -> String),
    ) -> Result<bool, StoreError> {
        let Some(batch) = self.cursor.next_batch().await? else { return Ok(false) };
        for document in cursor::documents(&batch)? {
            self.flat.fill(document, wants_id).map_err(mongodb::error::Error::from)?;
            let id = || document.get("_id").ok().flatten().and_then(|id| Bson::try_from(id).ok());
            visit(&self.flat, &|| id().unwrap_or(Bson::Null).to_string());
        }
        Ok(true)
    }
}

impl Flat {
    fn fill(&mut self, document: &RawDocument, wants_id: bool) -> mongodb::bson::error::Result<()> {
        self.record.clear();
        self.path.clear();
        self.unsupported = 0;
        for element in document {
            match element? {
                (name, RawBsonRef::ObjectId(id)) if wants_id && name.as_str() == "_id" => {
                    self.add("_id", RawBsonRef::DateTime(id.timestamp()))?;
                }
                // A compound id often holds the sensor and the time.
                (name, value @ RawBsonRef::Document(_)) => self.add(name.as_str(), value)?,
                (name, _)
                    if BOOKKEEPING.contains(&name.as_str()) && !(wants_id && name.as_str() == "_id") => {}
                (name, value) => self.add(name.as_str(), value)?,
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &str, value: RawBsonRef) -> mongodb::bson::error::Result<()> {
        let outer = self.path.len();
        self.path.extend([if outer > 0 { "." } else { "" }, name]);
        match value {
            RawBsonRef::Document(document) => {
                for element in document {
                    let (name, value) = element?;
                    self.add(name.as_str(), value)?;
                }
            }
            RawBsonRef::Array(array) => {
                for (index, value) in array.into_iter().enumerate() {
                    self.add(itoa::Buffer::new().format(index), value?)?;
                }
            }
            scalar => match write_scalar(&mut self.text, scalar) {
                Some(kind) => self.record.push(&self.path, kind, &self.text),
                None => self.unsupported += 1,
            },
        }
        self.path.truncate(outer);
        Ok(())
    }
}

fn write_scalar(out: &mut String, value: RawBsonRef) -> Option<Kind> {
    out.clear();
    let (kind, written) = match value {
        RawBsonRef::Null | RawBsonRef::Undefined => return Some(Kind::Null),
        RawBsonRef::Double(number) if !number.is_finite() => return Some(Kind::Null),
        // Without an exponent, because it may be a sensor's name.
        RawBsonRef::Double(number) if number.abs() < 1e15 => (Kind::Number, write!(out, "{number}")),
        RawBsonRef::Double(number) => (Kind::Number, write!(out, "{number:e}")),
        RawBsonRef::Int32(number) => (Kind::Number, write!(out, "{number}")),
        RawBsonRef::Int64(number) => (Kind::Number, write!(out, "{number}")),
        RawBsonRef::Decimal128(number) => (Kind::Number, write!(out, "{number}")),
        RawBsonRef::Boolean(truth) => (Kind::Number, write!(out, "{}", u8::from(truth))),
        RawBsonRef::String(text) => (Kind::Quoted, out.write_str(text)),
        RawBsonRef::ObjectId(id) => (Kind::Text, write!(out, "{id}")),
        RawBsonRef::DateTime(time) => (Kind::Instant, write!(out, "{}", time.timestamp_millis())),
        RawBsonRef::Timestamp(time) => (Kind::Instant, write!(out, "{}000", time.time)),
        RawBsonRef::Binary(binary) => (Kind::Text, write!(out, "{}", binary.to_binary().to_uuid().ok()?)),
        _ => return None,
    };
    written.ok().map(|()| kind)
}
