//! The path of every write over HTTP, and weir's own routes to it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use itertools::Itertools;
use serde_json::json;

use super::error::ApiError;
use super::gate::Caller;
use super::tally::{Protocol, Source};
use super::{App, body};
use crate::decode::json::mapping::{self, Sent, Zone};
use crate::decode::json::senml;
use crate::decode::{self, Admission, Decoded, Oversized, Refusal};
use crate::reading::Fault;
use crate::reading::time::Clock;

/// Above this, and for gzip, decoding leaves the threads that answer requests.
const INLINE_BYTES: usize = 1 << 20;
/// So does a body whose batch is this many times its size, since only the lanes bound such memory.
const INLINE_GROWTH: usize = 8;
/// It is part of every sensor's name in its request.
const MAX_DATABASE_BYTES: usize = 255;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// What a request's readings came to, once the accepted ones are on disk.
pub struct Written {
    pub accepted: u64,
    pub refused: u64,
    ignored: u64,
    pub is_forbidden: bool,
    pub refusals: Vec<Refusal>,
}

/// What a write's query string says. Clients add parameters of their own, so others are ignored.
pub struct Params {
    pub clock: Clock,
    pub database: Option<String>,
}

impl Params {
    fn parse(query: &str) -> Result<Self, ApiError> {
        let (mut precision, mut database) = (None, None);
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            match &*name {
                "precision" if !matches!(&*value, "" | "auto") => {
                    precision = Some(value.parse().map_err(ApiError::bad_request)?)
                }
                "db" | "bucket" => {
                    Fault::check_length("db or bucket name", value.len(), MAX_DATABASE_BYTES)
                        .map_err(ApiError::bad_request)?;
                    // A bucket is `database/retention-policy`. The policy is ignored, as `rp` is.
                    let length = value.find('/').filter(|_| name == "bucket").unwrap_or(value.len());
                    if length == 0 && !value.is_empty() {
                        return Err(ApiError::bad_request(format!(
                            "bucket {value:?} has an empty database name"
                        )));
                    }
                    database = Some(value[..length].to_owned());
                }
                _ => {}
            }
        }
        Ok(Self { clock: Clock::new(precision), database })
    }
}

/// Receives a body, has `decode` read it, and logs its readings.
pub async fn write(
    app: &Arc<App>,
    protocol: Protocol,
    caller: &Caller,
    (head, body): (&Parts, Body),
    decode: impl Fn(&App, &Params, &[u8], &mut Decoded) -> Result<(), Oversized> + Send + 'static,
) -> Result<Written, ApiError> {
    let started = Instant::now();
    let source = Source { protocol, sender: Some(caller.address) };
    let written = async {
        let received =
            body::receive(&head.headers, body, &app.limits, &app.pools.body_bytes, caller.client).await?;

        let params = Params::parse(head.uri.query().unwrap_or_default())?;
        let body::Received { bytes, is_gzip, memory: _memory } = received;
        let is_gzip = is_gzip || bytes.starts_with(GZIP_MAGIC);
        let scope = caller.scope.clone();
        let work = move |app: &App, plain: &[u8], max_bytes: usize| {
            let mut decoded = Decoded::new(plain.len() + 64, max_bytes.min(app.limits.max_batch_bytes()));
            decoded.follow(&app.live.load().rules, params.clock.now_ms);
            decoded
                .admit(Admission::new(scope.clone(), app.ingest.get_oldest_accepted_ms(params.clock.now_ms)));
            decode(app, &params, &decode::to_utf8(plain), &mut decoded).map(|()| decoded)
        };
        let is_light = !is_gzip && bytes.len() <= INLINE_BYTES;
        let inline = is_light.then(|| work(app, &bytes, INLINE_GROWTH * (bytes.len() + 1024)));
        let (mut decoded, lane) = if let Some(Ok(decoded)) = inline {
            (decoded, None)
        } else {
            // The lane goes with the work, which runs on even if the client hangs up.
            let (lane, app) = (app.pools.decodes.acquire(caller.client, Duration::MAX).await, app.clone());
            let work = tokio::task::spawn_blocking(move || {
                let plain = if is_gzip { body::decompress(&bytes, &app.limits)?.into() } else { bytes };
                Ok::<_, ApiError>((work(&app, &plain, usize::MAX)?, lane))
            });
            work.await.map_err(ApiError::unavailable)??
        };
        // A large batch keeps its lane until it is out of memory and on disk.
        let _lane = lane.filter(|_| decoded.batch.memory_bytes() > INLINE_BYTES);
        app.ingest.try_assign_times(&mut decoded)?;
        app.tally.decoded(source, &decoded);
        let (accepted, refused, is_forbidden) =
            (decoded.batch.readings(), decoded.refused(), decoded.is_forbidden());
        app.ingest.submit(decoded.batch).await?;
        app.tally.accepted(protocol, accepted);
        Ok(Written { accepted, refused, ignored: decoded.ignored, is_forbidden, refusals: decoded.refusals })
    };
    let written = written.await;
    match &written {
        Ok(_) => app.tally.acknowledged(started.elapsed()),
        Err(error) => app.tally.refused_request(source, error),
    }
    written
}

impl IntoResponse for Written {
    fn into_response(self) -> Response {
        if self.refused == 0 && self.ignored == 0 {
            let json = [(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))];
            return (json, format!("{{\"accepted\":{},\"rejected\":[]}}", self.accepted)).into_response();
        }
        let mut body = json!({ "accepted": self.accepted, "rejected": self.refusals });
        if self.refused > self.refusals.len() as u64 {
            body["rejected_unlisted"] = (self.refused - self.refusals.len() as u64).into();
        }
        if self.ignored > 0 {
            body["ignored"] = self.ignored.into();
        }
        let status = match (self.accepted, self.refused) {
            (_, 0) => StatusCode::OK,
            _ if self.is_forbidden => StatusCode::FORBIDDEN,
            (0, _) => StatusCode::UNPROCESSABLE_ENTITY,
            _ => StatusCode::MULTI_STATUS,
        };
        (status, Json(body)).into_response()
    }
}

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/v1/ingest/{name}", post(mapped))
        .route("/v1/ingest/{name}/", post(mapped))
        .route("/v1/ingest", get(query_string).post(query_string))
        .route("/v1/ingest/", get(query_string).post(query_string))
}

pub async fn readings(
    app: &Arc<App>,
    caller: &Caller,
    head: &Parts,
    body: Body,
) -> Result<Written, ApiError> {
    let kind = head.headers.get(header::CONTENT_TYPE);
    let is_senml = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/senml+json"));
    let decode = if is_senml { senml::decode } else { decode::json::decode };
    write(app, Protocol::Json, caller, (head, body), move |_, params, body, out| {
        decode(body, params.clock, out)
    })
    .await
}

async fn mapped(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    head: Parts,
    body: Body,
) -> Result<Response, ApiError> {
    let query = head.uri.query().unwrap_or_default().as_bytes();
    let Some(mapping) = app.mappings.get(&name).cloned() else {
        if name == "senml" {
            let decode =
                |_: &App, params: &Params, body: &[u8], out: &mut _| senml::decode(body, params.clock, out);
            return Ok(write(&app, Protocol::Json, &caller, (&head, body), decode).await?.into_response());
        }
        let known = app.mappings.keys().map(String::as_str).chain(["senml"]).join(", ");
        let message = format!("there is no mapping \"{name:.60}\"; there are {known}");
        return Err(refuse(&app, &caller, body, ApiError::new(StatusCode::NOT_FOUND, message)));
    };
    let differs = |(name, wanted): (&String, &String)| parameter(query, name).is_some_and(|it| it != *wanted);
    let is_other_event = mapping.when_query.iter().any(differs);
    let always_acknowledge = mapping.always_acknowledge;
    let zone = match Zone::try_from(parameter(query, "tz").unwrap_or_default()) {
        Ok(zone) => zone,
        Err(message) => return Err(refuse(&app, &caller, body, ApiError::bad_request(message))),
    };
    let decode = move |_: &App, params: &Params, body: &[u8], out: &mut Decoded| {
        if is_other_event {
            out.ignored += 1;
            return Ok(());
        }
        mapping.decode(body, mapping::Options { clock: params.clock, zone: &zone, sent: Sent::Unknown }, out)
    };
    let mut response = write(&app, Protocol::Json, &caller, (&head, body), decode).await?.into_response();
    // The Things Stack suspends a webhook after repeated non-2xx responses, for all of its devices.
    if always_acknowledge && response.status() == StatusCode::UNPROCESSABLE_ENTITY {
        *response.status_mut() = StatusCode::MULTI_STATUS;
    }
    Ok(response)
}

async fn query_string(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    head: Parts,
    body: Body,
) -> Response {
    // The router sends HEAD here too, and link checkers mean no write by it.
    if head.method == Method::HEAD {
        return StatusCode::METHOD_NOT_ALLOWED.into_response();
    }
    let query = head.uri.query().unwrap_or_default().to_owned();
    let written = write(&app, Protocol::QueryString, &caller, (&head, body), move |_, params, form, out| {
        decode::query_string::decode(&[query.as_bytes(), b"&", form].concat(), params.clock, out)
    });
    ([(header::CACHE_CONTROL, "no-store")], written.await).into_response()
}

/// Refuses a write without reading it. Webhooks rarely show their answers, so `/v1/rejects` does.
fn refuse(app: &App, caller: &Caller, body: Body, error: ApiError) -> ApiError {
    app.tally.refused_request(Source { protocol: Protocol::Json, sender: Some(caller.address) }, &error);
    body::discard(body);
    error
}

pub fn parameter(query: &[u8], name: &str) -> Option<String> {
    form_urlencoded::parse(query).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}
