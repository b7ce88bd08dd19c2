//! MongoDB's clock, which bounds write times so that an instance with a fast clock can't win every conflict.

use std::borrow::Cow;
use std::sync::atomic::Ordering;

use mongodb::bson::doc;

use super::{Store, StoreError};
use crate::bucket::Bucket;
use crate::reading::WriteTime;

impl Store {
    /// MongoDB's clock as of the latest write, if there has been one.
    pub fn get_last_server_time(&self) -> Option<WriteTime> {
        Some(WriteTime(self.shared.server_time.load(Ordering::Relaxed)))
            .filter(|&time| time > WriteTime::UNKNOWN)
    }
}

pub struct ServerClock<'a> {
    store: &'a Store,
    /// The end of the millisecond that MongoDB last reported.
    limit: WriteTime,
}

impl<'a> ServerClock<'a> {
    pub async fn read(store: &'a Store) -> Result<Self, StoreError> {
        let database = store.database().await?;
        let reply = store.timed(async move { database.run_command(doc! { "hello": 1 }).await }).await?;
        let now_ms = reply.get_datetime("localTime").map_err(mongodb::error::Error::from)?.timestamp_millis();
        let limit = WriteTime(WriteTime::from_ms(now_ms + 1).0 - 1);
        store.shared.server_time.store(limit.0, Ordering::Relaxed);
        Ok(Self { store, limit })
    }

    /// `incoming` with its times lowered to MongoDB's clock. Call it after [`ServerClock::reset_future_times`],
    /// so that no stored time is later than the cap.
    pub fn cap_write_times<'b>(&self, incoming: &'b Bucket) -> Cow<'b, Bucket> {
        let mut capped = Cow::Borrowed(incoming);
        if incoming.find_max_write_time() > self.limit {
            capped.to_mut().replace_write_times_after(self.limit, self.limit);
        }
        capped
    }

    /// Resets the stored times that lie in MongoDB's future, which they do only after its clock was set back.
    pub async fn reset_future_times(&mut self, stored: &mut Bucket) -> Result<(), StoreError> {
        if stored.find_max_write_time() > self.limit {
            // Another instance may have written the document since the clock was read.
            *self = Self::read(self.store).await?;
            stored.replace_write_times_after(self.limit, WriteTime::UNKNOWN);
        }
        Ok(())
    }
}
