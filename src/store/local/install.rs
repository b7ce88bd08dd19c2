//! Finds a `mongod`, installing one from conda-forge if there is none.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use anyhow::{Context, bail, ensure};

const VERSION: &str = "8.0";
const INSTALLERS: [&str; 3] = ["micromamba", "mamba", "conda"];

/// The `mongod` on PATH, or else the one that weir installs once in the user's cache directory.
pub fn program() -> anyhow::Result<PathBuf> {
    if let Ok(program) = which::which("mongod") {
        return Ok(program);
    }
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = cache.context("there is no mongod on PATH, and no home directory to install one in")?;
    let prefix = cache.join(format!("weir/mongodb-{VERSION}"));
    // Written last, so that an interrupted installation is done again.
    let marker = prefix.join(".complete");
    if !marker.exists() {
        let Some(installer) = INSTALLERS.iter().find_map(|name| which::which(name).ok()) else {
            bail!(
                "there is no MongoDB to run. Do one of these:\n  \
                 - pass --mongodb-uri to use a MongoDB that is already running\n  \
                 - install MongoDB 7.0 or later, so that mongod is on PATH\n  \
                 - install micromamba, mamba or conda, and weir will fetch MongoDB {VERSION} with it"
            );
        };
        install(&installer, &prefix, &marker)
            .with_context(|| format!("installing MongoDB in {}", prefix.display()))?;
    }
    Ok(prefix.join("bin/mongod"))
}

fn install(installer: &Path, prefix: &Path, marker: &Path) -> anyhow::Result<()> {
    let parent = prefix.parent().context("the cache directory has no parent")?;
    fs::create_dir_all(parent)?;
    let lock = File::create(parent.join("install.lock"))?;
    lock.lock()?;
    if marker.exists() {
        return Ok(());
    }
    eprintln!(
        "No mongod is on PATH. Installing MongoDB {VERSION} from conda-forge with {} in {}. This happens once.",
        installer.display(),
        prefix.display()
    );
    if prefix.exists() {
        fs::remove_dir_all(prefix)?;
    }
    let status = Command::new(installer)
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .arg(format!("mongodb={VERSION}"))
        .stdin(Stdio::null())
        .stdout(io::stderr())
        .status()?;
    ensure!(status.success(), "{} failed ({status})", installer.display());
    Ok(fs::write(marker, "")?)
}
