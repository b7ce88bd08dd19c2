//! Builds and steers `shim.c`.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use tempfile::TempDir;
use weir_load_tests::{Weir, WeirBuilder, eventually};

pub struct Shim(TempDir);

impl Shim {
    pub fn build() -> Result<Self> {
        // Not in the system's temporary directory, which may forbid running code.
        let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/faults/shim.c"), "-o"]);
        ensure!(cc.arg(dir.path().join("shim.so")).status().context("running cc")?.success());
        Ok(Self(dir))
    }

    pub fn preload(&self, weir: WeirBuilder) -> WeirBuilder {
        let dir = self.0.path().display();
        weir.env("LD_PRELOAD", format!("{dir}/shim.so")).env("SHIM_DIR", dir.to_string())
    }

    pub fn begin(&self, fault: &str) -> Result<()> {
        Ok(fs::write(self.0.path().join(fault), "")?)
    }

    pub fn end(&self, fault: &str) -> Result<()> {
        Ok(fs::remove_file(self.0.path().join(fault))?)
    }

    /// After `hold-sync` has begun: waits until weir is inside fdatasync.
    pub fn await_holding(&self) -> Result<()> {
        eventually("weir syncs its log", || Ok(self.0.path().join("holding").exists()))
    }

    /// Kills weir in the middle of a sync, and then cuts and garbles all of its log that wasn't synced.
    /// Returns how many bytes that was.
    pub fn cut_power(&self, weir: &mut Weir, rng: &mut Rng) -> Result<usize> {
        self.begin("hold-sync")?;
        self.await_holding()?;
        weir.kill()?;
        self.end("hold-sync")?;
        self.end("holding")?;

        let mut unsynced = 0;
        for segment in crate::files(weir, "wal", ".wal")? {
            let Ok(note) = self.0.path().join(segment.file_name().context("a name")?).metadata() else {
                fs::remove_file(segment)?;
                continue;
            };
            let (mut bytes, synced) = (fs::read(&segment)?, note.len() as usize);
            unsynced += bytes.len() - synced;
            bytes.truncate(rng.usize(synced..=bytes.len()));
            let from = rng.usize(synced..=bytes.len());
            let to = rng.usize(from..=bytes.len());
            rng.fill(&mut bytes[from..to]);
            fs::write(segment, bytes)?;
        }
        Ok(unsynced)
    }
}
