//! Names for the objects of a list. In `[{"type": "temp", "v": 18}]` an item's index differs between
//! messages, so its field is named by its label: `temp.v`.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use super::tokens::{Broken, Scalar, Tokens};
use crate::reading::{MAX_FIELD_BYTES, Value};

/// A key is a label if its last word is one of these. Labels are joined in this order.
#[rustfmt::skip]
const LABEL_WORDS: [&str; 24] = [
    "type", "typ", "kind", "measurement", "quantity", "parameter", "param", "variable", "metric", "field", "key",
    "name", "n", "label", "tag", "sensor", "probe", "channel", "ch", "port", "address", "register", "id", "unit",
];
/// The words under which an integer is a label too. Under `measurement` or `soil_probe`, it is a value.
const NUMERIC_LABEL_WORDS: [&str; 9] =
    ["type", "typ", "kind", "channel", "ch", "port", "address", "register", "id"];
/// `unit` is the label only of an item that has no other.
const UNIT_PRIORITY: usize = LABEL_WORDS.len() - 1;
const MAX_LABELS: usize = 8;
/// Clearing a hash table costs its capacity, which one large message must not set for all later ones.
const RETAINED_CAPACITY: usize = 64;

/// Returns the position in [`LABEL_WORDS`] of the last word of `key`, as in `sensor_type` or `measurementId`.
fn get_label_priority(key: &str) -> Option<usize> {
    LABEL_WORDS.iter().position(|word| {
        let split = key.len().checked_sub(word.len()).and_then(|index| key.split_at_checked(index));
        split.is_some_and(|(prefix, suffix)| {
            let is_camel_case =
                prefix.ends_with(char::is_lowercase) && suffix.starts_with(char::is_uppercase);
            let allows_prefix = word.len() > 2 || *word == "id";
            suffix.eq_ignore_ascii_case(word)
                && (prefix.is_empty() || allows_prefix && (prefix.ends_with(['_', '-']) || is_camel_case))
        })
    })
}

/// Returns true if a labelled item's member is part of the item's name, and so not one of its values.
pub fn is_label(key: &str, value: Scalar) -> bool {
    parse_label(key, value).is_some_and(|(priority, _)| priority != UNIT_PRIORITY)
}

/// Returns the priority and text of a member that is a label.
fn parse_label<'a>(key: &str, value: Scalar<'a>) -> Option<(usize, &'a str)> {
    let (Scalar::String(text) | Scalar::Number(text)) = value else { return None };
    let priority = get_label_priority(key).filter(|_| (1..MAX_FIELD_BYTES).contains(&text.len()))?;
    let allows_integer =
        NUMERIC_LABEL_WORDS.contains(&LABEL_WORDS[priority]) || matches!(key, "sensor" | "probe");
    let is_label = match value.value(key) {
        Ok(Value::Text(_)) => true,
        _ => allows_integer && text.bytes().all(|byte| byte.is_ascii_digit()),
    };
    is_label.then_some((priority, text))
}

struct Label {
    priority: usize,
    key: Range<usize>,
    value: Range<usize>,
}

/// Reused between messages, so that an item costs no allocation.
#[derive(Default)]
pub struct ItemNamer {
    key: String,
    text: String,
    labels: Vec<Label>,
    hasher: RandomState,
    /// By the hash of each name in the current message.
    name_counts: HashMap<u64, u32>,
}

impl ItemNamer {
    pub fn start_message(&mut self) {
        self.name_counts.clear();
        self.name_counts.shrink_to(RETAINED_CAPACITY);
    }

    /// Appends the labels of the object that comes next to `name`, and leaves `tokens` where they were.
    /// Returns false if it has no label, or nothing else.
    pub fn append_labels(&mut self, tokens: &mut Tokens, depth: usize, name: &mut String) -> bool {
        let start = tokens.at();
        // The caller reads the object next, and reports a syntax error then.
        let has_values = self.scan_labels(tokens, depth).unwrap_or(false);
        tokens.seek(start);
        let Self { text, labels, .. } = self;
        if !has_values || labels.is_empty() {
            return false;
        }
        // Some senders' key order differs between messages.
        labels.sort_unstable_by_key(|label| (label.priority, &text[label.key.clone()]));
        for (index, label) in labels.iter().enumerate() {
            if index == 0 || label.priority != UNIT_PRIORITY {
                name.extend([if index > 0 { "." } else { "" }, &text[label.value.clone()]]);
            }
        }
        self.append_occurrence(name);
        true
    }

    /// Appends `#2` to the second `name` of a message, and so on, so that neither value replaces the other.
    pub fn append_occurrence(&mut self, name: &mut String) {
        let count = self.name_counts.entry(self.hasher.hash_one(&*name)).or_default();
        *count += 1;
        if *count > 1 {
            name.extend(["#", itoa::Buffer::new().format(*count)]);
        }
    }

    /// Collects the object's labels. Returns true if it has other members too.
    fn scan_labels(&mut self, tokens: &mut Tokens, depth: usize) -> Result<bool, Broken> {
        let Self { key, text, labels, .. } = self;
        text.clear();
        labels.clear();
        let (mut has_values, mut label_count) = (false, 0);
        tokens.members(key, |tokens, key, peek| {
            match parse_label(key, tokens.scalar(peek, depth)?) {
                Some((priority, value)) => {
                    label_count += 1;
                    if label_count <= MAX_LABELS {
                        let (key_start, value_start) = (text.len(), text.len() + key.len());
                        text.extend([key.as_str(), value]);
                        labels.push(Label {
                            priority,
                            key: key_start..value_start,
                            value: value_start..text.len(),
                        });
                    }
                }
                _ => has_values = true,
            }
            Ok(())
        })?;
        Ok(has_values && label_count <= MAX_LABELS)
    }
}
