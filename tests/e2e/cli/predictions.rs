//! What `inspect` and `compile` say about ranks.

use super::Folder;

const CLUSTER: &[u8] = b"[[node]]\nname = \"rack\"\ncount = 16\nranks = 4\ngflops = 400\nmemory = \"1GiB\"\n";

fn with_cluster() -> Folder {
    let folder = Folder::without_artifact();
    folder.write("c.toml", CLUSTER);
    folder
}

#[test]
fn a_model_is_predicted_on_a_cluster_that_is_not_at_hand() {
    let text = with_cluster()
        .succeed("inspect digits.onnx --target x86-64-v3 --shard data=64 --cluster c.toml --dim batch=640");
    insta::assert_snapshot!(text[text.find("64 ranks as").unwrap()..]);
}

#[test]
fn compile_says_what_auto_picked_and_inspect_what_it_measured() {
    let folder = with_cluster();
    let said = folder.succeed("compile digits.onnx --shard auto=2 --typical batch=64");
    assert!(said.contains("\nauto picked data=2 of 3 tried, for a nominal core for each rank at batch=64\n"), "{said}");
    let measured = &folder.json("inspect digits.rush --dim batch=64")["prediction"];
    assert!(measured["cluster"].as_str().unwrap().contains("this machine") && measured["sizes"]["batch"] == 64);
    let given = &folder.json("inspect digits.rush --cluster c.toml")["prediction"];
    assert!(given["rows"][0]["rates"]["gflops"] == 100.0 && given["rows"][0]["collectives"]["receive"] == 1, "{given}");
}

#[test]
fn mistakes_are_named() {
    let folder = with_cluster();
    folder.write("bad.toml", b"[node]\n\ncores = 2\n");
    for (flags, message) in [
        ("--shard data=2 --cluster bad.toml", "bad.toml:3: unknown key `cores`"),
        ("--shard data=2 --cluster absent.toml", "absent.toml: No such file"),
        (
            "--shard data=65 --cluster c.toml",
            "c.toml: the model is split over 65 ranks, but the nodes have room for 64",
        ),
        ("--shard data=2 --typical btach=2", "no dynamic dim 'btach'"),
        ("--shard data=2 --dim batch=1..4 --typical batch=5", "cannot have the size 5"),
    ] {
        for command in ["compile", "inspect"] {
            let error = folder.fail(&format!("{command} digits.onnx {flags}"), 1);
            assert!(error.contains(message), "{error}");
        }
    }
}
