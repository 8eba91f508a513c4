//! What each command does when all is well.

use std::process::Stdio;
use std::time::Instant;

use onrush_run::arrays::npz;
use serde_json::json;

use super::Folder;

#[test]
fn a_run_summarises_its_outputs_or_writes_them() {
    let folder = Folder::new();
    let run = "run digits.rush --input image=seven.npy --threads 2 --device cpu";
    let summary = folder.succeed(run);
    assert!(summary.starts_with("probabilities: float32[1, 10]\n") && summary.ends_with(" at 7\n"), "{summary}");
    assert_eq!(folder.json(run)["outputs"][0]["argmax"], 7);

    assert_eq!(folder.succeed(&format!("{run} -o out.npz")), "");
    let arrays = npz::read(&folder.read("out.npz"), |_| None).unwrap();
    assert!(arrays[0].0 == "probabilities" && arrays[0].1.as_slice::<f32>().unwrap()[7] > 0.9);
    assert_eq!(folder.command(&format!("{run} -o /dev/stdout")).output().unwrap().stdout, folder.read("out.npz"));
}

#[test]
fn compiling_again_gives_the_same_bytes() {
    let folder = Folder::new();
    let report = folder.json("compile digits.onnx -o again.rush");
    assert!(folder.read("again.rush") == folder.read("digits.rush"));
    assert_eq!(report["bytes"], folder.read("digits.rush").len());
}

#[test]
fn pruning_reports_its_error_and_inspect_tells_what_became_of_the_zeros() {
    let folder = Folder::new();
    let said = folder.succeed("compile digits.onnx -o pruned.rush --prune 0.5");
    assert!(said.contains("\npruning changed 1 tensor by "), "{said}");
    let error = folder.json("compile digits.onnx -o pruned.rush --prune 2:4")["pruning"]["error"].as_f64().unwrap();
    assert!((0.1..0.6).contains(&error), "{error}");

    let note = &folder.json("inspect pruned.rush")["sparsity"][0];
    assert_eq!([&note["zeros"], &note["pattern"], &note["choice"]], [&json!(2560), &json!("2:4"), &json!("dense")]);
    let shown = folder.succeed("inspect pruned.rush");
    assert!(shown.contains("50.0%  2:4  dense  sparse would take "), "{shown}");
    assert!(folder.fail("compile digits.onnx --prune 80", 2).contains("such as 0.8, or 2:4"));
}

#[test]
fn options_reach_the_compiler() {
    let folder = Folder::new();
    folder.succeed("compile digits.onnx -o plain.rush --dim batch=1..4 --disable fusion --disable layout --strict");
    let (plain, fused) = (folder.json("inspect plain.rush"), folder.json("inspect digits.rush --check-weights"));
    assert_eq!(plain["inputs"][0]["type"], "float32[batch=1..4, 1, 8, 8]");
    let dispatches = |report: &serde_json::Value| report["plans"][0]["dispatches"].as_array().unwrap().len();
    assert!(dispatches(&plain) > dispatches(&fused));
    assert_eq!(folder.json("run plain.rush --input image=seven.npy")["outputs"][0]["argmax"], 7);
}

#[test]
fn each_stage_is_emitted_as_text_instead_of_an_artifact() {
    let folder = Folder::without_artifact();
    for stage in onrush::Stage::NAMES {
        let target = if *stage == "ptx" { "cuda:sm_90" } else { "host" };
        folder.succeed(&format!("compile digits.onnx --target {target} --emit {stage} -o stages/{stage}"));
        let first = &folder.list(&format!("stages/{stage}"))[0];
        assert!(String::from_utf8(folder.read(&format!("stages/{stage}/{first}"))).unwrap().lines().count() > 3);
    }
    assert!(!folder.path("digits.rush").exists());
}

#[test]
fn options_for_a_gpu_need_one_as_the_target() {
    let folder = Folder::without_artifact();
    for flags in ["--tf32", "--emit ptx -o stages"] {
        assert!(folder.fail(&format!("compile digits.onnx {flags}"), 1).contains("a target such as cuda:sm_80"));
    }
    assert_eq!(folder.json("compile digits.onnx --target cuda:sm_80 --tf32")["target"], "cuda:sm_80");
    assert!(folder.succeed("inspect digits.rush").contains("needs sm_80\nno host steps\n"));
}

#[test]
fn inspect_describes_a_model_and_what_was_fused() {
    let folder = Folder::new();
    insta::assert_snapshot!(folder.succeed("inspect digits.onnx"));
    let report = folder.succeed("inspect digits.rush");
    assert!(report.lines().any(|line| line.contains("/Conv") && line.contains("/Relu")), "{report}");
}

#[test]
fn bench_makes_inputs_up_and_accounts_for_the_time() {
    let folder = Folder::new();
    let report = folder.json("bench digits.rush --dim batch=3 --runs 4 --threads 1 --profile");
    assert_eq!(
        [&report["inputs"][0]["shape"], &report["runs"], &report["threads"]],
        [&json!([3, 1, 8, 8]), &json!(4), &json!(1)]
    );
    let sum = |table: &str, column: &str| {
        report[table].as_array().unwrap().iter().map(|row| row[column].as_f64().unwrap()).sum::<f64>()
    };
    assert!((sum("kernels", "share") - 1.0).abs() < 1e-9);
    assert!(sum("kernels", "flops") > 1e5 && sum("kernels", "flops") == sum("steps", "flops"));

    let text = folder.succeed("bench digits.rush --input image=seven.npy --runs 1 --profile");
    assert!(text.starts_with("image: float32[1, 1, 8, 8]\nmedian ") && text.contains("GFLOP/s"), "{text}");
}

#[test]
fn a_compile_that_is_killed_at_any_time_leaves_the_earlier_file_or_the_whole_new_one() {
    let folder = Folder::new();
    let start = Instant::now();
    folder.succeed("compile digits.onnx -o out.rush");
    let (whole, mut interrupted) = (start.elapsed(), 0);
    for eighths in 0..8 {
        folder.write("out.rush", b"earlier");
        let mut child = folder.command("compile digits.onnx -o out.rush").stdout(Stdio::null()).spawn().unwrap();
        std::thread::sleep(whole * eighths / 8);
        child.kill().unwrap();
        child.wait().unwrap();
        let left = folder.read("out.rush");
        assert!(left == b"earlier" || left == folder.read("digits.rush"));
        interrupted += usize::from(left == b"earlier");
    }
    assert!(interrupted > 0);
}

#[test]
fn verify_compares_each_output_with_the_interpreter() {
    let folder = Folder::new();
    assert!(folder.succeed("verify digits.onnx").contains(" matches (error "));
    let report = folder.json("verify digits.onnx");
    assert!(report["first_difference"].is_null() && report["outputs"][0]["error"].as_f64().unwrap() < 1e-5);

    // No two ways to sum agree to the last bit.
    let failed = folder.command("verify digits.onnx --tolerance 0").output().unwrap();
    assert_eq!(failed.status.code(), Some(1));
    assert!(String::from_utf8(failed.stderr).unwrap().contains("first depart from the reference at node '"));
    assert!(folder.fail("verify digits.rush", 1).contains("give the ONNX model"));
}
