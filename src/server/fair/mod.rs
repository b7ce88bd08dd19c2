//! A bounded resource that clients share: connections, body memory, spool space or permits for work.
//!
//! - **Admission.** Beyond its minimum share, a client gets more only while it holds less than three times
//!   what is free. Alone it can use three quarters of the capacity, and the rest stays free for others.
//! - **Order.** Freed capacity goes to the waiting client that holds least, and round-robin among equals.
//! - **Revocation.** A request that can't be admitted revokes a stalled lease of any client that holds at
//!   least as much, its own included: clients behind one address or token can't be told apart otherwise.
//!   A client below its minimum share also revokes an active lease of one that holds more.

mod ledger;
#[cfg(test)]
mod tests;

use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use ledger::Ledger;

/// How long a peer may make no progress before its lease counts as stalled.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(3);
/// How often a waiting request looks for a lease to revoke.
const REVOCATION_INTERVAL: Duration = Duration::from_millis(200);

/// The unit of fairness.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum ClientId {
    /// A token's first 8 characters, as in `auth.revoked`.
    Token([u8; 8]),
    Address(IpAddr),
    /// Speculative work for any client. It never revokes an active lease.
    Speculative,
}

#[derive(Clone, Copy)]
pub struct Policy {
    pub capacity: usize,
    /// What a client may hold even if that leaves nothing free.
    pub minimum_share: usize,
    /// How long a request waits before it may revoke an active lease. `None` disables all revocation.
    pub preemption_delay: Option<Duration>,
}

impl Policy {
    /// For work that can't be interrupted, with one permit for each job.
    pub fn for_permits(capacity: usize) -> Self {
        Self { capacity, minimum_share: 1, preemption_delay: None }
    }
}

#[derive(Clone)]
pub struct FairPool(Arc<Mutex<Ledger>>);

/// A client's part of a pool, which is returned on drop.
pub struct Lease {
    pool: FairPool,
    id: u64,
    status: Arc<LeaseStatus>,
}

/// What a lease's holder and its pool tell each other without the pool's lock.
pub struct LeaseStatus {
    /// In [`to_clock_ms`] units; `u64::MAX` while the holder isn't waiting for its peer.
    stall_time_ms: AtomicU64,
    is_revoked: AtomicBool,
    waker: AtomicWaker,
}

impl FairPool {
    pub fn new(policy: Policy) -> Self {
        Self(Arc::new(Mutex::new(Ledger::new(policy))))
    }

    /// Returns a lease that holds nothing yet.
    pub fn open_lease(&self, client: ClientId) -> Lease {
        let status = Arc::new(LeaseStatus::new());
        Lease { id: self.0.lock().open_lease(client, status.clone()), pool: self.clone(), status }
    }

    /// Waits up to `max_wait` for one unit.
    pub async fn acquire(&self, client: ClientId, max_wait: Duration) -> Option<Lease> {
        let mut lease = self.open_lease(client);
        lease.grow(1, max_wait).await.then_some(lease)
    }
}

impl Lease {
    pub fn status(&self) -> &Arc<LeaseStatus> {
        &self.status
    }

    /// Adds `amount` if that needs no waiting.
    pub fn try_grow(&mut self, amount: usize) -> bool {
        self.pool.0.lock().try_grow(self.id, amount, Instant::now())
    }

    /// Adds `amount`. Returns false after `max_wait`, or if the lease is revoked.
    pub async fn grow(&mut self, amount: usize, max_wait: Duration) -> bool {
        let (ledger, start_time) = (&self.pool.0, Instant::now());
        let Some(mut granted) = ledger.lock().grow_or_enqueue(self.id, amount) else { return true };
        let _dequeue = scopeguard::guard((), |()| _ = ledger.lock().dequeue(self.id));
        loop {
            let waited = start_time.elapsed();
            ledger.lock().revoke_for_waiter(self.id, amount, waited, Instant::now());
            match timeout(REVOCATION_INTERVAL.min(max_wait.saturating_sub(waited)), &mut granted).await {
                Ok(outcome) => return outcome.is_ok(),
                Err(_) if start_time.elapsed() >= max_wait => return false,
                Err(_) => {}
            }
        }
    }

    /// Protects the lease from now on. Returns false if it is already revoked.
    pub fn make_irrevocable(&mut self) -> bool {
        self.pool.0.lock().make_irrevocable(self.id)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.0.lock().close_lease(self.id);
    }
}

impl LeaseStatus {
    fn new() -> Self {
        Self { stall_time_ms: u64::MAX.into(), is_revoked: false.into(), waker: AtomicWaker::new() }
    }

    /// Sets when the lease counts as stalled. `None` while the holder isn't waiting for its peer.
    #[inline]
    pub fn set_stall_time(&self, time: Option<Instant>) {
        self.stall_time_ms.store(time.map_or(u64::MAX, to_clock_ms), Ordering::Relaxed);
    }

    /// As [`LeaseStatus::set_stall_time`], unless the current stall time is later.
    #[inline]
    pub fn postpone_stall_time(&self, time: Instant) {
        self.stall_time_ms.fetch_max(to_clock_ms(time), Ordering::Relaxed);
    }

    /// Tells the holder to stop.
    pub fn revoke(&self) {
        self.is_revoked.store(true, Ordering::Release);
        self.waker.wake();
    }

    #[inline]
    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(Ordering::Acquire)
    }

    /// Only the task that polled last is woken.
    #[inline]
    pub fn poll_revoked(&self, context: &Context) -> Poll<()> {
        self.waker.register(context.waker());
        if self.is_revoked() { Poll::Ready(()) } else { Poll::Pending }
    }

    pub async fn wait_until_revoked(&self) {
        poll_fn(|context| self.poll_revoked(context)).await
    }
}

/// Milliseconds since the first call, so that a time fits in an atomic integer.
fn to_clock_ms(time: Instant) -> u64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    time.saturating_duration_since(*ORIGIN).as_millis() as u64
}
