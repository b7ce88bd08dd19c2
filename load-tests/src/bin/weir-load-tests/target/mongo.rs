//! Questions put to MongoDB, whichever way it holds the readings.

use anyhow::{Context, Result, ensure};
use mongodb::bson::{Bson, Document, RawDocumentBuf, doc};
use mongodb::sync::{Collection, Database};
use weir_load_tests::{Mongod, Total};

pub fn version(database: &Database) -> Result<String> {
    let info = database.run_command(doc! { "buildInfo": 1 }).run()?;
    Ok(info.get_str("version")?.to_owned())
}

/// Writes out what has changed now, instead of within the next minute.
pub fn checkpoint(mongod: &Mongod) -> Result<()> {
    mongod.client()?.database("admin").run_command(doc! { "fsync": 1 }).run()?;
    Ok(())
}

/// Runs a write command that is already BSON.
pub fn write(database: &Database, command: &[u8]) -> Result<()> {
    let reply = database.run_raw_command(RawDocumentBuf::from_bytes(command.to_vec())?).run()?;
    let failed = reply.contains_key("writeErrors") || reply.contains_key("writeConcernError");
    ensure!(!failed, "the write failed: {reply}");
    Ok(())
}

/// Adds up two expressions over the documents that match `filter`.
pub fn total(
    collection: &Collection<Document>,
    filter: Document,
    count: impl Into<Bson>,
    sum: impl Into<Bson>,
) -> Result<Total> {
    let group = doc! { "_id": null, "count": { "$sum": count.into() }, "sum": { "$sum": sum.into() } };
    let pipeline = [doc! { "$match": filter }, doc! { "$group": group }];
    let Some(row) = collection.aggregate(pipeline).run()?.next().transpose()? else {
        return Ok(Total::default());
    };
    Ok(Total { count: number(&row, "count")? as u64, sum: number(&row, "sum")? })
}

/// MongoDB picks a number's type by its size.
pub fn number(document: &Document, key: &str) -> Result<f64> {
    match document.get(key) {
        Some(&Bson::Int32(number)) => Some(number.into()),
        Some(&Bson::Int64(number)) => Some(number as f64),
        other => other.and_then(Bson::as_f64),
    }
    .with_context(|| format!("no number `{key}` in {document}"))
}
