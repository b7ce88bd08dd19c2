//! Roles and scopes, on every route and in every way that a client sends a token.

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use weir_load_tests::{Http, eventually};

use crate::support::Site;
use crate::{SECRET, token, token_from};

fn start() -> Result<Site> {
    Site::start_with(|weir| weir.env("WEIR_AUTH_SECRET", SECRET).env("WEIR_LOG_LEVEL", "debug"))
}

fn client(site: &Site, flags: &str) -> Result<Http> {
    Ok(site.weir.http().with_token(&token(flags)?))
}

fn column(client: &Http, path: &str, name: &str) -> Result<Vec<Value>> {
    let rows = client.get(path)?.success()?.json()?["rows"].take();
    Ok(rows.as_array().into_iter().flatten().map(|row| row[name].clone()).collect())
}

#[test]
fn each_route_needs_its_role() -> Result<()> {
    let site = start()?;
    let forged = site.weir.http().with_token(&token_from(&"x".repeat(32), "--role admin")?);
    let roles =
        ["write", "read", "admin"].map(|role| (role, client(&site, &format!("--role {role}")).unwrap()));
    for (method, path, needed) in [
        ("POST", "/v1/readings", "write"),
        ("POST", "/write", "write"),
        ("POST", "/api/v2/write", "write"),
        ("POST", "/v1/ingest/ttn", "write"),
        ("GET", "/v1/ingest?id=s&v=1", "write"),
        ("POST", "/query?q=CREATE+DATABASE+d", "write"),
        ("POST", "/v1/flush", "write"),
        ("GET", "/v1/readings", "read"),
        ("GET", "/v1/buckets", "read"),
        ("GET", "/v1/latest", "read"),
        ("GET", "/v1/sensors", "read"),
        ("GET", "/v1/locations", "read"),
        ("GET", "/v1/rejects", "read"),
        ("GET", "/metrics", "read"),
        ("DELETE", "/v1/readings?sensor=s&to=now", "admin"),
    ] {
        let status = |client: &Http| client.request(method, path, &[], "").map(|it| it.status);
        assert_eq!((status(site.weir.http())?, status(&forged)?), (401, 401), "{method} {path}");
        for (role, client) in &roles {
            let (status, is_allowed) = (status(client)?, [needed, "admin"].contains(role));
            assert!(
                if is_allowed { ![401, 403].contains(&status) } else { status == 403 },
                "{role} {path}: {status}"
            );
        }
    }
    for path in ["/", "/page/main.js", "/health", "/ready", "/ping"] {
        site.get(path)?.success()?;
    }
    assert_eq!(site.post("/api/v2/write", "m v=1")?.json()?["code"], "unauthorized");
    Ok(())
}

#[test]
fn a_token_works_however_it_is_sent_and_is_never_shown() -> Result<()> {
    let site = start()?;
    let (token, admin) = (token("--role write --sensor shed")?, client(&site, "--role admin")?);
    let basic = |login: String| format!("Basic {}", BASE64.encode(login));
    for authorization in [
        format!("bearer {token}"),
        format!("Token {token}"),
        format!("Token me:{token}"),
        basic(format!("me:{token}")),
        basic(format!("{token}:")),
    ] {
        let headers = [("authorization", authorization.as_str())];
        site.weir.http().request("POST", "/write", &headers, "shed v=1")?.success()?;
    }
    site.post(&format!("/write?u=me&p={token}"), "shed v=1")?.success()?;
    site.get(&format!("/v1/ingest?token={token}?id=shed&p=1013"))?.success()?;
    site.get(&format!("/v1/ingest?u=me&p={token}&id=shed&t=1"))?.success()?;
    let mut refusals = String::new();
    for path in
        [format!("/v1/ingest?u=me&p={token}&id=other&t=1"), format!("/v1/ingest?token={token}x&id=shed")]
    {
        refusals += &site.get(&path)?.text();
    }
    let reader = crate::token("--role read")?;
    let stored =
        site.get(&format!("/v1/readings?format=csv&u=me&p={reader}"))?.success()?.text().into_owned();
    assert_eq!(stored.lines().count(), 1 + 8);

    let signature = token.split('.').nth(1).unwrap();
    let [rejects, metrics] =
        ["/v1/rejects", "/metrics"].map(|path| admin.get(path).unwrap().text().into_owned());
    for shown in [refusals, stored, rejects, metrics, site.weir.process().output()] {
        assert!(!shown.contains(signature) && !shown.contains(SECRET), "{shown}");
    }
    Ok(())
}

#[test]
fn a_device_can_write_only_as_itself() -> Result<()> {
    let site = start()?;
    let name = "5f0c1c7e-6a52-4b0e-9d35-0c1f4f6d7a11";
    let device = client(&site, &format!("--role write --sensor {name} --location Pawnee --expires 90d"))?;
    let reading = |sensor, location: Option<&str>| json!({"sensor": sensor, "location": location, "v": 1});
    let mixed = json!([reading(name, None), reading("other", None), reading(name, Some("osage"))]);
    let answer = device.post("/v1/readings", mixed.to_string())?;
    assert_eq!((answer.status, &answer.json()?["accepted"]), (207, &json!(1)));
    for (path, body) in [
        ("/v1/readings", reading("other", None).to_string()),
        ("/write", "m,sensor=other v=1".into()),
        ("/write?db=other", format!("m,sensor={name} v=1")),
        ("/v1/ingest", "id=other&v=1".into()),
        ("/v1/ingest/senml", r#"[{"bn": "other", "n": "v", "v": 1}]"#.into()),
        ("/v1/ingest/rtl_433", r#"{"model": "other", "v": 1}"#.into()),
        ("/v1/flush", String::new()),
    ] {
        assert_eq!(device.post(path, body)?.status, 403, "{path}");
    }
    let admin = client(&site, "--role admin")?;
    assert_eq!(column(&admin, "/v1/readings", "sensor")?, [name]);
    assert_eq!(column(&admin, "/v1/readings", "location")?, ["pawnee"]);
    Ok(())
}

#[test]
fn a_reader_sees_nothing_outside_its_scope() -> Result<()> {
    let site = start()?;
    let admin = client(&site, "--role admin")?;
    let readings = json!([
        {"sensor": "own-1", "location": "home", "time": "2026-01-01T01:00:00Z", "meter": 1007},
        {"sensor": "secret-2", "location": "secret-place", "time": "2026-01-01T01:00:00Z", "secret-field": 1},
        {"sensor": "own-1", "location": "home", "time": 5, "meter": 1},
        {"sensor": "secret-2", "location": "secret-place", "time": 5, "secret-field": 1},
    ]);
    assert_eq!(admin.post("/v1/readings", readings.to_string())?.status, 207);
    admin.post("/write", "secret-3 bad")?;
    let check = |scope: &str| -> Result<()> {
        let reader = client(&site, &format!("--role read {scope}"))?;
        let mut paths =
            ["rejects", "sensors", "locations", "latest?format=prometheus"].map(String::from).to_vec();
        for format in ["json", "ndjson", "csv", "parquet"] {
            let routes = ["readings?", "readings?layout=wide&", "latest?", "latest?from=0&", "buckets?"];
            let rollups = ["buckets?by=location&", "buckets?layout=wide&fill=null&stats=increase&"];
            paths.extend(routes.iter().chain(&rollups).map(|route| format!("{route}format={format}")));
        }
        for path in paths {
            let answer = reader.get(&format!("/v1/{path}"))?.success()?.text().into_owned();
            assert!(answer.contains("home") && !answer.contains("secret"), "{scope} {path}: {answer}");
        }
        assert_eq!(reader.get("/v1/sensors")?.json()?["total"], 1);
        assert_eq!(reader.get("/metrics")?.status, 403);
        for path in ["/v1/readings?sensor=secret-2", "/v1/buckets?location=secret-place"] {
            let answer = reader.get(path)?;
            assert!(answer.status == 403 || answer.json()?["rows"] == json!([]), "{scope} {path}");
        }
        Ok(())
    };
    for _buffered_and_then_stored in 0..2 {
        ["--sensor own-1", "--sensor own-*", "--location Home"].into_iter().try_for_each(check)?;
        admin.post("/v1/flush", "")?.success()?;
    }

    // The same sensor, while it was somewhere else.
    let earlier = json!({"sensor": "own-1", "location": "secret-place", "time": "2026-01-01T00:00:00Z",
        "meter": 1000, "secret-field": 1});
    admin.post("/v1/readings", earlier.to_string())?.success()?;
    check("--location home")?;
    let increase = "/v1/buckets?sensor=own-1&field=meter&from=2026-01-01T01:00:00Z&stats=increase";
    assert_eq!(column(&admin, increase, "increase")?, [7.0]);
    let local = client(&site, "--role admin --sensor own-* --location home")?;
    assert_ne!(column(&local, increase, "increase")?, [7.0]);
    let delete =
        |query| local.request("DELETE", &format!("/v1/readings?{query}"), &[], "").map(|it| it.status);
    assert_eq!(delete("sensor=own-1&to=now")?, 403);
    assert_eq!(delete("sensor=own-1&from=2026-01-01T01:00:00Z")?, 200);
    assert_eq!(column(&admin, "/v1/readings?sensor=own-1", "location")?, ["secret-place"; 2]);
    Ok(())
}

#[test]
fn a_location_alone_permits_no_write_or_deletion() -> Result<()> {
    let site =
        Site::start_with(|weir| weir.env("WEIR_AUTH_SECRET", SECRET).env("WEIR_AUTH_UDP_SIGNED", "true"))?;
    let admin = client(&site, "--role admin")?;
    admin.post("/write", "m,sensor=a-1,location=a v=1 1700000000")?.success()?;
    let takeover = "m,sensor=a-1 v=2 1700000001";
    // Issued by version 0.1.0, with `--location b` and no `--sensor`.
    for (role, issued) in
        [("write", "T8pJ5r3aAGI.yeq07NEIw1IBm-RNB5-j"), ("admin", "du8j8jTSAmI.AUs_q1cGMee4fuloz9GX")]
    {
        let error = token(&format!("--role {role} --location b")).unwrap_err().to_string();
        assert!(error.contains("--sensor"), "{error}");
        for (method, path) in [("POST", "/write"), ("DELETE", "/v1/readings?sensor=a-1&to=now")] {
            let response = site.weir.http().with_token(issued).request(method, path, &[], takeover)?;
            assert!(response.status == 401 && response.text().contains("--sensor"), "{}", response.text());
        }
        let signature = Hmac::<sha2::Sha256>::new_from_slice(issued.as_bytes())?.chain_update(takeover);
        let (claims, _) = issued.split_once('.').unwrap();
        let datagram =
            format!("#weir {claims} {}\n{takeover}", hex::encode(signature.finalize().into_bytes()));
        std::net::UdpSocket::bind("127.0.0.1:0")?.send_to(datagram.as_bytes(), site.weir.udp_address())?;
    }
    let dropped = r#"weir_udp_datagrams_dropped_total{cause="unauthorized"}"#;
    eventually("both datagrams are dropped", || Ok(admin.metric(dropped)? == 2.0))?;
    assert!(
        column(&admin, "/v1/rejects", "cause")?.iter().all(|cause| cause.to_string().contains("--sensor"))
    );
    assert_eq!(
        client(&site, "--role admin --sensor b-* --location b")?.post("/write", takeover)?.status,
        403
    );
    assert_eq!(column(&admin, "/v1/readings", "location")?, ["a"]);
    Ok(())
}
