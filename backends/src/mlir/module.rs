//! Turns what a [`Builder`] has recorded into an MLIR module, and lowers that to the LLVM dialect.

use std::cell::RefCell;
use std::collections::HashMap;

use itertools::Itertools;
use melior::Context;
use melior::dialect::{DialectHandle, DialectRegistry};
use melior::ir::operation::{OperationBuilder, OperationLike};
use melior::ir::{self, Attribute, BlockLike, Identifier, Location, Module, Region, RegionLike};
use melior::pass::{PassManager, conversion};
use onrush_ir::Target;

use super::memory::ZERO_BYTES;
use super::{Block, Builder, Operation, Type, Value};
use crate::Error;

/// A function that returns nothing.
pub struct Signature<'a> {
    pub name: &'a str,
    pub arguments: &'a [Type],
    pub target: &'a Target,
}

/// An MLIR context with the dialects that kernels use. Each thread needs its own.
pub struct Session {
    context: Context,
}

impl Session {
    pub fn new() -> Session {
        let registry = DialectRegistry::new();
        // SAFETY: these functions return the addresses of static tables.
        let unwrapped = unsafe {
            [mlir_sys::mlirGetDialectHandle__vector__(), mlir_sys::mlirGetDialectHandle__math__()]
                .map(|raw| DialectHandle::from_raw(raw))
        };
        let dialects = [DialectHandle::arith(), DialectHandle::cf(), DialectHandle::llvm(), DialectHandle::scf()];
        dialects.iter().chain(&unwrapped).for_each(|dialect| dialect.insert_dialect(&registry));
        let context = Context::new_with_registry(&registry, false);
        melior::utility::register_all_llvm_translations(&context);
        dialects.iter().chain(&unwrapped).for_each(|dialect| _ = dialect.load_dialect(&context));
        Session { context }
    }

    /// A module with one function, whose body is built from its arguments.
    pub fn module(
        &self,
        signature: &Signature,
        body: impl for<'b> FnOnce(&'b Builder, &[Value<'b>]),
    ) -> Result<Module<'_>, Error> {
        let builder = Builder {
            has_fma: signature.target.has_fma(),
            has_half: signature.target.has("f16c") || signature.target.has("neon"),
            ..Builder::default()
        };
        let block = builder.block(signature.arguments, |arguments| {
            body(&builder, arguments);
            builder.effect("llvm.return", vec![], &[], &[]);
        });
        let attributes = vec![
            ("sym_name", format!("{:?}", signature.name)),
            (
                "function_type",
                format!("!llvm.func<void ({})>", signature.arguments.iter().map(|ty| ty.spelling()).join(", ")),
            ),
            // Nothing may turn into a call to a library, or need a relocation that refers to a table of jumps.
            ("passthrough", r#"["nounwind", "no-builtins", ["no-jump-tables", "true"]]"#.into()),
        ];
        let function =
            Operation { name: "llvm.func", operands: vec![], results: vec![], attributes, regions: vec![block] };

        let zeros = format!(
            "llvm.mlir.global private constant @zeros(dense<0> : tensor<{ZERO_BYTES}xi8>) {{alignment = 64}} \
             : !llvm.array<{ZERO_BYTES} x i8>"
        );
        self.reporting(|| {
            let module = Module::parse(&self.context, &zeros)?;
            let types = &builder.state.borrow().types;
            let mut writer =
                Writer { context: &self.context, types, values: vec![None; types.len()], parsed: HashMap::new() };
            module.body().append_operation(writer.operation(&function)?);
            module.as_operation().verify().then_some(module)
        })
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
