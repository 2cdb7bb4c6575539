//! Files as text, however an editor saved them.

use std::io::{self, Read};
use std::path::Path;

/// Reads UTF-8, or whatever a byte order mark announces, with every line end as `\n`.
///
/// A file that is not text, or has more than `most_bytes`, gives [`io::ErrorKind::InvalidData`].
pub fn read_text(path: &Path, most_bytes: u64) -> io::Result<String> {
    let refuse = |reason: String| Err(io::Error::new(io::ErrorKind::InvalidData, reason));
    let file = std::fs::File::open(path)?;
    let mut bytes = Vec::new();
    // A pipe tells its length only by being read.
    if file.metadata()?.len() > most_bytes
        || file.take(most_bytes + 1).read_to_end(&mut bytes)? as u64 > most_bytes
    {
        return refuse(format!("it is larger than the limit of {} MiB", most_bytes >> 20));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if malformed || text.contains('\0') {
        let line = text.lines().position(|line| line.contains([char::REPLACEMENT_CHARACTER, '\0']));
        let line = line.unwrap_or(0) + 1;
        return refuse(format!("line {line}: this is not UTF-8 text; save the file as UTF-8"));
    }
    Ok(text)
}
