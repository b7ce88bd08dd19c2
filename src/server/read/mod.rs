//! The routes that answer queries.
//!
//! The status is sent once the first chunk is ready. A later failure must still be visible to the client:
//!
//! - Over HTTP/1.1, the body lacks its final chunk.
//! - HTTP/1.0 has no chunks, and nginx uses it by default. The response is spooled and sent with a
//!   `Content-Length`, which every proxy passes on. One that exceeds the spool's limits is streamed, and the
//!   connection is reset unless it completes: nginx takes a FIN for the end of the body, and a reset for an error.

mod openapi;
mod producer;
mod spool;

use std::io;
use std::sync::Arc;
use std::task::{Poll, ready};

use axum::body::Body;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, Method, Version, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use clap::ValueEnum;
use futures_util::{StreamExt, stream};
use itertools::Itertools;
use tokio::sync::mpsc;

use super::App;
use super::connection::{ActiveQuery, Connection};
use super::error::ApiError;
use super::gate::{CREDENTIALS, Caller};
use crate::query::{Query, Route};
use producer::{Frame, Producer};

/// When nginx's buffer file is full, it reads nothing until its client has drained that gigabyte, which would
/// look like a stalled client. This header makes it read at its client's pace.
const X_ACCEL_BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");

pub fn routes() -> Router<Arc<App>> {
    let query = |route| {
        get(move |State(app), Extension(caller), Extension(connection), head| {
            handle_query(app, caller, connection, route, head)
        })
    };
    let routes = Router::new().route("/openapi.json", get(async || Json(openapi::describe())));
    Route::value_variants().iter().fold(routes, |routes, &route| routes.route(&route.path(), query(route)))
}

async fn handle_query(
    app: Arc<App>,
    caller: Caller,
    connection: Arc<Connection>,
    route: Route,
    head: Parts,
) -> Result<Response, ApiError> {
    let (query_string, scope) = (without_credentials(head.uri.query()), caller.scope.clone());
    let parse_query = move || Query::parse(route, &query_string, scope.clone());
    let query = parse_query()?;
    let content_type = query.format.content_type();
    let lacks_chunking = head.version < Version::HTTP_11 && head.method != Method::HEAD;
    let active_query = connection.start_query();
    let mut frames = Producer {
        app,
        caller,
        connection,
        parse_query: Box::new(parse_query),
        should_spool: lacks_chunking,
    }
    .spawn(query);

    let first_frame =
        frames.recv().await.unwrap_or_else(|| Err(ApiError::unavailable("the query was cancelled")))?;
    let framing_header = match first_frame {
        Frame::SpoolFailure(error) => return Ok(create_truncated_response(&error)),
        Frame::Length(length) => (header::CONTENT_LENGTH, length.into()),
        _ => {
            active_query.set_reset_on_close(lacks_chunking);
            (X_ACCEL_BUFFERING, HeaderValue::from_static("no"))
        }
    };
    let headers = [(header::CONTENT_TYPE, content_type), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, [framing_header], create_body(first_frame, frames, active_query)).into_response())
}

/// The body fails unless `frames` ends with [`Frame::End`].
fn create_body(
    first_frame: Frame,
    mut frames: mpsc::Receiver<Result<Frame, ApiError>>,
    active_query: ActiveQuery,
) -> Body {
    let mut first_frame = Some(first_frame);
    Body::from_stream(stream::poll_fn(move |context| {
        loop {
            let frame = match first_frame.take() {
                Some(frame) => Some(frame),
                None => ready!(frames.poll_recv(context)).and_then(Result::ok),
            };
            return Poll::Ready(match frame {
                Some(Frame::Length(_)) => continue,
                Some(Frame::Data(bytes)) => Some(Ok(bytes)),
                Some(Frame::End) => {
                    active_query.set_reset_on_close(false);
                    None
                }
                Some(Frame::SpoolFailure(_)) | None => {
                    Some(Err(io::Error::other("the query ended before its last row")))
                }
            });
        }
    }))
}

/// An error response that is one byte short of its `Content-Length`. So an export that fails part-way is a failed
/// transfer in every HTTP version, also to a client that ignores the status, as curl does by default.
fn create_truncated_response(error: &ApiError) -> Response {
    let json = serde_json::json!({ "error": error.message });
    let (text, mut response) = (json.to_string(), error.respond(json));
    response.headers_mut().insert(header::CONTENT_LENGTH, (text.len() + 1).into());
    let failure = stream::once(async {
        // hyper discards what it hasn't flushed when the body fails.
        tokio::task::yield_now().await;
        Err(io::Error::other("the response is truncated on purpose"))
    });
    response.map(|_| Body::from_stream(stream::iter([Ok(text)]).chain(failure)))
}

pub fn without_credentials(query: Option<&str>) -> String {
    let is_credential =
        |pair: &&str| pair.split_once('=').is_some_and(|(name, _)| CREDENTIALS.contains(&name));
    query.unwrap_or_default().split('&').filter(|pair| !is_credential(pair)).join("&")
}
