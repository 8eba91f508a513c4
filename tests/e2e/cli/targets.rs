//! One artifact for several processors, and for several versions of the runtime.

use std::process::Command;

use onrush::runtime::{LoadOptions, Model};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::Folder;

const RUN: &str = "--input image=seven.npy --json";

/// Runs an artifact on an emulated processor, and returns its summary or its error.
fn emulated(folder: &Folder, cpu: &str, artifact: &str) -> Result<Value, String> {
    let mut qemu = Command::new("qemu-x86_64");
    qemu.args(["-cpu", cpu])
        .args([env!("CARGO_BIN_EXE_onrush"), "run", artifact])
        .args(RUN.split(' '))
        .current_dir(folder.path(""));
    let output = qemu.output().expect("qemu-x86_64 runs");
    serde_json::from_slice(&output.stdout).map_err(|_| String::from_utf8_lossy(&output.stderr).into_owned())
}

#[test]
#[cfg(target_arch = "x86_64")]
fn each_processor_runs_the_best_code_that_it_can() {
    let folder = Folder::without_artifact();
    let report =
        folder.json("compile digits.onnx --target aarch64 --target x86-64-v2 --target x86-64-v4 --target x86-64-v3");
    assert!(report["parts"].as_array().unwrap().iter().all(|part| part["weight_bytes"] == report["weight_bytes"]));
    let parts = &folder.json("inspect digits.rush")["parts"];
    assert_eq!((&parts[3]["target"], &parts[3]["shared_weight_bytes"]), (&"x86-64-v3".into(), &report["weight_bytes"]));

    let here = folder.json("run digits.rush --input image=seven.npy");
    // Only the part that is chosen is read, so damage to the code of all the others shows which that is.
    let file = onrush_artifact::Container::open(&folder.path("digits.rush")).unwrap();
    for (cpu, target) in [("Nehalem", "x86-64-v2"), ("SandyBridge", "x86-64-v2"), ("Haswell", "x86-64-v3")] {
        let mut bytes = folder.read("digits.rush");
        for other in (0..4).map(|number| file.part(number).unwrap()).filter(|it| it.part().target != target) {
            let start = bytes.windows(other.code().len()).position(|window| window == other.code()).unwrap();
            bytes[start] ^= 1;
        }
        folder.write("one.rush", &bytes);
        let [found, expected] = [emulated(&folder, cpu, "one.rush").unwrap(), here.clone()]
            .map(|summary| serde_json::from_value::<Vec<f64>>(summary["outputs"][0]["first"].clone()).unwrap());
        assert!(found.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= 1e-4 * b), "{cpu}: {found:?}, {expected:?}");
    }
    let refusal = emulated(&folder, "core2duo", "digits.rush").unwrap_err();
    assert!(refusal.contains("x86-64-v2 needs CPU features that are missing: sse4.1"), "{refusal}");
}

#[test]
fn each_kind_of_processor_takes_its_own_budget_and_the_cpu_stands_in_for_a_missing_gpu() {
    let folder = Folder::new();
    let budgets = "--dim batch=1..4 --memory-budget 32MiB --device-memory-budget 8MiB --tf32";
    folder.succeed(&format!("compile digits.onnx -o mixed.rush --target cuda:sm_80 --target host {budgets}"));
    let file = onrush_artifact::Container::open(&folder.path("mixed.rush")).unwrap();
    assert_eq!(
        [0, 1].map(|number| file.part(number).unwrap().manifest().budget.as_ref().unwrap().bytes),
        [8 << 20, 32 << 20]
    );

    let outputs = |name: &str| {
        let mut command = folder.command(&format!("run {name} {RUN}"));
        let output = command.env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["outputs"].clone()
    };
    assert_eq!(outputs("mixed.rush"), outputs("digits.rush"));

    let _machine = crate::gpu::machine(&"cuda:sm_80".parse().unwrap());
    let mut options = LoadOptions::default();
    let target = |options: &_| Model::load_with(folder.path("mixed.rush"), options).unwrap().target().to_owned();
    assert_eq!(target(&options), "cuda:sm_80");
    options.memory_budget = Some(64 << 20);
    assert_eq!(target(&options), onrush::Target::host().name());
}

/// Lets `edit` change the table entry and the contents of one section, and mends the checksums.
fn with_section_edited(mut file: Vec<u8>, number: usize, edit: impl FnOnce(&mut u8, &mut [u8])) -> Vec<u8> {
    let word = |file: &[u8], at: usize| u64::from_le_bytes(*file[at..].first_chunk().unwrap()) as usize;
    let (row, table_end) = (32 + 32 * number, 32 + 32 * (word(&file, 8) >> 32));
    let (start, size, mut kind) = (word(&file, row + 8), word(&file, row + 16), file[row]);
    edit(&mut kind, &mut file[start..][..size]);
    file[row] = kind;
    let checksum = xxh3_64(&file[start..][..size]);
    file[row + 24..row + 32].copy_from_slice(&checksum.to_le_bytes());
    let checksum = xxh3_64(&[&file[..24], &file[32..table_end]].concat());
    file[24..32].copy_from_slice(&checksum.to_le_bytes());
    file
}

fn replace(bytes: &mut [u8], old: &[u8], new: &[u8]) {
    let start = bytes.windows(old.len()).position(|window| window == old).unwrap();
    bytes[start..][..old.len()].copy_from_slice(new);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_part_of_a_later_version_gives_way_to_another() {
    let folder = Folder::without_artifact();
    folder.succeed("compile digits.onnx --target host --target x86-64-v2");
    // The index comes first, then the two manifests, then their code.
    let file = folder.read("digits.rush");
    let new_step = with_section_edited(file.clone(), 1, |_, manifest| replace(manifest, b"Allocate", b"Teleport"));
    let new_kind = with_section_edited(file.clone(), 3, |kind, _| *kind = 99);
    for later in [new_step, new_kind] {
        assert_eq!(Model::from_bytes(&later).unwrap().target(), "x86-64-v2");
        folder.write("later.rush", &later);
        assert_eq!(folder.json("inspect later.rush")["parts"].as_array().unwrap().len(), 1);
    }
    let new_field = with_section_edited(file, 1, |_, manifest| replace(manifest, b"sparsity", b"whatever"));
    assert_eq!(Model::from_bytes(&new_field).unwrap().target(), onrush::Target::host().name());
}

#[test]
fn an_artifact_still_runs_if_the_runtime_reckons_more_than_its_budget() {
    let folder = Folder::new();
    folder.succeed("compile digits.onnx -o tight.rush --dim batch=1..4 --memory-budget 32MiB");
    let [old, new] = [32_u32 << 20, 1 << 20].map(|bytes| [&b"bytes\xce"[..], &bytes.to_be_bytes()].concat());
    let tight = with_section_edited(folder.read("tight.rush"), 1, |_, manifest| replace(manifest, &old, &new));
    folder.write("tight.rush", &tight);
    let outputs = |name: &str| folder.json(&format!("run {name} --input image=seven.npy"))["outputs"].clone();
    assert_eq!(outputs("tight.rush"), outputs("digits.rush"));
}
