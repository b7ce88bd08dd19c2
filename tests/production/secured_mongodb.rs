//! A MongoDB that demands TLS and a password, and a user with only the documented privileges.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use weir_load_tests::mongodb::bson::doc;
use weir_load_tests::mongodb::sync::Client;
use weir_load_tests::{Certificate, Mongod, Weir, eventually, now_ms};

use crate::retention::confirm_sweep;
use crate::support::PROGRAM;
use crate::{read_output, run};

/// As docs/access.md lists them.
const ACTIONS: [&str; 6] = ["find", "insert", "update", "remove", "createCollection", "createIndex"];

#[test]
fn the_least_privileges_are_enough_and_the_password_is_never_shown() -> Result<()> {
    let certificate = Certificate::new()?;
    let (both, authority) = (certificate.both_file(), certificate.certificate_file());
    let tls = ["--tlsMode", "requireTLS", "--tlsCertificateKeyFile", &both, "--tlsCAFile", &authority];
    let mongod =
        Mongod::start_with(&[&tls[..], &["--tlsAllowConnectionsWithoutCertificates", "--auth"]].concat())?;
    let uri = |login: &str, database: &str| {
        format!("mongodb://{login}{}/{database}?tlsCAFile={authority}", mongod.address())
    };
    let root = doc! { "createUser": "root", "pwd": "root", "roles": ["root"] };
    Client::with_uri_str(uri("", ""))?.database("admin").run_command(root).run()?;
    let database = Client::with_uri_str(uri("root:root@", "admin"))?.database("weir");
    let privileges = [
        doc! { "resource": { "db": "weir", "collection": "buckets" }, "actions": ACTIONS.as_slice() },
        doc! { "resource": { "db": "weir", "collection": "" }, "actions": ["listCollections"] },
    ];
    database
        .run_command(doc! { "createRole": "weir", "privileges": privileges.as_slice(), "roles": [] })
        .run()?;
    database.run_command(doc! { "createUser": "weir", "pwd": "hunter2@", "roles": ["weir"] }).run()?;

    let builder = Weir::builder(PROGRAM).env("WEIR_LOG_LEVEL", "trace").env("WEIR_STORE_TIMEOUT", "3s");
    let mut weir = builder.mongodb_uri(uri("weir:hunter2-wrong@", "weir")).start()?;
    let lines = format!("s a=1,b=2 {}\nold a=1 1700000000", now_ms());
    weir.http().post("/write", &lines)?.success()?;
    let refused = weir.http().post("/v1/flush", "")?;
    assert!(refused.status == 503 && refused.text().contains("uthentication"), "{}", refused.text());
    let mut shown =
        [refused.text(), weir.http().get("/v1/sensors")?.text()].concat() + &weir.process().output();

    let uri = uri("weir:hunter2%40@", "weir");
    weir.restart_with(|weir| weir.mongodb_uri(&uri).env("WEIR_STORE_TIMEOUT", "60s"))?;
    weir.http().post("/v1/flush", "")?.success()?;
    weir.restart_with(|weir| weir.env("WEIR_STORE_RETENTION", "30d"))?;
    confirm_sweep(&mut weir)?;
    eventually("retention has run", || Ok(weir.http().metric("weir_buckets_expired_total")? == 1.0))?;
    weir.http().request("DELETE", "/v1/readings?sensor=s&field=s:a&from=0", &[], "")?.success()?;
    for route in ["readings", "buckets", "latest", "sensors", "locations"] {
        let rows = weir.http().get(&format!("/v1/{route}"))?.success()?.json()?["rows"].take();
        assert_eq!(rows.as_array().map(Vec::len), Some(1), "{route}: {rows}");
    }
    shown += &(weir.process().output() + &weir.http().get("/metrics")?.text());
    assert!(!shown.contains("hunter2") && !shown.contains("without zstd"), "{shown}");
    Ok(())
}

#[test]
fn an_encrypted_client_key_is_decrypted_with_the_password_in_the_uri() -> Result<()> {
    let (certificate, key_file) = (Certificate::new()?, tempfile::NamedTempFile::new()?);
    let (both, authority) = (certificate.both_file(), certificate.certificate_file());
    let encrypt = ["pkcs8", "-topk8", "-v2", "aes-256-cbc", "-passout", "pass:hunter2", "-in"];
    let encrypted = Command::new("openssl").args(encrypt).arg(certificate.key_file()).output()?;
    ensure!(encrypted.status.success(), "{encrypted:?}");
    fs::write(&key_file, [fs::read(&authority)?, encrypted.stdout].concat())?;
    // With a CA file, mongod requires a client certificate.
    let tls = ["--tlsMode", "requireTLS", "--tlsCertificateKeyFile", &both, "--tlsCAFile", &authority];
    let mongod = Mongod::start_with(&tls)?;
    let format_uri = |password: &str| {
        format!(
            "{}?tlsCAFile={authority}&tlsCertificateKeyFile={}&tlsCertificateKeyFilePassword={password}",
            mongod.uri(),
            key_file.path().display()
        )
    };

    let weir = Weir::builder(PROGRAM).mongodb_uri(format_uri("hunter2")).start()?;
    weir.http().post("/write", "s v=1")?.success()?;
    weir.http().post("/v1/flush", "")?.success()?;
    let diagnosis = read_output(run(&["doctor", "--mongodb-uri", &format_uri("hunter2-wrong")], &[])?);
    assert!(diagnosis.contains("decrypt"), "{diagnosis}");
    assert!(!(diagnosis + &weir.process().output()).contains("hunter2"));
    Ok(())
}
