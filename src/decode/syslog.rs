//! The RFC 5424 header that rtl_433 puts before its JSON: `<165>1 TIME HOST PROGRAM - - - MESSAGE`.

use jiff::Timestamp;

use crate::reading::time;

#[derive(Debug, PartialEq)]
pub struct Syslog<'a> {
    pub time_ms: Option<i64>,
    pub program: &'a str,
    pub message: &'a [u8],
}

/// `None` unless the datagram has such a header, without structured data.
#[inline]
pub fn parse(datagram: &[u8]) -> Option<Syslog<'_>> {
    let mut parts = datagram.strip_prefix(b"<")?.splitn(8, |&byte| byte == b' ');
    let mut word = || str::from_utf8(parts.next()?).ok();
    word()?.strip_suffix(">1")?.parse::<u8>().ok()?;
    let [time, _host, program, _process, _kind, data] =
        [word()?, word()?, word()?, word()?, word()?, word()?];
    let time_ms = time.parse::<Timestamp>().ok().map(time::floor_ms);
    parts.next().filter(|_| data == "-").map(|message| Syslog { time_ms, program, message })
}
