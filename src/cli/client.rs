//! What the commands that talk to a running weir share.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, anyhow};
use itertools::Itertools;
use ureq::http::{Request, Response, header, request};
use ureq::tls::{self, PemItem, RootCerts, TlsConfig};
use ureq::{Agent, AsSendBody, Body};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ERROR_BYTES: u64 = 64 << 10;

#[derive(Clone, clap::Args)]
pub struct Server {
    /// Where weir listens
    #[arg(long, env = "WEIR_URL", default_value = "http://127.0.0.1:8086")]
    url: String,
    /// Sent as a bearer token
    #[arg(long, env = "WEIR_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// For https: trust only the authorities in this PEM file
    #[arg(long, value_name = "FILE", value_parser = authorities)]
    ca_cert: Option<RootCerts>,
}

/// The fields and times that a query or a deletion is about.
#[derive(clap::Args)]
pub struct Extent {
    /// Only this field; repeatable
    #[arg(long, value_name = "NAME")]
    pub field: Vec<String>,
    /// Inclusive: RFC 3339, a date, a month, today, a Unix time, or an offset such as -24h or -3mo
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    /// Exclusive
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,
    /// The zone of dates and local times, given or printed: Europe/Berlin, -06:00 [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    tz: Option<String>,
}

impl Extent {
    /// As [`Extent::query_string`], for every field.
    pub fn format_range_query(&self) -> String {
        Self { field: Vec::new(), from: self.from.clone(), to: self.to.clone(), tz: self.tz.clone() }
            .query_string(&[])
    }

    /// With `more` parameters, each with all of its values.
    pub fn query_string(&self, more: &[(&str, &[String])]) -> String {
        let Self { field, from, to, tz } = self;
        let own = [
            ("field", field.as_slice()),
            ("from", from.as_slice()),
            ("to", to.as_slice()),
            ("tz", tz.as_slice()),
        ];
        let pairs =
            own.iter().chain(more).flat_map(|&(name, values)| values.iter().map(move |it| (name, it)));
        form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
    }
}

fn authorities(file: &str) -> anyhow::Result<RootCerts> {
    let pem = std::fs::read(file)?;
    let certificates = tls::parse_pem(&pem).filter_map_ok(|item| match item {
        PemItem::Certificate(certificate) => Some(certificate),
        _ => None,
    });
    let certificates: Vec<_> = certificates.try_collect()?;
    anyhow::ensure!(!certificates.is_empty(), "it holds no PEM certificate");
    Ok(RootCerts::new_with_certs(&certificates))
}

/// Threads may share one.
pub struct Client {
    server: Server,
    agent: Agent,
}

impl Client {
    pub fn new(server: &Server) -> Self {
        let tls =
            TlsConfig::builder().root_certs(server.ca_cert.clone().unwrap_or(RootCerts::WebPki)).build();
        let config = Agent::config_builder().tls_config(tls).http_status_as_error(false).max_redirects(0);
        Self { server: server.clone(), agent: config.timeout_connect(Some(CONNECT_TIMEOUT)).build().into() }
    }

    /// `path` includes the query, already encoded.
    pub fn request(&self, method: &str, path: &str) -> request::Builder {
        let request =
            Request::builder().method(method).uri(format!("{}{path}", self.server.url.trim_end_matches('/')));
        match &self.server.token {
            Some(token) => request.header(header::AUTHORIZATION, format!("Bearer {}", token.trim())),
            None => request,
        }
    }

    /// Any status is a response. An error means that none came.
    pub fn send(&self, request: request::Builder, body: impl AsSendBody) -> anyhow::Result<Response<Body>> {
        let request = request.body(body).context("--url is not a URL")?;
        let host =
            request.uri().authority().map(|at| at.as_str().rsplit('@').next().unwrap_or_default().to_owned());
        let unreachable = || {
            format!(
                "can't reach weir at {}; is `weir serve` running, and --url right?",
                host.unwrap_or_default()
            )
        };
        self.agent.run(request).with_context(unreachable)
    }
}

/// What weir said was wrong.
pub fn refusal(response: Response<Body>) -> anyhow::Error {
    let (status, mut body) = (response.status(), Vec::new());
    _ = response.into_body().into_reader().take(MAX_ERROR_BYTES).read_to_end(&mut body);
    let body: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    anyhow!("{} (HTTP {status})", body["error"].as_str().unwrap_or("the request was refused"))
}
