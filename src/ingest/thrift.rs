//! Has the allocator return freed memory at once while the buffer is short of room.
//!
//! By default it holds on to freed pages for a while. When the buffer turns over quickly, those come to
//! more than the buffer itself. Returning them costs page faults, so it isn't done all the time.

use std::ffi::c_long;
use std::time::{Duration, Instant};

use mimalloc::sys::mi_option_purge_delay;

/// A buffer under pressure dips after each flush.
const LINGER: Duration = Duration::from_secs(10);
/// Huge pages round the process up by about 30 MB, which a buffer below this has no room for.
const SMALL_BUFFER_BYTES: usize = 64 << 20;

pub struct Thrift {
    usual_delay_ms: c_long,
    until: Option<Instant>,
}

impl Thrift {
    pub fn new(max_memory: usize) -> Self {
        if max_memory < SMALL_BUFFER_BYTES {
            #[cfg(target_os = "linux")]
            {
                _ = nix::sys::prctl::set_thp_disable(true);
            }
        }
        Self { usual_delay_ms: mimalloc::option_get(mi_option_purge_delay), until: None }
    }

    pub fn update(&mut self, is_short: bool) {
        let now = Instant::now();
        if is_short {
            if self.until.replace(now + LINGER).is_none() {
                mimalloc::option_set(mi_option_purge_delay, 0);
                mimalloc::collect(true);
            }
        } else if self.until.take_if(|until| *until < now).is_some() {
            mimalloc::option_set(mi_option_purge_delay, self.usual_delay_ms);
        }
    }
}
