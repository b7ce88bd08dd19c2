//! Fixtures for testing and measuring weir from outside: real servers on loopback, a client, and
//! readings to send. Everything blocks, and everything cleans up when it is dropped.

mod certificate;
pub mod faults;
mod fleet;
mod http;
pub mod ledger;
mod mongod;
mod port;
mod process;
mod wait;
mod weir;

pub use certificate::Certificate;
pub use fleet::{Fleet, HOUR_MS, MEASUREMENT, MINUTE_MS, Reading, Total, now_ms};
pub use http::{Http, Response};
pub use mongod::Mongod;
pub use mongodb;
pub use nix::sys::signal::Signal;
pub use port::free_address;
pub use process::{Process, Usage};
pub use wait::eventually;
pub use weir::{Weir, WeirBuilder};
