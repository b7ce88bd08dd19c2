//! The routes that `weir import` uses, as [`crate::import::protocol`] describes them.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::http::request::Parts;
use axum::routing::post;
use axum::{Extension, Json, Router};
use itertools::Itertools;

use super::error::ApiError;
use super::fair::Lease;
use super::gate::Caller;
use super::tally::Protocol;
use super::write::{Written, parameter, write};
use super::{App, body};
use crate::decode::{Admission, Decoded, batch};
use crate::import::comparison;
use crate::import::protocol::{
    self, BatchResponse, DecodeSettings, MAX_PROBE_SENSORS, ProbeRequest, ProbeResponse, Rejection,
};
use crate::reading::time::Clock;

/// Room for [`MAX_PROBE_SENSORS`] of the longest names, with every character escaped.
const MAX_PROBE_BYTES: usize = 8 << 20;

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route(protocol::SETTINGS_PATH, post(get_settings))
        .route(protocol::PROBE_PATH, post(probe_range))
        .route(protocol::COMPARE_PATH, post(compare_batch))
        .route(protocol::VALIDATE_PATH, post(validate_batch))
        .route(protocol::WRITE_PATH, post(write_batch))
}

async fn get_settings(
    State(app): State<Arc<App>>,
    RawQuery(query): RawQuery,
) -> Result<Json<DecodeSettings>, ApiError> {
    let find_mapping = |name: String| match app.mappings.get(&name) {
        None if name != "senml" => {
            let known = app.mappings.keys().map(String::as_str).chain(["senml"]).join(", ");
            Err(ApiError::bad_request(format!("there is no mapping \"{name:.60}\"; there are {known}")))
        }
        found => Ok(found.map(|mapping| (**mapping).clone())),
    };
    let mapping =
        parameter(query.unwrap_or_default().as_bytes(), "mapping").map_or(Ok(None), find_mapping)?;
    Ok(Json(DecodeSettings { sensor_tags: app.sensor_tags.clone(), mapping }))
}

async fn write_batch(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    head: Parts,
    body: Body,
) -> Result<Written, ApiError> {
    write(&app, Protocol::Json, &caller, (&head, body), |_, params, body, out| {
        batch::decode(body, params.clock, out)
    })
    .await
}

async fn validate_batch(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    head: Parts,
    body: Body,
) -> Result<Json<BatchResponse>, ApiError> {
    let (_, response, _slot) = receive_batch(&app, &caller, &head, body).await?;
    Ok(Json(response))
}

async fn compare_batch(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    head: Parts,
    body: Body,
) -> Result<Json<BatchResponse>, ApiError> {
    let ((accepted_batch, response, slot), ingest) =
        (receive_batch(&app, &caller, &head, body).await?, app.ingest.clone());
    let query = async move {
        let _slot = slot;
        comparison::compare_batch(&ingest, &caller.scope, caller.is_read_only, &accepted_batch).await
    };
    let BatchResponse { statuses, changes, .. } = app.executor.run(query).await?;
    Ok(Json(BatchResponse { statuses, changes, ..response }))
}

async fn probe_range(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    head: Parts,
    body: Body,
) -> Result<Json<ProbeResponse>, ApiError> {
    let received =
        body::receive(&head.headers, body, &app.limits, &app.pools.body_bytes, caller.client).await?;
    let too_large = || ApiError::bad_request(format!("a probe takes at most {MAX_PROBE_SENSORS} sensors"));
    let json = Some(&received.bytes).filter(|bytes| bytes.len() <= MAX_PROBE_BYTES).ok_or_else(too_large)?;
    let request: ProbeRequest = serde_json::from_slice(json).map_err(ApiError::bad_request)?;
    if request.sensors.len() > MAX_PROBE_SENSORS {
        return Err(too_large());
    }
    let (slot, ingest) = (acquire_query_slot(&app, &caller).await?, app.ingest.clone());
    let query = async move {
        let _slot = slot;
        comparison::is_range_empty(&ingest, &caller.scope, &request).await
    };
    Ok(Json(ProbeResponse { is_empty: app.executor.run(query).await? }))
}

async fn acquire_query_slot(app: &App, caller: &Caller) -> Result<Lease, ApiError> {
    app.pools.queries.acquire(caller.client, app.limits.read_timeout).await.ok_or_else(|| {
        ApiError::unavailable(format!(
            "no query slot became free: the limit is {} (limits.max_queries)",
            app.limits.max_queries
        ))
    })
}

/// Decodes a batch as a write would. Returns the readings that would be accepted, the rejections, and the query
/// slot that bounds their memory.
async fn receive_batch(
    app: &App,
    caller: &Caller,
    head: &Parts,
    body: Body,
) -> Result<(Vec<u8>, BatchResponse, Lease), ApiError> {
    let received =
        body::receive(&head.headers, body, &app.limits, &app.pools.body_bytes, caller.client).await?;
    let (slot, clock) = (acquire_query_slot(app, caller).await?, Clock::new(None));
    let mut decoded = Decoded::new(received.bytes.len(), app.limits.max_batch_bytes());
    decoded.admit(Admission::new(caller.scope.clone(), app.ingest.get_oldest_accepted_ms(clock.now_ms)));
    let decode = move || batch::decode(&received.bytes, clock, &mut decoded).map(|()| (decoded, slot));
    let (decoded, slot) = tokio::task::spawn_blocking(decode).await.map_err(ApiError::unavailable)??;
    let rejected =
        decoded.refusals.into_iter().map(|it| Rejection { index: it.index, cause: it.cause }).collect();
    let response = BatchResponse { accepted: decoded.batch.readings(), rejected, ..BatchResponse::default() };
    Ok((decoded.batch.into_bytes(), response, slot))
}
