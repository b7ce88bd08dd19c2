//! Error answers, and the status that each cause gets.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tokio::task::JoinError;

use crate::decode::Oversized;
use crate::ingest::Incomplete;
use crate::memory_budget::MemoryError;
use crate::query::QueryError;
use crate::store::StoreError;
use crate::wal::AppendError;

const RETRY_AFTER_SECONDS: HeaderValue = HeaderValue::from_static("5");

#[derive(Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn unavailable(message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn respond(&self, body: serde_json::Value) -> Response {
        let mut response = (self.status, Json(body)).into_response();
        let headers = response.headers_mut();
        match self.status {
            StatusCode::SERVICE_UNAVAILABLE => _ = headers.insert(header::RETRY_AFTER, RETRY_AFTER_SECONDS),
            // Not Basic: a browser would keep those credentials and lend them to other sites' requests.
            StatusCode::UNAUTHORIZED => {
                _ = headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
            }
            _ => {}
        }
        response
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        self.respond(json!({ "error": self.message }))
    }
}

impl From<AppendError> for ApiError {
    fn from(error: AppendError) -> Self {
        Self::unavailable(error)
    }
}

impl From<Incomplete> for ApiError {
    fn from(error: Incomplete) -> Self {
        Self::unavailable(error)
    }
}

impl From<JoinError> for ApiError {
    fn from(error: JoinError) -> Self {
        if error.is_panic() {
            return Self::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "the request's task panicked; see weir's log",
            );
        }
        Self::unavailable(error)
    }
}

impl From<Oversized> for ApiError {
    fn from(error: Oversized) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, error)
    }
}

impl From<QueryError> for ApiError {
    fn from(error: QueryError) -> Self {
        match error {
            QueryError::Invalid(_) | QueryError::Memory(MemoryError::LimitExceeded(_)) => {
                Self::bad_request(error)
            }
            QueryError::Forbidden(_) => Self::new(StatusCode::FORBIDDEN, error),
            QueryError::Io(_) | QueryError::Store(StoreError::Unreadable { .. }) => {
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
            }
            _ => Self::unavailable(error),
        }
    }
}
