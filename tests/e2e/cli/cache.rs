//! An ONNX model that is run directly is compiled once.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use super::Folder;

const RUN: &str = "run digits.onnx --input image=seven.npy";

#[test]
fn processes_that_race_share_one_entry_which_later_runs_reuse() {
    let folder = Folder::without_artifact();
    let children = [(); 3].map(|()| folder.command(RUN).stdout(Stdio::piped()).spawn().unwrap());
    let outputs = children.map(|child| String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap());
    let [name] = &folder.list("cache")[..] else { panic!("{:?}", folder.list("cache")) };
    let entry = format!("cache/{name}");
    // The link keeps the inode from being reused.
    std::fs::hard_link(folder.path(&entry), folder.path("link")).unwrap();
    let expected = folder.succeed(RUN);
    assert!(outputs.iter().all(|output| *output == expected));
    assert_eq!(folder.path(&entry).metadata().unwrap().nlink(), 2);

    folder.write(&entry, b"damaged");
    assert_eq!(folder.succeed(RUN), expected);
}

#[test]
fn other_options_make_another_entry_within_the_limit() {
    let folder = Folder::without_artifact();
    let run = |options: &str| {
        let output = folder.command(&format!("{RUN} {options}")).env("ONRUSH_CACHE_MIB", "2").output().unwrap();
        assert!(output.status.success());
        folder.list("cache")
    };
    let [first, second, third] = ["--dim batch=1", "--dim batch=1..2", "--strict"].map(run);
    assert_eq!([first.len(), second.len(), third.len()], [1, 2, 2]);
    assert!(!third.contains(&first[0]));
}

#[test]
fn a_model_runs_without_a_usable_cache() {
    let folder = Folder::without_artifact();
    folder.write("cache", b"a file in the way");
    assert_eq!(folder.json(RUN)["outputs"][0]["argmax"], 7);
}
