//! Holds all of an import's readings on disk until they have been checked against each other.

pub mod chunk;
mod duplicates;
mod sort;
pub mod spool;
mod time_ranges;

use std::panic::resume_unwind;
use std::sync::mpsc;

use anyhow::{Context, bail};
use indicatif::ProgressBar;

use super::conflict::ConflictPolicy;
use super::{Import, Report};
use spool::Spool;
pub use time_ranges::TimeRanges;

/// Readings in which each sensor, field and time has one value.
pub struct StagedReadings {
    pub spool: Spool,
    pub ranges: TimeRanges,
    /// One for each input.
    pub reports: Vec<Report>,
}

impl StagedReadings {
    /// Reads every input to its end. Fails at a question, and at a conflict that `policy` doesn't resolve.
    pub fn read(
        imports: &mut [Import],
        policy: ConflictPolicy,
        progress: &ProgressBar,
    ) -> anyhow::Result<Self> {
        let mut staged = Self::spool_inputs(imports, progress)?;
        if staged.ranges.may_have_duplicates {
            progress.set_prefix("looking for duplicates");
            let conflict;
            (staged.spool, conflict) =
                duplicates::remove_duplicates(staged.spool, &mut staged.ranges, policy, &mut staged.reports)?;
            if let Some(message) =
                conflict.map(|conflict| conflict.explain(imports, policy)).transpose()?.flatten()
            {
                bail!(message);
            }
        }
        Ok(staged)
    }

    fn spool_inputs(imports: &mut [Import], progress: &ProgressBar) -> anyhow::Result<Self> {
        std::thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel(2);
            let writer = scope.spawn(move || {
                let (mut spool, mut ranges) = (Spool::default(), TimeRanges::default());
                for chunk in receiver {
                    ranges.add_chunk(&chunk)?;
                    spool.append_chunk(&chunk)?;
                }
                anyhow::Ok((spool, ranges))
            });
            let read_input = |(index, import): (usize, &mut Import)| {
                progress.reset();
                progress.set_prefix(import.name.clone());
                import
                    .stage(index, progress, &mut |chunk| Ok(sender.send(chunk)?))
                    .with_context(|| import.name.clone())
            };
            let reports: anyhow::Result<Vec<Report>> =
                imports.iter_mut().enumerate().map(read_input).collect();
            drop(sender);
            // The writer's error comes first: it is why a chunk couldn't be sent.
            let (spool, ranges) = writer.join().unwrap_or_else(|panic| resume_unwind(panic))?;
            Ok(Self { spool, ranges, reports: reports? })
        })
    }
}
