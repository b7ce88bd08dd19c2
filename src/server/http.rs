//! Accepts connections, within their limits, and drains them at shutdown.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderValue, header};
use axum::response::IntoResponse;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connection::{Connection, Socket};
use super::error::ApiError;
use super::fair::ClientId;
use super::gate::Peer;
use super::{App, Workers, body, pools};

const MAX_HEAD_BYTES: usize = 64 << 10;
const BACKLOG: u32 = 4096;
/// File descriptors that connections may never take from the log and from MongoDB.
const RESERVED_FILES: u64 = 192;
/// Connections past the limit that are told so at one time. Any more are just closed.
const MAX_REFUSING: usize = 64;
/// Connections that are being refused, or whose lease is revoked and that have yet to close.
const MAX_EXCESS_CONNECTIONS: usize = 2 * MAX_REFUSING;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);
/// At shutdown, how long a connection with no request under way has to send the one it was opened for.
const IDLE_GRACE: Duration = Duration::from_millis(500);
/// At shutdown, how much longer queries may run before they are cancelled.
const QUERY_GRACE: Duration = Duration::from_secs(2);
/// Otherwise the kernel takes megabytes at a time, and a slow download shows no progress in between.
#[cfg(target_os = "linux")]
const MAX_UNSENT_BYTES: u32 = 128 << 10;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(8);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    adopt(socket.listen(BACKLOG)?.into_std()?)
}

/// Takes a socket that is already listening. Its connections inherit what is set here.
pub fn adopt(listener: std::net::TcpListener) -> io::Result<TcpListener> {
    listener.set_nonblocking(true)?;
    SockRef::from(&listener).set_tcp_nodelay(true)?;
    #[cfg(target_os = "linux")]
    SockRef::from(&listener).set_tcp_notsent_lowat(MAX_UNSENT_BYTES)?;
    // Ends connections whose client stops reading after the response's last frame was queued.
    #[cfg(target_os = "linux")]
    SockRef::from(&listener).set_tcp_user_timeout(Some(Duration::from_secs(600)))?;
    TcpListener::from_std(listener)
}

struct Server {
    app: Arc<App>,
    routes: Router,
    http: http1::Builder,
    max_connections: usize,
    /// From now on, each answer ends its connection.
    is_closing: AtomicBool,
    close_idle: CancellationToken,
}

/// Serves until `stop`, and then until the requests under way are answered.
pub async fn serve(listener: TcpListener, app: Arc<App>, workers: Arc<Workers>, stop: CancellationToken) {
    let max_connections = allowed_connections(app.limits.max_connections, &workers);
    let (slots, refusing) =
        (pools::create_connection_pool(max_connections), Arc::new(Semaphore::new(MAX_REFUSING)));
    let is_listener_loopback =
        listener.local_addr().is_ok_and(|address| address.ip().to_canonical().is_loopback());
    let (open, connections) = (metrics::gauge!("weir_connections"), TaskTracker::new());
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(app.limits.read_timeout).max_buf_size(MAX_HEAD_BYTES);
    // Small devices send a request and shut their side at once.
    http.half_close(true);
    // Most answers are a few bytes, and a plain write is the cheaper call.
    http.writev(false);
    let (routes, is_closing, close_idle) =
        (super::routes(app.clone()), false.into(), CancellationToken::new());
    let server = Arc::new(Server { app, routes, http, max_connections, is_closing, close_idle });

    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        // Out of this thread's runtime, and into that of its worker.
        let Ok((stream, peer)) = accepted.and_then(|(stream, peer)| Ok((stream.into_std()?, peer))) else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let mut slot = slots.open_lease(ClientId::Address(peer.ip()));
        let (server, peer) = (server.clone(), Peer { address: peer, is_listener_loopback });
        let state = Connection::new(slot.status().clone());
        if connections.len() < max_connections + MAX_EXCESS_CONNECTIONS && slot.try_grow(1) {
            open.increment(1);
            let held = scopeguard::guard((slot, open.clone()), |(_, open)| open.decrement(1));
            let connection = async move { (server.connection(stream, peer, &state, true).await, drop(held)) };
            workers.spawn(connections.track_future(connection));
            continue;
        }
        metrics::counter!("weir_connections_refused_total").increment(1);
        if let Ok(slot) = refusing.clone().try_acquire_owned() {
            let refusal = async move { server.connection(stream, peer, &state, false).await };
            connections.spawn(async move { (timeout(REFUSAL_TIMEOUT, refusal).await, drop(slot)) });
        }
    }
    drop(listener);
    connections.close();
    server.is_closing.store(true, Ordering::Relaxed);
    _ = timeout(IDLE_GRACE, connections.wait()).await;
    server.close_idle.cancel();
    _ = timeout(QUERY_GRACE, connections.wait()).await;
    server.app.executor.cancel_all();
    _ = timeout(DRAIN_TIMEOUT, connections.wait()).await;
}

impl Server {
    /// What goes wrong with one connection is its client's to see, and would only flood the log.
    async fn connection(
        &self,
        stream: std::net::TcpStream,
        peer: Peer,
        state: &Arc<Connection>,
        has_room: bool,
    ) {
        let Ok(stream) = TcpStream::from_std(stream) else { return };
        let tls = self.app.live.load().tls.clone();
        let socket = Socket::new(stream, state.clone(), tls.is_some());
        let mut serving = pin!(async {
            let Some(tls) = tls else { return self.converse(socket, peer, state, has_room).await };
            // Boxed, or every plain connection would carry the size of a TLS one.
            Box::pin(async {
                if let Ok(Ok(stream)) = timeout(self.app.limits.read_timeout, tls.accept(socket)).await {
                    self.converse(stream, peer, state, has_room).await;
                }
            })
            .await
        });
        poll_fn(|context| match serving.as_mut().poll(context) {
            Poll::Pending => state.lease.poll_revoked(context),
            ended => ended,
        })
        .await
    }

    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        peer: Peer,
        state: &Arc<Connection>,
        has_room: bool,
    ) {
        let service = service_fn(async |request: Request<Incoming>| {
            state.reset_stall_time();
            let request = request.map(Body::new);
            let mut response = if has_room {
                super::answer(&self.app, &self.routes, peer, state, request).await
            } else {
                body::discard(request.into_body());
                let limit = self.max_connections;
                let message = format!("the limit of {limit} connections is reached (limits.max_connections)");
                ApiError::unavailable(message).into_response()
            };
            if !has_room || self.is_closing.load(Ordering::Relaxed) {
                response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        });
        let mut connection = pin!(self.http.serve_connection(TokioIo::new(stream), service));
        let (mut cancelled, mut is_listening) = (pin!(self.close_idle.cancelled()), false);
        let is_cancelled = poll_fn(|context| {
            // Asking the token takes a lock that all connections share, so it is asked once, and at the end.
            let should_ask =
                !std::mem::replace(&mut is_listening, true) || self.is_closing.load(Ordering::Relaxed);
            match connection.as_mut().poll(context) {
                Poll::Pending if should_ask => cancelled.as_mut().poll(context).map(|()| true),
                ended => ended.map(|_| false),
            }
        });
        if is_cancelled.await {
            connection.as_mut().graceful_shutdown();
            _ = connection.await;
        }
    }
}

/// Raises the limit on open files as far as is needed and allowed.
fn allowed_connections(wanted: usize, workers: &Workers) -> usize {
    let spare = RESERVED_FILES + MAX_EXCESS_CONNECTIONS as u64 + workers.open_files();
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return wanted };
    let raised = (wanted as u64 + spare).clamp(soft, hard);
    let files = setrlimit(Resource::RLIMIT_NOFILE, raised, hard).map_or(soft, |()| raised);
    let allowed = wanted.min(files.saturating_sub(spare).max(1) as usize);
    if allowed < wanted {
        tracing::warn!("the limit of {files} open files allows only {allowed} connections");
    }
    allowed
}
