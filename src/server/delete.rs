//! `DELETE /v1/readings`.

use std::sync::Arc;

use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde_json::{Value, json};

use super::error::ApiError;
use super::gate::Caller;
use super::{App, pools, read};
use crate::ingest::Deleted;
use crate::query::Removal;

pub async fn delete(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    RawQuery(query): RawQuery,
) -> Result<(StatusCode, Json<Value>), ApiError> {
    let removal = Removal::parse(&read::without_credentials(query.as_deref()), caller.scope)?;
    // Not a query slot: the scan may wait for an earlier deletion, and downloads must not delay it.
    let permit = pools::acquire_command_permit(&app.pools.deletion_scans, caller.client, &app.limits).await?;
    let (ingest, budget) = (app.ingest.clone(), app.query_memory.clone());
    let scan = app.executor.run(async move {
        let _permit = permit;
        Ok((removal.measure(&ingest, &budget).await?, removal))
    });
    let ((extent, removal), ingest) = (scan.await?, app.ingest.clone());
    let work = app.background.spawn(async move {
        let (status, word) = if removal.is_dry_run {
            (StatusCode::OK, "dry run")
        } else {
            match ingest.delete(&removal.deletion).await? {
                Deleted::Done => (StatusCode::OK, "deleted"),
                // Not a 503: a second request would also remove what is written between the two.
                Deleted::Pending => (StatusCode::ACCEPTED, "pending"),
                Deleted::Refused(cause) => {
                    return Err(ApiError::new(StatusCode::CONFLICT, format!("some values remain: {cause}")));
                }
            }
        };
        let body = json!({ "status": word, "values": extent.values, "hours": extent.hours });
        Ok((status, Json(body)))
    });
    work.await?
}
