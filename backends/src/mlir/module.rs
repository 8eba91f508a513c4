//! Turns what a [`Builder`] has recorded into an MLIR module, and lowers that to the LLVM dialect.

use std::cell::RefCell;
use std::collections::HashMap;

use itertools::Itertools;
use melior::Context;
use melior::dialect::{DialectHandle, DialectRegistry};
use melior::ir::operation::{OperationBuilder, OperationLike};
use melior::ir::{self, Attribute, BlockLike, Identifier, Location, Module, Region, RegionLike};
use melior::pass::{PassManager, conversion};
use onrush_ir::{Cpu, Target};

use super::memory::ZERO_BYTES;
use super::{Block, Builder, Operation, Type, Value};
use crate::Error;

/// A function that returns nothing.
pub struct Signature<'a> {
    pub name: &'a str,
    pub arguments: &'a [Type],
    /// For a GPU's kernel.
    pub bounds: Option<Bounds>,
}

/// What the assembler divides a multiprocessor's registers by.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub threads: usize,
    /// Blocks that run at once.
    pub resident: usize,
}

impl Signature<'_> {
    /// The text of the module that the function goes into, and the function.
    fn function(&self, body: Block) -> (String, Operation) {
        let arguments = self.arguments.iter().map(|ty| ty.spelling()).join(", ");
        let mut attributes = vec![("sym_name", format!("{:?}", self.name))];
        let (name, surroundings) = if let Some(Bounds { threads, resident }) = self.bounds {
            attributes.extend([
                ("function_type", format!("({arguments}) -> ()")),
                ("gpu.kernel", "unit".into()),
                ("known_block_size", format!("array<i32: {threads}, 1, 1>")),
                ("nvvm.minctasm", format!("{resident} : i32")),
            ]);
            // The launch says how large this is.
            let shared =
                "llvm.mlir.global external @shared() {addr_space = 3 : i32, alignment = 16} : !llvm.array<0 x i8>";
            ("gpu.func", format!("gpu.module @kernels {{ {shared} }}"))
        } else {
            attributes.extend([
                ("function_type", format!("!llvm.func<void ({arguments})>")),
                // Nothing may turn into a call to a library, or need a relocation that refers to a table of jumps.
                ("passthrough", r#"["nounwind", "no-builtins", ["no-jump-tables", "true"]]"#.into()),
            ]);
            let zeros = format!(
                "llvm.mlir.global private constant @zeros(dense<0> : tensor<{ZERO_BYTES}xi8>) {{alignment = 64}} \
                 : !llvm.array<{ZERO_BYTES} x i8>"
            );
            ("llvm.func", zeros)
        };
        (surroundings, Operation { name, operands: vec![], results: vec![], attributes, regions: vec![body] })
    }
}

/// An MLIR context with the dialects that a target's kernels use. Each thread needs its own.
pub struct Session {
    context: Context,
    target: Target,
}

impl Session {
    pub fn new(target: &Target) -> Session {
        let registry = DialectRegistry::new();
        // SAFETY: these functions return the addresses of static tables.
        let [vector, math, nvvm] = unsafe {
            use mlir_sys::{
                mlirGetDialectHandle__math__, mlirGetDialectHandle__nvvm__, mlirGetDialectHandle__vector__,
            };
            [mlirGetDialectHandle__vector__(), mlirGetDialectHandle__math__(), mlirGetDialectHandle__nvvm__()]
                .map(|raw| DialectHandle::from_raw(raw))
        };
        let mut dialects = vec![
            DialectHandle::arith(),
            DialectHandle::cf(),
            DialectHandle::llvm(),
            DialectHandle::scf(),
            vector,
            math,
        ];
        if target.gpu().is_some() {
            dialects.extend([DialectHandle::gpu(), nvvm]);
        }
        dialects.iter().for_each(|dialect| dialect.insert_dialect(&registry));
        let context = Context::new_with_registry(&registry, false);
        melior::utility::register_all_llvm_translations(&context);
        dialects.iter().for_each(|dialect| _ = dialect.load_dialect(&context));
        Session { context, target: target.clone() }
    }

    /// A module with one function, whose body is built from its arguments.
    pub fn module(
        &self,
        signature: &Signature,
        body: impl for<'b> FnOnce(&'b Builder, &[Value<'b>]),
    ) -> Result<Module<'_>, Error> {
        let cpu = self.target.cpu();
        let builder = Builder {
            has_fma: cpu.is_none_or(Cpu::has_fma),
            has_half: cpu.is_none_or(|cpu| cpu.has("f16c") || cpu.has("neon")),
            masks_by_sign: cpu.is_some_and(|cpu| cpu.has("avx") && !cpu.has("avx512vl")),
            is_gpu: cpu.is_none(),
            ..Builder::default()
        };
        let block = builder.block(signature.arguments, |arguments| {
            body(&builder, arguments);
            builder.effect(if builder.is_gpu { "gpu.return" } else { "llvm.return" }, vec![], &[], &[]);
        });
        let (surroundings, function) = signature.function(block);
        self.reporting(|| {
            let module = Module::parse(&self.context, &surroundings)?;
            let types = &builder.state.borrow().types;
            let mut writer =
                Writer { context: &self.context, types, values: vec![None; types.len()], parsed: HashMap::new() };
            let body = match builder.is_gpu {
                true => module.body().first_operation()?.region(0).ok()?.first_block()?,
                false => module.body(),
            };
            body.append_operation(writer.operation(&function)?);
            module.as_operation().verify().then_some(module)
        })
    }

    /// The operation in a module that LLVM translates.
    pub fn code_of(&self, module: &Module) -> mlir_sys::MlirOperation {
        let inner = self.target.gpu().and_then(|_| module.body().first_operation());
        inner.map_or(module.as_operation().to_raw(), |inner| inner.to_raw())
    }

    pub fn lower_to_llvm(&self, module: &mut Module) -> Result<(), Error> {
        let passes = PassManager::new(&self.context);
        passes.enable_verifier(false);
        passes.add_pass(conversion::create_scf_to_control_flow());
        passes.add_pass(conversion::create_vector_to_llvm());
        passes.add_pass(conversion::create_math_to_llvm());
        passes.add_pass(conversion::create_arith_to_llvm());
        passes.add_pass(conversion::create_control_flow_to_llvm());
        passes.add_pass(conversion::create_ub_to_llvm());
        if self.target.gpu().is_some() {
            passes.nested_under("gpu.module").add_pass(conversion::create_gpu_ops_to_nvvm_ops());
            passes.add_pass(conversion::create_nvvm_to_llvm());
        }
        passes.add_pass(conversion::create_reconcile_unrealized_casts());
        self.reporting(|| passes.run(module).ok())
    }

    /// Runs something that explains its failure through MLIR's diagnostics, and keeps those off the terminal.
    pub fn reporting<T>(&self, run: impl FnOnce() -> Option<T>) -> Result<T, Error> {
        let first = std::rc::Rc::new(RefCell::new(None));
        let seen = first.clone();
        let handler = self.context.attach_diagnostic_handler(move |diagnostic| {
            seen.borrow_mut().get_or_insert_with(|| diagnostic.to_string());
            true
        });
        let result = run();
        self.context.detach_diagnostic_handler(handler);
        result.ok_or_else(|| Error(format!("MLIR refused a kernel: {}", first.take().unwrap_or_default())))
    }
}

struct Writer<'c, 't> {
    context: &'c Context,
    types: &'t [Type],
    values: Vec<Option<ir::Value<'c, 'c>>>,
    parsed: HashMap<Type, ir::Type<'c>>,
}

impl<'c> Writer<'c, '_> {
    fn ty(&mut self, value: usize) -> ir::Type<'c> {
        let ty = self.types[value];
        *self
            .parsed
            .entry(ty)
            .or_insert_with(|| ir::Type::parse(self.context, &ty.spelling()).expect("types are well spelt"))
    }

    fn operation(&mut self, operation: &Operation) -> Option<ir::Operation<'c>> {
        let context = self.context;
        let attribute =
            |(name, text): &(&str, String)| Some((Identifier::new(context, name), Attribute::parse(context, text)?));
        let attributes: Vec<_> = operation.attributes.iter().map(attribute).collect::<Option<_>>()?;
        let operands: Vec<_> = operation.operands.iter().map(|&operand| self.values[operand]).collect::<Option<_>>()?;
        let results = operation.results.iter().map(|&result| self.ty(result)).collect_vec();
        let regions = operation.regions.iter().map(|block| self.region(block)).collect::<Option<_>>()?;
        let builder = OperationBuilder::new(operation.name, Location::unknown(context)).add_attributes(&attributes);
        builder.add_operands(&operands).add_results(&results).add_regions_vec(regions).build().ok()
    }

    fn region(&mut self, recorded: &Block) -> Option<Region<'c>> {
        let location = Location::unknown(self.context);
        let block = ir::Block::new(&[]);
        for &argument in &recorded.arguments {
            self.values[argument] = Some(block.add_argument(self.ty(argument), location));
        }
        for operation in &recorded.operations {
            let added = block.append_operation(self.operation(operation)?);
            for (position, &result) in operation.results.iter().enumerate() {
                self.values[result] = Some(added.result(position).ok()?.into());
            }
        }
        let region = Region::new();
        region.append_block(block);
        Some(region)
    }
}
