//! Imports mutated models. Each must be refused, or give graphs that the verifier accepts, and do so promptly.
//!
//! Usage: `fuzz CORPUS_DIR FINDINGS_DIR SECONDS SEED`. `tests/importer/test_fuzz.py` makes a corpus and runs this.
//!
//! Most mutations keep the protobuf well-formed, so that they reach the operators. The model that is being imported is
//! always in `FINDINGS_DIR/current.onnx`, where it stays if the process dies.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, panic};

use fastrand::Rng;
use onrush_frontend::{Options, describe, import};
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

const PATIENCE: Duration = Duration::from_secs(20);
const EDGES: [i64; 16] =
    [0, 1, -1, 2, -2, 3, 64, 1 << 20, 1 << 31, 1 << 39, 1 << 40, 1 << 62, -(1 << 62), i64::MAX, i64::MIN, -i64::MAX];

#[derive(Clone)]
struct Field {
    tag: u32,
    value: Value,
}

#[derive(Clone)]
enum Value {
    Number(u64),
    Bytes(WireType, Vec<u8>),
    Message(Vec<Field>),
}

fn parse(mut rest: &[u8]) -> Option<Vec<Field>> {
    let mut fields = vec![];
    while !rest.is_empty() {
        let (tag, wire_type) = decode_key(&mut rest).ok()?;
        let value = match wire_type {
            WireType::Varint => Value::Number(decode_varint(&mut rest).ok()?),
            WireType::ThirtyTwoBit => Value::Bytes(wire_type, rest.split_off(..4)?.to_vec()),
            WireType::LengthDelimited => {
                let length = decode_varint(&mut rest).ok()? as usize;
                let body = rest.split_off(..length)?;
                let message = parse(body).filter(|_| !body.iter().all(u8::is_ascii_graphic));
                message.map_or_else(|| Value::Bytes(wire_type, body.to_vec()), Value::Message)
            }
            _ => return None,
        };
        fields.push(Field { tag, value });
    }
    Some(fields)
}

fn encode(fields: &[Field]) -> Vec<u8> {
    let mut out = vec![];
    for Field { tag, value } in fields {
        let (wire_type, body) = match value {
            Value::Number(number) => {
                encode_key(*tag, WireType::Varint, &mut out);
                encode_varint(*number, &mut out);
                continue;
            }
            Value::Bytes(wire_type, bytes) => (*wire_type, bytes.clone()),
            Value::Message(fields) => (WireType::LengthDelimited, encode(fields)),
        };
        encode_key(*tag, wire_type, &mut out);
        if wire_type == WireType::LengthDelimited {
            encode_varint(body.len() as u64, &mut out);
        }
        out.extend(body);
    }
    out
}

/// The way to each field, as positions in the messages around it.
fn paths(fields: &[Field]) -> Vec<Vec<usize>> {
    let own = fields.iter().enumerate().flat_map(|(position, field)| {
        let inner = if let Value::Message(inner) = &field.value { paths(inner) } else { vec![] };
        inner.into_iter().chain([vec![]]).map(move |path| [vec![position], path].concat())
    });
    own.collect()
}

/// The message that holds the field at the end of a path, and the tags that lead to that field.
fn follow<'a>(mut fields: &'a mut Vec<Field>, path: &[usize]) -> (&'a mut Vec<Field>, Vec<u32>) {
    let (mut tags, (last, outer)) = (vec![], path.split_last().expect("a path is not empty"));
    for &position in outer {
        tags.push(fields[position].tag);
        let Value::Message(inner) = &mut fields[position].value else { unreachable!("paths lead through messages") };
        fields = inner;
    }
    tags.push(fields[*last].tag);
    (fields, tags)
}

/// Fields of the corpus, by the tags that lead to them.
type Donors = BTreeMap<Vec<u32>, Vec<Field>>;

fn mutate(rng: &mut Rng, model: &mut Vec<Field>, donors: &Donors) {
    // Most changes to a name only disconnect the graph, so the first few that are drawn are passed over.
    let all = paths(model);
    let mut is_name = |path: &[usize]| {
        let field = &follow(model, path).0[path[path.len() - 1]];
        field.tag < 4 && matches!(&field.value, Value::Bytes(_, text) if text.iter().all(u8::is_ascii_graphic))
    };
    let drawn: Vec<_> = (0..4).filter_map(|_| rng.choice(&all)).collect();
    let Some(&path) = drawn.iter().find(|path| !is_name(path)).or(drawn.first()) else { return };
    let ((siblings, tags), position) = (follow(model, path), path[path.len() - 1]);
    let number = if rng.bool() { rng.i64(-4..30) } else { EDGES[rng.usize(..EDGES.len())] };
    let (donor, other) = (donors.get(&tags).and_then(|all| rng.choice(all)).cloned(), rng.usize(..siblings.len()));
    match (rng.u8(..10), &mut siblings[position].value) {
        (0, _) => drop(siblings.remove(position)),
        (1, _) => siblings.insert(position, siblings[position].clone()),
        (2, _) => siblings.swap(position, other),
        (3, _) => siblings.extend(donor),
        (4.., Value::Number(value)) => *value = number as u64,
        (4..7, Value::Bytes(_, bytes)) if !bytes.is_empty() && bytes.len() % 4 == 0 => {
            let start = rng.usize(..bytes.len().div_ceil(8)) * 8;
            let new = if bytes.len() == 4 { u64::from((number as f32).to_bits()) } else { number as u64 };
            bytes[start..].iter_mut().zip(new.to_le_bytes()).for_each(|(byte, new)| *byte = new);
        }
        _ => drop(siblings.splice(position..=position, donor)),
    }
}

fn mutant(rng: &mut Rng, corpus: &[Vec<Field>], donors: &Donors) -> Vec<u8> {
    let mut model = corpus[rng.usize(..corpus.len())].clone();
    (0..rng.u8(1..4)).for_each(|_| mutate(rng, &mut model, donors));
    let mut bytes = encode(&model);
    let position = rng.usize(..bytes.len().max(1));
    match rng.u8(..20) {
        0 => bytes.truncate(position),
        1 | 2 => bytes.iter_mut().skip(position).take(rng.usize(1..4)).for_each(|byte| *byte = rng.u8(..)),
        _ => {}
    }
    bytes
}

static STARTED: Mutex<Option<Instant>> = Mutex::new(None);
static PANIC: Mutex<String> = Mutex::new(String::new());

/// Whether the model was accepted, or what went wrong.
fn try_model(path: &Path) -> Result<bool, String> {
    *STARTED.lock().unwrap() = Some(Instant::now());
    let outcome = panic::catch_unwind(|| match describe(path).and_then(|_| import(path, &Options::default())) {
        Ok(model) => model.verify().map(|()| true).map_err(|error| error.to_string()),
        Err(_) => Ok(false),
    });
    outcome.unwrap_or_else(|_| Err(PANIC.lock().unwrap().clone()))
}

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let [_, corpus, findings, seconds, seed] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: fuzz CORPUS_DIR FINDINGS_DIR SECONDS SEED".into());
    };
    let files: BTreeSet<_> = fs::read_dir(corpus)?.flatten().map(|entry| entry.path()).collect();
    let mut corpus: Vec<_> = files.iter().filter_map(|file| parse(&fs::read(file).ok()?)).collect();
    let mut donors = Donors::new();
    for model in &mut corpus {
        for path in paths(model) {
            let (siblings, tags) = follow(model, &path);
            donors.entry(tags).or_default().push(siblings[path[path.len() - 1]].clone());
        }
    }

    panic::set_hook(Box::new(|info| *PANIC.lock().unwrap() = info.to_string()));
    std::thread::spawn(|| {
        while STARTED.lock().unwrap().is_none_or(|started| started.elapsed() < PATIENCE) {
            std::thread::sleep(Duration::from_secs(1));
        }
        println!("current.onnx: no answer after {PATIENCE:?}");
        std::process::exit(1);
    });

    let (mut rng, end) = (Rng::with_seed(seed.parse()?), Instant::now() + Duration::from_secs(seconds.parse()?));
    let (current, mut kinds) = (Path::new(findings).join("current.onnx"), BTreeSet::new());
    let (mut tried, mut accepted) = (0, 0);
    while Instant::now() < end {
        // Truncating a file instead makes some file systems write it out.
        fs::remove_file(&current).ok();
        fs::write(&current, mutant(&mut rng, &corpus, &donors))?;
        tried += 1;
        match try_model(&current) {
            Ok(is_accepted) => accepted += u32::from(is_accepted),
            Err(fault) if kinds.insert(fault.replace(|c: char| c.is_ascii_digit(), "")) => {
                fs::copy(&current, current.with_file_name(format!("{tried}.onnx")))?;
                println!("{tried}.onnx: {fault}");
            }
            Err(_) => {}
        }
    }
    println!("{tried} mutants, {accepted} accepted, {} kinds of fault", kinds.len());
    Ok(if kinds.is_empty() && accepted > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
