//! Who holds and who waits for how much of one pool. The caller supplies the lock and the clock.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{ClientId, LeaseStatus, Policy, to_clock_ms};

/// A client is admitted while it holds less than this many times the free capacity.
const MAX_HELD_PER_FREE: usize = 3;
/// A search for a lease to revoke reads every lease, so a client's failed search isn't repeated sooner.
const MIN_SEARCH_INTERVAL: Duration = Duration::from_millis(100);

pub struct Ledger {
    policy: Policy,
    free: usize,
    /// Numbers leases and grants in order.
    sequence: u64,
    leases: HashMap<u64, Entry>,
    accounts: HashMap<ClientId, Account>,
    /// Each client's requests, keyed by their lease's amount and id, so that small bodies go first. None is empty.
    queues: HashMap<ClientId, BTreeMap<(usize, u64), Request>>,
}

struct Entry {
    client: ClientId,
    amount: usize,
    is_revocable: bool,
    status: Arc<LeaseStatus>,
}

#[derive(Default)]
struct Account {
    held: usize,
    lease_count: usize,
    last_grant: u64,
    next_search_time: Option<Instant>,
}

struct Request {
    amount: usize,
    granted: oneshot::Sender<()>,
}

/// Which of a client's equal requests is granted first.
#[derive(Clone, Copy)]
enum QueueOrder {
    Oldest,
    /// After a revocation: a backlog behind a stalled lease is likely to stall too.
    Newest,
}

impl Ledger {
    pub fn new(policy: Policy) -> Self {
        let (leases, accounts, queues) = Default::default();
        Self { policy, free: policy.capacity, sequence: 0, leases, accounts, queues }
    }

    pub fn open_lease(&mut self, client: ClientId, status: Arc<LeaseStatus>) -> u64 {
        self.sequence += 1;
        self.leases.insert(self.sequence, Entry { client, amount: 0, is_revocable: true, status });
        self.accounts.entry(client).or_default().lease_count += 1;
        self.sequence
    }

    pub fn close_lease(&mut self, id: u64) {
        self.remove_lease(id);
        self.grant_queued(QueueOrder::Oldest);
    }

    pub fn make_irrevocable(&mut self, id: u64) -> bool {
        self.leases.get_mut(&id).map(|entry| entry.is_revocable = false).is_some()
    }

    pub fn try_grow(&mut self, id: u64, amount: usize, now: Instant) -> bool {
        while let Some(&Entry { client, .. }) = self.leases.get(&id) {
            if self.can_admit(client, amount) {
                self.grant(id, amount);
                return true;
            }
            if !self.revoke_one(client, amount, Duration::ZERO, now) {
                break;
            }
        }
        false
    }

    /// Returns `None` if `amount` is granted at once. The receiver fails if the lease is revoked.
    pub fn grow_or_enqueue(&mut self, id: u64, amount: usize) -> Option<oneshot::Receiver<()>> {
        if self.leases.get(&id).is_some_and(|entry| self.can_admit(entry.client, amount)) {
            self.grant(id, amount);
            return None;
        }
        let (granted, receiver) = oneshot::channel();
        if let Some(entry) = self.leases.get(&id) {
            let queue = self.queues.entry(entry.client).or_default();
            queue.insert((entry.amount, id), Request { amount, granted });
        }
        Some(receiver)
    }

    pub fn dequeue(&mut self, id: u64) -> Option<oneshot::Sender<()>> {
        let entry = self.leases.get(&id)?;
        let queue = self.queues.get_mut(&entry.client)?;
        let request = queue.remove(&(entry.amount, id))?;
        if queue.is_empty() {
            self.queues.remove(&entry.client);
        }
        Some(request.granted)
    }

    /// Revokes leases until the request of lease `id` is granted, or no lease is eligible.
    pub fn revoke_for_waiter(&mut self, id: u64, amount: usize, waited: Duration, now: Instant) {
        while let Some(&Entry { client, amount: held, .. }) = self.leases.get(&id)
            && self.queues.get(&client).is_some_and(|queue| queue.contains_key(&(held, id)))
            && self.revoke_one(client, amount, waited, now)
        {
            self.grant_queued(QueueOrder::Newest);
        }
    }

    fn can_admit(&self, client: ClientId, amount: usize) -> bool {
        let held = self.accounts[&client].held;
        amount <= self.free
            && (held + amount <= self.policy.minimum_share || held < MAX_HELD_PER_FREE * self.free)
    }

    fn grant(&mut self, id: u64, amount: usize) {
        let entry = self.leases.get_mut(&id).expect("the lease is open");
        let account = self.accounts.get_mut(&entry.client).expect("an open lease has an account");
        self.sequence += 1;
        self.free -= amount;
        entry.amount += amount;
        account.held += amount;
        account.last_grant = self.sequence;
    }

    fn grant_queued(&mut self, order: QueueOrder) {
        while let Some((id, amount)) = self.select_request(order) {
            let granted = self.dequeue(id).expect("the request is queued");
            self.grant(id, amount);
            _ = granted.send(());
        }
    }

    /// Returns the lease id and the amount of the request to grant next.
    fn select_request(&self, order: QueueOrder) -> Option<(u64, usize)> {
        let candidates = self.queues.iter().filter_map(|(client, queue)| {
            let oldest @ (&(smallest_amount, _), _) = queue.first_key_value()?;
            let (&(_, id), request) = match order {
                QueueOrder::Oldest => oldest,
                QueueOrder::Newest => queue.range(..=(smallest_amount, u64::MAX)).next_back()?,
            };
            let Account { held, last_grant, .. } = self.accounts[client];
            self.can_admit(*client, request.amount).then_some((held, last_grant, id, request.amount))
        });
        candidates.min().map(|(_, _, id, amount)| (id, amount))
    }

    /// Revokes one lease in favor of `client`'s request for `amount`. Returns false if none is eligible.
    fn revoke_one(&mut self, client: ClientId, amount: usize, waited: Duration, now: Instant) -> bool {
        let Account { held, next_search_time, .. } = self.accounts[&client];
        let Some(delay) = self.policy.preemption_delay.filter(|_| next_search_time <= Some(now)) else {
            return false;
        };
        let may_preempt =
            client != ClientId::Speculative && waited >= delay && held + amount <= self.policy.minimum_share;
        let now_ms = to_clock_ms(now);
        let revocable = self.leases.iter().filter(|(_, entry)| entry.is_revocable && entry.amount > 0);
        let eligible = revocable.filter_map(|(&id, entry)| {
            let owner_held = self.accounts[&entry.client].held;
            let stall_time_ms = entry.status.stall_time_ms.load(Ordering::Relaxed);
            let is_stalled = stall_time_ms <= now_ms && owner_held >= held;
            // The owner keeps at least what the requester gets, so the two can't preempt each other in turn.
            let is_excess = may_preempt && owner_held - entry.amount >= held + amount;
            (is_stalled || is_excess).then_some((
                is_stalled,
                owner_held,
                entry.amount,
                Reverse(stall_time_ms),
                id,
            ))
        });
        let Some((.., id)) = eligible.max() else {
            self.accounts.entry(client).or_default().next_search_time = Some(now + MIN_SEARCH_INTERVAL);
            return false;
        };
        self.leases[&id].status.revoke();
        self.remove_lease(id);
        true
    }

    fn remove_lease(&mut self, id: u64) {
        self.dequeue(id);
        let Some(entry) = self.leases.remove(&id) else { return };
        let account = self.accounts.get_mut(&entry.client).expect("an open lease has an account");
        self.free += entry.amount;
        account.held -= entry.amount;
        account.lease_count -= 1;
        if account.lease_count == 0 {
            self.accounts.remove(&entry.client);
        }
    }
}
