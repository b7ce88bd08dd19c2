//! Which kind of document each start of a weir writes.

use anyhow::Result;
use clap::ValueEnum;

use crate::{Weir, WeirBuilder};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Samples {
    Arrays,
    Packed,
    /// Arrays at first, and then the other kind after each restart
    Mixed,
}

pub struct Starts {
    samples: Samples,
    count: usize,
}

impl Starts {
    pub(super) fn new(samples: Samples) -> Self {
        Self { samples, count: 0 }
    }

    pub(super) fn next(&mut self, weir: WeirBuilder) -> WeirBuilder {
        let is_packed =
            self.samples == Samples::Packed || self.samples == Samples::Mixed && self.count % 2 == 1;
        self.count += 1;
        weir.env("WEIR_STORE_SAMPLES", if is_packed { "packed" } else { "arrays" })
    }

    /// Kills `weir` if it is running, and starts it again.
    pub fn restart(&mut self, weir: &mut Weir) -> Result<()> {
        weir.restart_with(|builder| self.next(builder))
    }
}
