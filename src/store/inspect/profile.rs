//! What the profiler has recorded, reduced to field names and counts. No queried value leaves here.

use std::collections::BTreeSet;

use mongodb::bson::{Bson, Document, doc};

use super::Collation;
use super::collection::{collation, number};
use crate::store::{Store, StoreError};

const LATEST_OPERATIONS: i32 = 10_000;

pub struct Profile {
    /// 0 is off, 1 records slow operations, and 2 records all.
    pub level: u8,
    /// The queries, updates and deletes of programs other than weir.
    pub operations: Vec<Operation>,
}

#[derive(Default)]
pub struct Operation {
    pub collection: String,
    pub millis: u64,
    /// Index keys or documents, whichever is more.
    pub examined: u64,
    pub returned: u64,
    pub scans_collection: bool,
    /// The fields that it compares without regard to case, and how.
    pub folded: BTreeSet<(String, Folding)>,
    /// The collections that it joins.
    pub lookups: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Folding {
    Regex,
    /// `$toLower` and its like.
    Expression,
    Collation(Collation),
}

impl Store {
    pub async fn profile(&self) -> Result<Profile, StoreError> {
        // -1 asks for the level without setting it.
        let status: Document = self.ask(doc! { "profile": -1 }).await?;
        let entries = self.raw_rows(doc! {
            "find": "system.profile",
            "filter": {
                "op": { "$ne": "getmore" }, "planSummary": { "$exists": true }, "appName": { "$ne": "weir" },
            },
            "projection": { "execStats": 0, "locks": 0 },
            "sort": { "$natural": -1 },
            "limit": LATEST_OPERATIONS,
        });
        // The profiler cuts a long command short, even within a character. Such an entry shows no query.
        let entries = entries.await?.into_iter().filter_map(|entry| Document::try_from(entry).ok());
        let level = status.get("was").and_then(number).unwrap_or(0.0) as u8;
        Ok(Profile { level, operations: entries.filter_map(|entry| Operation::read(&entry)).collect() })
    }
}

impl Operation {
    fn read(entry: &Document) -> Option<Self> {
        let count = |name| entry.get(name).and_then(number).unwrap_or(0.0) as u64;
        let command = entry.get_document("command").ok()?;
        let mut operation = Self {
            collection: entry.get_str("ns").ok()?.split_once('.')?.1.to_owned(),
            millis: count("millis"),
            examined: count("keysExamined").max(count("docsExamined")),
            returned: count("nreturned") + count("nMatched") + count("ndeleted"),
            scans_collection: entry.get_str("planSummary").ok()?.contains("COLLSCAN"),
            ..Self::default()
        };
        let collation = command.get_document("collation").ok().and_then(collation);
        let collation = collation.filter(|collation| collation.ignores_case);
        // Only a pipeline's leading stages choose its index.
        let stages = documents(command.get("pipeline")).map_while(|stage| stage.get_document("$match").ok());
        let filters = ["filter", "query", "q"].into_iter().filter_map(|name| command.get_document(name).ok());
        filters.chain(stages).for_each(|filter| operation.filter(filter, "", collation.as_ref()));

        let views = documents(entry.get("resolvedViews")).map(|view| view.get("resolvedPipeline"));
        views.chain([command.get("pipeline")]).for_each(|pipeline| operation.pipeline(pipeline));
        Some(operation)
    }

    fn filter(&mut self, filter: &Document, field: &str, collation: Option<&Collation>) {
        for (name, value) in filter {
            match name.as_str() {
                "$expr" => self.expression(value, false),
                "$text" | "$comment" | "$options" | "$type" | "$where" | "$jsonSchema" => {}
                "$regex" => {
                    let options = filter.get_str("$options").unwrap_or_default();
                    if ignores_case(value, options) {
                        self.folded.insert((field.to_owned(), Folding::Regex));
                    }
                }
                operator if operator.starts_with('$') => self.condition(value, field, collation),
                name if field.is_empty() => self.condition(value, name, collation),
                name => self.condition(value, &format!("{field}.{name}"), collation),
            }
        }
    }

    fn condition(&mut self, value: &Bson, field: &str, collation: Option<&Collation>) {
        let folding = match value {
            Bson::Document(inner) => return self.filter(inner, field, collation),
            Bson::Array(all) => return all.iter().for_each(|it| self.condition(it, field, collation)),
            Bson::RegularExpression(_) => ignores_case(value, "").then_some(Folding::Regex),
            Bson::String(_) => collation.cloned().map(Folding::Collation),
            _ => None,
        };
        self.folded.extend(folding.map(|folding| (field.to_owned(), folding)));
    }

    fn expression(&mut self, value: &Bson, is_folded: bool) {
        match value {
            Bson::Document(operators) => {
                let options = operators.get_str("options").unwrap_or_default();
                let by_regex = operators.get("regex").is_some_and(|regex| ignores_case(regex, options));
                for (name, operand) in operators {
                    let folds = ["$toLower", "$toUpper", "$strcasecmp"].contains(&name.as_str());
                    self.expression(operand, is_folded || folds || (by_regex && name == "input"));
                }
            }
            Bson::Array(operands) => operands.iter().for_each(|it| self.expression(it, is_folded)),
            Bson::String(text) if is_folded => {
                let field = text.strip_prefix('$').filter(|field| !field.starts_with('$'));
                self.folded.extend(field.map(|field| (field.to_owned(), Folding::Expression)));
            }
            _ => {}
        }
    }

    fn pipeline(&mut self, stages: Option<&Bson>) {
        for (name, stage) in documents(stages).flatten() {
            let Some(stage) = stage.as_document() else { continue };
            if name == "$lookup" || name == "$graphLookup" {
                self.lookups.extend(stage.get_str("from").map(str::to_owned));
            }
            if name == "$facet" {
                stage.values().for_each(|facet| self.pipeline(Some(facet)));
            } else {
                self.pipeline(stage.get("pipeline"));
            }
        }
    }
}

fn documents(array: Option<&Bson>) -> impl Iterator<Item = &Document> {
    array.and_then(Bson::as_array).into_iter().flatten().filter_map(Bson::as_document)
}

fn ignores_case(regex: &Bson, options: &str) -> bool {
    let (pattern, own_options) = match regex {
        Bson::RegularExpression(regex) => (regex.pattern.as_str(), regex.options.as_str()),
        other => (other.as_str().unwrap_or_default(), ""),
    };
    options.contains('i') || own_options.contains('i') || pattern.contains("(?i)")
}

#[cfg(test)]
mod tests {
    use mongodb::bson::{Regex, raw::cstr};

    use super::*;

    fn read(command: Document) -> Operation {
        Operation::read(&doc! { "ns": "db.a.b", "planSummary": "COLLSCAN", "command": command }).unwrap()
    }

    #[test]
    fn each_way_to_ignore_case_names_its_field() {
        let regex = Regex { pattern: cstr!("x").into(), options: cstr!("i").into() };
        let english = |strength| doc! { "locale": "en", "strength": strength };
        for (command, expected) in [
            (doc! { "filter": { "a": &regex, "b": "x" } }, &["a"][..]),
            (doc! { "q": { "$or": [{ "a": { "$regex": "x", "$options": "im" } }, { "b": 1 }] } }, &["a"]),
            (doc! { "query": { "a": { "$elemMatch": { "b": { "$in": [&regex] } } } } }, &["a.b"]),
            (doc! { "pipeline": [{ "$match": { "a": { "$regex": "(?i)x" } } }] }, &["a"]),
            (doc! { "filter": { "$expr": { "$eq": [{ "$toLower": "$a" }, "$b"] } } }, &["a"]),
            (doc! { "filter": { "$expr": { "$regexMatch": { "input": "$a", "regex": &regex } } } }, &["a"]),
            (doc! { "filter": { "a": { "$gte": "x" }, "b": 1 }, "collation": english(2) }, &["a"]),
            (doc! { "filter": { "a": "x" }, "collation": english(3) }, &[]),
            (doc! { "filter": { "a": { "$regex": "^x" } }, "collation": english(1) }, &[]),
            (doc! { "pipeline": [{ "$limit": 5 }, { "$match": { "a": &regex } }] }, &[]),
        ] {
            let fields: Vec<_> = read(command.clone()).folded.into_iter().map(|(field, _)| field).collect();
            assert_eq!(fields, expected, "{command}");
        }
    }

    #[test]
    fn lookups_are_found_in_nested_pipelines() {
        let inner = doc! { "$lookup": { "from": "x", "pipeline": [{ "$graphLookup": { "from": "y" } }] } };
        let operation = read(doc! { "pipeline": [{ "$facet": { "one": [inner] } }] });
        assert_eq!(operation.collection, "a.b");
        assert_eq!(Vec::from_iter(operation.lookups), ["x", "y"]);
    }
}
