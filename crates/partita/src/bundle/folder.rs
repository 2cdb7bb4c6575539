//! A bundle's files, and the manifest that gives their version and checksums.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use xxhash_rust::xxh3::xxh3_128;

use super::FORMAT;
use crate::{Error, ErrorKind, Result};

const MANIFEST: &str = "manifest.txt";
const HEADING: &str = "partita bundle, format ";
const FILES: [&str; 5] = ["plan.bin", "cluster.toml", "hostfile", "rankfile", "launch.sh"];

pub(super) fn damaged(folder: &Path, fault: &str) -> Error {
    Error::new(ErrorKind::Format, format!("the bundle {} is damaged: {fault}", folder.display()))
}

fn checksum(name: &str, bytes: &[u8]) -> String {
    format!("{:032x}  {name}", xxh3_128(bytes))
}

/// `None` if there is no regular file. Opening a pipe would block.
fn contents(path: &Path) -> Result<Option<Vec<u8>>> {
    let read = || match fs::metadata(path) {
        Ok(found) => found.is_file().then(|| fs::read(path)).transpose(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    };
    read().map_err(|error| Error::at_path(path, &error))
}

/// The plan's file, if the version is ours and every file is intact.
pub(super) fn read(folder: &Path) -> Result<Vec<u8>> {
    fs::read_dir(folder).map_err(|error| Error::at_path(folder, &error))?;
    let refuse = |why| Error::new(ErrorKind::Format, format!("{} {why}", folder.display()));
    let manifest = contents(&folder.join(MANIFEST))?;
    let manifest =
        manifest.ok_or_else(|| refuse(format!("is not a bundle: it has no {MANIFEST}")))?;
    let manifest = String::from_utf8_lossy(&manifest);
    let mut lines = manifest.lines();
    let format = lines.next().and_then(|line| line.strip_prefix(HEADING)?.parse::<u32>().ok());
    let format = format.ok_or_else(|| damaged(folder, &format!("{MANIFEST} gives no version")))?;
    if format != FORMAT {
        let advice = match format > FORMAT {
            true => "it was saved by a newer version, so upgrade Partita",
            false => "it was saved by an older version, so save the plan again",
        };
        return Err(refuse(format!(
            "has format {format}, but this Partita reads {FORMAT}: {advice}"
        )));
    }
    let mut read = |name: &str| {
        let bytes = contents(&folder.join(name))?;
        let bytes = bytes.ok_or_else(|| damaged(folder, &format!("{name} is missing")))?;
        match lines.next() == Some(&checksum(name, &bytes)) {
            true => Ok(bytes),
            false => {
                Err(damaged(folder, &format!("{name} does not have the checksum in {MANIFEST}")))
            }
        }
    };
    let plan = FILES.into_iter().map(&mut read).collect::<Result<Vec<_>>>()?.swap_remove(0);
    lines.next().map_or(Ok(plan), |_| Err(damaged(folder, &format!("{MANIFEST} is too long"))))
}

/// Fills a hidden folder and renames it. Only a bundle or an empty folder is replaced.
pub(super) fn write(folder: &Path, plan: Vec<u8>, texts: [String; 4]) -> Result<()> {
    let failed = |error| Error::at_path(folder, &error);
    let target =
        fs::canonicalize(folder).or_else(|_| std::path::absolute(folder)).map_err(failed)?;
    let entries = match fs::read_dir(&target) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>).map_err(failed)?,
    };
    let is_bundle =
        contents(&target.join(MANIFEST))?.is_some_and(|it| it.starts_with(HEADING.as_bytes()));
    let is_ours = |entry: &&fs::DirEntry| {
        let is_listed = FILES.iter().chain([&MANIFEST]).any(|name| entry.file_name() == *name);
        is_bundle && is_listed && !entry.path().is_dir()
    };
    if let Some(entry) = entries.iter().find(|entry| !is_ours(entry)) {
        let (folder, name) = (folder.display(), entry.file_name());
        let message =
            format!("{folder} holds {name:?}, which is not a bundle's: save to a new folder");
        return Err(Error::new(ErrorKind::Option, message));
    }
    let hidden =
        |purpose| target.with_file_name(format!(".partita-{purpose}-{:x}", fastrand::u64(..)));
    let (new, old) = (hidden("new"), hidden("old"));
    let files = std::iter::once(plan).chain(texts.map(String::into_bytes));
    let written = fill(&new, files).and_then(|()| {
        if entries.is_empty() {
            return fs::rename(&new, &target);
        }
        fs::rename(&target, &old)?;
        fs::rename(&new, &target).inspect_err(|_| drop(fs::rename(&old, &target)))?;
        fs::remove_dir_all(&old)
    });
    written.inspect_err(|_| drop(fs::remove_dir_all(&new))).map_err(failed)
}

fn fill(folder: &Path, files: impl Iterator<Item = Vec<u8>>) -> io::Result<()> {
    let store = |name: &str, bytes: &[u8]| {
        let mut file = File::create_new(folder.join(name))?;
        file.write_all(bytes).and_then(|()| file.sync_data())
    };
    fs::create_dir_all(folder)?;
    let mut manifest = format!("{HEADING}{FORMAT}\n");
    for (name, bytes) in FILES.into_iter().zip(files) {
        store(name, &bytes)?;
        manifest += &(checksum(name, &bytes) + "\n");
    }
    store(MANIFEST, manifest.as_bytes())
}
