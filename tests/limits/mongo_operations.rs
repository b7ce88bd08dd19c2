//! Blocks and lists the commands that weir runs in MongoDB.

use anyhow::Result;
use weir_load_tests::mongodb::bson::{Document, doc};
use weir_load_tests::{Mongod, Weir};

use crate::support::{PROGRAM, Site};

/// Starts weir with `settings`, on a `mongod` that has fail points. `uri_options` starts with `?`, or is empty.
pub fn start_with_fail_points(uri_options: &str, settings: &[(&str, &str)]) -> Result<Site> {
    let mongod = Mongod::start_with(&["--setParameter", "enableTestCommands=1"])?;
    let weir = Weir::builder(PROGRAM).env("WEIR_STORE_TIMEOUT", "10m").env("TOKIO_WORKER_THREADS", "2");
    let weir = settings.iter().fold(weir, |weir, &(name, value)| weir.env(name, value));
    let weir = weir.mongodb_uri(mongod.uri() + uri_options).start()?;
    Ok(Site { weir, database: mongod.client()?.database("weir"), mongod })
}

/// The command that starts a query that names no sensor. Flushes don't use it.
pub const SENSOR_LISTING: &[&str] = &["aggregate"];
/// The commands that read documents.
pub const DOCUMENT_READS: &[&str] = &["find", "getMore"];

/// Makes weir's commands with these `names`, and no others, hang until they are killed or time out.
pub fn block_commands(site: &Site, names: &[&str]) -> Result<()> {
    let data =
        doc! { "failCommands": names, "appName": "weir", "blockConnection": true, "blockTimeMS": 600_000 };
    let fail_point = doc! { "configureFailPoint": "failCommand", "mode": "alwaysOn", "data": data };
    site.mongod.client()?.database("admin").run_command(fail_point).run()?;
    Ok(())
}

/// Returns weir's running commands with these `names`.
pub fn list_commands(site: &Site, names: &[&str]) -> Result<Vec<Document>> {
    let alternatives =
        Vec::from_iter(names.iter().map(|name| doc! { format!("command.{name}"): { "$exists": true } }));
    let filter = doc! { "appName": "weir", "active": true, "$or": alternatives };
    let pipeline =
        [doc! { "$currentOp": {} }, doc! { "$match": filter }, doc! { "$replaceWith": "$command" }];
    Ok(site.mongod.client()?.database("admin").aggregate(pipeline).run()?.collect::<Result<_, _>>()?)
}

pub fn count_open_cursors(site: &Site) -> Result<i64> {
    let status = site.database.run_command(doc! { "serverStatus": 1 }).run()?;
    Ok(status.get_document("metrics")?.get_document("cursor")?.get_document("open")?.get_i64("total")?)
}
