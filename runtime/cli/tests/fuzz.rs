//! Feeds mutated artifacts and array files to their readers, none of which may panic, hang or exhaust memory.
//!
//! The run is short and seeded. `ONRUSH_FUZZ_SECONDS=600 cargo test -p onrush-run --test fuzz` makes it long.

#[path = "../../artifact/tests/artifacts/sample.rs"]
mod sample;

use std::io::Write;
use std::time::{Duration, Instant};

use fastrand::Rng;
use onrush_artifact::{Artifact, DimId, DimValues, WeightId};
use onrush_run::arrays::{npy, npz, read_one};
use onrush_runtime::{DType, Model, Session, Tensor};
use xxhash_rust::xxh3::xxh3_64;

/// Limits of integers, the markers of long values in MessagePack and protobuf, and pieces of an `.npy` header.
const TOKENS: &[&[u8]] = &[
    &[0; 8],
    &[0xff; 8],
    &[0xff, 0xff, 0xff, 0x7f],
    &[0xcf, 0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff],
    &[0xd3, 0x80, 0, 0, 0, 0, 0, 0, 0],
    &[0xce, 0xff, 0xff, 0xff, 0xff],
    &[0xdd, 0xff, 0xff, 0xff, 0xff],
    &[0x91; 2000],
    &[0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f],
    b"True ",
    b"0,",
    b"1099511627776,",
];

fn mutate(bytes: &mut Vec<u8>, random: &mut Rng) {
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..=bytes.len());
        let piece = match random.u8(..4) {
            0 => vec![random.u8(..8)],
            1 => vec![random.u8(..)],
            2 => TOKENS[random.usize(..TOKENS.len())].to_vec(),
            _ => bytes.iter().skip(random.usize(..=bytes.len())).take(random.usize(..64)).copied().collect(),
        };
        let replaced = [piece.len(), piece.len(), 1, 0, random.usize(..64)][random.usize(..5)];
        bytes.splice(at..bytes.len().min(at + replaced), piece);
    }
}

/// Lays the sections out again with right checksums, as `docs/artifact.md` says, so that a mutation reaches the checks
/// behind them. `edit` may change the section table before the header is sealed.
fn assemble(sections: &[Vec<u8>; 4], edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let (mut file, mut table) = (vec![0; 160], Vec::new());
    for (kind, section) in [1, 5, 2, 3].into_iter().zip(sections) {
        file.resize(file.len().next_multiple_of(if kind == 3 { 4096 } else { 64 }), 0);
        table.extend([kind, file.len() as u64, section.len() as u64, xxh3_64(section)].map(u64::to_le_bytes).concat());
        file.extend(section);
    }
    edit(&mut table);
    table.resize(128, 0);
    let start = [&onrush_artifact::MAGIC[..], &[1, 0, 0, 0, 4, 0, 0, 0], &(file.len() as u64).to_le_bytes()].concat();
    let checksum = xxh3_64(&[&start[..], &table].concat()).to_le_bytes();
    file[..160].copy_from_slice(&[&start[..], &checksum, &table].concat());
    file
}

fn sections(file: &[u8]) -> [Vec<u8>; 4] {
    let word = |at: usize| u64::from_le_bytes(file[at..at + 8].try_into().unwrap()) as usize;
    [32, 64, 96, 128].map(|row| file[word(row + 8)..][..word(row + 16)].to_vec())
}

/// Does all that is done with an artifact short of calling its code.
fn read_artifact(file: &[u8]) -> bool {
    let Ok(artifact) = Artifact::from_bytes(file) else { return false };
    let manifest = artifact.manifest();
    assert!(manifest.to_string().len() < 1 << 24);
    for (id, info) in (0..).map(WeightId).zip(&manifest.weights) {
        assert_eq!(artifact.weight(id).len() as u64, info.size);
    }
    for plan in manifest.entries.iter().flat_map(|entry| &entry.plans) {
        let mut values = DimValues::default();
        values.start(plan, |_, _| i64::MAX, |_| true);
        (0..plan.dims.len()).for_each(|dim| _ = values.get(plan, DimId(dim as u32)));
    }
    Model::from_bytes(file).map(|model| Session::new(&model)).ok();
    true
}

/// An `.npy` file, a `.pb` file, a plain `.npz` file and a compressed one.
fn array_files() -> [Vec<u8>; 4] {
    let tensor = Tensor::new(&[2, 3, 1], &[1_i16, 2, 3, 4, 5, 6]).unwrap();
    let single = [&npy::header(tensor.view()).unwrap(), tensor.bytes()].concat();
    let mut plain = Vec::new();
    npz::write(&mut plain, [("a", tensor.view()), ("b", tensor.view())].into_iter()).unwrap();

    let mut compressed = rawzip::ZipArchiveWriter::new(Vec::new());
    let member = compressed.new_file("a.npy").compression_method(rawzip::CompressionMethod::DEFLATE);
    let (mut member, config) = member.start().unwrap();
    let mut sink = config.wrap(flate2::write::DeflateEncoder::new(&mut member, flate2::Compression::default()));
    sink.write_all(&single).unwrap();
    let (encoder, descriptor) = sink.finish().unwrap();
    encoder.finish().unwrap();
    member.finish(descriptor).unwrap();

    let int4_of_1_by_3 = vec![0x08, 1, 0x08, 3, 0x10, 22, 0x2a, 2, 0x21, 0x03];
    [single, int4_of_1_by_3, plain, compressed.finish().unwrap()]
}

#[test]
fn mutated_files_are_read_or_refused() {
    let seconds = std::env::var("ONRUSH_FUZZ_SECONDS").map_or(0, |text| text.parse().unwrap());
    let (sections, arrays, start) = (sections(&sample::bytes()), array_files(), Instant::now());
    assert_eq!(assemble(&sections, |_| ()), sample::bytes());

    let (mut seed, mut accepted) = (0, [0; 6]);
    while seed < 30_000 || start.elapsed().as_secs() < seconds {
        let (mut random, began, kind) = (Rng::with_seed(seed), Instant::now(), seed as usize % 6);
        let read = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| match kind {
            0..4 => {
                let mut file = arrays[kind].clone();
                mutate(&mut file, &mut random);
                let single = read_one(&file, Some(DType::BF16));
                single.is_ok() || npz::read(&file, |_| Some(DType::I4)).is_ok()
            }
            4 => read_artifact(&assemble(&sections, |table| mutate(table, &mut random))),
            _ => {
                let mut sections = sections.clone();
                let index_or_manifest = usize::from(seed % 60 != 5);
                mutate(&mut sections[index_or_manifest], &mut random);
                read_artifact(&assemble(&sections, |_| ()))
            }
        }));
        accepted[kind] += u64::from(read.unwrap_or_else(|_| panic!("seed {seed} panics")));
        assert!(began.elapsed() < Duration::from_secs(10), "seed {seed} takes {:?}", began.elapsed());
        seed += 1;
    }
    println!("{seed} files, of which these were accepted, by kind: {accepted:?}");
    assert!(accepted.iter().all(|&count| count > 0), "some mutations never get past the first checks: {accepted:?}");
}
