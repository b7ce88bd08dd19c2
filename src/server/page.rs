//! The web page, built into the binary.

use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::routing::{MethodRouter, get};

use super::App;

/// Names and values come from senders. Even if one reached the page as markup, it could neither run
/// nor call out, and Trusted Types make the browser refuse to parse strings as markup at all.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! assets {
    ($($content_type:literal: [$($name:literal),+ $(,)?]),+ $(,)?) => {
        &[$($((concat!("/page/", $name), $content_type, include_str!(concat!("page/", $name)))),+),+]
    };
}

/// Path, content type and body.
const ASSETS: &[(&str, &str, &str)] = assets! {
    "text/javascript; charset=utf-8": [
        "api.js", "chart.js", "dom.js", "fleet.js", "format.js", "legend.js", "line.js", "listing.js",
        "main.js", "plot.js", "poll.js", "range.js", "session.js", "status.js", "view.js", "vendor/uPlot.iife.min.js",
    ],
    "text/css; charset=utf-8": ["base.css", "panels.css", "vendor/uPlot.min.css"],
    "text/plain; charset=utf-8": ["vendor/uPlot.LICENSE"],
    "image/svg+xml": ["icon.svg"],
};

pub fn routes() -> Router<Arc<App>> {
    let index = Router::new().route("/", serve("text/html; charset=utf-8", include_str!("page/index.html")));
    ASSETS
        .iter()
        .fold(index, |router, &(path, content_type, body)| router.route(path, serve(content_type, body)))
}

fn serve(content_type: &'static str, body: &'static str) -> MethodRouter<Arc<App>> {
    get(async move || {
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            // After an upgrade, old and new modules must not meet.
            (header::CACHE_CONTROL, "no-cache"),
        ];
        (headers, body)
    })
}
