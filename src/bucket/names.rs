//! The field names and the texts of an open bucket, each held once and known by its index.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::fast::{FixedState, RandomState};
use indexmap::IndexSet;
use smol_str::SmolStr;

/// An entry, its hash and its place in the table, with their spare capacity, and an allocation's overhead.
const ENTRY_BYTES: usize = 96;
const LISTS: usize = 64;
/// Keeps the cache of lists small.
const MAX_SHARED_BYTES: usize = 16 << 10;

pub type Fields = Names<SmolStr>;

/// As a point holds it, so that closing a bucket copies no text.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Text(pub Arc<String>);

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(Arc::new(text.to_owned()))
    }
}

impl Borrow<str> for Text {
    fn borrow(&self) -> &str {
        &self.0
    }
}

#[derive(Clone, Debug, Default)]
pub struct Names<T> {
    pub all: IndexSet<T, RandomState>,
    text_bytes: usize,
}

impl<T: Borrow<str> + for<'a> From<&'a str> + Eq + Hash> Names<T> {
    pub fn find_or_add(&mut self, name: &str) -> usize {
        self.all.get_index_of(name).unwrap_or_else(|| {
            self.text_bytes += name.len();
            self.all.insert_full(name.into()).0
        })
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + (1 + self.all.len()) * ENTRY_BYTES + self.text_bytes
    }
}

/// The lists of fields with which buckets have lately begun. A fleet has few, and they stay in the CPU's cache.
pub struct FieldLists([Option<Arc<Fields>>; LISTS]);

impl Default for FieldLists {
    fn default() -> Self {
        Self([const { None }; LISTS])
    }
}

impl FieldLists {
    /// A list of `fields`, and the caller's share of its memory.
    pub(super) fn share(&mut self, fields: &[&str]) -> (Arc<Fields>, usize) {
        let slot = &mut self.0[FixedState::default().hash_one(fields) as usize % LISTS];
        if let Some(known) = slot.as_ref().filter(|known| known.all.iter().eq(fields)) {
            // The cache's own copy stands in for the caller's.
            let bytes = known.bytes() / Arc::strong_count(known);
            return (known.clone(), bytes);
        }
        let mut list = Fields::default();
        fields.iter().for_each(|field| _ = list.find_or_add(field));
        let (bytes, list) = (list.bytes(), Arc::new(list));
        *slot = (bytes <= MAX_SHARED_BYTES).then(|| list.clone());
        (list, bytes)
    }
}
