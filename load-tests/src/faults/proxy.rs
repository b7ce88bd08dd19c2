//! A TCP proxy for MongoDB that can hold back a write, and deliver it long after its sender gave up.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use anyhow::{Context, Result};

use crate::wait::PATIENCE;

/// In an `OP_MSG`: after the header, flags, section kind, document length and element type.
const COMMAND_NAME_OFFSET: usize = 26;

type Armed = Mutex<Option<mpsc::Sender<HeldWrite>>>;

pub struct Proxy {
    address: SocketAddr,
    armed: Arc<Armed>,
}

/// Catches the next insert or update.
pub struct Trap(mpsc::Receiver<HeldWrite>);

/// A write that MongoDB hasn't seen. Its sender hears nothing until this is dropped.
pub struct HeldWrite {
    message: Vec<u8>,
    mongod: SocketAddr,
    _sender: TcpStream,
}

impl Proxy {
    pub fn start(mongod: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let proxy = Self { address: listener.local_addr()?, armed: Arc::default() };
        let armed = Arc::downgrade(&proxy.armed);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(armed) = armed.upgrade() else { break };
                let armed = Arc::downgrade(&armed);
                thread::spawn(move || relay(client, mongod, || armed.upgrade()?.lock().ok()?.take()));
            }
        });
        Ok(proxy)
    }

    /// As [`Mongod::uri`](crate::Mongod::uri).
    pub fn uri(&self) -> String {
        format!("mongodb://{}/", self.address)
    }

    pub fn trap(&self) -> Trap {
        let (caught, trap) = mpsc::channel();
        *self.armed.lock().expect("no holder panics") = Some(caught);
        Trap(trap)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        // Wakes the accepting thread, which finds the proxy gone.
        self.armed = Arc::default();
        _ = TcpStream::connect(self.address);
    }
}

impl Trap {
    pub fn wait(self) -> Result<HeldWrite> {
        self.0.recv_timeout(PATIENCE).context("weir sent MongoDB no write")
    }
}

impl HeldWrite {
    /// Returns once MongoDB has run it.
    pub fn deliver(self) -> Result<()> {
        let mut mongod = TcpStream::connect(self.mongod)?;
        mongod.set_read_timeout(Some(PATIENCE))?;
        mongod.write_all(&self.message)?;
        Ok(read_message(&mut mongod).map(drop)?)
    }
}

fn relay(
    mut client: TcpStream,
    mongod: SocketAddr,
    take_trap: impl Fn() -> Option<mpsc::Sender<HeldWrite>>,
) -> io::Result<()> {
    let mut server = scopeguard::guard(TcpStream::connect(mongod)?, |it| _ = it.shutdown(Shutdown::Both));
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut replies, mut to_client) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || {
        _ = io::copy(&mut replies, &mut to_client);
        // Ends the loop below. The connection closes with its last handle, which a held write may have.
        to_client.shutdown(Shutdown::Read)
    });
    loop {
        let message = read_message(&mut client)?;
        let command = message.get(COMMAND_NAME_OFFSET..).unwrap_or_default();
        if (command.starts_with(b"insert\0") || command.starts_with(b"update\0"))
            && let Some(trap) = take_trap()
        {
            _ = trap.send(HeldWrite { message, mongod, _sender: client });
            return Ok(());
        }
        server.write_all(&message)?;
    }
}

fn read_message(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut message = length.to_vec();
    message.resize((u32::from_le_bytes(length) as usize).max(length.len()), 0);
    stream.read_exact(&mut message[length.len()..])?;
    Ok(message)
}
