//! One reading per request on many connections, as fast as the target answers.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::meter::Meter;
use super::swarm::{Swarm, percentile_ms};
use super::{Workload::Posts, verify};
use crate::options::Options;
use crate::table::Figure;
use crate::target::{Access, Target};

/// More than one client thread can send, so that the fleet never runs out of readings.
const MAX_REQUESTS_PER_SECOND: usize = 1_000_000;

pub fn run(target: &dyn Target, options: &Options, access: &Access) -> Result<Vec<Figure>> {
    let most = MAX_REQUESTS_PER_SECOND * options.seconds(Posts);
    let fleet = options.fleet_lasting(Posts, most.div_ceil(60 * options.sensors(Posts)));
    let swarm =
        Swarm::connect(target.http()?.address(), options.connections(Posts), access, options.reconnect)?;

    let meter = Meter::start(target)?;
    let start = Instant::now();
    let deadline = start + Duration::from_secs(options.seconds(Posts) as u64);
    let mut latencies = Vec::with_capacity(most);
    let readings = fleet.readings().take_while(|_| Instant::now() < deadline);
    swarm.post(readings.map(|reading| (reading, None)), |_, latency| latencies.push(latency))?;
    let seconds = start.elapsed().as_secs_f64();
    // The flush counts towards CPU, so that work put off until later isn't free.
    target.flush()?;
    let cost = meter.read()?;

    let requests = latencies.len();
    let mut figures = vec![
        Figure::new("requests/s", requests as f64 / seconds, 0).compared(),
        Figure::new("p50 latency, ms", percentile_ms(&mut latencies, 50), 1).compared(),
        Figure::new("p99 latency, ms", percentile_ms(&mut latencies, 99), 1).compared(),
    ];
    if target.stores_readings() {
        figures.push(verify(target, &fleet, 0..requests)?);
    }
    figures.extend(cost.cpu_per_request(requests));
    figures.extend(cost.memory());
    Ok(figures)
}
