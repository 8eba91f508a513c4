//! The boundary to LLVM's C interface: from a module in MLIR to an object file or to assembly, in memory.

use std::ffi::{CStr, CString, c_char};
use std::ptr::null_mut;
use std::sync::Once;

use llvm_sys::core::*;
use llvm_sys::error::{LLVMDisposeErrorMessage, LLVMGetErrorMessage};
use llvm_sys::prelude::{LLVMContextRef, LLVMModuleRef};
use llvm_sys::support::LLVMParseCommandLineOptions;
use llvm_sys::target::*;
use llvm_sys::target_machine::*;
use llvm_sys::transforms::pass_builder::*;
use onrush_ir::{Architecture, Target};

use crate::Error;
use crate::mlir::Session;

/// Schedules have done the vectorising, unrolling and hoisting, so LLVM only tidies up before it selects instructions.
const CPU_PIPELINE: &CStr = c"function(early-cse,simplifycfg,loop(loop-rotate),early-cse,adce,simplifycfg),globaldce";

/// The driver optimises PTX again. LLVM narrows indices, and takes apart the vectors that a GPU has no arithmetic for.
const GPU_PIPELINE: &CStr = c"function(scalarize-masked-mem-intrin,scalarizer,early-cse,simplifycfg,\
    instcombine<no-verify-fixpoint>,loop(loop-rotate),early-cse,adce,simplifycfg),globaldce";

/// A selection in a schedule is there because a branch would be mispredicted, or would split an inner loop. Addresses in a
/// GPU's shared memory need only 32 bits.
const OPTIONS: [&CStr; 3] = [c"onrush", c"-x86-cmov-converter=false", c"-nvptx-short-ptr"];

/// LLVM's code generator for one target.
pub struct Machine(LLVMTargetMachineRef, &'static CStr);

/// An LLVM module, with a context of its own.
pub struct Module {
    context: LLVMContextRef,
    module: LLVMModuleRef,
}

/// LLVM's triple, processor and features.
fn describe(target: &Target) -> (&'static CStr, String, String) {
    let target = match target {
        Target::Cpu(cpu) => cpu,
        // This version of PTX needs a driver for CUDA 12.0.
        Target::Gpu(gpu) => return (c"nvptx64-nvidia-cuda", gpu.architecture(), "+ptx80".into()),
    };
    // The levels of x86-64 bring tuning that suits them, and no feature that the target lacks.
    let (triple, cpu) = match target.architecture {
        Architecture::X86_64 if target.has("avx512vl") => (c"x86_64-unknown-linux-gnu", "x86-64-v4"),
        Architecture::X86_64 if target.has("avx2") => (c"x86_64-unknown-linux-gnu", "x86-64-v3"),
        Architecture::X86_64 => (c"x86_64-unknown-linux-gnu", "x86-64-v2"),
        Architecture::Aarch64 => (c"aarch64-unknown-linux-gnu", "generic"),
    };
    let extensions = ["avx512vnni", "avxvnni", "dotprod"].into_iter().filter(|feature| target.has(feature));
    (triple, cpu.into(), extensions.map(|feature| format!("+{feature}")).collect::<Vec<_>>().join(","))
}

impl Machine {
    pub fn new(target: &Target) -> Result<Machine, Error> {
        static INITIALIZE: Once = Once::new();
        // SAFETY: these register LLVM's targets and set its options, once, before anything uses them.
        INITIALIZE.call_once(|| unsafe {
            LLVMInitializeX86TargetInfo();
            LLVMInitializeX86Target();
            LLVMInitializeX86TargetMC();
            LLVMInitializeX86AsmPrinter();
            LLVMInitializeAArch64TargetInfo();
            LLVMInitializeAArch64Target();
            LLVMInitializeAArch64TargetMC();
            LLVMInitializeAArch64AsmPrinter();
            LLVMInitializeNVPTXTargetInfo();
            LLVMInitializeNVPTXTarget();
            LLVMInitializeNVPTXTargetMC();
            LLVMInitializeNVPTXAsmPrinter();
            LLVMParseCommandLineOptions(OPTIONS.len() as i32, OPTIONS.map(CStr::as_ptr).as_ptr(), c"".as_ptr());
        });
        let (triple, cpu, features) = describe(target);
        let [cpu, features] = [cpu, features].map(|text| CString::new(text).expect("names have no NUL"));
        let (mut found, mut message) = (null_mut(), null_mut());
        // SAFETY: the strings end in NUL, and the target is used only if it was found.
        unsafe {
            if LLVMGetTargetFromTriple(triple.as_ptr(), &mut found, &mut message) != 0 {
                return Err(Error(take_message(message)));
            }
            let (level, model) = (LLVMCodeGenOptLevel::LLVMCodeGenLevelDefault, LLVMCodeModel::LLVMCodeModelSmall);
            let (cpu, features) = (cpu.as_ptr(), features.as_ptr());
            let machine = LLVMCreateTargetMachine(
                found,
                triple.as_ptr(),
                cpu,
                features,
                level,
                LLVMRelocMode::LLVMRelocPIC,
                model,
            );
            Ok(Machine(machine, if target.gpu().is_some() { GPU_PIPELINE } else { CPU_PIPELINE }))
        }
    }

    pub fn optimize(&self, session: &Session, mut source: melior::ir::Module) -> Result<Module, Error> {
        session.lower_to_llvm(&mut source)?;
        // SAFETY: each handle is made here and disposed of once, and the module is used only if it was made.
        unsafe {
            let mut result = Module { context: LLVMContextCreate(), module: null_mut() };
            result.module = session.reporting(|| {
                let module = mlir_sys::mlirTranslateModuleToLLVMIR(session.code_of(&source), result.context.cast());
                (!module.is_null()).then_some(module.cast())
            })?;
            let (layout, triple) = (LLVMCreateTargetDataLayout(self.0), LLVMGetTargetMachineTriple(self.0));
            LLVMSetModuleDataLayout(result.module, layout);
            LLVMSetTarget(result.module, triple);
            LLVMDisposeTargetData(layout);
            LLVMDisposeMessage(triple);

            let options = LLVMCreatePassBuilderOptions();
            let error = LLVMRunPasses(result.module, self.1.as_ptr(), self.0, options);
            LLVMDisposePassBuilderOptions(options);
            if error.is_null() {
                return Ok(result);
            }
            let message = LLVMGetErrorMessage(error);
            let text = CStr::from_ptr(message).to_string_lossy().into_owned();
            LLVMDisposeErrorMessage(message);
            Err(Error(text))
        }
    }

    pub fn object(&self, module: &Module) -> Result<Vec<u8>, Error> {
        self.emit(module, LLVMCodeGenFileType::LLVMObjectFile)
    }

    pub fn assembly(&self, module: &Module) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.emit(module, LLVMCodeGenFileType::LLVMAssemblyFile)?).into_owned())
    }

    fn emit(&self, module: &Module, kind: LLVMCodeGenFileType) -> Result<Vec<u8>, Error> {
        let (mut message, mut buffer) = (null_mut(), null_mut());
        // SAFETY: the machine and the module are live, and the buffer is read only if it was made, before it is freed.
        unsafe {
            if LLVMTargetMachineEmitToMemoryBuffer(self.0, module.module, kind, &mut message, &mut buffer) != 0 {
                return Err(Error(take_message(message)));
            }
            let bytes =
                std::slice::from_raw_parts(LLVMGetBufferStart(buffer).cast(), LLVMGetBufferSize(buffer)).to_vec();
            LLVMDisposeMemoryBuffer(buffer);
            Ok(bytes)
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // SAFETY: this owns the machine.
        unsafe { LLVMDisposeTargetMachine(self.0) }
    }
}

impl Module {
    pub fn text(&self) -> String {
        // SAFETY: the module is live, and the message is LLVM's.
        unsafe { take_message(LLVMPrintModuleToString(self.module)) }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: this owns the context, which frees the modules in it.
        unsafe { LLVMContextDispose(self.context) }
    }
}

/// # Safety
/// `message` must be a string from LLVM that nothing else frees.
unsafe fn take_message(message: *mut c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe {
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        LLVMDisposeMessage(message);
        text
    }
}
