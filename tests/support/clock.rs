//! Builds and controls `clock.c`, which steps the system clock of a process.
#![allow(dead_code, reason = "each test crate uses a part of this")]

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use weir_load_tests::WeirBuilder;

pub struct FakeClock {
    directory: TempDir,
    offset_file: File,
}

impl FakeClock {
    pub fn build() -> Result<Self> {
        // The system's temporary directory may be mounted noexec.
        let directory = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/clock.c");
        let mut compiler = Command::new("cc");
        compiler.args(["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", source, "-o"]);
        ensure!(compiler.arg(directory.path().join("clock.so")).status().context("running cc")?.success());
        let clock = Self { offset_file: File::create(directory.path().join("offset"))?, directory };
        clock.set_offset_ms(0).map(|()| clock)
    }

    pub fn get_variables(&self) -> [(&'static str, String); 2] {
        [("LD_PRELOAD", "clock.so"), ("CLOCK_OFFSET_FILE", "offset")]
            .map(|(name, file)| (name, self.directory.path().join(file).display().to_string()))
    }

    pub fn preload(&self, weir: WeirBuilder) -> WeirBuilder {
        self.get_variables().into_iter().fold(weir, |weir, (name, value)| weir.env(name, value))
    }

    /// Takes effect at once, also in a running process.
    pub fn set_offset_ms(&self, offset_ms: i64) -> Result<()> {
        Ok(self.offset_file.write_all_at(&offset_ms.to_ne_bytes(), 0)?)
    }
}
