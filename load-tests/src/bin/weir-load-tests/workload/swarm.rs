//! Many connections driven by one thread, each with at most one request in flight.
//!
//! The client shares its cores with the server, so a request on a kept connection costs one `write`,
//! one `read` and, without TLS, no allocation.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use rustls::{ClientConfig, ClientConnection};
use weir_load_tests::Reading;

use crate::target::{Access, WRITE_PATH};

const SILENCE_LIMIT: Duration = Duration::from_secs(60);
const MAX_RESPONSE_BYTES: usize = 2048;

pub struct Swarm {
    poll: Poll,
    address: SocketAddr,
    tls: Option<Arc<ClientConfig>>,
    /// Whether each request has a connection of its own.
    reconnect: bool,
    connections: Vec<Option<Connection>>,
    /// A request up to the value of its `Content-Length`.
    head: String,
}

struct Connection {
    stream: TcpStream,
    tls: Option<Box<ClientConnection>>,
    due: Instant,
    response: [u8; MAX_RESPONSE_BYTES],
    received: usize,
}

impl Swarm {
    pub fn connect(
        address: SocketAddr,
        connections: usize,
        access: &Access,
        reconnect: bool,
    ) -> Result<Self> {
        let mut head = format!("POST {WRITE_PATH} HTTP/1.1\r\nHost: {address}\r\n");
        if let Some(tokens) = &access.tokens {
            head += &format!("Authorization: Bearer {}\r\n", tokens.write);
        }
        if reconnect {
            head += "Connection: close\r\n";
        }
        head += "Content-Length: ";
        let (poll, tls) = (Poll::new()?, access.tls()?);
        let mut swarm = Self { poll, address, tls, reconnect, connections: Vec::new(), head };
        let open = |index| (!reconnect).then(|| swarm.open(index)).transpose();
        swarm.connections = (0..connections).map(open).collect::<Result<_>>()?;
        Ok(swarm)
    }

    fn open(&self, index: usize) -> Result<Connection> {
        let stream = std::net::TcpStream::connect(self.address)?;
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        let mut stream = TcpStream::from_std(stream);
        self.poll.registry().register(&mut stream, Token(index), Interest::READABLE)?;
        let secure = |config| ClientConnection::new(config, self.address.ip().into()).map(Box::new);
        let tls = self.tls.clone().map(secure).transpose()?;
        Ok(Connection { stream, tls, due: Instant::now(), response: [0; MAX_RESPONSE_BYTES], received: 0 })
    }

    /// Sends each reading when it is due, or without a time as soon as a connection is free. Tells
    /// `answered` when that was, and how much later the answer came. Any but 204 is an error.
    pub fn post<'a>(
        mut self,
        readings: impl Iterator<Item = (Reading<'a>, Option<Instant>)>,
        mut answered: impl FnMut(Instant, Duration),
    ) -> Result<()> {
        let mut readings = readings.peekable();
        // They take turns, so that the server finds none idle for long.
        let mut free: VecDeque<_> = (0..self.connections.len()).collect();
        let mut events = Events::with_capacity(self.connections.len());
        let mut ready: Vec<(usize, bool)> = Vec::new();
        let (mut body, mut request) = (Vec::new(), Vec::new());
        loop {
            let now = Instant::now();
            if let Some(&index) = free.front()
                && let Some((reading, due)) = readings.next_if(|(_, due)| due.is_none_or(|due| due <= now))
            {
                free.pop_front();
                body.clear();
                reading.write_line(&mut body);
                request.clear();
                request.extend_from_slice(self.head.as_bytes());
                request.extend_from_slice(itoa::Buffer::new().format(body.len()).as_bytes());
                request.extend_from_slice(b"\r\n\r\n");
                request.extend_from_slice(&body);
                if self.reconnect {
                    self.connections[index] = Some(self.open(index)?);
                }
                self.connections[index].as_mut().expect("it is open").send(&request, due.unwrap_or(now))?;
            } else if let Some((index, is_closed)) = ready.pop() {
                let slot: &mut Option<Connection> = &mut self.connections[index];
                let Some(connection) = slot else { continue };
                let is_whole = connection.receive()?;
                ensure!(!is_closed || is_whole && self.reconnect, "the server closed a connection");
                // The side that closes first keeps the port for a while, and a client would run out.
                if is_whole && is_closed == self.reconnect {
                    answered(connection.due, connection.due.elapsed());
                    connection.received = 0;
                    slot.take_if(|_| is_closed);
                    free.push_back(index);
                }
            } else if readings.peek().is_none() && free.len() == self.connections.len() {
                return Ok(());
            } else {
                let next_due = readings.peek().and_then(|&(_, due)| due).filter(|_| !free.is_empty());
                match self.poll.poll(&mut events, Some(next_due.map_or(SILENCE_LIMIT, |due| due - now))) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    outcome => outcome?,
                }
                ensure!(next_due.is_some() || !events.is_empty(), "no answer for {SILENCE_LIMIT:?}");
                ready.extend(events.iter().map(|event| (event.token().0, event.is_read_closed())));
                ready.reverse();
            }
        }
    }
}

impl Connection {
    /// The socket's buffer is empty, so this never has to wait.
    fn send(&mut self, request: &[u8], due: Instant) -> Result<()> {
        self.due = due;
        let Some(tls) = &mut self.tls else { return Ok(self.stream.write_all(request)?) };
        // During the handshake this is held back, and goes out as `receive` completes it.
        tls.writer().write_all(request)?;
        while tls.wants_write() {
            tls.write_tls(&mut self.stream)?;
        }
        Ok(())
    }

    /// Whether the whole answer has come. A 204 ends with its headers.
    fn receive(&mut self) -> Result<bool> {
        let is_whole = |response: &[u8]| response.ends_with(b"\r\n\r\n");
        if is_whole(&self.response[..self.received]) {
            return Ok(true);
        }
        let space = &mut self.response[self.received..];
        let read = match &mut self.tls {
            Some(tls) => rustls::Stream::new(&mut **tls, &mut self.stream).read(space),
            None => self.stream.read(space),
        };
        self.received += match read {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            outcome => outcome?,
        };
        let response = &self.response[..self.received];
        let expected = b"HTTP/1.1 204".iter().zip(response).all(|(a, b)| a == b);
        ensure!(expected, "expected 204, got {}", String::from_utf8_lossy(response));
        Ok(is_whole(response))
    }
}

pub fn percentile_ms(latencies: &mut [Duration], percentile: usize) -> f64 {
    let rank = (latencies.len() * percentile / 100).min(latencies.len() - 1);
    latencies.select_nth_unstable(rank).1.as_secs_f64() * 1e3
}
