//! InfluxDB's write routes, and the probes that its clients make before they write.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{RawQuery, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use serde_json::{Value, json};

use super::error::ApiError;
use super::gate::Caller;
use super::tally::{Protocol, Source};
use super::write::{Written, parameter, write};
use super::{App, body};
use crate::decode::line_protocol;

/// Clients choose their API by this. 1.8 is the version that has both write routes.
const VERSION: &str = "1.8.10";
const VERSION_HEADERS: [(&str, &str); 2] = [("x-influxdb-version", VERSION), ("x-influxdb-build", "weir")];

pub fn routes() -> Router<Arc<App>> {
    Router::new().route("/ping", get(ping)).route("/query", get(query).post(query))
}

async fn ping(RawQuery(query): RawQuery) -> Response {
    match parameter(query.unwrap_or_default().as_bytes(), "verbose").as_deref() {
        None | Some("" | "0" | "false") => (StatusCode::NO_CONTENT, VERSION_HEADERS).into_response(),
        Some(_) => (VERSION_HEADERS, Json(json!({ "version": VERSION }))).into_response(),
    }
}

/// Answers only the statements with which writers set themselves up. Neither changes anything.
async fn query(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> impl IntoResponse {
    let answer = async || -> Result<Json<Value>, ApiError> {
        let (head, body) = request.into_parts();
        let form =
            body::receive(&head.headers, body, &app.limits, &app.pools.body_bytes, caller.client).await?;
        let in_address = parameter(head.uri.query().unwrap_or_default().as_bytes(), "q");
        let statement = in_address.or_else(|| parameter(&form.bytes, "q")).unwrap_or_default();
        let starts = |expected: [&str; 2]| {
            let mut words = statement.split([' ', '\t', '\n', ';']).filter(|word| !word.is_empty());
            expected.iter().all(|it| words.next().is_some_and(|word| word.eq_ignore_ascii_case(it)))
        };
        if starts(["create", "database"]) {
            Ok(Json(json!({ "results": [] })))
        } else if starts(["show", "databases"]) {
            let series = json!({ "name": "databases", "columns": ["name"], "values": [["weir"]] });
            Ok(Json(json!({ "results": [{ "statement_id": 0, "series": [series] }] })))
        } else {
            Err(ApiError::bad_request("weir doesn't run InfluxQL; query GET /v1/buckets or /v1/readings"))
        }
    };
    (VERSION_HEADERS, answer().await)
}

#[derive(Clone, Copy)]
pub enum Influx {
    V1,
    V2,
    V3,
}

pub async fn write_lines(
    app: &Arc<App>,
    caller: &Caller,
    head: &Parts,
    body: Body,
    version: Influx,
) -> Response {
    let accept_partial = match version.parse_accept_partial(head.uri.query().unwrap_or_default().as_bytes()) {
        Ok(accept_partial) => accept_partial,
        Err(error) => {
            app.tally
                .refused_request(Source { protocol: Protocol::Line, sender: Some(caller.address) }, &error);
            body::discard(body);
            return version.refuse(&error, None);
        }
    };
    let written = write(app, Protocol::Line, caller, (head, body), move |app, params, body, out| {
        let (clock, database) = (params.clock, params.database.as_deref());
        line_protocol::decode(
            body,
            line_protocol::Options { clock, database, sensor_tags: &app.sensor_tags },
            out,
        )?;
        if !accept_partial {
            out.discard_partial_batch();
        }
        Ok(())
    });
    match written.await {
        Ok(written) if written.refused == 0 => StatusCode::NO_CONTENT.into_response(),
        Ok(written) => {
            let status = if written.is_forbidden { StatusCode::FORBIDDEN } else { StatusCode::BAD_REQUEST };
            let error = ApiError::new(status, describe(&written));
            match version {
                Influx::V3 => error.respond(create_v3_error_body(&written, accept_partial)),
                _ => version.refuse(&error, Some(&written)),
            }
        }
        Err(error) => version.refuse(&error, None),
    }
}

/// InfluxDB 3's clients match the `error` text, and then read the rejected lines from `data`.
fn create_v3_error_body(written: &Written, accept_partial: bool) -> Value {
    let mut lines = written.refusals.iter().map(|rejection| {
        json!({ "original_line": rejection.excerpt, "line_number": rejection.line, "error_message": rejection.cause })
    });
    match accept_partial {
        true => {
            json!({ "error": "partial write of line protocol occurred", "data": Value::from_iter(lines) })
        }
        false => json!({ "error": "parsing failed for write_lp endpoint", "data": lines.next() }),
    }
}

/// Clients look for "partial write" and "unable to parse" to learn that a retry is useless.
fn describe(written: &Written) -> String {
    const SHOWN: usize = 20;
    let lines = written.refusals.iter().take(SHOWN).map(|refusal| {
        format!("unable to parse '{}' (line {}): {}", refusal.excerpt, refusal.line, refusal.cause)
    });
    let partial = if written.accepted > 0 { "partial write: " } else { "" };
    format!("{partial}{} dropped={}", lines.collect::<Vec<_>>().join("\n"), written.refused)
}

impl Influx {
    /// The version whose write route `path` is.
    #[inline]
    pub fn of(path: &str) -> Option<Self> {
        // InfluxDB's Python client appends `/write` to its path, which Home Assistant's set-up sets to `/`.
        match path.trim_start_matches('/') {
            "write" => Some(Self::V1),
            "api/v2/write" => Some(Self::V2),
            "api/v3/write_lp" => Some(Self::V3),
            _ => None,
        }
    }

    /// Only version 3 has the parameter. Its `no_sync` is ignored: every write is synced.
    #[inline]
    fn parse_accept_partial(self, query: &[u8]) -> Result<bool, ApiError> {
        match matches!(self, Self::V3).then(|| parameter(query, "accept_partial")).flatten().as_deref() {
            None | Some("true") => Ok(true),
            Some("false") => Ok(false),
            Some(other) => Err(ApiError::bad_request(format!(
                "accept_partial \"{other:.40}\" is neither true nor false"
            ))),
        }
    }

    pub fn refuse(self, error: &ApiError, written: Option<&Written>) -> Response {
        let code = match error.status {
            StatusCode::PAYLOAD_TOO_LARGE => "request too large",
            StatusCode::UNSUPPORTED_MEDIA_TYPE => "unsupported media type",
            StatusCode::UNAUTHORIZED => "unauthorized",
            StatusCode::FORBIDDEN => "forbidden",
            StatusCode::SERVICE_UNAVAILABLE => "unavailable",
            _ => "invalid",
        };
        let mut body = match self {
            Influx::V1 => json!({ "error": error.message }),
            Influx::V2 => json!({ "code": code, "message": error.message }),
            Influx::V3 => json!({ "error": error.message, "data": null }),
        };
        if let Some(written) = written {
            body["accepted"] = written.accepted.into();
            body["rejected"] = json!(written.refusals);
        }
        let mut response = error.respond(body);
        let first_line = error.message.lines().next().unwrap_or_default();
        let printable: String =
            first_line.chars().map(|c| if matches!(c, ' '..='~') { c } else { '?' }).take(512).collect();
        if let Ok(value) = HeaderValue::try_from(printable) {
            response.headers_mut().insert("x-influxdb-error", value);
        }
        response
    }
}
