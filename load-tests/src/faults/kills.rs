//! `kill -9` under load, again and again.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::{HeldWrite, Proxy, Samples, Starts};
use crate::ledger::{Ledger, Load, Report, Shape, Tally};
use crate::{Mongod, Weir, WeirBuilder};

/// Each round kills at a random moment, during a flush, during a start and during a replay.
pub const KILLS_PER_ROUND: usize = 4;
/// A later correction would hide a loss, so audits can't wait for the end.
const ROUNDS_PER_AUDIT: usize = 2;

/// Senders spread their writes, corrections and deletions over `instance_count` weirs, which are killed in turn.
/// Returns what was sent, and the last audit.
pub fn run(
    weir: WeirBuilder,
    shape: Shape,
    samples: Samples,
    rounds: usize,
    instance_count: usize,
) -> Result<(Tally, Report)> {
    // So small that flushes, new segments and releases are always under way.
    let weir = weir.env("WEIR_FLUSH_MAX_STALENESS", "300ms").env("WEIR_WAL_MAX_SIZE", "16 MiB");
    let (mongod, mut rng) = (Mongod::start()?, Rng::with_seed(shape.seed));
    let start_instance = |_| {
        let (proxy, mut starts) = (Proxy::start(mongod.address())?, Starts::new(samples));
        let weir = starts.next(weir.clone()).mongodb_uri(proxy.uri()).start()?;
        Ok(Instance { weir, starts, proxy })
    };
    let mut instances = (0..instance_count).map(start_instance).collect::<Result<Vec<_>>>()?;
    let clients: Vec<_> = instances.iter().map(|instance| instance.weir.http().clone()).collect();
    let clients: Vec<_> = clients.iter().collect();
    let buckets = mongod.client()?.database("weir").collection("buckets");

    let (mut ledger, mut report) = (Ledger::new(Shape { has_deletions: true, ..shape }), Report::default());
    for first in (0..rounds).step_by(ROUNDS_PER_AUDIT) {
        let late = ledger.load_during(&clients, |load| {
            let rounds = first..rounds.min(first + ROUNDS_PER_AUDIT);
            rounds
                .map(|index| round(&mut instances[index % instance_count], load, &mut rng))
                .collect::<Result<Vec<_>>>()
        })?;
        // The writes of dead processes land last of all, when they could undo the most.
        clients.iter().try_for_each(|client| crate::ledger::flush(client))?;
        late.into_iter().try_for_each(HeldWrite::deliver)?;
        report = ledger.verify(&clients, &buckets)?;
        ledger.mark_flushed();
    }
    Ok((ledger.tally(), report))
}

struct Instance {
    weir: Weir,
    starts: Starts,
    proxy: Proxy,
}

/// Returns a write that was on its way to MongoDB at a kill.
fn round(Instance { weir, starts, proxy }: &mut Instance, load: &Load, rng: &mut Rng) -> Result<HeldWrite> {
    load.await_acknowledged(1)?;
    sleep(Duration::from_millis(rng.u64(..700)));
    starts.restart(weir)?;

    load.await_acknowledged(rng.u64(1..100))?;
    let flushing = proxy.trap().wait()?;
    weir.kill()?;

    let mut starting = weir.spawn_again()?;
    sleep(Duration::from_micros(rng.u64(..40_000)));
    starting.kill()?;

    let trap = proxy.trap();
    starts.restart(weir)?;
    let replaying = trap.wait()?;
    ensure!(
        weir.process().output().contains("replaying the log"),
        "the log was empty after a kill in a flush"
    );
    weir.kill()?;
    // MongoDB takes this one at once, though weir never hears of it.
    replaying.deliver()?;
    starts.restart(weir)?;
    Ok(flushing)
}
