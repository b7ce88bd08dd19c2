//! Starts and stops the `mongod` process.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::net::{TcpStream, UnixStream};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep};

const POLL_INTERVAL: Duration = Duration::from_millis(25);
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
pub enum Endpoint<'a> {
    Loopback { port: u16, requires_password: bool },
    PrivateSocket(&'a Path),
}

impl Endpoint<'_> {
    async fn accepts_connections(self) -> bool {
        match self {
            Self::Loopback { port, .. } => TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.is_ok(),
            Self::PrivateSocket(path) => UnixStream::connect(path).await.is_ok(),
        }
    }
}

/// Returns once it accepts connections.
pub async fn start_mongod(program: &Path, directory: &Path, endpoint: Endpoint<'_>) -> anyhow::Result<Child> {
    let mut child = spawn(program, directory, endpoint)?;
    while !endpoint.accepts_connections().await {
        if let Some(status) = child.try_wait()? {
            bail!("mongod stopped while starting ({status}); see {}", directory.join("mongod.log").display());
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(child)
}

/// Shuts it down cleanly, unless it has already exited.
pub async fn stop_mongod(child: &mut Child) -> anyhow::Result<()> {
    if let Some(pid) = child.id() {
        kill(Pid::from_raw(pid as i32), Signal::SIGTERM)?;
        child.wait().await?;
    }
    Ok(())
}

fn spawn(program: &Path, dir: &Path, endpoint: Endpoint) -> anyhow::Result<Child> {
    let log = dir.join("mongod.log");
    if log.exists() {
        fs::rename(&log, dir.join("mongod.previous.log"))?;
    }
    let log = File::create(log)?;
    let mut command = Command::new(program);
    match endpoint {
        Endpoint::Loopback { port, requires_password } => {
            command.args(["--bind_ip", "127.0.0.1", "--port", &port.to_string()]);
            if requires_password {
                // By default, a server without users lets any local client create the first one.
                command.args(["--auth", "--setParameter", "enableLocalhostAuthBypass=false"]);
            }
        }
        // mongod takes an address with a slash for a Unix socket, and then opens no TCP port.
        Endpoint::PrivateSocket(path) => _ = command.arg("--bind_ip").arg(path),
    }
    command
        .args(["--nounixsocket", "--quiet"])
        // Large flushes take longer than the default threshold, and each would be logged.
        .args(["--slowms", "5000", "--dbpath"])
        .arg(dir.join("data"))
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        // Ctrl-C must reach weir alone, which still has to flush.
        .process_group(0);
    #[cfg(target_os = "linux")]
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?));
    }
    command.spawn().with_context(|| format!("running {}", program.display()))
}

/// Waits out the `mongod` of a weir that was killed. It holds a lock on the file that has its pid.
pub async fn stop_orphan(dir: &Path) -> anyhow::Result<()> {
    let path = dir.join("data/mongod.lock");
    let Ok(lock) = File::open(&path) else { return Ok(()) };
    if lock.try_lock().is_ok() {
        return Ok(());
    }
    tracing::info!("waiting for the previous local mongod to stop");
    // On Linux, the death of its parent has told it already.
    #[cfg(not(target_os = "linux"))]
    if let Ok(pid @ 2..) = fs::read_to_string(&path)?.trim().parse() {
        kill(Pid::from_raw(pid), Signal::SIGTERM)?;
    }
    let deadline = Instant::now() + ORPHAN_TIMEOUT;
    while lock.try_lock().is_err() {
        if Instant::now() > deadline {
            bail!("another mongod is using {}; its pid is in {}", dir.display(), path.display());
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}
