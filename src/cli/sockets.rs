//! The sockets that `weir serve` listens on: its own, or those that systemd hands it.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs, UdpSocket};

use anyhow::{Context, ensure};
use listenfd::ListenFd;
use tokio::net::TcpListener;

use super::config::Config;
use crate::access::Access;
use crate::server::{http, udp};

pub struct Sockets {
    pub http: TcpListener,
    /// Each with the mapping that reads all of its datagrams, if one does.
    pub udp: Vec<(UdpSocket, Option<String>)>,
}

/// What the service manager has bound.
#[derive(Default)]
pub struct Inherited {
    http: Option<std::net::TcpListener>,
    udp: Vec<UdpSocket>,
}

impl Inherited {
    /// Call this before there is a second thread, because it changes the environment.
    pub fn take() -> anyhow::Result<Self> {
        let (mut passed, mut inherited) = (ListenFd::from_env(), Self::default());
        for index in 0..passed.len() {
            if let Ok(listener) = passed.take_tcp_listener(index) {
                ensure!(inherited.http.is_none(), "socket activation passed more than one TCP socket");
                inherited.http = listener;
            } else {
                inherited.udp.extend(passed.take_udp_socket(index).context("socket activation")?);
            }
        }
        Ok(inherited)
    }
}

impl Sockets {
    pub fn open(config: &Config, access: &Access, mut inherited: Inherited) -> anyhow::Result<Self> {
        let address = match &inherited.http {
            Some(listener) => listener.local_addr()?,
            None => resolve("http", &config.http)?,
        };
        check_exposure(access, address)?;
        let http = inherited.http.map_or_else(|| http::bind(address), http::adopt);
        let http = http.with_context(|| taken("http", address))?;

        let mut sockets = Vec::new();
        let mapped =
            config.mappings.iter().filter_map(|(name, mapping)| Some((Some(name), mapping.udp.as_ref()?)));
        // A mapping takes the inherited socket that has its address, and the first one left is the general one.
        for (name, text) in mapped.chain([(None, &config.udp)]) {
            let setting = name.map_or("udp".into(), |name| format!("mappings.{name}.udp"));
            let wanted = (text != "off").then(|| resolve(&setting, text)).transpose()?;
            let is_for_this = |socket: &mut UdpSocket| name.is_none() || socket.local_addr().ok() == wanted;
            let passed = inherited.udp.extract_if(.., is_for_this).next();
            let Some(address) = passed.as_ref().map(UdpSocket::local_addr).transpose()?.or(wanted) else {
                continue;
            };
            if !access.may_serve_udp(address.ip()) {
                tracing::warn!(
                    "UDP on {address} is off: beyond loopback it needs auth.udp_networks or auth.udp_signed"
                );
                continue;
            }
            let open = || -> io::Result<_> {
                let socket = passed.map_or_else(|| UdpSocket::bind(address), Ok)?;
                udp::prepare(&socket, config.limits.udp_receive_buffer).map(|()| socket)
            };
            sockets.push((open().with_context(|| taken(&setting, address))?, name.cloned()));
        }
        ensure!(inherited.udp.is_empty(), "socket activation passed a UDP socket that no mapping names");
        sockets.sort_by_key(|(_, name)| name.is_some());
        Ok(Self { http, udp: sockets })
    }
}

pub fn check_exposure(access: &Access, http: SocketAddr) -> anyhow::Result<()> {
    ensure!(
        access.may_serve_http(http.ip()),
        "anyone who can reach {http} could read and write, so it needs auth.secret. Make one with \
         `openssl rand -hex 32`, put it in WEIR_AUTH_SECRET or in the file that auth.secret_file names, and \
         make tokens with `weir token`. On a network that you trust, set auth.allow_anonymous = true instead"
    );
    Ok(())
}

fn resolve(setting: &str, address: &str) -> anyhow::Result<SocketAddr> {
    let resolved = address.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    resolved.with_context(|| format!("setting {setting}: {address:?} is not a host and port"))
}

fn taken(setting: &str, address: SocketAddr) -> String {
    let way = if setting.contains('.') { "the setting " } else { "--" };
    format!("can't listen on {address}; choose another address with {way}{setting}")
}
