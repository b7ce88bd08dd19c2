//! Selects the database that holds the buckets.
//!
//! A URI that ends in one of MongoDB's internal databases names only where to authenticate. Version 0.1.0
//! stored buckets there, and such a collection stays in use until the operator moves it.

use mongodb::Client;
use mongodb::bson::doc;

use super::{Store, StoreError};

const DEFAULT_DATABASE: &str = "weir";
const INTERNAL_DATABASES: [&str; 3] = ["admin", "config", "local"];

impl Store {
    /// The database in the URI's path, or the default.
    pub(super) fn get_uri_database(&self) -> &str {
        self.shared.uri.default_database.as_deref().unwrap_or(DEFAULT_DATABASE)
    }

    fn get_internal_database(&self) -> Option<&str> {
        Some(self.get_uri_database()).filter(|name| INTERNAL_DATABASES.contains(name))
    }

    /// The database in use. For an internal one, it is provisional until MongoDB has been reached.
    pub(super) fn database_name(&self) -> &str {
        match self.get_internal_database() {
            Some(_) if self.shared.uses_internal_database.get() != Some(&true) => DEFAULT_DATABASE,
            _ => self.get_uri_database(),
        }
    }

    /// Uses the URI's database even if it is an internal one. For reading other programs' collections.
    pub fn with_uri_database(self) -> Self {
        _ = self.shared.uses_internal_database.set(true);
        self
    }

    /// The internal database that holds the buckets, if one does. Asks MongoDB only if the URI names one.
    pub async fn find_internal_database(&self) -> Result<Option<&str>, StoreError> {
        let Some(name) = self.get_internal_database() else { return Ok(None) };
        Ok((self.database().await?.name() == name).then_some(name))
    }

    /// The `mongosh` command that moves the buckets out of the URI's internal database.
    pub fn format_move_command(&self) -> String {
        let [from, to] = [self.get_uri_database(), DEFAULT_DATABASE]
            .map(|database| serde_json::Value::from(format!("{database}.{}", self.collection)));
        format!("db.adminCommand({{renameCollection: {from}, to: {to}}})")
    }

    /// Makes [`Store::database_name`] final.
    pub(super) async fn select_database(&self, client: &Client) -> Result<(), StoreError> {
        let selection = &self.shared.uses_internal_database;
        let Some(name) = self.get_internal_database().filter(|_| selection.get().is_none()) else {
            return Ok(());
        };
        let database = client.database(name);
        // As a command, so that it reads from the primary whatever the URI's read preference.
        let command = doc! { "find": &*self.collection, "projection": { "_id": 1 }, "limit": 1 };
        let found = self.timed(async move { database.run_cursor_command(command).await?.advance().await });
        let has_buckets = match found.await {
            // A user who can't read the collection can't have flushed to it.
            Err(error) if error.is_unauthorized() => false,
            found => found?,
        };
        if selection.set(has_buckets).is_ok() && has_buckets {
            tracing::warn!(
                "the buckets are in MongoDB's internal database {name}, and stay in use there. To move them, \
                 stop every instance and run {}",
                self.format_move_command()
            );
        }
        Ok(())
    }
}
