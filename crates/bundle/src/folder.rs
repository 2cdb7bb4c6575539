//! A bundle's files, and the manifest that gives their version and checksums.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use partita_error::{Error, ErrorKind, Result};
use xxhash_rust::xxh3::xxh3_128;

use super::FORMAT;

const MANIFEST: &str = "manifest.txt";
const HEADING: &str = "partita bundle, format ";
const FILES: [&str; 5] = ["plan.bin", "cluster.toml", "hostfile", "rankfile", "launch.sh"];
/// The plan's file holds the captured arrays too.
const MOST_PLAN_BYTES: u64 = 64 << 30;
const MOST_TEXT_BYTES: u64 = 64 << 20;

pub(super) fn damaged(folder: &Path, fault: &str) -> Error {
    Error::new(ErrorKind::Format, format!("the bundle {} is damaged: {fault}", folder.display()))
}

fn checksum(name: &str, bytes: &[u8]) -> String {
    format!("{:032x}  {name}", xxh3_128(bytes))
}

fn check_size(path: &Path, bytes: u64) -> Result<()> {
    let most = if path.ends_with(FILES[0]) { MOST_PLAN_BYTES } else { MOST_TEXT_BYTES };
    let message = || format!("{} is larger than the limit of {} MiB", path.display(), most >> 20);
    if bytes > most { Err(Error::new(ErrorKind::Format, message())) } else { Ok(()) }
}

/// `None` if there is no regular file. Opening a pipe would block.
fn contents(path: &Path) -> Result<Option<Vec<u8>>> {
    let failed = |error| Error::at_path(path, &error);
    match fs::metadata(path) {
        Ok(found) if found.is_file() => check_size(path, found.len())?,
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(failed(error)),
        _ => return Ok(None),
    }
    fs::read(path).map(Some).map_err(failed)
}

/// The manifest's lines, without what an editor may have added.
fn lines_of(manifest: &str) -> impl Iterator<Item = &str> {
    let lines = manifest.trim_start_matches('\u{feff}').split(['\n', '\r']);
    lines.map(str::trim).filter(|line| !line.is_empty())
}

/// The plan's file, if the version is ours and every file is intact.
pub(super) fn read(folder: &Path) -> Result<Vec<u8>> {
    fs::read_dir(folder).map_err(|error| Error::at_path(folder, &error))?;
    let refuse = |why| Error::new(ErrorKind::Format, format!("{} {why}", folder.display()));
    let manifest = contents(&folder.join(MANIFEST))?;
    let manifest =
        manifest.ok_or_else(|| refuse(format!("is not a bundle: it has no {MANIFEST}")))?;
    let manifest = String::from_utf8_lossy(&manifest);
    let mut lines = lines_of(&manifest);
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
        let (listed, found) = (lines.next().unwrap_or_default(), checksum(name, &bytes));
        match listed.split_whitespace().eq(found.split_whitespace()) {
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
    check_size(&folder.join(FILES[0]), plan.len() as u64)?;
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
