//! A child process that can't outlive its owner.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Instant;
use std::{io, thread};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::wait::{PATIENCE, POLL};

const TAIL_LINES: usize = 15;
/// `USER_HZ`, the unit of CPU time in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

/// A running program, killed and reaped on drop. The end of its output is printed if that happens
/// during a panic.
pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
    log_start: usize,
    _parent_thread: mpsc::Sender<()>,
}

/// What a process has used since it started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub cpu_seconds: f64,
    pub resident_bytes: u64,
    pub peak_resident_bytes: u64,
}

impl Process {
    /// Runs `command`, appending its stdout and stderr to `output.log` in `dir`.
    pub fn spawn(mut command: Command, dir: &Path) -> Result<Self> {
        let name = command.get_program().display().to_string();
        let log = dir.join("output.log");
        let file = File::options().create(true).append(true).open(&log)?;
        let log_start = file.metadata()?.len().try_into()?;
        command.stdin(Stdio::null());
        command.stdout(file.try_clone()?).stderr(file);
        let (child, _parent_thread) =
            spawn_tethered(command).with_context(|| format!("can't start {name}"))?;
        Ok(Self { name, child, log, log_start, _parent_thread })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// All that this process has written so far.
    pub fn output(&self) -> String {
        let bytes = fs::read(&self.log).unwrap_or_default();
        String::from_utf8_lossy(bytes.get(self.log_start..).unwrap_or_default()).into_owned()
    }

    /// The last lines of output, under the program's name, for a failure message.
    pub fn tail(&self) -> String {
        let output = self.output();
        let lines: Vec<_> = output.lines().collect();
        let tail = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n");
        format!("--- output of {} ---\n{tail}", self.name)
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // A reaped child's pid may already belong to another process.
        ensure!(self.child.try_wait()?.is_none(), "{} has exited\n{}", self.name, self.tail());
        Ok(kill(Pid::from_raw(self.pid().try_into()?), signal)?)
    }

    /// Sends SIGKILL, unless it has already exited, and waits.
    pub fn kill(&mut self) -> Result<ExitStatus> {
        self.child.kill()?;
        Ok(self.child.wait()?)
    }

    /// Sends SIGTERM and waits.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::SIGTERM)?;
        self.wait()
    }

    /// Waits for the process to exit by itself.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        self.poll("exit", |process| Ok(process.child.try_wait()?))
    }

    /// Polls `probe` until it gives a value. Fails, with the output, if the process exits first.
    pub fn wait_until_ready<T>(&mut self, mut probe: impl FnMut(&Self) -> Option<T>) -> Result<T> {
        self.poll("become ready", |process| match process.child.try_wait()? {
            Some(status) => bail!("{} ended with {status}\n{}", process.name, process.tail()),
            None => Ok(probe(process)),
        })
    }

    /// Needs Linux, and a process that is still running.
    pub fn usage(&self) -> Result<Usage> {
        let read = |file| fs::read_to_string(format!("/proc/{}/{file}", self.pid()));
        parse_usage(&read("stat")?, &read("status")?).with_context(|| format!("{} isn't running", self.name))
    }

    fn poll<T>(&mut self, goal: &str, mut attempt: impl FnMut(&mut Self) -> Result<Option<T>>) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            if let Some(value) = attempt(self)? {
                return Ok(value);
            }
            thread::sleep(POLL);
        }
        bail!("{} didn't {goal} within {PATIENCE:?}\n{}", self.name, self.tail())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.kill();
        if thread::panicking() {
            eprintln!("{}", self.tail());
        }
    }
}

/// Spawns a child that dies with this process, or when the returned sender is dropped.
///
/// Linux sends the parent-death signal when the spawning *thread* ends, so each child gets a thread
/// of its own, and its guard can move between the caller's threads.
fn spawn_tethered(mut command: Command) -> io::Result<(Child, mpsc::Sender<()>)> {
    #[cfg(target_os = "linux")]
    // SAFETY: the closure makes one system call and doesn't allocate.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(&mut command, || {
            Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)
        });
    }
    let (tether, cut) = mpsc::channel();
    let (report, spawned) = mpsc::channel();
    thread::spawn(move || {
        let _ = report.send(command.spawn());
        let _ = cut.recv();
    });
    Ok((spawned.recv().map_err(io::Error::other)??, tether))
}

fn parse_usage(stat: &str, status: &str) -> Option<Usage> {
    // The program's name may hold spaces; utime and stime are the 12th and 13th fields after it.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11);
    let mut ticks = || fields.next()?.parse::<f64>().ok();
    let bytes = |key| {
        let value = status.lines().find_map(|line| line.strip_prefix(key))?;
        Some(value.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024)
    };
    Some(Usage {
        cpu_seconds: (ticks()? + ticks()?) / TICKS_PER_SECOND,
        resident_bytes: bytes("VmRSS:")?,
        peak_resident_bytes: bytes("VmHWM:")?,
    })
}
