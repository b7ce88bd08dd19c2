//! Receives datagrams many at a time, and knows what the kernel dropped.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use bytesize::ByteSize;
use socket2::SockRef;

/// Datagrams per system call.
pub const BATCH: usize = 64;
/// How soon an idle receiver notices a shutdown.
const IDLE: Duration = Duration::from_millis(100);

pub fn prepare(socket: &UdpSocket, receive_buffer: ByteSize) -> io::Result<()> {
    let socket = SockRef::from(socket);
    let wanted = receive_buffer.as_u64() as usize;
    // An inherited socket may have more already than weir could get.
    if socket.recv_buffer_size()? < wanted {
        // The system may allow less. That is reported below.
        _ = socket.set_recv_buffer_size(wanted);
        #[cfg(target_os = "linux")]
        {
            _ = nix::sys::socket::setsockopt(&*socket, nix::sys::socket::sockopt::RcvBufForce, &wanted);
        }
    }
    let granted = socket.recv_buffer_size()?;
    if granted < wanted {
        let granted = ByteSize(granted as u64);
        tracing::info!(
            "the UDP receive buffer is {granted}, not {receive_buffer}; net.core.rmem_max limits it"
        );
    }
    // An inherited socket is as the last process left it.
    socket.set_nonblocking(false)?;
    socket.set_read_timeout(Some(IDLE))
}

pub struct Receiver {
    socket: UdpSocket,
    /// A byte longer than the longest datagram, so that a longer one shows.
    slots: Vec<Vec<u8>>,
    received: Vec<(usize, Option<SocketAddr>)>,
    #[cfg(target_os = "linux")]
    headers: nix::sys::socket::MultiHeaders<nix::sys::socket::SockaddrStorage>,
}

impl Receiver {
    pub fn new(socket: UdpSocket, max_datagram: usize) -> Self {
        Self {
            socket,
            slots: (0..BATCH).map(|_| vec![0; max_datagram + 1]).collect(),
            received: Vec::new(),
            #[cfg(target_os = "linux")]
            headers: nix::sys::socket::MultiHeaders::preallocate(BATCH, None),
        }
    }

    /// From now on, [`Receiver::receive`] gives only what is there already.
    pub fn stop_waiting(&self) -> io::Result<()> {
        self.socket.set_nonblocking(true)
    }

    /// Waits briefly for a datagram, and gives it with those behind it.
    pub fn receive(&mut self) -> io::Result<impl ExactSizeIterator<Item = (&[u8], Option<SocketAddr>)>> {
        use io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
        self.received.clear();
        match self.fill() {
            Err(error) if !matches!(error.kind(), WouldBlock | TimedOut | Interrupted) => Err(error),
            _ => Ok(self
                .slots
                .iter()
                .zip(&self.received)
                .map(|(slot, &(length, sender))| (&slot[..length], sender))),
        }
    }
}

#[cfg(target_os = "linux")]
impl Receiver {
    fn fill(&mut self) -> io::Result<()> {
        use nix::sys::socket::{MsgFlags, recvmmsg};
        use std::os::fd::AsRawFd;

        let mut slots = self.slots.iter_mut();
        let mut slices: [_; BATCH] =
            std::array::from_fn(|_| [io::IoSliceMut::new(slots.next().expect("one for each"))]);
        let messages = recvmmsg(
            self.socket.as_raw_fd(),
            &mut self.headers,
            &mut slices,
            MsgFlags::MSG_WAITFORONE,
            None,
        )?;
        self.received.extend(messages.map(|message| {
            let sender = message.address.and_then(|address| {
                let v4 = address.as_sockaddr_in().map(|&address| address.into());
                v4.or_else(|| address.as_sockaddr_in6().map(|&address| address.into()))
            });
            (message.bytes, sender)
        }));
        Ok(())
    }

    /// How many datagrams the kernel has dropped, wrapping at 2³². `SO_RXQ_OVFL` would tell only when
    /// the next one arrives, which after a burst may be never.
    pub fn kernel_drops(&self) -> Option<u32> {
        use std::os::fd::AsRawFd;

        let mut info = [0u32; libc::SK_MEMINFO_DROPS as usize + 1];
        let (fd, mut length) = (self.socket.as_raw_fd(), size_of_val(&info) as libc::socklen_t);
        // SAFETY: the kernel writes at most `length` bytes, which is the size of `info`.
        let status = unsafe {
            libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_MEMINFO, info.as_mut_ptr().cast(), &mut length)
        };
        (status == 0).then_some(info[libc::SK_MEMINFO_DROPS as usize])
    }
}

#[cfg(not(target_os = "linux"))]
impl Receiver {
    fn fill(&mut self) -> io::Result<()> {
        let (length, sender) = self.socket.recv_from(&mut self.slots[0])?;
        self.received.push((length, Some(sender)));
        Ok(())
    }

    pub fn kernel_drops(&self) -> Option<u32> {
        None
    }
}
