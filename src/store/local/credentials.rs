//! The local `mongod`'s user and password.
//!
//! The user is created on a `mongod` that listens only on a Unix socket in a private directory, so that no
//! other user of the machine can connect first. The password file exists only once that has succeeded.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Context;
use mongodb::Client;
use mongodb::bson::{Document, doc};
use mongodb::error::ErrorKind;
use mongodb::options::{ClientOptions, ServerAddress};

use super::process::{self, Endpoint};
use crate::disk;

pub const USER_NAME: &str = "weir";
const FILE_NAME: &str = "password";

pub fn read_password(directory: &Path) -> io::Result<Option<String>> {
    let bytes = disk::read_if_present(&directory.join(FILE_NAME))?;
    Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned()))
}

/// Call this before a start without authentication, during which anyone can add or change users.
pub fn remove_password(directory: &Path) -> io::Result<()> {
    disk::remove(&directory.join(FILE_NAME))
}

/// Replaces all users with one that has a new password, and returns that. No `mongod` may be running.
pub async fn create_user(program: &Path, directory: &Path) -> anyhow::Result<String> {
    let mut random_bytes = [0; 24];
    getrandom::fill(&mut random_bytes)?;
    let password = hex::encode(random_bytes);

    // Not in the data directory, whose path may exceed the limit of about 100 bytes for a socket.
    let socket_directory = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
    let socket = socket_directory.path().join("mongod.sock");
    let mut child = process::start_mongod(program, directory, Endpoint::PrivateSocket(&socket)).await?;
    let replaced = replace_users(&socket, &password).await;
    process::stop_mongod(&mut child).await?;
    replaced.map_err(|error| error.kind).context("creating the local MongoDB's user")?;
    disk::replace(directory, FILE_NAME, format!("{password}\n").as_bytes())?;
    Ok(password)
}

async fn replace_users(socket: &Path, password: &str) -> mongodb::error::Result<()> {
    let hosts = vec![ServerAddress::Unix { path: socket.to_owned() }];
    let client = Client::with_options(ClientOptions::builder().hosts(hosts).direct_connection(true).build())?;
    let admin = client.database("admin");
    // Anyone could have created these while authentication was off.
    admin.collection::<Document>("system.users").delete_many(doc! {}).await?;
    let write_concern = doc! { "w": 1, "j": true };
    let command =
        doc! { "createUser": USER_NAME, "pwd": password, "roles": ["root"], "writeConcern": write_concern };
    admin.run_command(command).await?;
    client.shutdown().await;
    Ok(())
}

/// False if the server rejects the URI's credentials, as after its data files were replaced.
pub async fn can_authenticate(uri: &str) -> anyhow::Result<bool> {
    let client = Client::with_uri_str(uri).await?;
    let reply = client.database("admin").run_command(doc! { "ping": 1 }).await;
    client.shutdown().await;
    match reply.map_err(|error| *error.kind) {
        Ok(_) => Ok(true),
        Err(ErrorKind::Authentication { .. }) => Ok(false),
        Err(error) => Err(error).context("connecting to the local MongoDB"),
    }
}
