//! The scenarios of the long run, made small.

use anyhow::Result;
use weir_load_tests::faults::{Samples, kills, memory};
use weir_load_tests::ledger::Shape;

use crate::{samples, weir};

#[test]
fn kills_lose_double_and_undo_nothing() -> Result<()> {
    for samples in [Samples::Arrays, Samples::Packed, Samples::Mixed] {
        let (tally, report) = kills::run(weir(), Shape::default(), samples, 3, 1)?;
        assert!(tally.unanswered > 0 && tally.corrections > 0 && tally.deletions > 0, "{tally:?}");
        // An odd number of restarts, so a mixed run ends by packing.
        assert_eq!(report.packed > 0, samples != Samples::Arrays, "{report:?}");
    }
    Ok(())
}

#[test]
fn kills_of_two_instances_lose_double_and_undo_nothing() -> Result<()> {
    let (tally, _) = kills::run(weir(), Shape::default(), samples()?, 4, 2)?;
    assert!(tally.unanswered > 0 && tally.corrections > 0 && tally.deletions > 0, "{tally:?}");
    Ok(())
}

#[test]
fn kills_leave_hours_of_several_documents_whole() -> Result<()> {
    let shape =
        Shape { sensors: 1, step_ms: 5, readings_per_request: 2, text_bytes: 8000, ..Shape::default() };
    let (_, report) = kills::run(weir(), shape, samples()?, 4, 2)?;
    assert!(report.continuations > 0);
    Ok(())
}

#[test]
fn a_backlog_of_ten_times_the_memory_limit_survives_a_restart() -> Result<()> {
    let (shape, limit_bytes) = (Shape { text_bytes: 4000, ..Shape::default() }, 16 << 20);
    assert!(
        memory::backlog(weir(), shape, samples()?, limit_bytes)?.log_bytes > memory::bound_bytes(limit_bytes)
    );
    Ok(())
}

#[test]
fn distinct_sensors_stay_within_the_memory_bound() -> Result<()> {
    memory::distinct_sensors(weir(), samples()?, 200_000, 4 << 20).map(drop)
}
