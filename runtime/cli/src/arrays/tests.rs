//! Broken and unusual files. `tests/test_array_files.py` covers the files that numpy and ONNX really write.

use prost::Message;

use super::*;

fn npy_file(header: &str, data: &[u8]) -> Vec<u8> {
    [npy::MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes(), data].concat()
}

fn array(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    npy_file(&format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}\n"), data)
}

fn npz_file() -> Vec<u8> {
    let mut file = Vec::new();
    let tensor = Tensor::new(&[2], &[0x1234_5678_i32, 9]).unwrap();
    npz::write(&mut file, [("a/b", tensor.view()), ("a/b", tensor.view())].into_iter()).unwrap();
    file
}

#[test]
fn a_header_may_be_spelt_as_other_writers_spell_it() {
    let file = npy_file("{\"shape\":(2L,3L),\"fortran_order\":True,\"descr\":\"u1\"}", &[1, 4, 2, 5, 3, 6]);
    let tensor = read_one(&file, None).unwrap();
    assert_eq!((tensor.shape(), tensor.bytes()), (&[2, 3][..], &[1, 2, 3, 4, 5, 6][..]));
}

#[test]
fn a_single_array_that_cannot_be_read_is_refused_with_the_cause() {
    let proto = |data_type, dims: &[i64]| {
        pb::TensorProto { data_type, dims: dims.into(), ..Default::default() }.encode_to_vec()
    };
    let cases = [
        (vec![], "the file is empty"),
        (b"1,2,3\n".to_vec(), "neither an .npy array nor a whole ONNX tensor"),
        (npz_file(), "give an .npz file to --inputs"),
        (b"\x93NUM".to_vec(), "ends inside its .npy header"),
        (b"\x93NUMPY\x04\x00".to_vec(), "format version 4"),
        (npy_file("{'descr': '<f4'}", &[]), "its .npy header is damaged"),
        (array("'<f4'", "(-1,)", &[]), "its .npy header is damaged"),
        (array("'<f4'", "(3,)", &[0; 11]), "truncated: float32[3] takes 12 bytes, and 11 are there"),
        (array("'<f8'", "(4294967296, 4294967296)", &[]), "truncated"),
        (array("'|O'", "()", &[]), "holds Python objects (dtype '|O'), but the model expects float32"),
        (array("'<U5'", "()", &[]), "holds strings"),
        (array("'|V2'", "()", &[0; 2]), "holds raw bytes"),
        (array("[('a', '<f4')]", "()", &[]), "structured dtype"),
        (proto(8, &[]), "ONNX data type 8"),
        (proto(1, &[-1]), "negative shape [-1]"),
        (proto(22, &[1 << 39]), "takes 549755813888 bytes, but the data has 0"),
    ];
    for (file, cause) in cases {
        let message = read_one(&file, Some(DType::F32)).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_damaged_archive_is_refused_with_the_cause() {
    let read = |file: &[u8]| npz::read(file, |_| None);
    let file = npz_file();
    let [(name, tensor)] = &read(&file).unwrap()[..] else { panic!("a repeated name is written twice") };
    assert_eq!((name.as_str(), tensor.as_slice().unwrap()), ("a/b", &[0x1234_5678_i32, 9][..]));

    let mut flipped = file.clone();
    flipped[file.windows(4).position(|bytes| bytes == [0x78, 0x56, 0x34, 0x12]).unwrap()] ^= 1;
    let cases = [
        (&flipped[..], "array 'a/b': it is damaged: its checksum does not match"),
        (&file[..file.len() - 30], "truncated or damaged"),
        (&array("'<f4'", "(0,)", &[]), "use --input NAME=FILE"),
        (b"{}", "not an .npz archive"),
    ];
    for (file, cause) in cases {
        let message = read(file).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
