//! What the fuzz targets share. Each target writes its own first inputs when it starts.

pub mod guard;
pub mod samples;
pub mod schedules;

use std::fs;
use std::path::{Path, PathBuf};

/// Puts `inputs` in the corpus that `cargo fuzz` gives `target`.
pub fn seed(target: &str, inputs: impl IntoIterator<Item = impl AsRef<[u8]>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).unwrap();
    for (index, input) in inputs.into_iter().enumerate() {
        fs::write(corpus.join(format!("seed-{index}")), input).unwrap();
    }
}

/// A path in a folder that only this process uses.
pub fn scratch(name: &str) -> PathBuf {
    let folder = format!("target/scratch/{}", std::process::id());
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    fs::create_dir_all(&folder).unwrap();
    folder.join(name)
}

/// A scratch file that holds `bytes`.
pub fn file(name: &str, bytes: &[u8]) -> PathBuf {
    let path = scratch(name);
    // Some file systems flush a file that is truncated and written again.
    _ = fs::remove_file(&path);
    fs::write(&path, bytes).unwrap();
    path
}
