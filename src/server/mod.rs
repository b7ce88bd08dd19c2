//! The HTTP routes and the UDP socket. Thin: they receive, decode, hand on and answer.

mod body;
mod census;
mod connection;
mod delete;
mod error;
mod executor;
mod fair;
mod gate;
pub mod http;
mod import;
mod influx;
pub mod metrics;
mod origin;
mod page;
mod pools;
mod progress;
mod read;
mod tally;
pub mod tls;
pub mod udp;
mod workers;
mod write;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{self, get, post};
use axum::{Extension, Json, Router};
use bytesize::ByteSize;
use metrics_exporter_prometheus::PrometheusHandle;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tower_service::Service;

use crate::access::{Access, Role};
use crate::decode::json::mapping::Mapping;
use crate::decode::{Rules, SensorTags};
use crate::ingest::Ingest;
use crate::memory_budget::MemoryBudget;
use crate::query::Format;
use crate::reading::time;
use connection::Connection;
use error::ApiError;
use executor::QueryExecutor;
pub use executor::Runtimes;
use gate::{Caller, Need, Peer};
use influx::Influx;
use pools::Pools;
use tally::{Protocol, Source, Tally};
pub use workers::Workers;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    pub max_body: ByteSize,
    pub max_decompressed: ByteSize,
    pub max_connections: usize,
    pub max_queries: usize,
    pub max_query_memory: ByteSize,
    #[serde(deserialize_with = "crate::reading::time_syntax::deserialize_duration")]
    pub read_timeout: Duration,
    #[serde(deserialize_with = "crate::reading::time_syntax::deserialize_duration")]
    pub query_timeout: Duration,
    pub max_spool: ByteSize,
    pub max_datagram: ByteSize,
    pub udp_receive_buffer: ByteSize,
}

impl Limits {
    fn max_batch_bytes(&self) -> usize {
        2 * self.max_body.max(self.max_decompressed).as_u64() as usize
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Monitoring {
    #[serde(deserialize_with = "time::duration_or_off")]
    pub silent_after: Option<Duration>,
}

/// The settings that hold until a restart.
pub struct Settings {
    pub limits: Limits,
    pub monitoring: Monitoring,
    pub sensor_tags: SensorTags,
    pub mappings: BTreeMap<String, Arc<Mapping>>,
    pub spool_directory: PathBuf,
}

/// The settings that a reload replaces.
pub struct Live {
    pub access: Access,
    pub rules: Arc<Rules>,
    pub tls: Option<tls::TlsAcceptor>,
}

pub struct App {
    pub live: ArcSwap<Live>,
    ingest: Arc<Ingest>,
    limits: Limits,
    sensor_tags: SensorTags,
    mappings: BTreeMap<String, Arc<Mapping>>,
    silent_after: Option<Duration>,
    census: census::Schedule,
    tally: Tally,
    metrics: PrometheusHandle,
    /// Runs flushes and deletions, so that they never occupy the threads that acknowledge.
    background: Handle,
    executor: QueryExecutor,
    pools: Pools,
    query_memory: Arc<MemoryBudget>,
    spool_directory: PathBuf,
}

impl App {
    pub fn new(
        ingest: Arc<Ingest>,
        Settings { limits, monitoring, sensor_tags, mappings, spool_directory }: Settings,
        live: Live,
        metrics: PrometheusHandle,
        runtimes: Runtimes,
    ) -> Arc<Self> {
        Arc::new(Self {
            live: ArcSwap::from_pointee(live),
            ingest,
            sensor_tags,
            mappings,
            silent_after: monitoring.silent_after,
            census: Default::default(),
            tally: Tally::register(),
            metrics,
            background: runtimes.background.clone(),
            executor: QueryExecutor::new(runtimes, limits.query_timeout),
            pools: Pools::new(&limits),
            query_memory: MemoryBudget::new(limits.max_query_memory, limits.read_timeout),
            spool_directory,
            limits,
        })
    }
}

/// The way in for every request.
async fn answer(
    app: &Arc<App>,
    routes: &Router,
    peer: Peer,
    connection: &Arc<Connection>,
    request: Request,
) -> Response {
    let (mut head, body) = request.into_parts();
    let need = Need::of(&head);
    let influx = Influx::of(head.uri.path());
    let admitted = gate::admit(&app.live.load().access, &head, need, peer);
    let caller = match admitted {
        Ok(caller) => caller,
        Err(error) => {
            if need == Need::Role(Role::Write) {
                let protocol = if influx.is_some() { Protocol::Line } else { Protocol::Json };
                app.tally.refused_request(Source { protocol, sender: Some(peer.address) }, &error);
            }
            body::discard(body);
            return influx.unwrap_or(Influx::V1).refuse(&error, None);
        }
    };
    // Nearly every request is one of these, so they are spared the router and its allocations.
    match (&head.method, influx) {
        (&Method::POST, Some(version)) => {
            return influx::write_lines(app, &caller, &head, body, version).await;
        }
        (&Method::POST, None) if head.uri.path() == "/v1/readings" => {
            return write::readings(app, &caller, &head, body).await.into_response();
        }
        (method, Some(_)) => return wrong_method(method.clone(), head.uri).await.into_response(),
        _ => {}
    }
    head.extensions.insert(caller);
    head.extensions.insert(connection.clone());
    let Ok(response) = Box::pin(routes.clone().call(Request::from_parts(head, body))).await;
    response
}

fn routes(app: Arc<App>) -> Router {
    Router::new()
        .merge(write::routes())
        .merge(import::routes())
        .merge(influx::routes())
        .merge(read::routes())
        .merge(page::routes())
        .route("/v1/readings", routing::delete(delete::delete))
        .route("/v1/rejects", get(rejects))
        .route("/v1/flush", post(flush))
        .route("/health", get(health))
        .route("/ready", get(ready))
        .route("/metrics", get(render_metrics))
        .method_not_allowed_fallback(wrong_method)
        .fallback(async |uri: Uri| {
            ApiError::new(StatusCode::NOT_FOUND, format!("there is no route {}", uri.path()))
        })
        .with_state(app)
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} doesn't take {method}", uri.path()))
}

async fn flush(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Value>, ApiError> {
    let permit = pools::acquire_command_permit(&app.pools.flushes, caller.client, &app.limits).await?;
    let ingest = app.ingest.clone();
    let flushing = app.background.spawn(async move {
        let _permit = permit;
        ingest.flush().await
    });
    flushing.await??;
    Ok(Json(json!({ "status": "flushed" })))
}

async fn health() -> Json<Value> {
    // The names that InfluxDB's clients expect.
    Json(
        json!({ "name": "weir", "status": "pass", "message": "alive", "version": env!("CARGO_PKG_VERSION") }),
    )
}

async fn ready(State(app): State<Arc<App>>) -> Result<Json<Value>, ApiError> {
    app.ingest.trouble().map_or(Ok(Json(json!({ "status": "ready" }))), |trouble| Err(trouble.into()))
}

async fn rejects(State(app): State<Arc<App>>, Extension(caller): Extension<Caller>) -> Json<Value> {
    Json(json!({ "rows": app.tally.rejects(&caller.scope) }))
}

async fn render_metrics(State(app): State<Arc<App>>) -> impl IntoResponse {
    census::refresh(&app).await;
    // It waits for the buffer's lock, which the threads that acknowledge never should.
    let page = app.background.clone().spawn(async move {
        app.ingest.update_gauges();
        metrics::render(&app.metrics)
    });
    let page = page.await.map_err(ApiError::unavailable)?;
    Ok::<_, ApiError>(([(header::CONTENT_TYPE, Format::Prometheus.content_type())], page))
}
