use onrush_artifact::*;

use crate::sample;

/// Each part has the sample's two weights, under the given keys. Each byte of a weight is its key.
fn file(parts: &[(u32, [usize; 2])]) -> Vec<u8> {
    let (file, manifest) = (tempfile::NamedTempFile::new().unwrap(), sample::manifest());
    let parts =
        parts.iter().map(|(rank, weights)| NewPart { rank: *rank, manifest: &manifest, code: sample::CODE, weights });
    let contents = Contents { shard: "tensor", parts: &parts.collect::<Vec<_>>(), attachments: &[("note", b"text")] };
    // Even keys are of the first weight.
    write(file.path(), &contents, |key, sink| sink.write_all(&vec![key as u8; [16, 8][key % 2]])).unwrap();
    std::fs::read(file.path()).unwrap()
}

fn count(bytes: &[u8], wanted: &[u8]) -> usize {
    bytes.windows(wanted.len()).filter(|window| *window == wanted).count()
}

#[test]
fn equal_weights_and_equal_code_are_stored_once() {
    let bytes = file(&[(0, [10, 11]), (1, [10, 13])]);
    assert_eq!([&[10; 16], &[11; 8][..], &[13; 8], sample::CODE].map(|it| count(&bytes, it)), [1; 4]);
    let file = Container::from_bytes(&bytes).unwrap();
    assert_eq!((file.index().ranks, file.index().shard.as_str()), (2, "tensor"));
    let second = file.part(1).unwrap();
    assert_eq!([0, 1].map(|id| second.weight(WeightId(id))), [&[10; 16], &[13; 8][..]]);
    assert_eq!((second.part().rank, second.code()), (1, sample::CODE));
    assert_eq!(second.attachment("note").unwrap().unwrap()[..], *b"text");
}

#[test]
fn a_part_does_not_look_at_the_weights_of_another() {
    let mut bytes = file(&[(0, [10, 11]), (1, [10, 13])]);
    let of_second = Container::from_bytes(&bytes).unwrap().part(1).unwrap().weight_offset(WeightId(1));
    bytes[of_second as usize] ^= 1;
    let file = Container::from_bytes(&bytes).unwrap();
    file.part(0).unwrap().check_weights().unwrap();
    assert!(matches!(file.part(1), Err(ReadError::Corrupted(_))));
    assert!(matches!(file.check_weights(), Err(ReadError::Corrupted(_))));
}

#[test]
fn the_identity_covers_the_weights_of_every_rank() {
    let identity = |last| Container::from_bytes(&file(&[(0, [10, 11]), (1, [10, last])])).unwrap().identity();
    assert_eq!(identity(13), identity(13));
    assert_ne!(identity(13), identity(15));
}

#[test]
fn a_table_of_sections_may_be_longer_than_a_page() {
    let parts: Vec<_> = (0..100).map(|rank| (rank, [0, 2 * rank as usize + 1])).collect();
    let path = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&path, file(&parts)).unwrap();
    assert_eq!(Container::open(path.path()).unwrap().part(99).unwrap().weight(WeightId(1)), [199; 8]);
}
