//! Keeps web pages from elsewhere from using weir through their visitors' browsers.

use axum::http::HeaderMap;
use axum::http::header::{self, HeaderName};

use super::error::ApiError;
use super::gate::forbidden;

static SEC_FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

#[inline]
pub fn check(headers: &HeaderMap, writes_by_get: bool) -> Result<(), ApiError> {
    let text = |name: &HeaderName| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_foreign = match (text(&SEC_FETCH_SITE), text(&header::ORIGIN)) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            let hosts = origin.split_once("://").zip(text(&header::HOST));
            !hosts.is_some_and(|((_, theirs), ours)| theirs.eq_ignore_ascii_case(ours))
        }
        // Over plain HTTP a browser sends neither header with a GET. It hides the answer from other
        // sites, but a write would have happened.
        (None, None) => {
            writes_by_get
                && headers.contains_key(header::ACCEPT_LANGUAGE)
                && text(&header::USER_AGENT).is_some_and(|agent| agent.starts_with("Mozilla/"))
        }
    };
    if is_foreign {
        return Err(forbidden("a browser may use weir only from weir's own page, not from another site"));
    }
    Ok(())
}
