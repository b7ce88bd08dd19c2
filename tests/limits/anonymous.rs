//! Without tokens, only a direct request to a loopback listener may delete.

use anyhow::Result;
use weir_load_tests::Http;

use crate::support::Site;

const DELETION: &str = "/v1/readings?sensor=s&to=now";

#[test]
fn allow_anonymous_beyond_loopback_excludes_deletion() -> Result<()> {
    let site = Site::start_with(|weir| {
        weir.env("WEIR_AUTH_ALLOW_ANONYMOUS", "true").arg("--http").arg("0.0.0.0:0")
    })?;
    let http = Http::new(([127, 0, 0, 1], site.weir.http().address().port()).into());
    http.post("/write", "s v=1 1700000000")?.success()?;
    let response = http.request("DELETE", DELETION, &[], [])?;
    assert!(response.status == 403 && response.text().contains("auth.secret"), "{}", response.text());
    assert_eq!(http.get("/v1/readings")?.json()?["rows"][0]["value"], 1.0);
    Ok(())
}

#[test]
fn a_loopback_listener_rejects_deletions_that_came_through_a_proxy() -> Result<()> {
    let site = Site::start_with(|weir| weir.env("WEIR_AUTH_ALLOW_ANONYMOUS", "true"))?;
    site.post("/write", "s v=1 1700000000")?.success()?;
    for header in [("X-Forwarded-For", "192.0.2.1"), ("Via", "1.1 proxy"), ("Host", "weir.example")] {
        assert_eq!(site.weir.http().request("DELETE", DELETION, &[header], [])?.status, 403, "{header:?}");
    }
    assert_eq!(site.weir.http().request("DELETE", DELETION, &[], [])?.success()?.json()?["values"], 1);
    Ok(())
}
