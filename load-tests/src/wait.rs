//! Waiting for a condition, so that no test depends on how fast the machine is.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// Generous, because a server may replay a long log on a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
pub(crate) const POLL: Duration = Duration::from_millis(10);

/// Waits for something that happens in the background.
pub fn eventually(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !holds()? {
        ensure!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(POLL);
    }
    Ok(())
}
