//! The real `weir` binary with a temporary data directory.

use std::env;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{Http, Process, Signal};

const DATA_DIR: &str = "data";

/// How to run `weir serve`.
#[derive(Clone)]
pub struct WeirBuilder {
    program: PathBuf,
    mongodb_uri: Option<String>,
    args: Vec<String>,
    variables: Vec<(String, String)>,
}

impl WeirBuilder {
    /// Without this, weir runs a `mongod` of its own.
    pub fn mongodb_uri(mut self, uri: impl Into<String>) -> Self {
        self.mongodb_uri = Some(uri.into());
        self
    }

    pub fn arg(mut self, arg: impl Into<String>) -> Self {
        self.args.push(arg.into());
        self
    }

    /// Sets a variable. No `WEIR_*` variable is inherited.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Waits until weir listens. If it exits instead, the error holds its output.
    pub fn start(self) -> Result<Weir> {
        let dir = TempDir::with_prefix("weir-")?;
        let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let (process, banner) = self.launch(dir.path(), any_port, any_port)?;
        let http = Http::new(banner.http);
        Ok(Weir { process, banner, http, builder: self, dir })
    }

    fn spawn(&self, dir: &Path, http: SocketAddr, udp: SocketAddr) -> Result<Process> {
        let mut command = Command::new(&self.program);
        command.arg("serve");
        if let Some(uri) = &self.mongodb_uri {
            command.args(["--mongodb-uri", uri]);
        }
        command.arg("--data-dir").arg(dir.join(DATA_DIR));
        for (flag, address) in [("--http", http), ("--udp", udp)] {
            if !self.args.iter().any(|arg| arg == flag) {
                command.args([flag, &address.to_string()]);
            }
        }
        command.args(&self.args);
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"WEIR_") {
                command.env_remove(name);
            }
        }
        command.envs(self.variables.iter().cloned());
        Process::spawn(command, dir)
    }

    fn launch(&self, dir: &Path, http: SocketAddr, udp: SocketAddr) -> Result<(Process, Banner)> {
        let mut process = self.spawn(dir, http, udp)?;
        let output =
            process.wait_until_ready(|it| Some(it.output()).filter(|text| text.contains("\n  curl")))?;
        let banner = Banner::parse(&output)
            .with_context(|| format!("weir didn't print its addresses\n{}", process.tail()))?;
        Ok((process, banner))
    }
}

pub struct Weir {
    // Before `dir`, so that it is dead when its files are removed.
    process: Process,
    banner: Banner,
    http: Http,
    builder: WeirBuilder,
    dir: TempDir,
}

impl Weir {
    pub fn builder(program: impl Into<PathBuf>) -> WeirBuilder {
        WeirBuilder { program: program.into(), mongodb_uri: None, args: Vec::new(), variables: Vec::new() }
    }

    pub fn http(&self) -> &Http {
        &self.http
    }

    pub fn udp_address(&self) -> SocketAddr {
        self.banner.udp
    }

    /// As weir printed it.
    pub fn mongodb_uri(&self) -> &str {
        &self.banner.mongodb_uri
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join(DATA_DIR)
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.process.signal(signal)
    }

    pub fn kill(&mut self) -> Result<()> {
        self.process.kill().map(drop)
    }

    /// Sends SIGTERM and waits.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        self.process.terminate()
    }

    /// Kills it if it is running, and starts it again on the same ports and data.
    pub fn restart(&mut self) -> Result<()> {
        self.restart_with(|unchanged| unchanged)
    }

    /// Starts another process on the same data and ports, and doesn't wait for it.
    pub fn spawn_again(&self) -> Result<Process> {
        self.builder.spawn(self.dir.path(), self.banner.http, self.banner.udp)
    }

    /// Restarts with other settings, which are kept if weir starts.
    pub fn restart_with(&mut self, change: impl FnOnce(WeirBuilder) -> WeirBuilder) -> Result<()> {
        self.kill()?;
        let builder = change(self.builder.clone());
        (self.process, self.banner) = builder.launch(self.dir.path(), self.banner.http, self.banner.udp)?;
        self.builder = builder;
        self.http = Http::new(self.banner.http);
        Ok(())
    }
}

/// What weir prints once it listens.
struct Banner {
    http: SocketAddr,
    udp: SocketAddr,
    mongodb_uri: String,
}

impl Banner {
    fn parse(output: &str) -> Option<Self> {
        let value = |label| {
            let rest = output.lines().find_map(|line| line.strip_prefix(label))?;
            rest.split_whitespace().next()
        };
        Some(Self {
            http: value("  HTTP ")?.split_once("://")?.1.parse().ok()?,
            // It may be "off".
            udp: value("  UDP ")?.parse().unwrap_or((Ipv4Addr::LOCALHOST, 0).into()),
            mongodb_uri: value("  MongoDB ")?.to_owned(),
        })
    }
}
