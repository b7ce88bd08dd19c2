//! Listening beyond loopback, TLS, guarded UDP, and reloading.

use std::fs;
use std::net::UdpSocket;

use anyhow::Result;
use hmac::{Hmac, KeyInit, Mac};
use weir_load_tests::{Certificate, Http, Signal, Weir, eventually};

use crate::support::{PROGRAM, Site};
use crate::{SECRET, run, stdout, token, token_from};

#[test]
fn an_unsafe_start_is_refused_with_the_remedy() -> Result<()> {
    let start = || Weir::builder(PROGRAM).mongodb_uri("mongodb://127.0.0.1:1/");
    let wide = || start().arg("--http").arg("0.0.0.0:0");
    for (weir, remedy) in [
        (wide(), "openssl rand -hex 32"),
        (wide().env("WEIR_AUTH_SECRET", "hunter2"), "at least 32"),
        (wide().env("WEIR_AUTH_SECRET_FILE", "/dev/null"), "is empty"),
        (start().env("WEIR_AUTH_UDP_SIGNED", "true"), "needs auth.secret"),
        (start().env("WEIR_TLS_KEY", "key.pem"), "both or neither"),
        (start().mongodb_uri("mongodb://me:hunter2@@127.0.0.1:1/"), "mongodb_uri"),
        (start().mongodb_uri("mongodb://me:hunter2/x@127.0.0.1:1/"), "mongodb_uri"),
        (start().mongodb_uri("mongodb://me:hunter2?x@127.0.0.1:1/"), "mongodb_uri"),
        (start().mongodb_uri("mongodb://me:hunter2"), "mongodb_uri"),
        (start().mongodb_uri("me:hunter2@127.0.0.1:1"), "mongodb_uri"),
    ] {
        let message = format!("{:#}", weir.start().err().expect(remedy));
        assert!(message.contains(remedy) && !message.contains("hunter2"), "{message}");
    }
    let output = start().arg("--udp").arg("0.0.0.0:0").start()?.process().output();
    assert!(output.contains("  UDP      off") && output.contains("auth.udp_networks"), "{output}");
    Ok(())
}

#[test]
fn guarded_udp_takes_only_listed_senders_and_signed_datagrams() -> Result<()> {
    let site = Site::start_with(|weir| {
        let weir = weir.env("WEIR_AUTH_SECRET", SECRET).env("WEIR_AUTH_UDP_SIGNED", "true");
        weir.env("WEIR_AUTH_UDP_NETWORKS", "127.0.0.2, 10.0.0.0/8")
    })?;
    let (device, admin) =
        (token("--role write --sensor own")?, site.weir.http().with_token(&token("--role admin")?));
    let sign = |payload: &str| {
        let keyed = Hmac::<sha2::Sha256>::new_from_slice(device.as_bytes()).unwrap();
        let signature = hex::encode(keyed.chain_update(payload).finalize().into_bytes());
        format!("#weir {} {signature}\n{payload}", device.split('.').next().unwrap())
    };
    for (from, datagram) in [
        ("127.0.0.1:0", "stranger value=1".into()),
        ("127.0.0.1:0", sign("own value=1 1700000000").replace("value=1", "value=2")),
        ("127.0.0.1:0", sign("other value=3 1700000000")),
        ("127.0.0.1:0", sign("own value=4")),
        ("127.0.0.1:0", sign("own value=5 1700000060")),
        ("127.0.0.1:0", sign("own value=5 1700000060")),
        ("127.0.0.2:0", "listed value=6".into()),
    ] {
        UdpSocket::bind(from)?.send_to(datagram.as_bytes(), site.weir.udp_address())?;
    }
    eventually("all have come", || Ok(admin.metric("weir_readings_accepted_total")? == 3.0))?;
    let rows = admin.get("/v1/readings")?.json()?["rows"].take();
    let values: Vec<_> = rows.as_array().unwrap().iter().map(|row| &row["value"]).collect();
    assert_eq!(values, [6.0, 5.0]);
    assert_eq!(admin.metric("weir_udp_datagrams_dropped_total{cause=\"unauthorized\"}")?, 2.0);
    assert_eq!(admin.metric("weir_readings_rejected_total")?, 2.0);
    Ok(())
}

#[test]
fn a_hangup_reloads_certificate_secrets_revocations_and_rules() -> Result<()> {
    const NEXT: &str = "the secret that follows, just as long as it";
    let (dir, first, second) = (tempfile::tempdir()?, Certificate::new()?, Certificate::new()?);
    let (config, secrets) = (dir.path().join("weir.toml"), dir.path().join("secrets"));
    let configure = |certificate: &Certificate, secret: &str, more: &str| {
        let (public, private) = (certificate.certificate_file(), certificate.key_file());
        fs::write(&secrets, secret)?;
        fs::write(
            &config,
            format!(
                "tls = {{ certificate = {public:?}, key = {private:?} }}\n[auth]\nsecret_file = {secrets:?}\n{more}"
            ),
        )
    };
    configure(&first, SECRET, "")?;
    let mut site = Site::start_with(|weir| weir.arg("--config").arg(config.display().to_string()))?;
    let (kept, stolen) = (token("--role admin")?, token("--role write")?);
    let plain = site.weir.http().clone();
    let write =
        |tls: &Http, token: &str| tls.with_token(token).post("/write", "s value=1").map(|it| it.status);
    let (old, new) = (plain.with_tls(&first), plain.with_tls(&second));
    assert_eq!(write(&old, &stolen)?, 204);
    assert!(plain.get("/health").is_err() && new.get("/health").is_err());

    let more = format!("revoked = ['{}']\n[[sensors]]\nmatch = 's'\nlocation = 'moved'", &stolen[..8]);
    configure(&second, &format!("\u{feff}{NEXT}\r\n{SECRET}\r\n"), &more)?;
    site.weir.signal(Signal::SIGHUP)?;
    eventually("the new certificate is served", || Ok(new.get("/health").is_ok()))?;
    // The first is on a connection from before the reload.
    assert_eq!((write(&old, &stolen)?, write(&new, &kept)?), (401, 204));
    let (url, trusted) = (format!("https://{}", plain.address()), second.certificate_file());
    let reader = token_from(NEXT, "--role read")?;
    let sensors =
        stdout(run(&["query", "sensors", "--url", &url, "--ca-cert", &trusted, "--token", &reader], &[])?)?;
    assert!(sensors.contains("s,moved,"), "{sensors}");

    for (failures, broken) in [(1.0, "[auth"), (2.0, "")] {
        fs::write(&config, broken)?;
        site.weir.signal(Signal::SIGHUP)?;
        eventually("it fails", || {
            Ok(new.with_token(&kept).metric("weir_reload_failures_total")? == failures)
        })?;
        assert_eq!((write(&new, &stolen)?, write(&new, &kept)?), (401, 204));
    }
    configure(&second, NEXT, "")?;
    site.weir.signal(Signal::SIGHUP)?;
    eventually("the overlap ends", || Ok(write(&new, &kept)? == 401))
}
