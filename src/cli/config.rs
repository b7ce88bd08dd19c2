//! Settings: flags, then `WEIR_*` variables, then the file, then the defaults in config/weir.toml.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytesize::ByteSize;
use serde::Deserialize;
use toml::{Table, Value};

use crate::access::{self, Access, Secret};
use crate::bucket::Hour;
use crate::decode::json::mapping::Mapping;
use crate::decode::{Rules, SensorTags};
use crate::store::Store;
use crate::{ingest, server, store};

/// The only place where defaults are written, so the file that users read can't drift from them.
pub const DEFAULTS: &str = include_str!("../../config/weir.toml");
const CONFIDENTIAL: [&str; 2] = ["mongodb_uri", "auth"];

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub mongodb_uri: String,
    pub data_dir: PathBuf,
    pub http: String,
    pub udp: String,
    #[serde(deserialize_with = "ingest::deserialize_cutoff")]
    pub confirm_retention: Option<Hour>,
    pub auth: access::Settings,
    pub tls: server::tls::Settings,
    pub store: store::Settings,
    pub flush: ingest::FlushSettings,
    pub buffer: ingest::BufferSettings,
    pub wal: ingest::WalSettings,
    pub line_protocol: LineProtocol,
    pub mappings: BTreeMap<String, Mapping>,
    #[serde(deserialize_with = "shared")]
    pub sensors: Arc<Rules>,
    pub limits: server::Limits,
    pub monitoring: server::Monitoring,
    pub log: Log,
    /// `WEIR_*` variables that name no setting. They may be another program's, as in Kubernetes.
    #[serde(skip)]
    pub unknown_variables: Vec<String>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LineProtocol {
    pub sensor_tags: SensorTags,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Log {
    pub level: String,
    pub format: LogFormat,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

impl Config {
    /// `flags` are top-level settings by name.
    pub fn load(file: Option<&Path>, flags: &[(&str, Option<&str>)]) -> anyhow::Result<Self> {
        let read =
            |file| std::fs::read_to_string(file).with_context(|| format!("reading {}", file_name(file)));
        let text = file.map(read).transpose()?.unwrap_or_default();
        let table = parse(&text).with_context(|| file.map(file_name).unwrap_or_default())?;
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        Self::layer(table, variables, flags)
    }

    fn layer(
        file: Table,
        variables: impl Iterator<Item = (String, String)>,
        flags: &[(&str, Option<&str>)],
    ) -> anyhow::Result<Self> {
        let defaults: Table = DEFAULTS.parse()?;
        let mut table = defaults.clone();
        overlay(&mut table, file);
        let mut unknown_variables = Vec::new();
        for (name, text) in variables {
            let Some(setting) = name.strip_prefix("WEIR_").map(str::to_ascii_lowercase) else { continue };
            let is_known = set(&mut table, &defaults, &setting, &text).with_context(|| name.clone())?;
            if !is_known && !["config", "url", "token", "source_uri"].contains(&setting.as_str()) {
                unknown_variables.push(name);
            }
        }
        table.extend(flags.iter().filter_map(|&(key, value)| Some((key.to_owned(), value?.into()))));

        let config: Self = serde_path_to_error::deserialize(table).map_err(|error| {
            let (name, message) = (error.path().to_string(), error.inner().message());
            // The parser quotes what it found, before it says what it expected.
            match message
                .rsplit_once(", expected ")
                .filter(|_| CONFIDENTIAL.iter().any(|it| name.starts_with(it)))
            {
                Some((_, expected)) if message.starts_with("invalid") => {
                    anyhow!("setting {name}: expected {expected}")
                }
                _ => anyhow!("setting {name}: {message}"),
            }
        })?;
        config.check()?;
        Ok(Self { unknown_variables, ..config })
    }

    fn check(&self) -> anyhow::Result<()> {
        let (kib, mib, gib, limits) = (ByteSize::kib, ByteSize::mib, ByteSize::gib, &self.limits);
        within("buffer.max_memory", self.buffer.max_memory, mib(1)..=ByteSize::tib(1))?;
        within("wal.max_size", self.wal.max_size, kib(64)..=ByteSize::pib(1))?;
        within("limits.max_body", limits.max_body, kib(1)..=gib(1))?;
        within("limits.max_decompressed", limits.max_decompressed, kib(1)..=gib(1))?;
        within("limits.max_spool", limits.max_spool, ByteSize(0)..=ByteSize::tib(1))?;
        within("limits.max_query_memory", limits.max_query_memory, ByteSize::mib(64)..=ByteSize::tib(1))?;
        within("limits.max_datagram", limits.max_datagram, ByteSize(64)..=kib(64))?;
        within("limits.udp_receive_buffer", limits.udp_receive_buffer, kib(4)..=gib(1))?;
        within("limits.max_connections", limits.max_connections, 1..=10_000_000)?;
        within("limits.max_queries", limits.max_queries, 1..=10_000)?;
        for (name, duration) in [
            ("flush.max_staleness", self.flush.max_staleness),
            ("store.timeout", self.store.timeout),
            ("limits.read_timeout", limits.read_timeout),
            ("limits.query_timeout", limits.query_timeout),
        ] {
            let is_sane = (Duration::from_millis(1)..=Duration::from_hours(7 * 24)).contains(&duration);
            ensure!(is_sane, "setting {name}: it must be between 1ms and 7 days");
        }
        for (name, duration, least) in [
            ("store.retention", self.store.retention, Duration::from_hours(1)),
            ("monitoring.silent_after", self.monitoring.silent_after, Duration::from_secs(1)),
        ] {
            let is_sane = duration.is_none_or(|it| (least..Duration::from_hours(1000 * 8766)).contains(&it));
            ensure!(
                is_sane,
                "setting {name}: it must be between {} and 1000 years",
                humantime::format_duration(least)
            );
        }
        let collection = &self.store.collection;
        ensure!(
            !collection.is_empty() && !collection.contains(['$', '\0']) && !collection.starts_with("system."),
            "setting store.collection: MongoDB doesn't allow the name {collection:?}"
        );
        Ok(())
    }

    pub fn server(&self) -> server::Settings {
        let mappings = self.mappings.iter().map(|(name, mapping)| (name.clone(), Arc::new(mapping.clone())));
        let (&Self { limits, monitoring, .. }, sensor_tags) = (self, self.line_protocol.sensor_tags.clone());
        server::Settings {
            limits,
            monitoring,
            sensor_tags,
            mappings: mappings.collect(),
            spool_directory: self.data_dir.clone(),
        }
    }

    /// Reads the files that these settings name.
    pub fn live(&self) -> anyhow::Result<server::Live> {
        Ok(server::Live { access: self.access()?, rules: self.sensors.clone(), tls: self.tls.load()? })
    }

    pub fn access(&self) -> anyhow::Result<Access> {
        let access::Settings { secret, secret_file, previous_secrets, .. } = &self.auth;
        let mut secrets = Vec::new();
        if !secret.is_empty() {
            secrets.push(Secret::new(secret).context("setting auth.secret")?);
        }
        if !secret_file.as_os_str().is_empty() {
            ensure!(secrets.is_empty(), "settings auth.secret and auth.secret_file: give only one");
            let named = || format!("setting auth.secret_file: {}", secret_file.display());
            let bytes = std::fs::read(secret_file).with_context(named)?;
            for line in encoding_rs::UTF_8.decode(&bytes).0.lines().filter(|line| !line.trim().is_empty()) {
                ensure!(
                    !line.trim_start().starts_with('#'),
                    "{}: it holds only secrets, no comments",
                    named()
                );
                secrets.push(Secret::new(line).with_context(named)?);
            }
            ensure!(!secrets.is_empty(), "{} is empty", named());
        }
        for (name, is_set) in
            [("previous_secrets", !previous_secrets.is_empty()), ("udp_signed", self.auth.udp_signed)]
        {
            ensure!(!is_set || !secrets.is_empty(), "setting auth.{name}: it needs auth.secret");
        }
        for previous in previous_secrets {
            secrets.push(Secret::new(previous).context("setting auth.previous_secrets")?);
        }
        Ok(Access::new(secrets, &self.auth))
    }

    /// `None` if weir is to run a MongoDB of its own.
    pub fn remote_store(&self) -> anyhow::Result<Option<Store>> {
        let store = (!self.mongodb_uri.is_empty()).then(|| Store::new(&self.mongodb_uri, &self.store));
        store.transpose().context("setting mongodb_uri")
    }

    /// Where the data directory's readings are going, as that directory records it.
    pub fn destination(&self, remote: Option<&Store>) -> String {
        let database = remote.map_or(ingest::DataDir::LOCAL_DATABASE.into(), Store::get_uri_address);
        format!("{database}, collection {}", self.store.collection)
    }

    pub fn mongod_dir(&self) -> PathBuf {
        self.data_dir.join("mongodb")
    }

    pub fn ingest(&self) -> ingest::Settings {
        ingest::Settings {
            wal: self.wal.clone(),
            buffer: self.buffer.clone(),
            flush: self.flush.clone(),
            retention: self.get_retention(),
        }
    }

    /// `None` if retention is off.
    pub fn get_retention(&self) -> Option<ingest::RetentionSettings> {
        let confirmed_cutoff = self.confirm_retention;
        self.store.retention.map(|period| ingest::RetentionSettings { period, confirmed_cutoff })
    }
}

fn shared<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Arc<Rules>, D::Error> {
    Rules::deserialize(from).map(Arc::new)
}

/// Changes only the settings that `changes` names, however deep they lie.
fn overlay(table: &mut Table, changes: Table) {
    for (key, value) in changes {
        match (table.get_mut(&key), value) {
            (Some(Value::Table(section)), Value::Table(changes)) => overlay(section, changes),
            (_, value) => _ = table.insert(key, value),
        }
    }
}

fn file_name(file: &Path) -> String {
    file.display().to_string()
}

/// The parser's own message quotes the line, which may hold a password.
fn parse(text: &str) -> anyhow::Result<Table> {
    text.parse().map_err(|error: toml::de::Error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        anyhow!("line {}: {}", 1 + before.filter(|&byte| byte == b'\n').count(), error.message())
    })
}

/// Sets what a variable names, in the type of its default. False if that is nothing of weir's.
fn set(table: &mut Table, defaults: &Table, setting: &str, text: &str) -> anyhow::Result<bool> {
    if let Some(default) = defaults.get(setting).filter(|default| !default.is_table()) {
        let value = match (default, text.parse()) {
            (Value::String(_), _) => text.into(),
            (Value::Array(_), Ok(value @ (Value::Array(_) | Value::Table(_)))) => value,
            (Value::Array(_), _) => {
                text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect::<Vec<_>>().into()
            }
            (_, Ok(value)) => value,
            _ => bail!("{text:?} is not a valid {}", default.type_str()),
        };
        table.insert(setting.to_owned(), value);
        return Ok(true);
    }
    for (name, section) in defaults {
        let rest = setting.strip_prefix(&name.replace('-', "_")).and_then(|rest| rest.strip_prefix('_'));
        if let (Some(rest), Value::Table(defaults), Some(Value::Table(section))) =
            (rest, section, table.get_mut(name))
        {
            let known = || defaults.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            ensure!(set(section, defaults, rest, text)?, "unknown setting; [{name}] has {}", known());
            return Ok(true);
        }
    }
    Ok(false)
}

fn within<T: PartialOrd + std::fmt::Display>(
    name: &str,
    value: T,
    range: RangeInclusive<T>,
) -> anyhow::Result<()> {
    ensure!(
        range.contains(&value),
        "setting {name}: {value} is not between {} and {}",
        range.start(),
        range.end()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(file: &str, variables: &[(&str, &str)], http: Option<&str>) -> Result<Config, String> {
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        let config = parse(file).and_then(|file| Config::layer(file, variables, &[("http", http)]));
        config.map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn flags_win_over_variables_and_variables_over_the_file() {
        let file =
            "\u{feff}http = 'file'\r\nudp = 'file'\r\ndata_dir = 'file'\r\n[limits]\r\nmax_queries = 3";
        let variables = [
            ("WEIR_HTTP", "variable"),
            ("WEIR_UDP", "variable"),
            ("WEIR_LIMITS_MAX_CONNECTIONS", "7"),
            ("WEIR_LINE_PROTOCOL_SENSOR_TAGS", "a, b"),
            ("WEIR_SERVICE_HOST", "x"),
            ("WEIR_SOURCE_URI", "a flag of `weir migrate`"),
        ];
        let config = load(file, &variables, Some("flag")).unwrap();
        assert_eq!((&*config.http, &*config.udp, config.data_dir), ("flag", "variable", "file".into()));
        assert_eq!((config.limits.max_queries, config.limits.max_connections), (3, 7));
        assert_eq!(config.limits.max_body, ByteSize::mib(64));
        assert!(matches!(config.line_protocol.sensor_tags, SensorTags::Overall(tags) if tags == ["a", "b"]));
        assert_eq!(config.unknown_variables, ["WEIR_SERVICE_HOST"]);
    }

    #[test]
    fn a_mistake_is_named() {
        for (file, variable, expected) in [
            ("mongo_uri = 'x'", ("", ""), "mongo_uri"),
            ("[flush]\nmax_stale = '1m'", ("", ""), "max_stale"),
            ("[flush]\nmax_staleness = 'soon'", ("", ""), "flush.max_staleness"),
            ("[buffer]\nmax_memory = 512", ("", ""), "buffer.max_memory"),
            ("[mappings.mine]\nsensor = 'id'", ("", ""), "values"),
            ("[mappings.ttn]\nsensors = 'id'", ("", ""), "mappings.ttn"),
            ("", ("WEIR_MAPPINGS_RTL_433_TIME_ZONE", "Mars"), "mappings.rtl_433.time_zone"),
            ("[[sensors]]\nmatch = 'a*'", ("", ""), "needs a location"),
            ("[[sensors]]\nmatch = 'a['\nlocation = 'x'", ("", ""), "\"a[\""),
            ("[[sensors]]\nmatch = 'a'\nlocation = 'x'\nfrom = 2027-01-02T10:00:00", ("", ""), "with a zone"),
            ("", ("WEIR_FLUSH_MAX_STALE", "1m"), "WEIR_FLUSH_MAX_STALE"),
            ("", ("WEIR_LIMITS_MAX_QUERIES", "many"), "WEIR_LIMITS_MAX_QUERIES"),
            ("[auth]\nprevious_secrets = 'hunter2'", ("", ""), "auth.previous_secrets"),
            ("auth = 'hunter2'", ("", ""), "auth"),
            ("[auth]\nudp_networks = ['lan']", ("", ""), "10.0.0.0/8"),
            ("confirm_retention = 'yes'", ("", ""), "is not a cutoff"),
            ("[store]\nretention = '30'", ("", ""), "store.retention"),
            ("[store]\nretention = '6m'", ("", ""), "between 1h"),
            ("\nmongodb_uri = mongodb://me:hunter2@db", ("", ""), "line 2"),
        ] {
            let message = load(file, &[variable], None).err().unwrap();
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        }
    }
}
