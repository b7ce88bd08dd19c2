//! The memory that all queries share.
//!
//! One query may use half of the budget. A reservation grows only if all queries but the largest then fit in
//! the other half. So the largest query never waits, and waiting can't deadlock (the banker's algorithm).

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytesize::ByteSize;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Reservations are multiples of this, so that most calls of [`Reservation::resize`] take no lock.
const GRANULE_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum MemoryError {
    #[error(
        "the query needs more than {} of memory, half of limits.max_query_memory; select fewer sensors or \
         fields, a shorter range or a longer step",
        ByteSize(*.0 as u64)
    )]
    LimitExceeded(usize),
    #[error("other queries have used all of limits.max_query_memory for {0:?}")]
    Timeout(Duration),
}

pub struct MemoryBudget {
    query_limit_bytes: usize,
    timeout: Duration,
    next_account_id: AtomicU64,
    bytes_by_account: Mutex<HashMap<u64, usize>>,
    released: Notify,
}

impl MemoryBudget {
    /// A reservation that can't grow within `timeout` fails.
    pub fn new(total: ByteSize, timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            query_limit_bytes: total.as_u64() as usize / 2,
            timeout,
            next_account_id: AtomicU64::new(0),
            bytes_by_account: Mutex::default(),
            released: Notify::new(),
        })
    }

    pub fn open_account(self: &Arc<Self>) -> Account {
        let id = self.next_account_id.fetch_add(1, Ordering::Relaxed);
        Account(Arc::new(AccountHandle { budget: self.clone(), id }))
    }

    /// Returns false if the account has to wait.
    fn try_charge(&self, id: u64, bytes: usize) -> Result<bool, MemoryError> {
        let mut accounts = self.bytes_by_account.lock();
        let own_bytes = accounts.get(&id).unwrap_or(&0) + bytes;
        if own_bytes > self.query_limit_bytes {
            return Err(MemoryError::LimitExceeded(self.query_limit_bytes));
        }
        let largest_bytes = accounts.values().copied().fold(own_bytes, usize::max);
        let is_safe = accounts.values().sum::<usize>() + bytes - largest_bytes <= self.query_limit_bytes;
        if is_safe {
            accounts.insert(id, own_bytes);
        }
        Ok(is_safe)
    }
}

/// One query's use of the budget. Everything is released when the last clone is dropped.
#[derive(Clone)]
pub struct Account(Arc<AccountHandle>);

struct AccountHandle {
    budget: Arc<MemoryBudget>,
    id: u64,
}

impl Drop for AccountHandle {
    fn drop(&mut self) {
        self.budget.bytes_by_account.lock().remove(&self.id);
        self.budget.released.notify_waiters();
    }
}

impl Account {
    /// The size of a buffer that could be of any size, at some cost in speed. A query has only a few of these.
    pub fn buffer_bytes(&self) -> usize {
        self.0.budget.query_limit_bytes / 8
    }

    pub fn create_reservation(&self) -> Reservation {
        Reservation { account: self.clone(), bytes: 0 }
    }

    /// Reserves `bytes` until the query ends.
    pub async fn charge(&self, bytes: usize) -> Result<(), MemoryError> {
        let AccountHandle { budget, id } = &*self.0;
        if budget.try_charge(*id, bytes)? {
            return Ok(());
        }
        let retry = async {
            loop {
                let released = pin!(budget.released.notified());
                if budget.try_charge(*id, bytes)? {
                    return Ok(());
                }
                released.await;
            }
        };
        tokio::time::timeout(budget.timeout, retry).await.unwrap_or(Err(MemoryError::Timeout(budget.timeout)))
    }

    fn release(&self, bytes: usize) {
        let AccountHandle { budget, id } = &*self.0;
        if bytes > 0 {
            budget.bytes_by_account.lock().entry(*id).and_modify(|own_bytes| *own_bytes -= bytes);
            budget.released.notify_waiters();
        }
    }
}

/// The memory of one data structure, released on drop.
pub struct Reservation {
    account: Account,
    bytes: usize,
}

impl Reservation {
    /// Waits if growing to `bytes` needs memory that other queries use.
    #[inline]
    pub async fn resize(&mut self, bytes: usize) -> Result<(), MemoryError> {
        let bytes = bytes.next_multiple_of(GRANULE_BYTES);
        if bytes > self.bytes {
            Box::pin(self.account.charge(bytes - self.bytes)).await?;
        } else {
            self.account.release(self.bytes - bytes);
        }
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.account.release(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::try_join_all;

    use super::*;

    const MIB: usize = 1 << 20;

    fn create_budget(timeout: Duration) -> Arc<MemoryBudget> {
        MemoryBudget::new(ByteSize::mib(20), timeout)
    }

    #[tokio::test]
    async fn one_query_gets_at_most_half_and_leaves_the_rest_to_others() {
        let budget = create_budget(Duration::from_secs(60));
        let [mut stalled, mut second, mut third] =
            [(); 3].map(|()| budget.open_account().create_reservation());
        assert!(matches!(stalled.resize(11 * MIB).await, Err(MemoryError::LimitExceeded(_))));
        stalled.resize(10 * MIB).await.unwrap();
        second.resize(10 * MIB).await.unwrap();

        let mut waiting = pin!(third.resize(MIB));
        assert!(waiting.as_mut().now_or_never().is_none());
        drop(second);
        waiting.await.unwrap();
    }

    #[tokio::test]
    async fn a_wait_ends_with_a_timeout() {
        let budget = create_budget(Duration::from_millis(1));
        let accounts = [(); 3].map(|()| budget.open_account());
        accounts[0].charge(10 * MIB).await.unwrap();
        accounts[1].charge(10 * MIB).await.unwrap();
        assert!(matches!(accounts[2].charge(1).await, Err(MemoryError::Timeout(_))));
    }

    #[tokio::test]
    async fn queries_that_grow_in_turn_all_finish_within_the_budget() {
        let budget = create_budget(Duration::from_secs(60));
        let grow = async |_| {
            let mut reservation = budget.open_account().create_reservation();
            for size in 1..=10 {
                reservation.resize(size * MIB).await?;
                assert!(budget.bytes_by_account.lock().values().sum::<usize>() <= 20 * MIB);
                tokio::task::yield_now().await;
            }
            Ok::<_, MemoryError>(())
        };
        try_join_all((0..16).map(grow)).await.unwrap();
        assert!(budget.bytes_by_account.lock().is_empty());
    }
}
