//! Hashes the sources that shape a plan, so that no build takes another's plans for its own.

use std::path::{Path, PathBuf};

/// A published crate has no such neighbours, and its version then tells them.
const FOLDERS: [&str; 5] = ["src", "../base/src", "../ir/src", "../plan/src", "../sched/src"];

fn main() -> std::io::Result<()> {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    for folder in FOLDERS.map(Path::new).into_iter().filter(|folder| folder.is_dir()) {
        println!("cargo::rerun-if-changed={}", folder.display());
        let mut pending = vec![PathBuf::from(folder)];
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                pending.extend(
                    path.read_dir()?
                        .map(|it| it.map(|it| it.path()))
                        .collect::<Result<Vec<_>, _>>()?,
                );
                pending.sort_unstable();
            } else if path.extension().is_some_and(|ending| ending == "rs") {
                hasher.update(&std::fs::read(path)?);
            }
        }
    }
    println!("cargo::rustc-env=PLANNER_HASH={:032x}", hasher.digest128());
    Ok(())
}
