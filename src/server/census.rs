//! The gauges of the fleet, which take a query of MongoDB to keep up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::gauge;
use parking_lot::Mutex;

use super::App;
use crate::query;
use crate::reading::time;

/// However often it is scraped, the census rests this many times as long as it took.
const REST_PER_WORK: u32 = 50;
/// How long a scrape waits for a census that it has started. A longer one shows in a later scrape.
const PATIENCE: Duration = Duration::from_millis(250);

/// When the next census may start. `None` during one.
pub struct Schedule(Mutex<Option<Instant>>);

impl Default for Schedule {
    fn default() -> Self {
        Self(Mutex::new(Some(Instant::now())))
    }
}

pub async fn refresh(app: &Arc<App>) {
    let (started, Some(silent_after)) = (Instant::now(), app.silent_after) else { return };
    if app.census.0.lock().take_if(|next| *next <= started).is_none() {
        return;
    }
    let shared = app.clone();
    let counting = app.background.spawn(async move {
        let (ingest, silent_before_ms) =
            (shared.ingest.clone(), time::now_ms() - silent_after.as_millis() as i64);
        let census = shared.executor.run(async move { query::census(&ingest, silent_before_ms).await }).await;
        let census = census.inspect_err(|error| tracing::debug!("no census of the fleet: {}", error.message));
        let (sensors, silent) =
            census.map_or((f64::NAN, f64::NAN), |it| (it.sensors as f64, it.silent as f64));
        gauge!("weir_sensors").set(sensors);
        gauge!("weir_silent_sensors").set(silent);
        *shared.census.0.lock() = Some(Instant::now() + REST_PER_WORK * started.elapsed());
    });
    _ = tokio::time::timeout(PATIENCE, counting).await;
}
