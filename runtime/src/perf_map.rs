//! Tells `perf` the names of kernels. It looks for those of code in anonymous memory in `/tmp/perf-PID.map`.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use onrush_artifact::{Manifest, Step};

use crate::code::Code;
use crate::{Error, LoadOptions};

/// Adds the kernels to the process's map, if the options ask for that or `perf` has started the process.
pub(crate) fn announce(code: &Code, manifest: &Manifest, options: &LoadOptions) -> Result<(), Error> {
    // `perf` sets this for the command that it runs.
    if !options.perf_map && std::env::var_os("PERF_BUILDID_DIR").is_none() {
        return Ok(());
    }
    let path = format!("/tmp/perf-{}.map", std::process::id());
    match open(path.as_ref()).and_then(|mut file| file.write_all(lines(code, manifest).as_bytes())) {
        Err(error) if options.perf_map => Err(Error::Unsupported(format!("cannot write {path}: {error}"))),
        _ => Ok(()),
    }
}

/// Anyone may have put something at the path. A file of the user's own is extended, since other models and other
/// generators of code in the process share it.
fn open(path: &Path) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = File::options().append(true).create(true).mode(0o600).custom_flags(flags).open(path)?;
    // SAFETY: the call has no conditions.
    let (found, user) = (file.metadata()?, unsafe { libc::geteuid() });
    if !found.is_file() || found.uid() != user || found.nlink() != 1 {
        return Err(io::Error::other("something else has that name"));
    }
    Ok(file)
}

/// A line for each kernel: its address, its size, its name, and the first node that it is dispatched for.
fn lines(code: &Code, manifest: &Manifest) -> String {
    let mut nodes = vec![None; manifest.target.kernels.len()];
    for plan in manifest.entries.iter().flat_map(|entry| &entry.plans) {
        Step::visit(&plan.steps, &mut |step| {
            if let Step::Dispatch(dispatch) = step {
                let node = &mut nodes[dispatch.kernel.index()];
                *node = node.or(dispatch.nodes.first());
            }
        });
    }
    let lines = manifest.target.kernels.iter().zip(nodes).map(|(kernel, node)| {
        let name = node.map_or(kernel.name.clone(), |node| format!("{} [{node}]", kernel.name));
        format!("{:x} {:x} {}\n", code.kernel(kernel) as usize, kernel.size, name.escape_debug())
    });
    lines.collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_a_file_of_the_users_own_is_written() {
        let folder = tempfile::tempdir().unwrap();
        let [own, symbolic, hard, other] = ["own", "symbolic", "hard", "other"].map(|name| folder.path().join(name));
        ["a", "b"].iter().for_each(|line| open(&own).unwrap().write_all(line.as_bytes()).unwrap());
        assert_eq!((fs::read(&own).unwrap(), own.metadata().unwrap().mode() & 0o777), (b"ab".to_vec(), 0o600));

        fs::write(&other, "").unwrap();
        std::os::unix::fs::symlink(&other, &symbolic).unwrap();
        assert!(open(&symbolic).is_err());
        fs::hard_link(&other, &hard).unwrap();
        assert!(open(&hard).is_err());
    }
}
