//! A bundle's files, and the manifest that gives their version and checksums.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use partita_error::{Error, ErrorKind, Result};
use xxhash_rust::xxh3::xxh3_128;

use crate::FORMAT;

const MANIFEST: &str = "manifest.txt";
const HEADING: &str = "partita bundle, format ";
const MOST_BINARY_BYTES: u64 = 64 << 30;
const MOST_JSON_BYTES: u64 = 1 << 30;
const MOST_TEXT_BYTES: u64 = 64 << 20;

pub(crate) const PROGRAM: &str = "program.json";
pub(crate) const CONSTANTS: &str = "constants.bin";
pub(crate) const CAPTURED: &str = "captured.bin";
pub(crate) const PLAN: &str = "plan.bin";
pub(crate) const LAUNCHING: [&str; 4] = ["cluster.toml", "hostfile", "rankfile", "launch.sh"];

/// What a folder holds, but for its manifest.
#[derive(Clone)]
pub(crate) struct Files {
    pub format: u32,
    pub contents: BTreeMap<&'static str, Vec<u8>>,
}

impl Files {
    /// The file that ends with the values of captured arrays.
    pub(crate) fn with_captured(&mut self) -> &mut Vec<u8> {
        self.contents.entry(if self.format == 1 { PLAN } else { CAPTURED }).or_default()
    }
}

/// In the manifest's order.
fn names(format: u32) -> impl Iterator<Item = &'static str> {
    let own: &[_] = if format == 1 { &[PLAN] } else { &[PROGRAM, CONSTANTS, CAPTURED, PLAN] };
    own.iter().copied().chain(LAUNCHING)
}

pub(crate) fn damaged(folder: &Path, fault: &str) -> Error {
    Error::new(ErrorKind::Format, format!("the bundle {} is damaged: {fault}", folder.display()))
}

fn checksum(name: &str, bytes: &[u8]) -> String {
    format!("{:032x}  {name}", xxh3_128(bytes))
}

fn check_size(path: &Path, bytes: u64) -> Result<()> {
    let most = match path.extension().and_then(|ending| ending.to_str()) {
        Some("bin") => MOST_BINARY_BYTES,
        Some("json") => MOST_JSON_BYTES,
        _ => MOST_TEXT_BYTES,
    };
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

/// Fails unless the version is known and every file is intact.
pub(crate) fn read(folder: &Path) -> Result<Files> {
    fs::read_dir(folder).map_err(|error| Error::at_path(folder, &error))?;
    let refuse = |why| Error::new(ErrorKind::Format, format!("{} {why}", folder.display()));
    let manifest = contents(&folder.join(MANIFEST))?;
    let manifest =
        manifest.ok_or_else(|| refuse(format!("is not a bundle: it has no {MANIFEST}")))?;
    let manifest = String::from_utf8_lossy(&manifest);
    let mut lines = lines_of(&manifest);
    let format = lines.next().and_then(|line| line.strip_prefix(HEADING)?.parse::<u32>().ok());
    let format = format.filter(|&format| format > 0);
    let format = format.ok_or_else(|| damaged(folder, &format!("{MANIFEST} gives no version")))?;
    if format > FORMAT {
        return Err(refuse(format!(
            "has format {format}, but this Partita reads up to {FORMAT}: it was saved by a newer \
             version, so upgrade Partita"
        )));
    }
    let read = |name: &'static str| {
        let bytes = contents(&folder.join(name))?;
        let bytes = bytes.ok_or_else(|| damaged(folder, &format!("{name} is missing")))?;
        let (listed, found) = (lines.next().unwrap_or_default(), checksum(name, &bytes));
        match listed.split_whitespace().eq(found.split_whitespace()) {
            true => Ok((name, bytes)),
            false => {
                Err(damaged(folder, &format!("{name} does not have the checksum in {MANIFEST}")))
            }
        }
    };
    let files = Files { format, contents: names(format).map(read).collect::<Result<_>>()? };
    lines.next().map_or(Ok(files), |_| Err(damaged(folder, &format!("{MANIFEST} is too long"))))
}

/// Fills a hidden folder and renames it. Only a bundle or an empty folder is replaced.
pub(crate) fn write(folder: &Path, files: &Files) -> Result<()> {
    let failed = |error| Error::at_path(folder, &error);
    for (name, bytes) in &files.contents {
        check_size(&folder.join(name), bytes.len() as u64)?;
    }
    let target =
        fs::canonicalize(folder).or_else(|_| std::path::absolute(folder)).map_err(failed)?;
    let entries = match fs::read_dir(&target) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>).map_err(failed)?,
    };
    let is_bundle =
        contents(&target.join(MANIFEST))?.is_some_and(|it| it.starts_with(HEADING.as_bytes()));
    let is_ours = |entry: &&fs::DirEntry| {
        let is_listed = names(FORMAT).chain([MANIFEST]).any(|name| entry.file_name() == name);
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

fn fill(folder: &Path, Files { format, contents }: &Files) -> io::Result<()> {
    let store = |name: &str, bytes: &[u8]| {
        let mut file = File::create_new(folder.join(name))?;
        file.write_all(bytes).and_then(|()| file.sync_data())
    };
    fs::create_dir_all(folder)?;
    let mut manifest = format!("{HEADING}{format}\n");
    for name in names(*format) {
        store(name, &contents[name])?;
        manifest += &(checksum(name, &contents[name]) + "\n");
    }
    store(MANIFEST, manifest.as_bytes())
}
