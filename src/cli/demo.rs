//! `weir serve --demo`: three rivers' made-up history, and then a reading a minute from each sensor.

use std::f64::consts::TAU;
use std::sync::Arc;
use std::time::Duration;

use crate::ingest::Ingest;
use crate::reading::time::{self, DAY_MS, HOUR_MS};
use crate::reading::{Batch, Draft, Value};

const MINUTE_MS: i64 = 60_000;
const HISTORY_MS: i64 = 30 * DAY_MS;
const SENSORS_PER_RIVER: usize = 8;
/// Name, turbidity in fair weather (NTU), and mean water temperature (°C).
const RIVERS: [(&str, f64, f64); 3] =
    [("pawnee", 3.0, 11.0), ("cimarron", 6.5, 14.0), ("niobrara", 1.6, 7.5)];

struct Sensor {
    name: String,
    river: usize,
    /// Counted downstream.
    station: usize,
    drift: f64,
    /// One sensor falls silent, and one has a gap.
    offline_ms: std::ops::Range<i64>,
}

/// Runs until the log closes.
pub async fn feed(ingest: Arc<Ingest>) -> anyhow::Result<()> {
    let (started_ms, mut random) = (time::now_ms(), fastrand::Rng::with_seed(1));
    let mut sensors: Vec<Sensor> = itertools::iproduct!(0..RIVERS.len(), 0..SENSORS_PER_RIVER)
        .map(|(river, station)| {
            let name = format!("{}-{:02}", RIVERS[river].0, station + 1);
            let offline_ms = match (river, station) {
                (1, 5) => started_ms - 9 * HOUR_MS..i64::MAX,
                (0, 2) => started_ms - 4 * DAY_MS..started_ms - 3 * DAY_MS,
                _ => 0..0,
            };
            Sensor { name, river, station, drift: 0.0, offline_ms }
        })
        .collect();
    let accepted = metrics::counter!("weir_readings_accepted_total", "protocol" => "demo");
    // Sensors take turns through each minute, so that readings arrive at a steady rate.
    let turn_ms = MINUTE_MS / sensors.len() as i64;
    let (mut time_ms, mut draft) = ((started_ms - HISTORY_MS) / MINUTE_MS * MINUTE_MS, Draft::default());
    loop {
        let (mut batch, until_ms) = (Batch::with_capacity(0), time::now_ms().min(time_ms + DAY_MS));
        let mut readings = 0;
        while time_ms <= until_ms {
            let sensor = &mut sensors[(time_ms % MINUTE_MS / turn_ms) as usize];
            if !sensor.offline_ms.contains(&time_ms) {
                sensor.measure(time_ms, started_ms, &mut random, &mut draft)?;
                batch.push(&draft)?;
                readings += 1;
            }
            time_ms += turn_ms;
        }
        if readings > 0 {
            ingest.submit(batch).await?;
            accepted.increment(readings);
        }
        tokio::time::sleep(Duration::from_millis((time_ms - time::now_ms()).max(0) as u64)).await;
    }
}

impl Sensor {
    fn measure(
        &mut self,
        time_ms: i64,
        started_ms: i64,
        random: &mut fastrand::Rng,
        draft: &mut Draft,
    ) -> anyhow::Result<()> {
        let (location, clear, mean_temperature) = RIVERS[self.river];
        let days = (time_ms - started_ms) as f64 / DAY_MS as f64;
        // Each storm's silt rises fast, settles slowly, and reaches the lower stations later.
        let silt = |(day, size): (f64, f64)| {
            let age = (days - day - 0.4 * self.river as f64 - 0.03 * self.station as f64).max(0.0) / 0.25;
            size * age * (-age).exp()
        };
        let storms: f64 = [(-24.0, 5.0), (-15.5, 2.5), (-6.0, 8.0), (-1.1, 4.0)].map(silt).iter().sum();
        self.drift = 0.998 * self.drift + 0.012 * (random.f64() - 0.5);
        let noise = 0.12 * (random.f64() - 0.5);
        let turbidity = clear * (1.0 + 0.04 * self.station as f64 + storms) * (1.0 + self.drift + noise);
        let sun = (TAU * ((time_ms % DAY_MS) as f64 / DAY_MS as f64 - 0.6)).sin();
        let temperature =
            mean_temperature + 1.4 * sun + (days / 4.0).sin() - 0.5 * storms + 2.0 * self.drift + noise;

        draft.clear();
        draft.sensor.extend_from_slice(self.name.as_bytes());
        draft.set_location(location);
        draft.time_ms = Some(time_ms);
        for (field, value) in [("turbidity", turbidity), ("temperature", temperature)] {
            draft.push(field.as_bytes(), Value::Number((value * 100.0).round() / 100.0))?;
        }
        Ok(())
    }
}
