//! A real `mongod` with a temporary database.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use mongodb::sync::Client;
use tempfile::TempDir;

use crate::{Process, Signal, free_address};

pub struct Mongod {
    // Before `dir`, so that it is dead when its files are removed.
    process: Process,
    address: SocketAddr,
    args: Vec<String>,
    dir: TempDir,
}

impl Mongod {
    pub fn start() -> Result<Self> {
        Self::start_with(&[])
    }

    /// Starts with further command-line arguments, and waits until it listens.
    pub fn start_with(args: &[&str]) -> Result<Self> {
        let dir = TempDir::with_prefix("mongod-")?;
        let address = free_address()?;
        let args: Vec<_> = args.iter().map(|&arg| arg.to_owned()).collect();
        let process = launch(dir.path(), address, &args)?;
        Ok(Self { process, address, args, dir })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Names no database, and ends in `/` so that a name or options can be appended.
    pub fn uri(&self) -> String {
        format!("mongodb://{}/", self.address)
    }

    /// A new client for this server alone, even if it is a member of a replica set.
    pub fn client(&self) -> Result<Client> {
        Ok(Client::with_uri_str(self.uri() + "?directConnection=true")?)
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    pub fn kill(&mut self) -> Result<()> {
        self.process.kill().map(drop)
    }

    /// Stops it answering, with its connections left open, until [`thaw`](Self::thaw).
    pub fn freeze(&mut self) -> Result<()> {
        self.process.signal(Signal::SIGSTOP)
    }

    pub fn thaw(&mut self) -> Result<()> {
        self.process.signal(Signal::SIGCONT)
    }

    /// Kills it if it is running, and starts it again on the same port and data.
    pub fn restart(&mut self) -> Result<()> {
        self.kill()?;
        self.process = launch(self.dir.path(), self.address, &self.args)?;
        Ok(())
    }
}

fn launch(dir: &Path, address: SocketAddr, args: &[String]) -> Result<Process> {
    let data = dir.join("data");
    fs::create_dir_all(&data)?;
    let mut command = Command::new(weir::store::local::program()?);
    command.arg("--dbpath").arg(data).arg("--nounixsocket");
    command.args(["--bind_ip", &address.ip().to_string()]);
    command.args(["--port", &address.port().to_string()]);
    command.args(args);
    let mut process = Process::spawn(command, dir)?;
    // Its own word, because a successful connection could be to another server that won the port.
    process.wait_until_ready(|it| it.output().contains("Waiting for connections").then_some(()))?;
    Ok(process)
}
