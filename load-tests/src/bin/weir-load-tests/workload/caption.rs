//! What each table says of its workload's method.

use super::{Workload, million, udp};
use crate::options::Options;
use crate::table::thousands;
use crate::target::HISTORY_CACHE_GIB;

impl Workload {
    pub fn describe(self, options: &Options) -> String {
        let runs = match options.runs(self) {
            1 => "One run".to_owned(),
            runs => format!("Medians of {runs} runs"),
        };
        let (sensors, fields) = (thousands(options.sensors(self)), options.fields);
        let (method, variants) = (self.method(options), self.variants(options));
        format!("### {self:?}\n\n{sensors} sensors × {fields} fields. {method}{variants}. {runs}.")
    }

    fn method(self, options: &Options) -> String {
        let (hours, minutes, seconds) = (options.hours(self), options.minutes(self), options.seconds(self));
        let batch = thousands(options.batch);
        let over = match options.connections(self) {
            at_once if self == Self::Posts && options.reconnect => {
                format!("each on a new connection, {at_once} at a time")
            }
            1 => "over one keep-alive connection".to_owned(),
            connections => format!("over {connections} keep-alive connections"),
        };
        match self {
            Self::Bulk => format!("{hours} h of readings, {batch} to a request, {over}"),
            Self::Posts => format!("One reading per request for {seconds} s, {over}"),
            Self::Live => format!("A reading a minute from each, in real time for {minutes} min, {over}"),
            Self::Queries => format!(
                "{hours} h of readings, loaded once. Each query covers them all and is timed to its last \
                 byte, after a warm-up, for another sensor and location in each run"
            ),
            Self::Listings => format!(
                "{hours} h of readings, loaded once in small locations and once in a few large ones. Each \
                 query is timed to its last byte, after a warm-up"
            ),
            Self::Json => format!(
                "{hours} h of readings, {batch} to a request, {over}, to a fresh weir for each format. \
                 JSON has its times in Unix milliseconds"
            ),
            Self::Import => format!("{hours} h of readings in one CSV file, a row each, with RFC 3339 times"),
            Self::Udp => format!(
                "One reading per datagram, paced, from one thread. The rate is doubled or halved, then \
                 bisected to within 5%. Each rate lasts at least {seconds} s and {} datagrams, so the \
                 receive buffer, which is set alike for all, can hide a deficit of about 4% at most. Loss \
                 is what can't be read back; sums are checked for the rates that lose nothing",
                thousands(udp::MIN_DATAGRAMS)
            ),
            Self::Million => format!(
                "A reading a minute from each, one per request, in real time for {minutes} min from minute \
                 {} of an hour, {over}. Latency counts from when a reading was due. Times run ahead of the \
                 clock by a constant. The hour's first {} minutes are stored beforehand; then weir is \
                 restarted and sent the minutes in between at full speed. So each bucket is in MongoDB, \
                 and meets the hour's end with as many readings in the buffer as `flush.max_staleness` \
                 allows. None falls due by age before minute 8 of the new hour",
                million::FIRST_LIVE_MINUTE,
                million::STORED_MINUTES
            ),
            Self::Rivers => format!(
                "{hours} h of readings, exactly a minute apart, with two decimals and up to 2% of noise. \
                 Sizes on disk are after a checkpoint"
            ),
            Self::Late => format!(
                "Each has a stored, checkpointed bucket that lacks the reading in the middle of its hour. \
                 Those are sent {batch} to a request, {over}"
            ),
            Self::Restart => format!(
                "{hours} h of readings are acknowledged while `mongod` is frozen, and weir is killed. Times \
                 count from its next start, with `mongod` running and the log in the page cache. The query \
                 is for the hourly statistics of the last sensor to report"
            ),
            Self::History => format!(
                "{hours} h of readings, {batch} to a request, {over}, to an empty database and then to one \
                 whose uncompressed documents are {} times its cache. Both have a cache of \
                 {HISTORY_CACHE_GIB} GiB",
                options.times_cache
            ),
        }
    }

    fn variants(self, options: &Options) -> String {
        let variants = [
            (Self::Bulk, options.full_precision, "; full-precision doubles"),
            (Self::Bulk, options.long_tags, "; ten tags"),
            (Self::Bulk, options.shuffled, "; all in a random order"),
            (Self::Bulk, options.gzip, "; gzip"),
            (Self::Posts, options.tls, "; TLS 1.3 with X25519 and ECDSA, never resumed"),
            (Self::Posts, options.token, "; with a token, which only weir checks"),
        ];
        variants.iter().filter(|&&(of, is_on, _)| of == self && is_on).map(|&(.., text)| text).collect()
    }
}
