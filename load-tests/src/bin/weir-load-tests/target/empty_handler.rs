//! The most that HTTP allows on weir's stack: a handler that reads the body and answers 204.

use std::env;
use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Result, bail};
use axum::Router;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::routing::any;
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::runtime::Runtime;
use weir_load_tests::{Fleet, Http, Process, Total, free_address};

use super::Target;
use crate::workload::Workload;

/// The same as weir's.
const BACKLOG: u32 = 4096;

pub fn serve(address: SocketAddr) -> Result<()> {
    Runtime::new()?.block_on(async {
        let socket = TcpSocket::new_v4()?;
        socket.set_nodelay(true)?;
        socket.bind(address)?;
        let routes = Router::new().route("/write", any(async |_: Bytes| StatusCode::NO_CONTENT));
        Ok(axum::serve(socket.listen(BACKLOG)?, routes).await?)
    })
}

pub struct EmptyHandler {
    process: Process,
    http: Http,
    _dir: TempDir,
}

impl EmptyHandler {
    /// In a process of its own, so that its CPU time can be told from the client's.
    pub fn start() -> Result<Self> {
        let (dir, http) = (TempDir::with_prefix("empty-handler-")?, Http::new(free_address()?));
        let mut command = Command::new(env::current_exe()?);
        command.arg(format!("--serve-empty-handler={}", http.address()));
        let mut process = Process::spawn(command, dir.path())?;
        process.wait_until_ready(|_| http.get("/write").ok()?.success().ok())?;
        Ok(Self { process, http, _dir: dir })
    }
}

impl Target for EmptyHandler {
    fn describe(&self, _: Workload) -> Result<String> {
        Ok("The empty handler is the ceiling: axum reads the body, stores nothing and answers 204."
            .to_owned())
    }

    fn process(&self) -> &Process {
        &self.process
    }

    fn http(&self) -> Result<&Http> {
        Ok(&self.http)
    }

    fn stores_readings(&self) -> bool {
        false
    }

    fn total(&self, _: &Fleet, _: &str) -> Result<Total> {
        bail!("it stores nothing")
    }
}
