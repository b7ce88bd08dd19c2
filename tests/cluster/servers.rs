//! Replica sets and a sharded cluster, made small and quick to start.

use std::process::Command;

use anyhow::Result;
use itertools::Itertools;
use tempfile::TempDir;
use weir_load_tests::mongodb::bson::{Document, doc};
use weir_load_tests::mongodb::sync::{Client, Collection};
use weir_load_tests::{Mongod, Process, eventually, free_address};

/// Members then vote only when told to, however slow the machine is.
const NO_ELECTIONS_MS: i32 = 600_000;

pub fn admin(client: &Client, command: Document) -> Result<Document> {
    Ok(client.database("admin").run_command(command).run()?)
}

pub fn buckets(client: &Client) -> Collection<Document> {
    client.database("weir").collection("buckets")
}

pub struct Member {
    pub mongod: Mongod,
    pub client: Client,
}

impl Member {
    fn start(set: &str, role: &[&str]) -> Result<Self> {
        let small = ["--oplogSize", "64", "--wiredTigerCacheSizeGB", "0.25"];
        let testable = ["--setParameter", "enableTestCommands=1"];
        let mongod = Mongod::start_with(&[&["--replSet", set], role, &small, &testable].concat())?;
        Ok(Self { client: mongod.client()?, mongod })
    }

    /// Takes `isWritablePrimary` or `secondary`. A member that doesn't answer is neither.
    pub fn is(&self, state: &str) -> bool {
        admin(&self.client, doc! { "hello": 1 }).is_ok_and(|hello| hello.get_bool(state).unwrap_or(false))
    }

    pub fn step_up(&self) -> Result<()> {
        eventually("it wins an election", || Ok(admin(&self.client, doc! { "replSetStepUp": 1 }).is_ok()))?;
        eventually("it takes writes", || Ok(self.is("isWritablePrimary")))
    }

    /// Turns on one of MongoDB's own test faults, until the guard is dropped.
    pub fn fail(&self, point: &'static str, data: Document) -> Result<impl Drop + use<>> {
        admin(&self.client, doc! { "configureFailPoint": point, "mode": "alwaysOn", "data": data })?;
        Ok(scopeguard::guard(self.client.clone(), move |client| {
            _ = admin(&client, doc! { "configureFailPoint": point, "mode": "off" });
        }))
    }

    /// Starts afresh the record that [`reads`](Self::reads) counts.
    pub fn watch_reads(&self) -> Result<()> {
        let database = self.client.database("weir");
        database.run_command(doc! { "profile": 0 }).run()?;
        if self.is("isWritablePrimary") {
            database.collection::<Document>("system.profile").drop().run()?;
        }
        Ok(database.run_command(doc! { "profile": 2 }).run().map(drop)?)
    }

    pub fn reads(&self) -> Result<u64> {
        let commands = ["find", "aggregate"].map(|name| doc! { format!("command.{name}"): "buckets" });
        let profile = self.client.database("weir").collection::<Document>("system.profile");
        Ok(profile.count_documents(doc! { "appName": "weir", "$or": commands.to_vec() }).run()?)
    }
}

pub struct ReplicaSet {
    name: &'static str,
    pub members: Vec<Member>,
}

impl ReplicaSet {
    /// Its first member is the primary.
    pub fn of_three() -> Result<Self> {
        Self::start("set", 3, &[])
    }

    fn start(name: &'static str, size: usize, role: &[&str]) -> Result<Self> {
        let members = (0..size).map(|_| Member::start(name, role)).try_collect()?;
        let set = Self { name, members };
        let hosts = set.members.iter().zip(0..);
        let hosts = hosts.map(|(member, id)| doc! { "_id": id, "host": member.mongod.address().to_string() });
        let settings = doc! { "electionTimeoutMillis": NO_ELECTIONS_MS, "heartbeatIntervalMillis": 200, "catchUpTimeoutMillis": 0 };
        let config = doc! { "_id": name, "members": hosts.collect_vec(), "settings": settings };
        admin(&set.members[0].client, doc! { "replSetInitiate": config })?;
        set.members[0].step_up()?;
        eventually("the others follow", || Ok(set.members[1..].iter().all(|it| it.is("secondary"))))?;
        Ok(set)
    }

    /// After the first member's death: has the others stand in turn, as one that is behind can't win.
    pub fn elect(&self) -> Result<()> {
        let stands = |member: &Member| admin(&member.client, doc! { "replSetStepUp": 1 }).is_ok();
        eventually("one wins an election", || Ok(self.members[1..].iter().any(stands)))
    }

    fn hosts(&self) -> String {
        self.members.iter().map(|member| member.mongod.address()).join(",")
    }

    /// Further options can be appended, after a `&`.
    pub fn uri(&self) -> String {
        format!("mongodb://{}/?replicaSet={}", self.hosts(), self.name)
    }

    pub fn client(&self) -> Result<Client> {
        Ok(Client::with_uri_str(self.uri())?)
    }
}

/// Two shards behind a `mongos`, with `weir.buckets` wholly on the first.
pub struct Sharded {
    _mongos: Process,
    _dir: TempDir,
    _config: ReplicaSet,
    shards: [ReplicaSet; 2],
    pub uri: String,
    pub client: Client,
}

impl Sharded {
    pub fn start() -> Result<Self> {
        let config = ReplicaSet::start("config", 1, &["--configsvr"])?;
        let shard = |name| ReplicaSet::start(name, 1, &["--shardsvr"]);
        let shards = [shard("first")?, shard("second")?];

        let (dir, address) = (TempDir::with_prefix("mongos-")?, free_address()?);
        let mut command = Command::new(weir::store::local::program()?.with_file_name("mongos"));
        command.args(["--nounixsocket", "--bind_ip", "127.0.0.1", "--port", &address.port().to_string()]);
        command.args(["--configdb", &format!("config/{}", config.hosts())]);
        let mut mongos = Process::spawn(command, dir.path())?;
        mongos.wait_until_ready(|it| it.output().contains("Waiting for connections").then_some(()))?;

        let uri = format!("mongodb://{address}/");
        let client = Client::with_uri_str(&uri)?;
        for shard in &shards {
            admin(&client, doc! { "addShard": format!("{}/{}", shard.name, shard.hosts()) })?;
        }
        admin(&client, doc! { "balancerStop": 1 })?;
        admin(&client, doc! { "enableSharding": "weir", "primaryShard": "first" })?;
        Ok(Self { _mongos: mongos, _dir: dir, _config: config, shards, uri, client })
    }

    pub fn shards(&self) -> [&Member; 2] {
        self.shards.each_ref().map(|shard| &shard.members[0])
    }

    pub fn shard_buckets(&self) -> Result<()> {
        admin(&self.client, doc! { "shardCollection": "weir.buckets", "key": { "_id": 1 } }).map(drop)
    }

    pub fn split(&self, id: &str) -> Result<()> {
        admin(&self.client, doc! { "split": "weir.buckets", "middle": { "_id": id } }).map(drop)
    }

    /// Moves the chunk that holds `id`. The copies that it leaves behind stay for the rest of the test.
    pub fn move_chunk(&self, id: &str, to: &str) -> Result<()> {
        admin(&self.client, doc! { "moveChunk": "weir.buckets", "find": { "_id": id }, "to": to }).map(drop)
    }
}
