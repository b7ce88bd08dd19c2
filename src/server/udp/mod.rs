//! Readings over UDP: the same path as HTTP, unanswered. Every datagram is either logged or counted.

mod socket;

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::{Counter, counter};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::App;
use super::tally::{Protocol, Source};
use crate::decode::json::mapping::{self, Mapping, Sent, Zone};
use crate::decode::{self, Admission, Decoded, Oversized, line_protocol, syslog};
use crate::reading::time::Clock;
use socket::Receiver;
pub use socket::prepare;

/// Memory for datagrams that wait for the log's sync. Past it, they wait in the kernel.
const MAX_UNSYNCED_BYTES: u32 = 32 << 20;
const RECORD_OVERHEAD_BYTES: usize = 512;
/// A datagram can decode to 250 times its size, so those of one receive may need several records.
const FULL_RECORD_BYTES: usize = 1 << 20;
/// After a receive that wasn't full. Waking for each datagram would cost more than decoding it.
const GATHER: Duration = Duration::from_micros(500);
const DROPS_INTERVAL: Duration = Duration::from_millis(50);
/// How long a shutdown goes on receiving if the socket never runs dry.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

struct Listener {
    app: Arc<App>,
    address: IpAddr,
    mapping: Option<Arc<Mapping>>,
    runtime: Handle,
    unsynced: Arc<Semaphore>,
    datagrams: Counter,
    truncated: Counter,
    unauthorized: Counter,
    overload: Counter,
    overload_readings: Counter,
}

/// Blocks until `stop`, and then until what has arrived is in the log.
pub fn serve(
    socket: UdpSocket,
    mapping: Option<String>,
    app: Arc<App>,
    stop: &CancellationToken,
) -> io::Result<()> {
    let dropped = |cause: &'static str| counter!("weir_udp_datagrams_dropped_total", "cause" => cause);
    let address = socket.local_addr()?.ip();
    let mut receiver = Receiver::new(socket, app.limits.max_datagram.as_u64() as usize);
    let listener = Listener {
        mapping: mapping.map(|name| app.mappings[&name].clone()),
        app,
        address,
        runtime: Handle::current(),
        unsynced: Arc::new(Semaphore::new(MAX_UNSYNCED_BYTES as usize)),
        datagrams: counter!("weir_udp_datagrams_total"),
        truncated: dropped("truncated"),
        unauthorized: dropped("unauthorized"),
        overload: dropped("overload"),
        overload_readings: counter!("weir_udp_readings_dropped_total"),
    };
    let (in_kernel, mut known_drops, mut checked) = (dropped("kernel"), 0u32, Instant::now());
    let mut drain_until = None;
    loop {
        if drain_until.is_none() && stop.is_cancelled() {
            drain_until = Some(Instant::now() + DRAIN_TIMEOUT);
            receiver.stop_waiting()?;
        }
        let count = listener.take(receiver.receive()?);
        if checked.elapsed() > DROPS_INTERVAL {
            let drops = receiver.kernel_drops().unwrap_or(known_drops);
            in_kernel.increment(drops.wrapping_sub(known_drops).into());
            (known_drops, checked) = (drops, Instant::now());
        }
        match drain_until {
            Some(deadline) if count == 0 || Instant::now() > deadline => break,
            None if (2..socket::BATCH).contains(&count) => std::thread::sleep(GATHER),
            _ => {}
        }
    }
    _ = listener.runtime.block_on(listener.unsynced.acquire_many(MAX_UNSYNCED_BYTES));
    Ok(())
}

impl Listener {
    /// Logs the datagrams, as one record unless that is large. Returns how many there were.
    fn take<'a>(&self, datagrams: impl ExactSizeIterator<Item = (&'a [u8], Option<SocketAddr>)>) -> usize {
        let (app, count) = (&self.app, datagrams.len());
        if count == 0 {
            return 0;
        }
        let (clock, live) = (Clock::new(None), app.live.load_full());
        let oldest_ms = app.ingest.get_oldest_accepted_ms(clock.now_ms);
        let empty = || {
            let mut decoded = Decoded::new(64 * count, usize::MAX).into_shared();
            decoded.follow(&live.rules, clock.now_ms);
            decoded
        };
        let (mut decoded, mut with_readings) = (empty(), 0);
        for (datagram, sender) in datagrams {
            let source = Source { protocol: Protocol::Udp, sender };
            // Its last value may have lost digits, and nothing would show that.
            if datagram.len() as u64 > app.limits.max_datagram.as_u64() {
                self.truncated.increment(1);
                let cause = format!(
                    "the datagram is larger than the limit of {} (limits.max_datagram)",
                    app.limits.max_datagram
                );
                app.tally.remember(source, &cause, None);
                continue;
            }
            let ends = (sender.map(|sender| sender.ip()), self.address);
            let (datagram, signer) = match live.access.admit_datagram(datagram, ends, clock.now_ms) {
                Ok(admitted) => admitted,
                Err(denied) => {
                    self.unauthorized.increment(1);
                    app.tally.remember(source, &denied.to_string(), None);
                    continue;
                }
            };
            decoded.batch.is_signed = signer.is_some();
            decoded.admit(match signer {
                Some(scope) => Admission::new(scope, oldest_ms).only_timed(),
                None => Admission::new(Default::default(), oldest_ms),
            });
            let before = decoded.batch.readings();
            // This batch has no limit to reach.
            _ = self.decode(datagram, clock, &mut decoded);
            app.ingest.assign_times(&mut decoded);
            with_readings += u64::from(decoded.batch.readings() > before);
            if let Some(first) = decoded.refusals.drain(..).chain(decoded.empty_messages.drain(..)).next() {
                app.tally.remember(source, &first.cause, Some(&first));
            }
            if decoded.batch.memory_bytes() > FULL_RECORD_BYTES {
                self.log(std::mem::replace(&mut decoded, empty()), std::mem::take(&mut with_readings));
            }
        }
        self.log(decoded, with_readings);
        self.datagrams.increment(count as u64);
        count
    }

    fn decode(&self, datagram: &[u8], clock: Clock, out: &mut Decoded) -> Result<(), Oversized> {
        let header = syslog::parse(datagram);
        let datagram = header.as_ref().map_or(datagram, |header| header.message);
        // So rtl_433 needs no port of its own.
        let by_program = || self.app.mappings.get(header.as_ref()?.program);
        if let Some(mapping) = self.mapping.as_ref().or_else(by_program) {
            let sent = header.and_then(|header| header.time_ms).map_or(Sent::Now, Sent::At);
            return mapping.decode(datagram, mapping::Options { clock, zone: &Zone::default(), sent }, out);
        }
        if decode::is_json(datagram) {
            return decode::json::decode(datagram, clock, out);
        }
        let options = line_protocol::Options { clock, database: None, sensor_tags: &self.app.sensor_tags };
        line_protocol::decode(datagram, options, out)
    }

    fn log(&self, decoded: Decoded, datagrams: u64) {
        let app = self.app.clone();
        app.tally.left_out(Protocol::Udp, &decoded);
        let bytes = (decoded.batch.memory_bytes() + RECORD_OVERHEAD_BYTES).min(MAX_UNSYNCED_BYTES as usize);
        let share = self.runtime.block_on(self.unsynced.clone().acquire_many_owned(bytes as u32));
        let (readings, synced) = (decoded.batch.readings(), app.ingest.submit(decoded.batch));
        let (overload, overload_readings) = (self.overload.clone(), self.overload_readings.clone());
        self.runtime.spawn(async move {
            if synced.await.is_ok() {
                app.tally.accepted(Protocol::Udp, readings);
            } else {
                overload.increment(datagrams);
                overload_readings.increment(readings);
            }
            drop(share);
        });
    }
}
