//! Which database a URI, or the lack of one, selects; and the URI's compressors.

use anyhow::Result;
use weir_load_tests::mongodb::bson::{Document, doc};
use weir_load_tests::mongodb::sync::Client;
use weir_load_tests::{Mongod, Weir};

use crate::support::{PROGRAM, Site};
use crate::{read_output, run};

fn write_and_flush(weir: &Weir, sensor: &str) -> Result<()> {
    weir.http().post("/write", format!("{sensor} v=1 1700000000"))?.success()?;
    weir.http().post("/v1/flush", "")?.success().map(drop)
}

fn count_buckets(client: &Client, database: &str) -> Result<u64> {
    Ok(client.database(database).collection::<Document>("buckets").count_documents(doc! {}).run()?)
}

#[test]
fn a_missing_uri_is_rejected_until_the_local_database_is_confirmed() -> Result<()> {
    let mut site = Site::start()?;
    write_and_flush(&site.weir, "s")?;
    assert!(site.weir.terminate()?.success());
    for _attempt in 0..2 {
        let error = site.weir.restart_with(|weir| weir.mongodb_uri("")).unwrap_err().to_string();
        for expected in [&site.mongod.uri(), "the local MongoDB", "--confirm-local-mongodb"] {
            assert!(error.contains(expected), "{error}");
        }
    }
    let data_directory = site.weir.data_dir().display().to_string();
    let diagnosis = read_output(run(&["doctor", "--json", "--data-dir", &data_directory], &[])?);
    assert!(diagnosis.contains("--confirm-local-mongodb"), "{diagnosis}");

    site.weir.restart_with(|weir| weir.mongodb_uri("").arg("--confirm-local-mongodb"))?;
    assert_eq!(site.rows("/v1/readings")?.len(), 0);
    Ok(())
}

#[test]
fn an_internal_database_in_the_uri_is_only_for_authentication() -> Result<()> {
    let mongod = Mongod::start_with(&["--auth"])?;
    let format_uri = |user: &str| format!("mongodb://{user}:password@{}/admin", mongod.address());
    let create_user = |client: &Client, user: &str, role: Document| {
        client
            .database("admin")
            .run_command(doc! { "createUser": user, "pwd": "password", "roles": [role] })
            .run()
    };
    create_user(&mongod.client()?, "root", doc! { "role": "root", "db": "admin" })?;
    let root = Client::with_uri_str(format_uri("root"))?;
    create_user(&root, "limited", doc! { "role": "readWrite", "db": "weir" })?;
    for user in ["root", "limited"] {
        let weir = Weir::builder(PROGRAM).mongodb_uri(format_uri(user)).start()?;
        assert!(weir.mongodb_uri().ends_with("/weir"), "{}", weir.mongodb_uri());
        write_and_flush(&weir, user)?;
    }
    assert_eq!((count_buckets(&root, "weir")?, count_buckets(&root, "admin")?), (2, 0));
    Ok(())
}

#[test]
fn buckets_in_an_internal_database_stay_in_use_until_they_are_moved() -> Result<()> {
    let mut site = Site::start()?;
    let client = site.mongod.client()?;
    write_and_flush(&site.weir, "first")?;
    for (index, database) in ["admin", "local", "config"].into_iter().enumerate() {
        // Where version 0.1.0 stored them.
        assert!(site.weir.terminate()?.success());
        let copy = client.database(database).collection::<Document>("buckets");
        copy.insert_many(site.documents()?).run()?;
        site.buckets().drop().run()?;

        let uri = site.mongod.uri() + database;
        site.weir.restart_with(|weir| weir.mongodb_uri(&uri))?;
        write_and_flush(&site.weir, database)?;
        assert_eq!((site.rows("/v1/readings")?.len(), count_buckets(&client, "weir")?), (index + 2, 0));
        let source = format!("{database}.buckets");
        let command = format!(r#"db.adminCommand({{renameCollection: "{source}", to: "weir.buckets"}})"#);
        let diagnosis = read_output(run(&["doctor", "--mongodb-uri", &uri], &[])?);
        assert!(
            diagnosis.contains(&command) && site.weir.process().output().contains(&command),
            "{diagnosis}"
        );

        assert!(site.weir.terminate()?.success());
        client
            .database("admin")
            .run_command(doc! { "renameCollection": source, "to": "weir.buckets" })
            .run()?;
        site.weir.restart()?;
        assert_eq!(site.rows("/v1/readings")?.len(), index + 2);
    }
    Ok(())
}

#[test]
fn each_compressor_is_negotiated_and_used() -> Result<()> {
    let mongod = Mongod::start()?;
    for (index, compressor) in ["snappy", "zlib", "zstd"].into_iter().enumerate() {
        let weir = Weir::builder(PROGRAM)
            .mongodb_uri(format!("{}?compressors={compressor}", mongod.uri()))
            .start()?;
        write_and_flush(&weir, compressor)?;
        assert_eq!(
            weir.http().get("/v1/readings")?.json()?["rows"].as_array().map(Vec::len),
            Some(index + 1)
        );
        let status = mongod.client()?.database("admin").run_command(doc! { "serverStatus": 1 }).run()?;
        let counters =
            status.get_document("network")?.get_document("compression")?.get_document(compressor)?;
        assert!(counters.get_document("decompressor")?.get_i64("bytesIn")? > 0, "{compressor}");
    }
    Ok(())
}
