//! The resources that requests compete for, and the size of each.

use std::time::Duration;

use super::Limits;
use super::error::ApiError;
use super::fair::{ClientId, FairPool, Lease, Policy};

/// How many bodies of the largest size may be in memory at once.
pub const MAX_BUFFERED_BODIES: usize = 4;
/// Large and compressed bodies that are decoded at one time. Each may take `max_decompressed` twice over.
const MAX_CONCURRENT_DECODES: usize = 2;
/// Applies separately to `/v1/flush` requests and to the scans that precede deletions.
const MAX_CONCURRENT_COMMANDS: usize = 4;
/// Most holders finish sooner, so a short burst interrupts nobody.
const PREEMPTION_DELAY: Option<Duration> = Some(Duration::from_secs(1));

pub struct Pools {
    pub queries: FairPool,
    pub body_bytes: FairPool,
    pub spool_bytes: FairPool,
    pub decodes: FairPool,
    pub flushes: FairPool,
    pub deletion_scans: FairPool,
}

impl Pools {
    pub fn new(limits: &Limits) -> Self {
        let max_body = limits.max_body.as_u64() as usize;
        Self {
            queries: FairPool::new(Policy {
                capacity: limits.max_queries,
                minimum_share: 1,
                preemption_delay: PREEMPTION_DELAY,
            }),
            body_bytes: FairPool::new(Policy {
                capacity: MAX_BUFFERED_BODIES * max_body,
                minimum_share: max_body,
                preemption_delay: PREEMPTION_DELAY,
            }),
            spool_bytes: FairPool::new(Policy {
                capacity: limits.max_spool.as_u64() as usize,
                minimum_share: 0,
                preemption_delay: None,
            }),
            decodes: FairPool::new(Policy::for_permits(MAX_CONCURRENT_DECODES)),
            flushes: FairPool::new(Policy::for_permits(MAX_CONCURRENT_COMMANDS)),
            deletion_scans: FairPool::new(Policy::for_permits(MAX_CONCURRENT_COMMANDS)),
        }
    }
}

/// One address may use every connection, as a reverse proxy does, until another address needs one.
pub fn create_connection_pool(capacity: usize) -> FairPool {
    FairPool::new(Policy { capacity, minimum_share: capacity, preemption_delay: Some(Duration::ZERO) })
}

/// Waits for a permit of [`Pools::flushes`] or [`Pools::deletion_scans`].
pub async fn acquire_command_permit(
    pool: &FairPool,
    client: ClientId,
    limits: &Limits,
) -> Result<Lease, ApiError> {
    pool.acquire(client, limits.read_timeout).await.ok_or_else(|| {
        ApiError::unavailable(format!(
            "the request waited {:?} (limits.read_timeout) for its turn: at most {MAX_CONCURRENT_COMMANDS} of its kind run at once",
            limits.read_timeout
        ))
    })
}
