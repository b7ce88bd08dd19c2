//! What every request passes first: its host, its origin and its token.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};

use axum::http::request::Parts;
use axum::http::{Method, StatusCode, Version, header};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;

use super::error::ApiError;
use super::fair::ClientId;
use super::origin;
use crate::access::{Access, Denied, Role, Scope, is_loopback_host};
use crate::import::protocol::{COMPARE_PATH, PROBE_PATH};
use crate::reading::time;

/// Who sent a request that has passed.
#[derive(Clone)]
pub struct Caller {
    pub address: SocketAddr,
    pub client: ClientId,
    pub scope: Scope,
    /// Whether its token has only the read role.
    pub is_read_only: bool,
}

/// Where a connection comes from.
#[derive(Clone, Copy)]
pub struct Peer {
    pub address: SocketAddr,
    pub is_listener_loopback: bool,
}

const X_FORWARDED_FOR: &str = "x-forwarded-for";
const PROXY_HEADERS: [&str; 6] =
    ["forwarded", "via", X_FORWARDED_FOR, "x-forwarded-host", "x-forwarded-proto", "x-real-ip"];

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// The page's own files. Links from anywhere lead to them.
    Page,
    /// Devices probe before they send their credentials.
    Probe,
    Role(Role),
    /// What concerns the whole fleet can't be cut down to a scope.
    Unscoped(Role),
}

impl Need {
    /// A route that isn't named here needs the role that its method suggests, so none is open by mistake.
    #[inline]
    pub fn of(head: &Parts) -> Self {
        match (&head.method, head.uri.path()) {
            (&Method::DELETE, _) => Self::Role(Role::Admin),
            (_, "/v1/flush") => Self::Unscoped(Role::Write),
            (_, COMPARE_PATH | PROBE_PATH) => Self::Role(Role::Read),
            (&Method::GET | &Method::HEAD, path) => match path {
                "/health" | "/ready" | "/ping" | "/openapi.json" => Self::Probe,
                "/metrics" => Self::Unscoped(Role::Read),
                _ if path == "/query" || path.starts_with("/v1/ingest") => Self::Role(Role::Write),
                _ if path == "/" || path.starts_with("/page/") => Self::Page,
                _ => Self::Role(Role::Read),
            },
            _ => Self::Role(Role::Write),
        }
    }
}

pub fn forbidden(message: impl ToString) -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, message)
}

#[inline]
pub fn admit(access: &Access, head: &Parts, need: Need, peer: Peer) -> Result<Caller, ApiError> {
    let create_anonymous_caller = || Caller {
        address: peer.address,
        client: ClientId::Address(get_client_address(head, peer)),
        scope: Scope::default(),
        is_read_only: false,
    };
    let host = head.headers.get(header::HOST).map(|host| host.to_str().unwrap_or("?"));
    if let Some(host) = host.filter(|host| !host.is_empty() && !access.takes_host(host)) {
        return Err(forbidden(format!(
            "the Host {host:.100} could be a web site's name for this machine; if it is yours, list it in auth.hosts"
        )));
    }
    let role = match need {
        Need::Page => return Ok(create_anonymous_caller()),
        Need::Probe => return origin::check(&head.headers, false).map(|()| create_anonymous_caller()),
        Need::Role(role) | Need::Unscoped(role) => role,
    };
    origin::check(&head.headers, role == Role::Write && head.method == Method::GET)?;
    if !access.needs_tokens() {
        if role == Role::Admin {
            check_local_request(head, peer)?;
        }
        return Ok(create_anonymous_caller());
    }
    let unauthorized = |denied| ApiError::new(StatusCode::UNAUTHORIZED, denied);
    let token = token(head).ok_or(Denied::Missing).map_err(unauthorized)?;
    let (held, scope) = access.verify(token.trim(), time::now_ms()).map_err(unauthorized)?;
    if !held.includes(role) {
        return Err(forbidden(format!("this needs the {role} role, and the token has the {held} role")));
    }
    if need == Need::Unscoped(role) && !scope.is_everything() {
        return Err(forbidden("this needs a token that isn't limited to sensors or a location"));
    }
    let token_id = token.trim().as_bytes().first_chunk().copied().unwrap_or_default();
    Ok(Caller {
        address: peer.address,
        client: ClientId::Token(token_id),
        scope,
        is_read_only: !held.includes(Role::Write),
    })
}

/// Without tokens, only a program on this machine may delete. The peer's address can't show that, because a
/// reverse proxy or port forwarder on this machine connects from loopback too.
fn check_local_request(head: &Parts, peer: Peer) -> Result<(), ApiError> {
    let host = head.headers.get(header::HOST).map(|host| host.to_str().unwrap_or("?"));
    let cause = if !peer.is_listener_loopback {
        "weir listens beyond loopback".into()
    } else if let Some(name) = PROXY_HEADERS.into_iter().find(|&name| head.headers.contains_key(name)) {
        format!("the request has the proxy header {name}")
    } else if head.version < Version::HTTP_11 {
        // By default nginx adds no header and sends its upstream's address as the Host.
        "the request uses HTTP/1.0, as a reverse proxy does".into()
    } else if let Some(host) = host.filter(|host| !host.is_empty() && !is_loopback_host(host)) {
        format!("the Host {host:.100} is not a loopback address")
    } else {
        return Ok(());
    };
    Err(forbidden(format!(
        "deleting without a token needs a direct request to a loopback listener, but {cause}; set auth.secret \
         and use a token from `weir token --role admin`"
    )))
}

/// The peer's address or, for a proxy on this machine, the one that it appended to `X-Forwarded-For`. A client
/// can forge that, so it serves only to share capacity.
#[inline]
fn get_client_address(head: &Parts, peer: Peer) -> IpAddr {
    let address = peer.address.ip().to_canonical();
    let forwarded = || {
        let (_, value) = head.headers.iter().filter(|(name, _)| name.as_str() == X_FORWARDED_FOR).last()?;
        value.to_str().ok()?.rsplit(',').next()?.trim().parse().ok()
    };
    address.is_loopback().then(forwarded).flatten().unwrap_or(address)
}

/// The parameters that may carry credentials.
pub const CREDENTIALS: [&str; 3] = ["token", "u", "p"];

fn token(head: &Parts) -> Option<Cow<'_, str>> {
    let header = head.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    header.and_then(in_header).or_else(|| in_query(head))
}

fn in_header(value: &str) -> Option<Cow<'_, str>> {
    // InfluxDB 1.8 has `Token user:password`, and some clients have a field for the user only.
    fn password(login: &str) -> Option<&str> {
        login.rsplit(':').find(|part| !part.is_empty())
    }
    let (scheme, credentials) = value.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let login = BASE64.decode(credentials.trim()).ok()?;
        return Some(password(&String::from_utf8_lossy(&login))?.to_owned().into());
    }
    let is_token = ["bearer", "token"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    password(credentials).filter(|_| is_token).map(Cow::from)
}

fn in_query(head: &Parts) -> Option<Cow<'_, str>> {
    // Shelly appends its own `?` to an address that already has one.
    let pairs = head.uri.query()?.split('?').flat_map(|part| form_urlencoded::parse(part.as_bytes()));
    let find = |name| pairs.clone().find(|(key, _)| key == name).map(|(_, value)| value);
    // Where the query string is the reading, `p` alone is one of its values.
    let is_password = find("u").is_some() || !head.uri.path().starts_with("/v1/ingest");
    find("token").or_else(|| find("p").filter(|_| is_password))
}
