//! One artifact for several processors.

use std::process::Command;

use serde_json::Value;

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
    let mut options = onrush::runtime::LoadOptions::default();
    let target = |options: &_| {
        onrush::runtime::Model::load_with(folder.path("mixed.rush"), options).unwrap().target().to_owned()
    };
    assert_eq!(target(&options), "cuda:sm_80");
    options.memory_budget = Some(64 << 20);
    assert_eq!(target(&options), onrush::Target::host().name());
}
