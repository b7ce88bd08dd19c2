//! What MongoDB knows of a collection without reading it: its kind, sizes and indexes.

use std::collections::BTreeMap;

use itertools::Itertools;
use mongodb::bson::{self, Bson, DateTime, Document, doc};
use mongodb::results::{CollectionSpecification, CollectionType};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::store::{Store, StoreError, schema};

pub struct Collection {
    pub name: String,
    pub kind: Kind,
    /// Why it couldn't hold buckets.
    pub unsuitable: Option<&'static str>,
    pub(super) store: Store,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Ordinary,
    TimeSeries,
    View,
}

/// Summed over shards.
#[derive(Default)]
pub struct Sizes {
    pub documents: u64,
    /// Uncompressed, as in the cache.
    pub data_bytes: u64,
    /// As of the last checkpoint, like the indexes' sizes.
    pub disk_bytes: u64,
    pub index_bytes: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Index {
    pub name: String,
    /// Each field, and whether it ascends. Empty for a text, geospatial, hashed or wildcard index.
    pub keys: Vec<(String, bool)>,
    /// It does more than speed up queries: it is unique, expires documents, or is the shard key.
    pub has_duty: bool,
    pub is_hidden: bool,
    /// It has the keys of the index that weir makes.
    pub has_bucket_keys: bool,
    /// What limits the documents it holds, if it is partial or sparse.
    pub restriction: Option<String>,
    pub collation: Option<Collation>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Collation {
    pub locale: String,
    pub strength: u8,
    pub ignores_case: bool,
    /// Every option. MongoDB fills in an index's, so those can be compared.
    pub options: String,
}

/// Counted by the primaries, each since it started or built the index.
#[derive(Clone, Copy)]
pub struct Usage {
    pub operations: u64,
    pub since_ms: i64,
}

impl Store {
    /// The collections and views of this store's database, by name, without MongoDB's own.
    pub async fn inspect(&self) -> Result<Vec<Collection>, StoreError> {
        let listed: Vec<CollectionSpecification> = self.rows(doc! { "listCollections": 1 }).await?;
        let listed = listed.into_iter().filter(|it| !it.name.starts_with("system."));
        let collections = listed.map(|found| Collection {
            kind: match found.collection_type {
                CollectionType::Collection => Kind::Ordinary,
                CollectionType::Timeseries => Kind::TimeSeries,
                _ => Kind::View,
            },
            unsuitable: schema::unsuitable(&found),
            store: Self { collection: found.name.as_str().into(), ..self.clone() },
            name: found.name,
        });
        Ok(collections.sorted_by(|a, b| a.name.cmp(&b.name)).collect())
    }

    /// How many indexes the database has.
    pub async fn index_count(&self) -> Result<u64, StoreError> {
        #[derive(Deserialize)]
        struct Stats {
            indexes: f64,
        }
        Ok(self.ask::<Stats>(doc! { "dbStats": 1 }).await?.indexes as u64)
    }
}

impl Collection {
    pub async fn sizes(&self) -> Result<Sizes, StoreError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Shard {
            storage_stats: Storage,
        }
        // The BSON type of each depends on its size.
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Storage {
            count: f64,
            size: f64,
            storage_size: f64,
            index_sizes: BTreeMap<String, f64>,
        }
        let mut sizes = Sizes::default();
        for Shard { storage_stats } in self.stage(doc! { "$collStats": { "storageStats": {} } }).await? {
            sizes.documents += storage_stats.count as u64;
            sizes.data_bytes += storage_stats.size as u64;
            sizes.disk_bytes += storage_stats.storage_size as u64;
            for (name, bytes) in storage_stats.index_sizes {
                *sizes.index_bytes.entry(name).or_default() += bytes as u64;
            }
        }
        Ok(sizes)
    }

    pub async fn indexes(&self, is_sharded: bool) -> Result<Vec<Index>, StoreError> {
        let shard_key = if is_sharded { self.shard_key().await? } else { None };
        let specs: Vec<Document> = self.store.rows(doc! { "listIndexes": &self.name }).await?;
        Ok(specs.iter().map(|spec| index(spec, shard_key.as_ref())).collect())
    }

    /// By the index's name.
    pub async fn usage(&self) -> Result<BTreeMap<String, Usage>, StoreError> {
        #[derive(Deserialize)]
        struct Row {
            name: String,
            accesses: Accesses,
        }
        #[derive(Deserialize)]
        struct Accesses {
            ops: f64,
            since: DateTime,
        }
        let mut all = BTreeMap::new();
        for Row { name, accesses } in self.stage(doc! { "$indexStats": {} }).await? {
            let usage = all.entry(name).or_insert(Usage { operations: 0, since_ms: i64::MIN });
            usage.operations += accesses.ops as u64;
            usage.since_ms = usage.since_ms.max(accesses.since.timestamp_millis());
        }
        Ok(all)
    }

    async fn stage<T: DeserializeOwned>(&self, stage: Document) -> Result<Vec<T>, StoreError> {
        self.store.rows(doc! { "aggregate": &self.name, "pipeline": [stage], "cursor": {} }).await
    }

    async fn shard_key(&self) -> Result<Option<Document>, StoreError> {
        let database = self.store.database().await?;
        let id = doc! { "_id": format!("{}.{}", database.name(), self.name) };
        let sharded = database.client().database("config").collection::<Document>("collections");
        let found = self.store.timed(async move { sharded.find_one(id).await }).await?;
        Ok(found.and_then(|found| found.get_document("key").ok().cloned()))
    }
}

fn index(spec: &Document, shard_key: Option<&Document>) -> Index {
    let key = spec.get_document("key").cloned().unwrap_or_default();
    let keys = key.iter().map(|(field, direction)| {
        Some((field.clone(), number(direction).filter(|_| !field.ends_with("$**"))? > 0.0))
    });
    // Old drivers wrote these as numbers.
    let is = |option| spec.get(option).is_some_and(|it| it.as_bool().unwrap_or(number(it) != Some(0.0)));
    let numbered = |key: &Document| key.iter().map(|it| (it.0.clone(), number(it.1))).collect_vec();
    let name = spec.get_str("name").unwrap_or_default().to_owned();
    let partial = spec.get("partialFilterExpression").map(Bson::to_string);
    Index {
        keys: keys.collect::<Option<_>>().unwrap_or_default(),
        has_duty: name == "_id_"
            || is("unique")
            || is("prepareUnique")
            || spec.contains_key("expireAfterSeconds")
            || shard_key.is_some_and(|shard_key| shard_key.keys().eq(key.keys().take(shard_key.len()))),
        is_hidden: is("hidden"),
        has_bucket_keys: numbered(&key) == numbered(&schema::index_keys()),
        restriction: partial.or_else(|| is("sparse").then(|| "sparse".into())),
        collation: spec.get_document("collation").ok().and_then(collation),
        name,
    }
}

/// `None` for comparing bytes.
pub(super) fn collation(options: &Document) -> Option<Collation> {
    let locale = options.get_str("locale").ok().filter(|&locale| locale != "simple")?.to_owned();
    let strength = options.get("strength").and_then(number).map_or(3, |strength| strength as u8);
    let ignores_case = strength < 3 && !options.get_bool("caseLevel").unwrap_or(false);
    Some(Collation { locale, strength, ignores_case, options: options.to_string() })
}

pub(super) fn number(value: &Bson) -> Option<f64> {
    bson::deserialize_from_bson(value.clone()).ok()
}
