//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::Litter;

/// A file that takes its name only at [`commit`](Self::commit). Until then an earlier file of that name is untouched,
/// and programs that have the earlier one mapped keep it for good.
///
/// Where the file system allows, the file has no name at all while it is written, so even a killed process leaves
/// nothing behind. A device or a pipe, such as `/dev/stdout`, is written in place.
#[derive(Debug)]
pub struct AtomicFile {
    file: File,
    destination: PathBuf,
    state: State,
}

#[derive(Debug)]
enum State {
    Nameless,
    Temporary(Litter),
    InPlace,
}

impl AtomicFile {
    /// Starts a file that will replace `path`, or the file that `path` links to, and keep its permissions.
    pub fn create(path: &Path) -> io::Result<Self> {
        let earlier = fs::metadata(path).ok();
        if earlier.as_ref().is_some_and(|earlier| !earlier.is_file()) {
            return File::options().write(true).open(path).map(Self::in_place);
        }
        let destination = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let this = match nameless::create(destination.parent().unwrap_or(&destination)) {
            Ok(file) => Self { file, destination, state: State::Nameless },
            Err(_) => Self::create_named(destination)?,
        };
        if let Some(earlier) = earlier {
            // Some file systems have no permissions to set.
            this.file.set_permissions(earlier.permissions()).ok();
        }
        Ok(this)
    }

    /// Writes straight to a file that is open already.
    pub fn in_place(file: File) -> Self {
        Self { file, destination: PathBuf::new(), state: State::InPlace }
    }

    fn create_named(destination: PathBuf) -> io::Result<Self> {
        let (file, name) = with_temporary_name(&destination, |name| File::create_new(name))?;
        Ok(Self { file, destination, state: State::Temporary(name) })
    }

    /// Waits until the contents are on the disk, so that the file is whole after a power cut too.
    pub fn sync(&self) -> io::Result<()> {
        match self.state {
            State::InPlace => Ok(()),
            State::Nameless | State::Temporary(_) => self.file.sync_data(),
        }
    }

    /// Gives the file its name.
    pub fn commit(mut self) -> io::Result<()> {
        if let State::Nameless = self.state {
            // Linking cannot replace a file, so a rename has to follow it.
            let ((), name) = with_temporary_name(&self.destination, |name| nameless::link(&self.file, name))?;
            self.state = State::Temporary(name);
        }
        if let State::Temporary(name) = &self.state {
            fs::rename(name.path(), &self.destination)?;
        }
        Ok(())
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Seek for AtomicFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}

/// Calls `create` with a new hidden name beside `destination`.
fn with_temporary_name<T>(destination: &Path, create: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<(T, Litter)> {
    let name = Litter::unique(destination.parent().unwrap_or(destination));
    Ok((create(name.path())?, name))
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::ffi::CString;
    use std::os::fd::AsRawFd;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::OpenOptionsExt;

    use super::*;

    pub fn create(folder: &Path) -> io::Result<File> {
        let file = File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder)?;
        // Without /proc the file could never be named.
        fs::metadata(proc_path(&file))?;
        Ok(file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        let (from, to) = (CString::new(proc_path(file))?, CString::new(name.as_os_str().as_bytes())?);
        // SAFETY: both pointers are to C strings that outlive the call.
        let status = unsafe {
            libc::linkat(libc::AT_FDCWD, from.as_ptr(), libc::AT_FDCWD, to.as_ptr(), libc::AT_SYMLINK_FOLLOW)
        };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    fn proc_path(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::*;

    pub fn create(_folder: &Path) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn link(_file: &File, _name: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn names(folder: &Path) -> Vec<String> {
        let mut names: Vec<_> =
            folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    #[test]
    fn an_earlier_file_stays_until_the_commit() {
        for create in [AtomicFile::create, |path: &Path| AtomicFile::create_named(path.to_owned())] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("out");
            fs::write(&path, "old").unwrap();

            let mut abandoned = create(&path).unwrap();
            abandoned.write_all(b"half").unwrap();
            drop(abandoned);
            let mut file = create(&path).unwrap();
            file.write_all(b"new").unwrap();
            assert_eq!(fs::read(&path).unwrap(), b"old");

            file.commit().unwrap();
            assert_eq!(fs::read(&path).unwrap(), b"new");
            assert_eq!(names(folder.path()), ["out"]);
        }
    }

    #[test]
    fn permissions_are_those_of_a_new_file_or_of_the_earlier_one() {
        let folder = tempfile::tempdir().unwrap();
        let (plain, path) = (folder.path().join("plain"), folder.path().join("out"));
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        fs::write(&plain, "").unwrap();
        AtomicFile::create(&path).unwrap().commit().unwrap();
        assert_eq!(mode(&path), mode(&plain));

        fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
        AtomicFile::create(&path).unwrap().commit().unwrap();
        assert_eq!(mode(&path), 0o640);
    }

    #[test]
    fn a_link_is_followed_and_kept() {
        let folder = tempfile::tempdir().unwrap();
        let (real, link) = (folder.path().join("real"), folder.path().join("link"));
        fs::write(&real, "old").unwrap();
        symlink(&real, &link).unwrap();
        let mut file = AtomicFile::create(&link).unwrap();
        file.write_all(b"new").unwrap();
        file.commit().unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(&real).unwrap(), b"new");
    }
}
