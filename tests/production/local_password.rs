//! The local `mongod` has a password exactly while weir has a secret.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use weir_load_tests::mongodb::bson::{Document, doc};
use weir_load_tests::mongodb::sync::Client;
use weir_load_tests::{Signal, Weir, eventually};

use crate::support::PROGRAM;
use crate::{SECRET, read_output, run, stdout, token};

fn run_in_data_directory(weir: &Weir, args: &[&str]) -> Result<std::process::Output> {
    run(args, &[("WEIR_DATA_DIR", &weir.data_dir().display().to_string())])
}

fn read_uri(weir: &Weir) -> Result<String> {
    stdout(run_in_data_directory(weir, &["mongodb-uri"])?)
}

fn count_buckets(uri: &str) -> Result<u64> {
    let buckets = Client::with_uri_str(uri)?.database("weir").collection::<Document>("buckets");
    Ok(buckets.count_documents(doc! {}).run()?)
}

fn create_root_user(uri: &str) -> Result<Document> {
    let command = doc! { "createUser": "other", "pwd": "password", "roles": ["root"] };
    Ok(Client::with_uri_str(uri)?.database("admin").run_command(command).run()?)
}

fn write_and_flush(weir: &Weir, sensor: &str) -> Result<()> {
    let http = weir.http().with_token(&token("--role write")?);
    http.post("/write", format!("{sensor} v=1"))?.success()?;
    http.post("/v1/flush", "")?.success().map(drop)
}

fn assert_password_required(weir: &Weir) {
    let uri = weir.mongodb_uri();
    for error in [count_buckets(uri).unwrap_err(), create_root_user(uri).unwrap_err()] {
        assert!(error.to_string().contains("Unauthorized"), "{error}");
    }
}

#[test]
fn with_a_secret_only_the_printed_uri_gives_access() -> Result<()> {
    let builder = Weir::builder(PROGRAM).env("WEIR_AUTH_SECRET", SECRET).env("WEIR_LOG_LEVEL", "debug");
    let mut weir = builder.start()?;
    write_and_flush(&weir, "s")?;
    assert_password_required(&weir);
    let uri = read_uri(&weir)?;
    assert_eq!(count_buckets(&uri)?, 1);

    let legacy = doc! { "sensor": "old", "time": 1_700_000_000, "v": 1 };
    Client::with_uri_str(&uri)?.database("weir").collection("legacy").insert_one(legacy).run()?;
    let migration = stdout(run_in_data_directory(&weir, &["migrate", "legacy"])?)?;
    let diagnosis = read_output(run_in_data_directory(&weir, &["doctor", "--verify"])?);
    assert!(diagnosis.contains("2 values in 2 documents"), "{diagnosis}");

    let read_file = |name: &str| fs::read_to_string(weir.data_dir().join("mongodb").join(name));
    let password = uri.split([':', '@']).nth(2).context("no password")?;
    let arguments = fs::read_to_string(format!("/proc/{}/cmdline", read_file("data/mongod.lock")?.trim()))?;
    let setup_log = read_file("mongod.previous.log")?;
    let addresses: Vec<_> = setup_log.lines().filter(|line| line.contains(r#""Listening on""#)).collect();
    assert!(addresses.len() == 1 && addresses[0].contains("mongod.sock"), "{addresses:?}");
    for text in
        [weir.process().output(), read_file("mongod.log")?, setup_log, arguments, migration, diagnosis]
    {
        assert!(!text.contains(password), "{text}");
    }

    weir.restart()?;
    assert!(read_uri(&weir)?.contains(password));
    assert!(weir.terminate()?.success());
    assert!(read_uri(&weir).unwrap_err().to_string().contains("no weir is running"));

    // The password file outlives the user.
    fs::remove_dir_all(weir.data_dir().join("mongodb/data"))?;
    weir.restart()?;
    write_and_flush(&weir, "s")?;
    assert_password_required(&weir);
    Ok(())
}

#[test]
fn the_password_comes_and_goes_with_the_secret() -> Result<()> {
    let settings = tempfile::NamedTempFile::new()?;
    let mut weir = Weir::builder(PROGRAM).arg("--config").arg(settings.path().to_string_lossy()).start()?;
    write_and_flush(&weir, "first")?;
    create_root_user(weir.mongodb_uri())?;
    let other_user_uri = weir.mongodb_uri().replace("://", "://other:password@") + "?authSource=admin";
    assert_eq!(count_buckets(&other_user_uri)?, 1);

    fs::write(&settings, format!("auth.secret = '{SECRET}'"))?;
    weir.signal(Signal::SIGHUP)?;
    eventually("mongod has restarted", || Ok(weir.process().output().contains("with a password")))?;
    write_and_flush(&weir, "second")?;
    assert_password_required(&weir);
    assert!(count_buckets(&other_user_uri).unwrap_err().to_string().contains("Authentication failed"));
    assert_eq!(count_buckets(&read_uri(&weir)?)?, 2);

    fs::write(&settings, "")?;
    weir.restart()?;
    assert_eq!((read_uri(&weir)?.as_str(), count_buckets(weir.mongodb_uri())?), (weir.mongodb_uri(), 2));

    // As version 0.1.0 left a data directory: without a password, and readable by everyone.
    let data_directory = weir.data_dir();
    let private_paths = ["wal", "aside", "mongodb"].map(|name| data_directory.join(name));
    private_paths.iter().try_for_each(|path| fs::set_permissions(path, Permissions::from_mode(0o755)))?;
    weir.restart_with(|weir| weir.env("WEIR_AUTH_SECRET", SECRET))?;
    assert_password_required(&weir);
    assert_eq!(count_buckets(&read_uri(&weir)?)?, 2);
    for path in private_paths.iter().chain([&data_directory.join("mongodb/password"), &data_directory]) {
        assert_eq!(path.metadata()?.permissions().mode() & 0o077, 0, "{}", path.display());
    }
    Ok(())
}
