//! What a query needs of its TCP connection, and hyper doesn't offer: to notice that the client has left, and
//! to end with a reset.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::fair::{LeaseStatus, STALL_TIMEOUT};
use super::progress::{MIN_BYTES_PER_SECOND, ProgressDeadline};

const DISCONNECT_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// Where no probe is possible, a client that has sent its FIN counts as gone after this long without output.
const UNPROBED_FIN_TIMEOUT: Duration = Duration::from_secs(2);
/// The first byte of every status line.
const PROBE: &[u8] = b"H";

/// The state that a connection's [`Socket`] shares with its request handlers.
pub struct Connection {
    /// Revoking it closes the connection.
    pub lease: Arc<LeaseStatus>,
    query_count: AtomicU64,
    is_query_active: AtomicBool,
    must_reset_on_close: AtomicBool,
}

/// While this exists, the connection fails soon after its client leaves, which drops the response.
pub struct ActiveQuery(Arc<Connection>);

impl Connection {
    pub fn new(lease: Arc<LeaseStatus>) -> Arc<Self> {
        let (query_count, is_query_active, must_reset_on_close) = Default::default();
        let connection = Self { lease, query_count, is_query_active, must_reset_on_close };
        connection.reset_stall_time();
        Arc::new(connection)
    }

    #[inline]
    pub fn reset_stall_time(&self) {
        self.lease.set_stall_time(Some(Instant::now() + STALL_TIMEOUT));
    }

    pub fn start_query(self: &Arc<Self>) -> ActiveQuery {
        self.query_count.fetch_add(1, Relaxed);
        self.is_query_active.store(true, Relaxed);
        ActiveQuery(self.clone())
    }
}

impl ActiveQuery {
    /// While set, the kernel ends the connection with a reset instead of a FIN, even if weir is killed.
    pub fn set_reset_on_close(&self, is_enabled: bool) {
        self.0.must_reset_on_close.store(is_enabled, Relaxed);
    }
}

impl Drop for ActiveQuery {
    fn drop(&mut self) {
        self.0.is_query_active.store(false, Relaxed);
    }
}

/// A TCP stream that acts on its [`Connection`]'s state. It lies below TLS.
pub struct Socket {
    stream: TcpStream,
    connection: Arc<Connection>,
    is_tls: bool,
    read_deadline: ProgressDeadline,
    has_zero_linger: bool,
    /// The next write starts with [`PROBE`], which the client already has.
    must_skip_probe: bool,
    monitor: Option<Box<DisconnectMonitor>>,
}

/// The state of one query's disconnect detection.
struct DisconnectMonitor {
    query_number: u64,
    checks: Interval,
    has_response_started: bool,
    /// The FIN came before the response, so only a reset shows that the client is gone.
    is_half_closed: bool,
    /// `None` while a write is blocked.
    idle_since: Option<Instant>,
}

impl Socket {
    pub fn new(stream: TcpStream, connection: Arc<Connection>, is_tls: bool) -> Self {
        let read_deadline = ProgressDeadline::new(Instant::now(), STALL_TIMEOUT);
        Self {
            stream,
            connection,
            is_tls,
            read_deadline,
            has_zero_linger: false,
            must_skip_probe: false,
            monitor: None,
        }
    }

    /// Starts or stops the monitor to match the connection's active query.
    #[inline]
    fn update_monitor(&mut self) {
        if !self.connection.is_query_active.load(Relaxed) {
            self.monitor = None;
            return;
        }
        let query_number = self.connection.query_count.load(Relaxed);
        if self.monitor.as_ref().is_none_or(|monitor| monitor.query_number != query_number) {
            let now = Instant::now();
            let mut checks = interval_at(now + DISCONNECT_CHECK_INTERVAL, DISCONNECT_CHECK_INTERVAL);
            checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            self.monitor = Some(Box::new(DisconnectMonitor {
                query_number,
                checks,
                has_response_started: false,
                is_half_closed: false,
                idle_since: Some(now),
            }));
        }
    }

    #[inline]
    fn poll_write_with(
        &mut self,
        write: impl FnOnce(Pin<&mut TcpStream>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if !self.has_zero_linger && self.connection.must_reset_on_close.load(Relaxed) {
            SockRef::from(&self.stream).set_linger(Some(Duration::ZERO))?;
            self.has_zero_linger = true;
        }
        let written = write(Pin::new(&mut self.stream));
        self.update_monitor();
        if let Some(monitor) = &mut self.monitor {
            if !std::mem::replace(&mut monitor.has_response_started, true) && !self.is_tls {
                monitor.is_half_closed |= has_received_fin(&self.stream);
            }
            monitor.idle_since = written.is_ready().then(Instant::now);
        }
        written
    }

    /// Fails if the client is gone.
    ///
    /// A client that closed its socket and one that only shut down its sending side both send a FIN. Only the
    /// first answers data with a reset, so the response's first byte is sent ahead as a probe.
    fn check_disconnect(&mut self, context: &mut Context) -> io::Result<()> {
        let Some(monitor) = &mut self.monitor else { return Ok(()) };
        while monitor.checks.poll_tick(context).is_ready() {
            if let Some(error) = self.stream.take_error()? {
                return Err(error);
            }
            if monitor.is_half_closed || !has_received_fin(&self.stream) {
                continue;
            }
            if !monitor.has_response_started && !self.is_tls {
                self.must_skip_probe = self.stream.try_write(PROBE).is_ok();
                monitor.is_half_closed = self.must_skip_probe;
            } else if monitor.idle_since.is_some_and(|since| since.elapsed() >= UNPROBED_FIN_TIMEOUT) {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
        }
        Ok(())
    }
}

fn has_received_fin(stream: &TcpStream) -> bool {
    matches!(stream.ready(Interest::READABLE).now_or_never(), Some(Ok(ready)) if ready.is_read_closed())
}

impl AsyncRead for Socket {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let filled_before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let byte_count = buffer.filled().len() - filled_before;
        self.read_deadline.record_bytes(byte_count, MIN_BYTES_PER_SECOND, Instant::now());
        self.connection.lease.postpone_stall_time(self.read_deadline.time);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    #[inline]
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.must_skip_probe && bytes.starts_with(PROBE) {
            self.must_skip_probe = false;
            return Poll::Ready(Ok(PROBE.len()));
        }
        self.poll_write_with(|stream| stream.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        match slices.iter().find(|slice| !slice.is_empty()) {
            Some(first) if self.must_skip_probe => self.poll_write(context, first),
            _ => self.poll_write_with(|stream| stream.poll_write_vectored(context, slices)),
        }
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    /// hyper flushes each time it is polled, also while it waits for a response or its next frame.
    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.update_monitor();
        self.check_disconnect(context)?;
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        if self.connection.must_reset_on_close.load(Relaxed) {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        // Only now has the kernel the whole response, and a reset would discard what it hasn't sent.
        if self.has_zero_linger {
            SockRef::from(&self.stream).set_linger(None)?;
        }
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
