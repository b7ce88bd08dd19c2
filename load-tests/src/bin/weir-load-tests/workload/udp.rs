//! The highest rate of one-reading datagrams that a target takes with next to no loss.

use std::io::IoSlice;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::{
    MsgFlags, MultiHeaders, SockType, SockaddrIn, getsockopt, sendmmsg, setsockopt, sockopt,
};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use weir_load_tests::{Fleet, Process, Total};

use super::{Workload::Udp, bulk, verify};
use crate::options::Options;
use crate::table::Figure;
use crate::target::{Target, lines};

const MAX_LOSS: f64 = 1e-4;
const FIRST_RATE: f64 = 100_000.0;
/// The search gives up below this.
const MIN_RATE: f64 = 6_000.0;
/// The search ends when the lowest rate that failed is within this factor of the highest that passed.
const RESOLUTION: f64 = 1.05;
/// Linux caps this at `net.core.rmem_max`, then doubles it.
const RECEIVE_BUFFER_BYTES: usize = 4 << 20;
/// 25 full buffers, at the 800 or more bytes that Linux charges for a datagram.
pub const MIN_DATAGRAMS: usize = 262_144;
/// Far more than a search sends for each second of a step.
const MAX_DATAGRAMS_PER_SECOND: usize = 30_000_000;
const PER_CALL: usize = 64;
const PAUSE: Duration = Duration::from_micros(200);
const SETTLE: Duration = Duration::from_millis(200);

pub fn run(target: &dyn Target, options: &Options) -> Result<Vec<Figure>> {
    let (sensors, seconds) = (options.sensors(Udp), options.seconds(Udp));
    let fleet = options.fleet_lasting(Udp, (MAX_DATAGRAMS_PER_SECOND * seconds).div_ceil(60 * sensors));
    let address = target.udp_address()?;
    let buffer_bytes = set_receive_buffer(target.process(), address)?;
    // So that no rate pays for meeting the sensors. Over HTTP they would be other series to VictoriaMetrics.
    send(address, &[lines(&mut fleet.slice(0..sensors))], MIN_RATE)?;
    settled_total(target, &fleet, sensors as u64)?;
    verify(target, &fleet, 0..sensors)?;

    let (mut next, mut stored) = (sensors, fleet.total(0, 0..sensors));
    let (mut rate, mut passed, mut failed) = (FIRST_RATE, 0.0, f64::INFINITY);
    let (mut best, mut fastest) = (0.0_f64, 0.0_f64);
    while failed > passed * RESOLUTION && rate >= MIN_RATE {
        let readings = next..next + MIN_DATAGRAMS.max(rate as usize * seconds);
        let requests = bulk::requests(&fleet, readings.clone(), options, |readings| Ok(lines(readings)))?;
        let sent_rate = send(address, &requests, rate)?;
        let (sent, before) = (fleet.total(0, readings.clone()), stored);
        stored = settled_total(target, &fleet, before.count + sent.count)?;
        let arrived = Total { count: stored.count - before.count, sum: stored.sum - before.sum };
        ensure!(
            arrived.count < sent.count || sent.matches(&arrived),
            "sent {sent:?}, but read back {arrived:?}"
        );
        let loss = 1.0 - arrived.count as f64 / sent.count as f64;
        eprintln!("  {rate:.0}/s wanted, {sent_rate:.0}/s sent, {:.4}% lost", loss * 100.0);

        (next, fastest) = (readings.end, fastest.max(sent_rate));
        if loss >= MAX_LOSS {
            failed = sent_rate;
        } else {
            (passed, best) = (rate, best.max(sent_rate));
            if sent_rate * RESOLUTION < rate {
                // The sender is the limit.
                break;
            }
        }
        rate = if failed.is_infinite() { 2.0 * rate } else { (passed * failed).sqrt().max(failed / 2.0) };
    }
    Ok(vec![
        Figure::new("datagrams/s with under 0.01% loss", best, 0).compared(),
        Figure::new("highest rate sent (if the same, the sender was the limit)", fastest, 0),
        Figure::new("receive buffer, MB", buffer_bytes as f64 / 1e6, 1),
        Figure::new("readings read back", stored.count as f64, 0),
    ])
}

/// Sends each line as a datagram. Returns the rate that it kept up.
fn send(address: SocketAddr, requests: &[Vec<u8>], rate: f64) -> Result<f64> {
    let lines = requests.iter().flat_map(|request| request.split_inclusive(|&byte| byte == b'\n'));
    let datagrams: Vec<_> = lines.map(|line| [IoSlice::new(line)]).collect();
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    socket.connect(address)?;
    let mut headers = MultiHeaders::<SockaddrIn>::preallocate(PER_CALL, None);
    let (start, mut sent) = (Instant::now(), 0);
    while sent < datagrams.len() {
        let due = datagrams.len().min((start.elapsed().as_secs_f64() * rate) as usize);
        let (slices, flags) = (&datagrams[sent..due], MsgFlags::empty());
        sent += sendmmsg(socket.as_raw_fd(), &mut headers, slices, [None; PER_CALL], [], flags)?.count();
        if sent == due {
            thread::sleep(PAUSE);
        }
    }
    Ok(sent as f64 / start.elapsed().as_secs_f64())
}

/// The first field's total, once it is complete or has stopped growing.
fn settled_total(target: &dyn Target, fleet: &Fleet, complete: u64) -> Result<Total> {
    let mut previous = None;
    loop {
        thread::sleep(SETTLE);
        target.flush()?;
        let total = target.total(fleet, &fleet.fields()[0])?;
        if total.count >= complete || previous.replace(total.count) == Some(total.count) {
            return Ok(total);
        }
    }
}

/// VictoriaMetrics has no setting for this, so it is set on a copy of each server's descriptor, which
/// Linux gives to a parent. Returns the size that the socket got.
fn set_receive_buffer(server: &Process, address: SocketAddr) -> Result<usize> {
    let pid = Pid::from_raw(server.pid().try_into()?).context("the server has no process id")?;
    let process = pidfd_open(pid, PidfdFlags::empty())?;
    for entry in fs::read_dir(format!("/proc/{}/fd", server.pid()))? {
        let number = entry?.file_name().to_string_lossy().parse()?;
        let socket = match pidfd_getfd(&process, number, PidfdGetfdFlags::empty()) {
            // Closed since the listing.
            Err(rustix::io::Errno::BADF) => continue,
            copy => UdpSocket::from(copy.context("can't set the server's receive buffer")?),
        };
        let is_udp = getsockopt(&socket, sockopt::SockType) == Ok(SockType::Datagram);
        if is_udp && socket.local_addr().is_ok_and(|bound| bound == address) {
            setsockopt(&socket, sockopt::RcvBuf, &RECEIVE_BUFFER_BYTES)?;
            return Ok(getsockopt(&socket, sockopt::RcvBuf)?);
        }
    }
    bail!("the server has no UDP socket on {address}")
}
