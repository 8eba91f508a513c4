//! The flags that steer the compiler, which several commands share.

use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Arg, Args, Command};
use onrush::runtime::{LoadOptions, Model};
use onrush::sizes::Sizes;
use onrush::{Cluster, Options, Pass, Prune, Shard, Target, Weights};
use onrush_artifact::MAX_ELEMENTS;
use onrush_run::{Failure, Result};

use super::progress::ProgressLine;

pub type Dim = (String, RangeInclusive<i64>);

#[derive(Args)]
#[command(next_help_heading = "Compiler options")]
pub struct DimArgs {
    /// Pin or bound a dynamic dimension; the others stay symbolic; repeatable
    #[arg(long, value_name = "NAME=N|LO..HI", value_parser = parse_dim)]
    pub dim: Vec<Dim>,
}

#[derive(Args)]
#[command(next_help_heading = "Compiler options")]
pub struct CompilerArgs {
    /// The processor to compile for; repeatable [default: host]
    #[arg(long, value_parser = TargetParser)]
    target: Vec<Target>,
    /// How to store weights; all but exact round them, and compile reports the error [default: exact]
    #[arg(long, value_parser = one_of::<Weights>(Weights::NAMES))]
    weights: Option<Weights>,
    /// Zero the smallest weights of products: a share such as 0.8, or two in each four; compile reports the error
    #[arg(long, value_name = "SHARE|2:4", allow_negative_numbers = true)]
    prune: Option<Prune>,
    /// Split the model over the ranks of onrush-mpi: tensor, pipeline, data, sequence and expert compose; or auto=N
    #[arg(long, value_name = "KIND=N[,...]")]
    shard: Option<Shard>,
    /// A TOML file of the nodes that the ranks run on and the links between them; `onrush cluster` prints one
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    /// The usual size of a dynamic dimension, which the cost model plans for without pinning it; repeatable
    #[arg(long, value_name = "NAME=N", value_parser = parse_size)]
    typical: Vec<Dim>,
    /// Carry an output into an input on the next step; caches are found without this; repeatable
    #[arg(long, value_name = "INPUT=OUTPUT", value_parser = parse_state)]
    state: Vec<(String, String)>,
    /// Leave out an optional pass; repeatable
    #[arg(long, value_name = "PASS", value_delimiter = ',', value_parser = one_of::<Pass>(Pass::NAMES))]
    disable: Vec<Pass>,
    /// Never skip work that could carry a NaN or an infinity
    #[arg(long)]
    strict: bool,
    /// Let a GPU's tensor cores round f32 factors to 11 significant bits
    #[arg(long)]
    tf32: bool,
}

impl CompilerArgs {
    /// Calls `work` with the options, and shows its progress meanwhile.
    pub fn apply<T>(&self, dims: &[Dim], work: impl FnOnce(&Options) -> Result<T, onrush::Error>) -> Result<T> {
        check_distinct("--dim", dims)?;
        check_distinct("--typical", &self.typical)?;
        let progress = ProgressLine::new();
        let mut options = Options::default();
        if let Some((first, others)) = self.target.split_first() {
            (options.target, options.other_targets) = (first.clone(), others.to_vec());
        }
        options.dims = dims.to_vec();
        options.states = self.state.clone();
        options.disabled = self.disable.clone();
        options.weights = self.weights.unwrap_or(options.weights);
        options.prune = self.prune;
        options.shard = self.shard.clone();
        options.cluster = self.cluster.as_deref().map(Cluster::read).transpose()?;
        options.typical = sizes(&self.typical).0;
        options.strict = self.strict;
        options.tf32 = self.tf32;
        options.progress = Some(progress.callback());
        Ok(work(&options)?)
    }

    /// Like [`apply`](Self::apply), for work that also loads what it compiles.
    pub fn apply_loading<T>(
        &self,
        dims: &[Dim],
        load: &LoadOptions,
        work: impl FnOnce(&Options) -> Result<T, onrush::Error>,
    ) -> Result<T> {
        self.apply(dims, |options| {
            let mut options = options.clone();
            options.load = load.clone();
            work(&options)
        })
    }

    /// Loads an artifact, or compiles an ONNX model.
    pub fn load(&self, file: &Path, dims: &[Dim], load: &LoadOptions) -> Result<Model> {
        if (self.changes_the_model() || self.is_about_ranks() || !dims.is_empty()) && onrush::is_artifact(file)? {
            return Err(compiled_already(file));
        }
        self.apply_loading(dims, load, |options| onrush::load(file, options))
    }

    /// Whether a flag is given that only a compilation can follow.
    pub fn changes_the_model(&self) -> bool {
        !self.target.is_empty()
            || self.weights.is_some()
            || self.prune.is_some()
            || self.shard.is_some()
            || !self.state.is_empty()
            || !self.disable.is_empty()
            || self.strict
            || self.tf32
    }

    /// Whether a flag is given that the cost model reads.
    pub fn is_about_ranks(&self) -> bool {
        self.shard.is_some() || self.cluster.is_some() || !self.typical.is_empty()
    }
}

/// Refuses what only a compilation could follow. An artifact's dims are settled, so for it `--dim` only gives sizes.
pub fn check_settled(artifact: &Path, dims: &[Dim], compiler: &CompilerArgs) -> Result {
    let has_range = dims.iter().any(|(_, sizes)| sizes.start() != sizes.end());
    if compiler.changes_the_model() || has_range { Err(compiled_already(artifact)) } else { Ok(()) }
}

fn compiled_already(file: &Path) -> Failure {
    let advice = "give them to `onrush compile`";
    Failure::Usage(format!("{} is compiled already, so compiler options cannot apply; {advice}", file.display()))
}

/// Parses a type whose names the help lists.
pub fn one_of<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = onrush::Error> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| name.parse())
}

/// Leaves parsing and its message to [`Target`], and tells shells the names.
#[derive(Clone)]
struct TargetParser;

impl TypedValueParser for TargetParser {
    type Value = Target;

    fn parse_ref(&self, command: &Command, flag: Option<&Arg>, text: &OsStr) -> Result<Target, clap::Error> {
        Target::from_str.parse_ref(command, flag, text)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(Target::NAMES.iter().map(PossibleValue::new)))
    }
}

fn parse_state(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((input, output)) if !input.is_empty() && !output.is_empty() => Ok((input.into(), output.into())),
        _ => Err("expected INPUT=OUTPUT, such as hidden=next_hidden"),
    }
}

pub fn parse_dim(text: &str) -> Result<Dim, String> {
    let expected = "expected NAME=N or NAME=LO..HI, such as batch=1 or sequence=1..512";
    let (name, sizes) = text.rsplit_once('=').filter(|(name, _)| !name.trim().is_empty()).ok_or(expected)?;
    let size = |text: &str| match text.trim().parse() {
        Ok(size @ 0..=MAX_ELEMENTS) => Ok(size),
        Ok(_) => Err("a size must be from 0 to 2^40"),
        Err(_) => Err(expected),
    };
    let (low, high) = sizes.split_once("..").unwrap_or((sizes, sizes));
    let (low, high) = (size(low)?, size(high)?);
    if low > high {
        return Err(format!("the range {low}..{high} is empty"));
    }
    Ok((name.trim().to_owned(), low..=high))
}

pub fn parse_size(text: &str) -> Result<Dim, String> {
    let dim = parse_dim(text)?;
    if dim.1.start() == dim.1.end() { Ok(dim) } else { Err("an input needs one size, not a range".into()) }
}

pub fn sizes(dims: &[Dim]) -> Sizes {
    Sizes(dims.iter().map(|(name, sizes)| (name.clone(), *sizes.start())).collect())
}

pub fn check_distinct(flag: &str, dims: &[Dim]) -> Result {
    match dims.iter().enumerate().find(|(index, (name, _))| dims[..*index].iter().any(|(other, _)| other == name)) {
        Some((_, (name, _))) => Err(Failure::Usage(format!("{flag} gives '{name}' twice"))),
        None => Ok(()),
    }
}
