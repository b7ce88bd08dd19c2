//! Who may do what: signed tokens, their scope, and the senders that UDP takes. Pure.

mod datagram;
mod scope;
mod token;

use std::net::IpAddr;
use std::path::PathBuf;

use foldhash::HashSet;
use ipnet::IpNet;
use serde::Deserialize;

pub use scope::{Scope, Sensors};
pub use token::{Claims, Id, Role, Secret, WeakSecret};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub secret: String,
    pub secret_file: PathBuf,
    pub previous_secrets: Vec<String>,
    pub revoked: Vec<Id>,
    pub allow_anonymous: bool,
    pub hosts: Vec<String>,
    pub udp_networks: Vec<Network>,
    pub udp_signed: bool,
}

/// A range of addresses, or a single one.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(IpNet);

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map(Self).map_err(|_| format!("{text:?} is not a network such as 10.0.0.0/8"))
    }
}

/// Why credentials are refused. It never quotes them.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Denied {
    #[error("a token is needed, as a bearer token or as the password; `weir token` makes one")]
    Missing,
    #[error("the token is not one that this weir's secret has signed")]
    Invalid,
    #[error("the token expired at {0}")]
    Expired(jiff::Timestamp),
    #[error("the token has been revoked")]
    Revoked,
    #[error("the sender isn't in auth.udp_networks, and the datagram isn't signed (auth.udp_signed)")]
    Unsigned,
    #[error("the datagram's signature is not that of a write token")]
    BadSignature,
    #[error(
        "a token with the {0} role and --location also needs --sensor, or it could take over the hours of any \
         other location's sensors; make one with `weir token --role {0} --location NAME --sensor PATTERN`"
    )]
    LocationWithoutSensor(Role),
}

pub struct Access {
    /// The first signs, and all verify. With none, nobody is asked for a token.
    secrets: Vec<Secret>,
    revoked: HashSet<Id>,
    patterns: scope::Patterns,
    allow_anonymous: bool,
    hosts: Vec<String>,
    udp_networks: Vec<Network>,
    udp_signed: bool,
}

impl Access {
    pub fn new(secrets: Vec<Secret>, settings: &Settings) -> Self {
        Self {
            secrets,
            revoked: settings.revoked.iter().copied().collect(),
            patterns: Default::default(),
            allow_anonymous: settings.allow_anonymous,
            hosts: settings.hosts.clone(),
            udp_networks: settings.udp_networks.clone(),
            udp_signed: settings.udp_signed,
        }
    }

    pub fn signing_secret(&self) -> Option<&Secret> {
        self.secrets.first()
    }

    #[inline]
    pub fn needs_tokens(&self) -> bool {
        !self.secrets.is_empty()
    }

    pub fn may_serve_http(&self, address: IpAddr) -> bool {
        is_loopback(address) || self.needs_tokens() || self.allow_anonymous
    }

    pub fn may_serve_udp(&self, address: IpAddr) -> bool {
        is_loopback(address) || self.guards_udp()
    }

    fn guards_udp(&self) -> bool {
        self.udp_signed || !self.udp_networks.is_empty()
    }

    pub fn verify(&self, token: &str, now_ms: i64) -> Result<(Role, Scope), Denied> {
        let claims = self.secrets.iter().find_map(|secret| secret.verify(token));
        self.grant(claims.ok_or(Denied::Invalid)?, now_ms)
    }

    fn grant(&self, claims: Claims, now_ms: i64) -> Result<(Role, Scope), Denied> {
        if self.revoked.contains(&claims.id) {
            return Err(Denied::Revoked);
        }
        if let Some(expiry) = claims.expiry().filter(|expiry| expiry.as_millisecond() <= now_ms) {
            return Err(Denied::Expired(expiry));
        }
        claims.check_scope()?;
        Ok((claims.role, self.patterns.scope(claims.sensors, claims.location).ok_or(Denied::Invalid)?))
    }

    /// Whether a `Host` header can't be a name that some web site has pointed at this machine.
    /// Such a site has no token, so where tokens are needed any name will do.
    #[inline]
    pub fn takes_host(&self, host: &str) -> bool {
        if self.needs_tokens() || self.allow_anonymous && self.hosts.is_empty() {
            return true;
        }
        let name = get_host_name(host);
        name.parse::<IpAddr>().is_ok()
            || is_localhost(name)
            || self.hosts.iter().any(|listed| listed.eq_ignore_ascii_case(name))
    }

    /// The part of a datagram that holds readings and, if it is signed, its signer's scope.
    #[inline]
    pub fn admit_datagram<'a>(
        &self,
        datagram: &'a [u8],
        (sender, listener): (Option<IpAddr>, IpAddr),
        now_ms: i64,
    ) -> Result<(&'a [u8], Option<Scope>), Denied> {
        if self.udp_signed
            && let Some(signed) = datagram::Signed::parse(datagram)
        {
            let claims = self.secrets.iter().find_map(|secret| signed.verify(secret));
            let claims = claims.filter(|claims| claims.role.includes(Role::Write));
            let (_, scope) = self.grant(claims.ok_or(Denied::BadSignature)?, now_ms)?;
            return Ok((signed.payload, Some(scope)));
        }
        let is_listed = |sender: IpAddr| {
            self.udp_networks.iter().any(|Network(network)| network.contains(&sender.to_canonical()))
        };
        let is_taken = if self.guards_udp() { sender.is_some_and(is_listed) } else { is_loopback(listener) };
        if is_taken { Ok((datagram, None)) } else { Err(Denied::Unsigned) }
    }
}

/// A `Host` header's name or address, without port, brackets or final dot.
fn get_host_name(host: &str) -> &str {
    let name = match host.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next(),
        None => host.split(':').next(),
    };
    name.unwrap_or_default().trim_end_matches('.')
}

fn is_localhost(name: &str) -> bool {
    name.rsplit('.').next().is_some_and(|top| top.eq_ignore_ascii_case("localhost"))
}

/// Whether a `Host` header names this machine's loopback interface.
pub fn is_loopback_host(host: &str) -> bool {
    let name = get_host_name(host);
    is_localhost(name) || name.parse().is_ok_and(is_loopback)
}

fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

#[cfg(test)]
mod tests;
