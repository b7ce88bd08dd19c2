//! The hardware that the figures come from.

use std::{env, fs, thread};

use anyhow::{Context, Result};

pub fn describe() -> Result<String> {
    let cores = thread::available_parallelism()?;
    let cpu = proc_value("cpuinfo", "model name").unwrap_or(env::consts::ARCH.to_owned());
    let memory = proc_value("meminfo", "MemTotal").context("the benchmarks need Linux's /proc")?;
    let memory_gb = memory.trim_end_matches(" kB").parse::<f64>()? * 1024.0 / 1e9;
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let file_system = temp_file_system()?;
    let mut text = format!(
        "{cores} cores ({cpu}), shared by client and servers; {memory_gb:.0} GB of memory; \
         Linux {}; data on {file_system}.",
        kernel.trim()
    );
    if file_system == "tmpfs" {
        text += "\n\n**Syncing costs nothing on tmpfs: set TMPDIR to a directory on a disk.**";
    }
    if cfg!(debug_assertions) {
        text += "\n\n**This client is a debug build, and slows every target: use --release.**";
    }
    Ok(text)
}

fn proc_value(file: &str, key: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{file}")).ok()?;
    let line = text.lines().find(|line| line.starts_with(key))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}

fn temp_file_system() -> Result<String> {
    let dir = env::temp_dir().canonicalize()?;
    let mounts = fs::read_to_string("/proc/mounts")?;
    let (_, kind) = mounts
        .lines()
        .filter_map(|line| {
            let mut columns = line.split(' ').skip(1);
            Some((columns.next()?, columns.next()?))
        })
        .filter(|(mount_point, _)| dir.starts_with(mount_point))
        .max_by_key(|(mount_point, _)| mount_point.len())
        .context("the temporary directory is on no mount")?;
    Ok(kind.to_owned())
}
