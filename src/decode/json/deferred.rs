//! Members whose role depends on the rest of their object. They are read once its end is known.

use std::ops::Range;

use jiter::Peek;

use super::tokens::{Broken, Scalar, Tokens};
use crate::decode::time_key::{TimeKey, TimeSelector};
use crate::reading::{Fault, MAX_FIELDS};

#[derive(Clone)]
struct Member {
    name: Range<usize>,
    position: (usize, Peek),
}

/// Reused between objects, so that a reading costs no allocation.
#[derive(Default)]
pub struct DeferredMembers {
    names: String,
    members: Vec<Member>,
    time_selector: TimeSelector,
}

impl DeferredMembers {
    #[inline]
    pub fn clear(&mut self) {
        self.names.clear();
        self.members.clear();
        self.time_selector = TimeSelector::default();
    }

    #[inline]
    pub fn count_members(&self) -> usize {
        self.members.len()
    }

    /// Stores the member whose value starts at `position`, and returns its index.
    pub fn add_member(&mut self, name: &str, position: (usize, Peek)) -> Result<usize, Fault> {
        if self.members.len() == MAX_FIELDS {
            return Err(Fault::TooMany { what: "fields", limit: MAX_FIELDS });
        }
        self.names.push_str(name);
        self.members.push(Member { name: self.names.len() - name.len()..self.names.len(), position });
        Ok(self.members.len() - 1)
    }

    /// Stores the member if `value` is meant as a time under `key`. Returns false if it is an ordinary value.
    pub fn add_time_candidate(
        &mut self,
        name: &str,
        position: (usize, Peek),
        key: TimeKey,
        value: Scalar,
    ) -> Result<bool, Fault> {
        let text = match value {
            Scalar::Null => return Ok(false),
            Scalar::Number(text) | Scalar::String(text) => text,
            // No time has this form, so it matches only the keys that are a time whatever their value.
            Scalar::Bool(_) | Scalar::Nested => "{}",
        };
        let is_candidate = self.time_selector.add_candidate(self.members.len(), key, text);
        is_candidate.then(|| self.add_member(name, position)).transpose().map(|index| index.is_some())
    }

    /// Returns the index of the member that holds the time, if there is one.
    pub fn select_time(&mut self) -> Result<Option<usize>, Fault> {
        let selected = std::mem::take(&mut self.time_selector).into_index();
        selected.map_err(|ambiguous| ambiguous.into_fault(|index| self.get_name(index)))
    }

    pub fn get_name(&self, index: usize) -> &str {
        &self.names[self.members[index].name.clone()]
    }

    /// Moves `tokens` to the member's value and reads it.
    pub fn read_value<'t>(&self, index: usize, tokens: &'t mut Tokens) -> Result<Scalar<'t>, Broken> {
        tokens.scalar_at(self.members[index].position)
    }
}
