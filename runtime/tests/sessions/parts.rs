//! Which part of an artifact is loaded.

use onrush_artifact::{Contents, Manifest, NewPart, TargetCode, write};
use onrush_runtime::{LoadOptions, Model};
use tempfile::NamedTempFile;

use crate::workshop::plus_two;

const HOST: &str = std::env::consts::ARCH;
const BASELINE: &str = if cfg!(target_arch = "x86_64") { "sse2" } else { "neon" };

/// A rank, and a target's name, architecture and features.
type Listed<'a> = (u32, &'a str, &'a str, &'a [&'a str]);

fn file(parts: &[Listed]) -> NamedTempFile {
    let manifests = parts.iter().map(|&(_, name, architecture, features)| {
        let (manifest, features) = (plus_two().manifest, features.iter().map(|&it| it.into()).collect());
        let target = TargetCode { name: name.into(), architecture: architecture.into(), features, ..manifest.target };
        Manifest { target, ..manifest }
    });
    let (manifests, file): (Vec<_>, _) = (manifests.collect(), NamedTempFile::new().unwrap());
    let parts = parts.iter().zip(&manifests);
    let parts = parts.map(|(&(rank, ..), manifest)| NewPart { rank, manifest, code: &[0; 64], weights: &[0] });
    let contents = Contents { shard: "data=2", parts: &parts.collect::<Vec<_>>(), attachments: &[] };
    write(file.path(), &contents, |_, sink| sink.write_all(&[0; 12])).unwrap();
    file
}

#[test]
fn the_richest_supported_target_is_chosen_in_any_order() {
    let mut parts: [Listed; 4] = [
        (0, "future", HOST, &[BASELINE, "avx4096"]),
        (0, "foreign", "riscv64", &[BASELINE, BASELINE]),
        (0, "plain", HOST, &[]),
        (0, "better", HOST, &[BASELINE]),
    ];
    let message = Model::load(file(&parts[..2])).unwrap_err().to_string();
    assert!(message.contains("future needs CPU features that are missing: avx4096;"), "{message}");
    assert!(message.contains("foreign needs the riscv64 architecture"), "{message}");
    for _ in 0..parts.len() {
        parts.rotate_left(1);
        assert_eq!(Model::load(file(&parts)).unwrap().target(), "better");
    }
}

#[test]
fn a_sharded_artifact_loads_only_in_a_job_of_its_size() {
    let (file, options) = (file(&[(0, "first", HOST, &[]), (1, "second", HOST, &[])]), LoadOptions::default());
    assert_eq!(Model::load_rank(&file, &options, 1, 2).unwrap().target(), "second");
    let line = format!("`mpirun -n 2 onrush-mpi {} ...`", file.path().display());
    for refusal in [Model::load(&file), Model::load_rank(&file, &options, 0, 3)] {
        let message = refusal.unwrap_err().to_string();
        assert!(message.contains("2 ranks (data=2)") && message.contains(&line), "{message}");
    }
}
