//! SIGHUP: takes up new certificates, access settings and sensor rules, or keeps the old ones whole.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::ensure;
use tokio::signal::unix::Signal;
use tokio::sync::watch;

use super::config::Config;
use super::sockets;
use crate::server::App;

/// `has_secret` becomes true when a reload adds a secret.
pub async fn on_hangup(
    mut hangups: Signal,
    app: Arc<App>,
    http: SocketAddr,
    has_secret: watch::Sender<bool>,
    load: impl Fn() -> anyhow::Result<Config>,
) {
    while hangups.recv().await.is_some() {
        match tokio::task::block_in_place(|| reload(&app, http, &load()?)) {
            Ok(()) => {
                has_secret.send_replace(app.live.load().access.needs_tokens());
                tracing::info!("reloaded [auth], [tls] and the sensor rules; other settings need a restart")
            }
            Err(error) => {
                metrics::counter!("weir_reload_failures_total").increment(1);
                tracing::error!(cause = ?format!("{error:#}"), "can't reload; the earlier settings stay in force");
            }
        }
    }
}

fn reload(app: &App, http: SocketAddr, config: &Config) -> anyhow::Result<()> {
    let (old, new) = (app.live.load(), config.live()?);
    sockets::check_exposure(&new.access, http)?;
    // A file caught half written must not open the door.
    ensure!(
        new.access.needs_tokens() || !old.access.needs_tokens(),
        "doing without a secret needs a restart"
    );
    ensure!(new.tls.is_some() == old.tls.is_some(), "turning TLS on or off needs a restart");
    app.live.store(Arc::new(new));
    Ok(())
}
