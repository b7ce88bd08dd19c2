use futures_util::FutureExt;
use itertools::Itertools;
use tokio::sync::oneshot::Receiver;

use super::*;

const DELAY: Duration = Duration::from_secs(1);

struct TestLease {
    id: u64,
    status: Arc<LeaseStatus>,
    pending: Option<Receiver<()>>,
}

impl TestLease {
    fn is_granted(&mut self) -> bool {
        self.pending.take_if(|pending| pending.try_recv().is_ok());
        self.pending.is_none()
    }

    fn is_revoked(&self) -> bool {
        self.status.is_revoked()
    }
}

fn create_ledger(capacity: usize, minimum_share: usize) -> Ledger {
    Ledger::new(Policy { capacity, minimum_share, preemption_delay: Some(DELAY) })
}

fn request_lease(ledger: &mut Ledger, client: u8, amount: usize) -> TestLease {
    let status = Arc::new(LeaseStatus::new());
    let id = ledger.open_lease(ClientId::Token([client; 8]), status.clone());
    TestLease { id, status, pending: ledger.grow_or_enqueue(id, amount) }
}

fn request_units(ledger: &mut Ledger, client: u8, count: usize) -> Vec<TestLease> {
    (0..count).map(|_| request_lease(ledger, client, 1)).collect()
}

fn find_granted(leases: &mut [TestLease]) -> Vec<usize> {
    leases.iter_mut().positions(TestLease::is_granted).collect()
}

#[test]
fn each_greedy_client_gets_three_quarters_of_what_is_free() {
    let mut ledger = create_ledger(16, 1);
    let counts = [1, 2, 3].map(|client| find_granted(&mut request_units(&mut ledger, client, 20)).len());
    assert_eq!(counts, [12, 3, 1]);
}

#[test]
fn the_minimum_share_may_take_all_that_is_free() {
    let mut ledger = create_ledger(256, 64);
    let counts = [1, 2].map(|client| find_granted(&mut request_units(&mut ledger, client, 256)).len());
    assert_eq!(counts, [192, 64]);
}

#[test]
fn a_freed_permit_skips_the_backlog_of_the_client_that_freed_it() {
    let mut ledger = create_ledger(1, 1);
    let (mut backlog, mut other) = (request_units(&mut ledger, 1, 5), request_lease(&mut ledger, 2, 1));
    ledger.close_lease(backlog[0].id);
    assert!(other.is_granted());
    ledger.close_lease(other.id);
    assert_eq!(find_granted(&mut backlog), [0, 1]);
}

#[test]
fn a_stalled_lease_goes_to_the_newest_request_of_the_same_client() {
    let (mut ledger, now) = (create_ledger(1, 1), Instant::now());
    let mut leases = request_units(&mut ledger, 1, 4);
    leases[0].status.set_stall_time(Some(now + STALL_TIMEOUT));
    ledger.revoke_for_waiter(leases[1].id, 1, DELAY, now);
    assert!(!leases[0].is_revoked());
    ledger.revoke_for_waiter(leases[1].id, 1, DELAY, now + STALL_TIMEOUT);
    assert!(leases[0].is_revoked());
    assert_eq!(find_granted(&mut leases), [0, 3]);
}

#[test]
fn an_active_lease_is_preempted_only_for_a_client_below_its_minimum_share() {
    let (mut ledger, now) = (create_ledger(3, 1), Instant::now());
    let (active, mut waiting) = (request_units(&mut ledger, 1, 3), request_units(&mut ledger, 2, 2));
    ledger.revoke_for_waiter(waiting[0].id, 1, Duration::ZERO, now);
    assert!(find_granted(&mut waiting).is_empty());
    ledger.revoke_for_waiter(waiting[0].id, 1, DELAY, now + DELAY);
    ledger.revoke_for_waiter(waiting[0].id, 1, 2 * DELAY, now + 2 * DELAY);
    assert_eq!(find_granted(&mut waiting), [1]);
    assert_eq!(active.iter().map(TestLease::is_revoked).collect_vec(), [false, false, true]);
}

#[test]
fn neither_an_irrevocable_lease_nor_one_of_a_smaller_client_is_revoked() {
    let (mut ledger, now) = (create_ledger(10, 10), Instant::now());
    let leases = [request_lease(&mut ledger, 1, 8), request_lease(&mut ledger, 2, 2)];
    leases.iter().for_each(|lease| lease.status.set_stall_time(Some(now)));
    assert!(ledger.make_irrevocable(leases[0].id));
    let mut waiting = request_lease(&mut ledger, 1, 1);
    ledger.revoke_for_waiter(waiting.id, 1, DELAY, now + DELAY);
    assert!(!waiting.is_granted() && !leases.iter().any(TestLease::is_revoked));
}

#[tokio::test]
async fn requests_that_time_out_or_are_dropped_leak_no_capacity() {
    let (pool, client) = (FairPool::new(Policy::for_permits(1)), ClientId::Token([1; 8]));
    let held = pool.acquire(client, Duration::ZERO).await.unwrap();
    assert!(pool.acquire(client, Duration::from_millis(1)).await.is_none());
    let mut granted_but_dropped = Box::pin(pool.acquire(client, Duration::MAX));
    assert!((&mut granted_but_dropped).now_or_never().is_none());
    drop(held);
    drop(granted_but_dropped);
    assert!(pool.acquire(client, Duration::ZERO).await.is_some());
}
