//! The connection, and the server behind it.

use super::{Check, Finding, counted, skipped};
use crate::store::inspect::{Server, Topology};
use crate::store::{Store, StoreError};

const OLDEST_TESTED_VERSION: u32 = 7;
const MAX_CLOCK_GAP_MS: i64 = 1000;

pub fn judge(address: &str, server: &Server) -> Vec<Finding> {
    let Server { version, topology, round_trip, clock_offset_ms, .. } = server;
    let layout = match topology {
        Topology::Standalone => "a single server".into(),
        Topology::ReplicaSet { name, members, .. } => {
            format!("replica set {name:?} of {}", counted(*members, "member"))
        }
        Topology::Sharded => "a sharded cluster".into(),
    };
    let text = format!(
        "{address}: MongoDB {version}, {layout}, answering in {:.1} ms",
        1e3 * round_trip.as_secs_f64()
    );
    let mut findings = vec![Finding::ok(Check::Connection, text)];
    let mut warn = |text: String, remedy| findings.push(Finding::warning(Check::Connection, text, remedy));

    if version.split('.').next().and_then(|major| major.parse().ok()) < Some(OLDEST_TESTED_VERSION) {
        warn(format!("weir isn't tested with MongoDB before {OLDEST_TESTED_VERSION}.0"), "Upgrade MongoDB.");
    }
    if let Topology::ReplicaSet { members: 2, arbiters: 1.., .. } = topology {
        warn(
            "with two members and an arbiter, no flush is confirmed while either member is away".into(),
            "Replace the arbiter with a member that holds data.",
        );
    }
    // MongoDB read its clock at some point of the round trip, so only the excess is certain.
    if clock_offset_ms.abs() - round_trip.as_millis() as i64 / 2 > MAX_CLOCK_GAP_MS {
        let direction = if *clock_offset_ms > 0 { "ahead of" } else { "behind" };
        warn(
            format!(
                "this machine's clock is {:.1} s {direction} MongoDB's",
                clock_offset_ms.abs() as f64 / 1e3
            ),
            "Synchronise both with NTP. The order of writes across instances, and the times of untimed \
             readings, depend on the clock.",
        );
    }
    findings
}

/// Makes the read with which every flush and query starts.
pub async fn check_causal_read(store: &Store, server: &Server) -> Option<Finding> {
    const REMEDY: &str = "weir needs majority reads with afterClusterTime. Use MongoDB itself, with a majority \
                          of its members up: compatible servers such as Amazon DocumentDB may lack them.";
    match store.run_causal_read(server).await {
        Ok(()) if server.operation_time.is_some() || matches!(server.topology, Topology::Standalone) => None,
        Ok(()) => {
            let text = "the cluster reports no operationTime, so it has no causally consistent reads";
            Some(Finding::error(Check::Connection, text, REMEDY))
        }
        Err(error) if error.is_unauthorized() => {
            Some(skipped(Check::Connection, "weir's read couldn't be tried", &error))
        }
        Err(error) => Some(Finding::error(Check::Connection, format!("weir's read failed: {error}"), REMEDY)),
    }
}

/// Reports buckets that version 0.1.0 stored in one of MongoDB's internal databases.
pub async fn check_database(store: &Store) -> Option<Finding> {
    let name = store.find_internal_database().await.ok()??;
    Some(Finding::warning(
        Check::Buckets,
        format!("the buckets are in MongoDB's internal database {name}, and weir keeps using them there"),
        format!(
            "Stop every instance, move the collection, and start them again:\n{}",
            store.format_move_command()
        ),
    ))
}

pub fn unreachable(address: &str, error: &StoreError) -> Finding {
    Finding::error(Check::Connection, format!("{address}: {error}"), remedy(error))
}

pub fn remedy(error: &StoreError) -> &'static str {
    match error {
        _ if error.is_unauthorized() => "Connect as a user with the roles read and clusterMonitor.",
        StoreError::Timeout(_) => "If the server is only slow, raise store.timeout or lower --sample.",
        _ => "Check that MongoDB is running, and the URI's hosts, credentials, authSource and TLS options.",
    }
}
