//! `weir serve`: starts the parts in order, and stops them in reverse.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::FutureExt;
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use super::config::{Config, Log, LogFormat};
use super::reload;
use super::sockets::{Inherited, Sockets};
use crate::ingest::{DataDir, DestinationConfirmations, Ingest};
use crate::server::{self, App, Runtimes, Workers};
use crate::store::Store;
use crate::store::local::Mongod;

/// The longest that a start waits for checks that need MongoDB. They continue in the background.
const STARTUP_CHECK_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, clap::Args)]
#[command(after_help = "config/weir.toml lists every setting, with its default and its WEIR_* variable.")]
pub struct Args {
    /// Settings, in TOML
    #[arg(long, value_name = "FILE", env = "WEIR_CONFIG")]
    config: Option<PathBuf>,
    /// The MongoDB to write to [default: run one locally]
    #[arg(long, value_name = "URI")]
    mongodb_uri: Option<String>,
    /// Where the log is kept [default: weir-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Where to listen for HTTP [default: 127.0.0.1:8086]
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// Where to listen for UDP, or "off" [default: 127.0.0.1:8089]
    #[arg(long, value_name = "ADDR")]
    udp: Option<String>,
    /// Send unflushed readings to this database, although they were taken for another
    #[arg(long)]
    move_backlog: bool,
    /// Run a local MongoDB, although the data directory last used another database
    #[arg(long)]
    confirm_local_mongodb: bool,
    /// Let retention delete the hours before this cutoff, which the log and `weir doctor` give
    #[arg(long, value_name = "CUTOFF")]
    confirm_retention: Option<String>,
    /// Fill a throwaway local database with made-up rivers, and keep sending
    #[arg(long)]
    demo: bool,
}

impl Args {
    fn load(&self) -> anyhow::Result<Config> {
        let flags = [
            ("mongodb_uri", self.mongodb_uri.as_deref()),
            ("data_dir", self.data_dir.as_deref()),
            ("http", self.http.as_deref()),
            ("udp", self.udp.as_deref()),
            ("confirm_retention", self.confirm_retention.as_deref()),
        ];
        Config::load(self.config.as_deref(), &flags)
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (inherited, mut config) = (Inherited::take()?, args.load()?);
    start_logging(&config.log)?;
    for name in &config.unknown_variables {
        tracing::warn!("ignoring {name:?}, which is not a setting");
    }
    let throwaway = args.demo.then(|| tempfile::TempDir::with_prefix("weir-demo-")).transpose()?;
    if let Some(dir) = &throwaway {
        tracing::info!("the demo uses a MongoDB and a data directory of its own, and removes them at exit");
        (config.mongodb_uri, config.data_dir) = (String::new(), dir.path().to_owned());
    }
    let workers = Arc::new(Workers::start()?);
    let background = Builder::new_multi_thread().thread_name("weir-store").enable_all().build()?;
    let queries = Builder::new_multi_thread().thread_name("weir-query").enable_all().build()?;
    let runtimes = Runtimes { background: background.handle().clone(), queries: queries.handle().clone() };
    let served = workers.first().block_on(serve(&config, args, inherited, &workers, &runtimes));
    // Nothing that is left needs waiting for, and a frozen MongoDB would make it a long wait.
    queries.shutdown_background();
    background.shutdown_background();
    served
}

fn start_logging(log: &Log) -> anyhow::Result<()> {
    let filter = EnvFilter::try_new(&log.level).context("setting log.level")?;
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    // A log file on a full disk must not take weir down.
    let logs = logs.log_internal_errors(false);
    match log.format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).with_target(false).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
    Ok(())
}

async fn serve(
    config: &Config,
    args: &Args,
    inherited: Inherited,
    workers: &Arc<Workers>,
    runtimes: &Runtimes,
) -> anyhow::Result<()> {
    let background = &runtimes.background;
    // First, since until then a hangup ends the process.
    let hangups = signal(SignalKind::hangup())?;
    let live = config.live()?;
    let metrics = server::metrics::install()?;
    let remote = config.remote_store()?;
    let destination = config.destination(remote.as_ref());
    let confirmed = DestinationConfirmations {
        move_backlog: args.move_backlog,
        local_mongodb: args.confirm_local_mongodb,
    };
    let dir = DataDir::open(&config.data_dir, &destination, confirmed, &config.ingest())
        .with_context(|| format!("data directory {}", config.data_dir.display()))?;

    let sockets = Sockets::open(config, &live.access, inherited)?;
    let (http_address, mut udp_lines) = (sockets.http.local_addr()?, Vec::new());
    let url = format!("{}://{http_address}", if live.tls.is_some() { "https" } else { "http" });
    for (socket, mapping) in &sockets.udp {
        let purpose = mapping.as_ref().map(|name| format!(" for {name}")).unwrap_or_default();
        udp_lines.push(format!("{}{purpose}", socket.local_addr()?));
    }
    let needs_tokens = live.access.needs_tokens();
    let has_secret = watch::Sender::new(needs_tokens);

    let (store, mongod) = match remote {
        Some(store) => (store, None),
        None => {
            let mongod = Mongod::start(&config.mongod_dir(), has_secret.subscribe()).await?;
            let store = Store::new(&mongod.uri(), &config.store)?;
            background.spawn(prepare(store.clone())).await??;
            (store, Some(mongod))
        }
    };
    let ingest = Ingest::new(dir, store.clone(), &config.ingest());
    let app = App::new(ingest.clone(), config.server(), live, metrics, runtimes.clone());
    let again = args.clone();
    tokio::spawn(reload::on_hangup(hangups, app.clone(), http_address, has_secret, move || again.load()));

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut signalled = async || tokio::select! { _ = terminate.recv() => {} _ = interrupt.recv() => {} };
    let (stop, stop_mongod) = (CancellationToken::new(), CancellationToken::new());
    let pipeline = background.spawn(ingest.clone().run());
    _ = tokio::time::timeout(STARTUP_CHECK_TIMEOUT, background.spawn(run_startup_checks(ingest.clone())))
        .await;
    let mut listeners = JoinSet::new();
    listeners.spawn(server::http::serve(sockets.http, app.clone(), workers.clone(), stop.clone()).map(Ok));
    for (socket, mapping) in sockets.udp {
        let (app, stop) = (app.clone(), stop.clone());
        listeners
            .spawn_blocking(move || server::udp::serve(socket, mapping, app, &stop).context("receiving UDP"));
    }
    if args.demo {
        background.spawn(super::demo::feed(ingest.clone()));
    }
    let password_hint =
        if needs_tokens && mongod.is_some() { " (`weir mongodb-uri` adds the password)" } else { "" };
    announce(&url, &udp_lines, &(store.address() + password_hint), needs_tokens);

    let work = async {
        let _then = stop_mongod.drop_guard_ref();
        tokio::select! {
            () = signalled() => tracing::info!("shutting down"),
            Some(failed) = listeners.join_next() => return failed?,
            failed = pipeline => return failed?,
        }
        stop.cancel();
        let drain = async {
            listeners.join_all().await.into_iter().collect::<anyhow::Result<()>>()?;
            background.spawn(async move { ingest.shut_down().await }).await??;
            tracing::info!("every reading is in MongoDB");
            anyhow::Ok(())
        };
        tokio::select! {
            drained = drain => drained.context("stopped with readings left for the next start to flush"),
            () = signalled() => bail!("stopped at once; the next start will flush what is left in the log"),
        }
    };
    let supervise = async {
        match mongod {
            Some(mongod) => mongod.supervise(store, stop_mongod.clone()).await,
            None => Ok(()),
        }
    };
    let (worked, supervised) = tokio::join!(work, supervise);
    worked.and(supervised)
}

async fn prepare(store: Store) -> anyhow::Result<()> {
    Ok(store.prepare().await?)
}

/// Determines the database to announce, and whether the first requests' old readings are rejected.
async fn run_startup_checks(ingest: Arc<Ingest>) {
    _ = ingest.store().find_internal_database().await;
    ingest.wait_for_retention_check().await;
}

fn announce(url: &str, udp: &[String], mongodb: &str, needs_tokens: bool) {
    let reading = r#"{"sensor": "pawnee-07", "location": "pawnee", "values": {"turbidity": 3.2}}"#;
    let udp = if udp.is_empty() { "off".into() } else { udp.join("\n  UDP      ") };
    let (how, login) = match needs_tokens {
        true => (", with a token from `weir token --role write`", " --oauth2-bearer \"$WEIR_TOKEN\""),
        false => ("", ""),
    };
    // Nobody may be reading standard output, and that is no reason to stop.
    _ = writeln!(
        std::io::stdout(),
        "weir {} is ready\n  HTTP     {url}\n  UDP      {udp}\n  MongoDB  {mongodb}\n\
         Send a reading{how}:\n  curl {url}/v1/readings{login} -d '{reading}'",
        env!("CARGO_PKG_VERSION")
    );
}
