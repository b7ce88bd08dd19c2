//! On loopback and with no set-up, a page from elsewhere can neither read nor write.

use anyhow::Result;

use crate::support::Site;

#[test]
fn other_sites_are_refused_and_weirs_own_page_is_not() -> Result<()> {
    let site = Site::start()?;
    site.send(r#"{"sensor": "s", "time": 1700000000, "v": 1}"#)?;
    let own = site.url();
    for (method, path) in [
        ("GET", "/v1/readings"),
        ("GET", "/v1/rejects"),
        ("GET", "/metrics"),
        ("GET", "/v1/ingest?id=s&v=2"),
        ("POST", "/write"),
        ("POST", "/v1/flush"),
        ("DELETE", "/v1/readings?sensor=s&to=now"),
    ] {
        for headers in [
            [("origin", "http://site.example")].as_slice(),
            &[("origin", "null")],
            &[("origin", "http://127.0.0.1:1")],
            &[("sec-fetch-site", "cross-site")],
            &[("sec-fetch-site", "same-site")],
            &[("host", "site.example:8086"), ("origin", "http://site.example:8086")],
            &[("host", "site.example")],
        ] {
            let response = site.weir.http().request(method, path, headers, "s v=2")?;
            assert_eq!(response.status, 403, "{method} {path} {headers:?}");
            assert_eq!(response.header("access-control-allow-origin"), None);
        }
    }
    assert_eq!(site.rows("/v1/readings")?.len(), 1);
    for (path, headers) in [
        ("/v1/readings", [("origin", own.as_str()), ("sec-fetch-site", "same-origin")]),
        ("/v1/readings", [("host", "localhost:8086"), ("sec-fetch-site", "none")]),
        ("/", [("sec-fetch-site", "cross-site"), ("sec-fetch-mode", "navigate")]),
    ] {
        assert_eq!(site.weir.http().request("GET", path, &headers, "")?.status, 200, "{headers:?}");
    }
    Ok(())
}
