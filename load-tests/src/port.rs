//! Ports for servers that can't be told to pick their own.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use anyhow::{Context, Result};

/// A loopback address that nothing listens on.
///
/// The port lies below the ephemeral range, so that no outgoing connection takes it while its
/// server is down for a restart.
pub fn free_address() -> Result<SocketAddr> {
    (0..100)
        .map(|_| SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(10_000..27_000))))
        .find(|address| TcpListener::bind(address).is_ok())
        .context("no free loopback port")
}
