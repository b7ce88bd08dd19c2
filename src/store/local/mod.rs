//! A real `mongod` on loopback, for when no URI is given. It lives and dies with weir.

mod credentials;
mod install;
mod process;

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use tokio::process::Child;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Store;
use crate::disk;
pub use install::program;
use process::{Endpoint, start_mongod, stop_mongod};

const RESTART_PAUSE: Duration = Duration::from_secs(2);

pub struct Mongod {
    program: PathBuf,
    dir: PathBuf,
    port: u16,
    /// Whether weir has a secret. A reload can change it from false to true.
    requires_password: watch::Receiver<bool>,
    password: Option<String>,
    child: Child,
}

impl Mongod {
    /// Returns once it takes connections. The caller must hold the data directory's lock, and must
    /// call this and [`Mongod::supervise`] on a thread that lasts as long as the process.
    pub async fn start(dir: &Path, requires_password: watch::Receiver<bool>) -> anyhow::Result<Self> {
        let program = tokio::task::spawn_blocking(program).await??;
        disk::create_dir(&dir.join("data"))?;
        disk::restrict_to_owner(dir).with_context(|| format!("setting the mode of {}", dir.display()))?;
        process::stop_orphan(dir).await?;
        let (port, is_protected) = (choose_port(dir)?, *requires_password.borrow());
        tracing::info!(program = %program.display(), dir = %dir.display(), port, "starting a local MongoDB");
        let (child, password) = launch_server(&program, dir, port, is_protected).await?;
        Ok(Self { program, dir: dir.to_owned(), port, requires_password, password, child })
    }

    /// Includes the password.
    pub fn uri(&self) -> String {
        format_uri(self.port, self.password.as_deref())
    }

    /// Restarts it whenever it dies or newly needs a password, until `stop`. Then shuts it down cleanly.
    pub async fn supervise(mut self, store: Store, stop: CancellationToken) -> anyhow::Result<()> {
        let keep_running = async {
            loop {
                if let Err(error) = self.restart_when_needed(&store).await {
                    tracing::error!(cause = ?format!("{error:#}"), "can't restart the local mongod");
                    sleep(RESTART_PAUSE).await;
                }
            }
        };
        stop.run_until_cancelled(keep_running).await;
        stop_mongod(&mut self.child).await
    }

    async fn restart_when_needed(&mut self, store: &Store) -> anyhow::Result<()> {
        let is_open = self.password.is_none();
        let password_required = async { self.requires_password.wait_for(|required| *required).await.is_ok() };
        tokio::select! {
            status = self.child.wait() => {
                let log = self.dir.join("mongod.log");
                tracing::error!(log = %log.display(), "the local mongod stopped ({}); restarting it", status?);
                sleep(RESTART_PAUSE).await;
            }
            true = password_required, if is_open => stop_mongod(&mut self.child).await?,
        }
        let is_protected = *self.requires_password.borrow();
        let (child, password) = launch_server(&self.program, &self.dir, self.port, is_protected).await?;
        self.child = child;
        if password != self.password {
            self.password = password;
            store.set_credentials(&self.uri())?;
            tracing::info!("restarted the local mongod with a password; `weir mongodb-uri` prints it");
        }
        Ok(())
    }
}

/// Starts `mongod` on `port`. Returns the process and, if `requires_password`, the password.
async fn launch_server(
    program: &Path,
    dir: &Path,
    port: u16,
    requires_password: bool,
) -> anyhow::Result<(Child, Option<String>)> {
    let start_server = || start_mongod(program, dir, Endpoint::Loopback { port, requires_password });
    if !requires_password {
        credentials::remove_password(dir)?;
        return Ok((start_server().await?, None));
    }
    if let Some(password) = credentials::read_password(dir)? {
        let mut child = start_server().await?;
        let is_accepted = credentials::can_authenticate(&format_uri(port, Some(&password))).await;
        if let Ok(true) = is_accepted {
            return Ok((child, Some(password)));
        }
        stop_mongod(&mut child).await?;
        is_accepted?;
    }
    tracing::info!("replacing the local MongoDB's users with one that has a new password");
    let password = credentials::create_user(program, dir).await?;
    Ok((start_server().await?, Some(password)))
}

fn format_uri(port: u16, password: Option<&str>) -> String {
    match password {
        Some(password) => {
            format!("mongodb://{}:{password}@127.0.0.1:{port}/weir?authSource=admin", credentials::USER_NAME)
        }
        None => format!("mongodb://127.0.0.1:{port}/weir"),
    }
}

fn last_port(dir: &Path) -> Option<u16> {
    fs::read_to_string(dir.join("port")).ok()?.trim().parse().ok()
}

/// The URI of the `mongod` of `dir` when it last ran, with its password if it had one.
pub fn read_last_uri(dir: &Path) -> anyhow::Result<Option<String>> {
    let password = credentials::read_password(dir).with_context(|| format!("reading {}", dir.display()))?;
    Ok(last_port(dir).map(|port| format_uri(port, password.as_deref())))
}

/// The port of the last run if it is free, so that the URI stays the same; else any free one.
fn choose_port(dir: &Path) -> anyhow::Result<u16> {
    let last = last_port(dir);
    let bind = |port: u16| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let port = bind(last.unwrap_or(0)).or_else(|_| bind(0))?.local_addr()?.port();
    if last != Some(port) {
        disk::replace(dir, "port", format!("{port}\n").as_bytes())?;
    }
    Ok(port)
}
