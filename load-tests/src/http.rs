//! A keep-alive HTTP client for one server.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ureq::Agent;
use ureq::http::{HeaderMap, Request};
use ureq::tls::{RootCerts, TlsConfig};

use crate::Certificate;

/// Long enough for a flush at the end of a bulk load.
const TIMEOUT: Duration = Duration::from_secs(300);
const IDLE_CONNECTIONS: usize = 64;

/// Any status is a [`Response`]; an error means that none came. Threads may share a client, and
/// each request in flight has its own connection.
#[derive(Clone)]
pub struct Http {
    address: SocketAddr,
    agent: Agent,
    scheme: &'static str,
    authorization: Option<String>,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Http {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, agent: agent(TlsConfig::default()), scheme: "http", authorization: None }
    }

    /// Sends this as a bearer token.
    pub fn with_token(&self, token: &str) -> Self {
        Self { authorization: Some(format!("Bearer {token}")), ..self.clone() }
    }

    /// Speaks HTTPS, and trusts only this certificate.
    pub fn with_tls(&self, certificate: &Certificate) -> Self {
        let roots =
            RootCerts::new_with_certs(&[ureq::tls::Certificate::from_der(certificate.der()).to_owned()]);
        Self { agent: agent(TlsConfig::builder().root_certs(roots).build()), scheme: "https", ..self.clone() }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn get(&self, path: &str) -> Result<Response> {
        self.request("GET", path, &[], [])
    }

    pub fn post(&self, path: &str, body: impl AsRef<[u8]>) -> Result<Response> {
        self.request("POST", path, &[], body)
    }

    /// The sum of the samples in `/metrics` whose line starts with `series`, which may end in labels.
    pub fn metric(&self, series: &str) -> Result<f64> {
        let page = self.get("/metrics")?.success()?;
        let text = page.text();
        let samples = text.lines().filter(|line| line.starts_with(series));
        let values = samples.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
        values.reduce(|a, b| a + b).with_context(|| format!("no metric {series}"))
    }

    /// `path` includes the query, already percent-encoded.
    pub fn request(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl AsRef<[u8]>,
    ) -> Result<Response> {
        let url = format!("{}://{}{path}", self.scheme, self.address);
        let mut request = Request::builder().method(method).uri(&url);
        let authorization = self.authorization.as_deref().map(|value| ("authorization", value));
        for (name, value) in headers.iter().copied().chain(authorization) {
            request = request.header(name, value);
        }
        let response = self.agent.run(request.body(body.as_ref())?);
        let (head, mut body) = response.with_context(|| format!("{method} {url}"))?.into_parts();
        Ok(Response {
            status: head.status.as_u16(),
            headers: head.headers,
            body: body.with_config().read_to_vec()?,
        })
    }
}

fn agent(tls: TlsConfig) -> Agent {
    let config = Agent::config_builder()
        .proxy(None)
        .tls_config(tls)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_global(Some(TIMEOUT))
        .max_idle_connections(IDLE_CONNECTIONS)
        .max_idle_connections_per_host(IDLE_CONNECTIONS);
    config.build().into()
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }

    pub fn json(&self) -> Result<serde_json::Value> {
        serde_json::from_slice(&self.body).with_context(|| format!("not JSON: {}", self.text()))
    }

    /// Fails unless the status is 2xx.
    pub fn success(self) -> Result<Self> {
        ensure!(self.status / 100 == 2, "HTTP {}: {}", self.status, self.text());
        Ok(self)
    }
}
