//! The threads that answer requests. Each has a runtime of its own, and a connection stays on one.
//!
//! In a shared runtime, a request that has waited for the log resumes on any thread. That thread's cache is
//! cold, and it frees the other's memory, which together cost a tenth of the rate.

use std::io;
use std::sync::Arc;
use std::thread::available_parallelism;

use itertools::Itertools;
use tokio::runtime::{Builder, Handle, Runtime};

/// More than the one log can keep busy.
const MAX_WORKERS: usize = 16;
/// What a runtime keeps open for polling and waking.
const FILES_PER_WORKER: u64 = 4;

/// Each runtime, with a token of which each of its connections holds a copy.
pub struct Workers(Vec<(Runtime, Arc<()>)>);

impl Workers {
    pub fn start() -> io::Result<Self> {
        let count = available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
        let start =
            |_| Builder::new_multi_thread().worker_threads(1).thread_name("weir-http").enable_all().build();
        (0..count).map(start).map_ok(|runtime| (runtime, Arc::default())).collect::<io::Result<_>>().map(Self)
    }

    /// Where the listeners run.
    pub fn first(&self) -> &Handle {
        self.0[0].0.handle()
    }

    /// Runs it on the thread that has the fewest.
    pub fn spawn(&self, connection: impl Future + Send + 'static) {
        let least_busy = self.0.iter().min_by_key(|(_, token)| Arc::strong_count(token));
        let (runtime, token) = least_busy.expect("there is a worker");
        let token = token.clone();
        runtime.spawn(async move {
            let _token = token;
            connection.await;
        });
    }

    pub fn open_files(&self) -> u64 {
        FILES_PER_WORKER * self.0.len() as u64
    }
}

impl Drop for Workers {
    /// Without waiting for work that is left.
    fn drop(&mut self) {
        self.0.drain(..).for_each(|(runtime, _)| runtime.shutdown_background());
    }
}
