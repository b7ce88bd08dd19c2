//! Socket activation: this process holds the sockets, as systemd would, while weir comes and goes.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::support::PROGRAM;
use anyhow::{Result, ensure};
use nix::fcntl::{FcntlArg, fcntl};
use tempfile::TempDir;
use weir_load_tests::{Http, Mongod, Process, eventually};

const START_MS: u64 = 1_748_782_800_000;
const FIRST_PASSED_FD: RawFd = 3;
/// Few enough for the smallest receive buffer, however long a restart takes.
const DATAGRAMS_PER_RESTART: u64 = 100;

struct Manager {
    http: TcpListener,
    udp: UdpSocket,
    mongod: Mongod,
    dir: TempDir,
}

impl Manager {
    fn new() -> Result<Self> {
        let (http, udp) = (TcpListener::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
        Ok(Self { http, udp, mongod: Mongod::start()?, dir: TempDir::new()? })
    }

    /// Passes the sockets as sd_listen_fds(3) describes, the UDP one first.
    fn start(&self) -> Result<Process> {
        // Copies well above their places, so that moving one can't overwrite the other.
        let high = FcntlArg::F_DUPFD_CLOEXEC;
        let copies = [fcntl(&self.udp, high(100))?, fcntl(&self.http, high(100))?];
        // SAFETY: both were opened just now, and nothing else owns them.
        let copies: [OwnedFd; 2] = copies.map(|fd| unsafe { std::os::fd::FromRawFd::from_raw_fd(fd) });
        let mut command = Command::new("sh");
        command.args(["-c", r#"LISTEN_PID=$$ LISTEN_FDS=2 exec "$@""#, "sh", PROGRAM, "serve"]);
        command.args(["--mongodb-uri", &self.mongod.uri()]).current_dir(&self.dir);
        // SAFETY: the closure only makes system calls.
        unsafe {
            command.pre_exec(move || {
                for (copy, place) in copies.iter().zip(FIRST_PASSED_FD..) {
                    nix::errno::Errno::result(libc::dup2(copy.as_raw_fd(), place))?;
                }
                Ok(())
            })
        };
        let mut weir = Process::spawn(command, self.dir.path())?;
        weir.wait_until_ready(|it| it.output().contains("is ready").then_some(()))?;
        Ok(weir)
    }

    /// Opens a connection and sends one reading, as a device that never retries would.
    fn post(&self, sensor: &str, number: u64) -> Result<TcpStream> {
        let (mut stream, body) = (TcpStream::connect(self.http.local_addr()?)?, reading(sensor, number));
        stream.set_read_timeout(Some(Duration::from_secs(120)))?;
        let head = "POST /v1/readings HTTP/1.1\r\nHost: localhost\r\nConnection: close";
        stream.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
        Ok(stream)
    }

    fn send(&self, number: u64) -> Result<()> {
        UdpSocket::bind("127.0.0.1:0")?.send_to(reading("udp", number).as_bytes(), self.udp.local_addr()?)?;
        Ok(())
    }

    fn stored(&self, sensor: &str) -> Result<u64> {
        let path = format!("/v1/buckets?sensor={sensor}&from=2025-06-01&to=2025-06-02");
        let answer = Http::new(self.http.local_addr()?).get(&path)?.success()?.json()?;
        Ok(answer["rows"][0]["count"].as_u64().unwrap_or(0))
    }
}

fn reading(sensor: &str, number: u64) -> String {
    format!(r#"{{"sensor": "{sensor}", "time": {}, "level": {number}}}"#, START_MS + number)
}

fn accepted(mut stream: TcpStream) -> Result<()> {
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    ensure!(answer.starts_with("HTTP/1.1 200"), "the answer was {answer:?}");
    Ok(())
}

#[test]
fn what_arrives_while_weir_is_down_waits_for_it() -> Result<()> {
    let manager = Manager::new()?;
    manager.start()?.kill()?;
    let waiting = (0..20).map(|number| manager.post("http", number)).collect::<Result<Vec<_>>>()?;
    (0..20).try_for_each(|number| manager.send(number))?;

    let weir = manager.start()?;
    assert!(weir.output().contains(&format!("UDP      {}", manager.udp.local_addr()?)), "{}", weir.tail());
    waiting.into_iter().try_for_each(accepted)?;
    assert_eq!(manager.stored("http")?, 20);
    eventually("the datagrams are stored", || Ok(manager.stored("udp")? == 20))
}

#[test]
fn restarts_under_load_drop_no_connection_and_no_datagram() -> Result<()> {
    const RESTARTS: u64 = 5;
    let (manager, posted, is_over) = (Manager::new()?, AtomicU64::new(0), AtomicBool::new(false));
    let mut weir = manager.start()?;
    std::thread::scope(|scope| {
        let device = || {
            while !is_over.load(Relaxed) {
                accepted(manager.post("http", posted.fetch_add(1, Relaxed))?)?;
            }
            anyhow::Ok(())
        };
        let devices = [(); 4].map(|()| scope.spawn(device));
        let end = scopeguard::guard((), |()| is_over.store(true, Relaxed));
        for restart in 0..RESTARTS {
            let datagrams = restart * DATAGRAMS_PER_RESTART..(restart + 1) * DATAGRAMS_PER_RESTART;
            let (manager, sent) = (&manager, datagrams.end);
            let sender = scope.spawn(move || {
                datagrams.into_iter().try_for_each(|number| {
                    std::thread::sleep(Duration::from_millis(3));
                    manager.send(number)
                })
            });
            std::thread::sleep(Duration::from_millis(30 * restart));
            ensure!(weir.terminate()?.success(), "{}", weir.tail());
            weir = manager.start()?;
            sender.join().unwrap()?;
            eventually("the datagrams are stored", || Ok(manager.stored("udp")? == sent))?;
        }
        drop(end);
        devices.into_iter().try_for_each(|device| device.join().unwrap())
    })?;
    assert!(posted.load(Relaxed) > RESTARTS);
    assert_eq!(manager.stored("http")?, posted.load(Relaxed));
    Ok(())
}

/// Needs `systemd-analyze`, but no running systemd.
#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_has_no_complaint_about_the_units() -> Result<()> {
    let dir = TempDir::new()?;
    let service = include_str!("../../config/weir.service").replace("/usr/local/bin/weir", PROGRAM);
    std::fs::write(dir.path().join("weir.service"), service)?;
    std::fs::write(dir.path().join("weir.socket"), include_str!("../../config/weir.socket"))?;
    let units = ["weir.service", "weir.socket"].map(|unit| dir.path().join(unit));
    let output = Command::new("systemd-analyze").arg("verify").args(units).output()?;
    // An unknown key is only a warning, and the machine's own units may have some.
    let said = String::from_utf8(output.stderr)?;
    assert!(output.status.success() && !said.contains("weir."), "{said}");
    Ok(())
}
