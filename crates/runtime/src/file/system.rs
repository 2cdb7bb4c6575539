//! The calls on files that the standard library lacks. Other systems than Linux do without them.

#[cfg(target_os = "linux")]
pub(super) use linux::*;
#[cfg(not(target_os = "linux"))]
pub(super) use other::*;

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::CString;
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::OpenOptionsExt;
    use std::path::Path;
    use std::sync::LazyLock;

    /// Reads as much of `target` as the system has cached, and gives that count. It is 0 where the
    /// file system cannot tell.
    pub(crate) fn read_cached(file: &File, offset: u64, target: &mut [u8]) -> usize {
        let part = libc::iovec { iov_base: target.as_mut_ptr().cast(), iov_len: target.len() };
        // SAFETY: the one buffer is `target`, which is borrowed exclusively.
        let count =
            unsafe { libc::preadv2(file.as_raw_fd(), &part, 1, offset as _, libc::RWF_NOWAIT) };
        count.max(0) as usize
    }

    /// Asks for these bytes to be brought into the system's cache.
    pub(crate) fn advise_need(file: &File, offset: u64, len: usize) {
        let (file, advice) = (file.as_raw_fd(), libc::POSIX_FADV_WILLNEED);
        // SAFETY: the call touches no memory of ours. The advice may be refused without harm.
        unsafe { libc::posix_fadvise(file, offset as _, len as _, advice) };
    }

    /// Brings these bytes into the system's cache as a read would, without copying them anywhere.
    /// Says whether that worked.
    pub(crate) fn pass_over(file: &File, offset: u64, len: usize) -> bool {
        static NOWHERE: LazyLock<Option<File>> =
            LazyLock::new(|| File::options().write(true).open("/dev/null").ok());
        let (Some(nowhere), mut offset) = (&*NOWHERE, offset as libc::off_t) else { return false };
        // SAFETY: the call touches no memory of ours but `offset`.
        unsafe { libc::sendfile(nowhere.as_raw_fd(), file.as_raw_fd(), &mut offset, len) >= 0 }
    }

    /// A file in `folder` that vanishes with this process unless it is given a name.
    pub(crate) fn unnamed_file(folder: &Path) -> Option<File> {
        let file = File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder).ok()?;
        Path::new(&handle(&file)).exists().then_some(file)
    }

    /// Gives an unnamed file a name that nothing has yet.
    pub(crate) fn name_file(file: &File, name: &Path) -> io::Result<()> {
        let (from, to) = (CString::new(handle(file))?, CString::new(name.as_os_str().as_bytes())?);
        let (here, follow) = (libc::AT_FDCWD, libc::AT_SYMLINK_FOLLOW);
        // SAFETY: both strings end in a zero, and outlive the call.
        match unsafe { libc::linkat(here, from.as_ptr(), here, to.as_ptr(), follow) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub(crate) fn exchange(one: &Path, other: &Path) -> io::Result<()> {
        let text = |path: &Path| CString::new(path.as_os_str().as_bytes());
        let (one, other, here) = (text(one)?, text(other)?, libc::AT_FDCWD);
        let (call, flags) = (libc::SYS_renameat2, libc::RENAME_EXCHANGE);
        // SAFETY: both strings end in a zero, and outlive the call.
        match unsafe { libc::syscall(call, here, one.as_ptr(), here, other.as_ptr(), flags) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn handle(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }
}

#[cfg(not(target_os = "linux"))]
mod other {
    use std::fs::File;
    use std::io;
    use std::os::unix::fs::FileExt;
    use std::path::Path;

    pub(crate) fn read_cached(file: &File, offset: u64, target: &mut [u8]) -> usize {
        file.read_at(target, offset).unwrap_or(0)
    }

    pub(crate) fn advise_need(_: &File, _: u64, _: usize) {}

    pub(crate) fn pass_over(_: &File, _: u64, _: usize) -> bool {
        false
    }

    pub(crate) fn unnamed_file(_: &Path) -> Option<File> {
        None
    }

    pub(crate) fn exchange(_: &Path, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn name_file(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
