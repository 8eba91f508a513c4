//! Loading PTX, and the limits on a launch.

use std::sync::Arc;

use super::settings::DEFAULT_SHARED;
use super::{Handle, Machine};
use crate::decode::decode;
use crate::error::{Code, Result};
use crate::execute::{Kernel, Launch};
use crate::memory::Contents;
use crate::ptx::{self, Space};

pub struct Module {
    functions: Vec<(String, Handle)>,
    globals: Vec<u64>,
}

pub struct Function {
    pub kernel: Arc<Kernel>,
    max_dynamic_shared: u32,
}

impl Machine {
    pub fn load_module(&mut self, device: usize, text: &str) -> Result<Handle> {
        let syntax = ptx::parse(text)?;
        // A correct program may meet these two.
        if syntax.version > self.settings.ptx_version() {
            return Err(Code::UnsupportedPtxVersion.error());
        }
        if syntax.sm > self.settings.architecture.sm {
            return Err(Code::InvalidPtx.error());
        }
        let mut globals = Vec::new();
        for variable in syntax.variables.iter().filter(|variable| variable.space == Space::Global) {
            let mut bytes = variable.initial.clone();
            bytes.resize(variable.bytes as usize, 0);
            let allocation = self.memory.allocate(bytes.len(), Some(device));
            allocation.write(0, &Contents { bytes, unwritten: Vec::new() });
            globals.push((variable.name, allocation.address));
        }
        let mut functions = Vec::new();
        for entry in syntax.functions.iter().filter(|function| function.is_entry) {
            let kernel = Arc::new(decode(&syntax, entry, &globals)?);
            let function = Function { max_dynamic_shared: DEFAULT_SHARED - kernel.static_shared, kernel };
            functions.push((entry.name.into(), self.devices[device].functions.insert(function)));
        }
        let globals = globals.iter().map(|&(_, address)| address).collect();
        Ok(self.devices[device].modules.insert(Module { functions, globals }))
    }

    pub fn unload_module(&mut self, device: usize, handle: Handle) -> Result {
        self.wait_for_all();
        let module = self.devices[device].modules.remove(handle)?;
        self.memory.allocations.retain(|allocation| !module.globals.contains(&allocation.address));
        module.functions.iter().try_for_each(|&(_, function)| self.devices[device].functions.remove(function).map(drop))
    }

    pub fn function(&mut self, device: usize, module: Handle, name: &str) -> Result<Handle> {
        let found = self.devices[device].modules.get(module)?.functions.iter().find(|(own, _)| own == name);
        Ok(found.ok_or_else(|| Code::NotFound.fault(format!("the module has no kernel {name}")))?.1)
    }

    pub fn allow_dynamic_shared(&mut self, device: usize, function: Handle, bytes: u32) -> Result {
        let function = self.devices[device].functions.get(function)?;
        let (name, limit) = (&function.kernel.name, self.settings.architecture.shared_per_block);
        if bytes > limit - function.kernel.static_shared {
            let text = format!("kernel {name} asks for {bytes} bytes of shared memory, and the device has {limit}");
            return Err(Code::InvalidValue.fault(text));
        }
        function.max_dynamic_shared = bytes;
        Ok(())
    }
}

impl Function {
    pub fn check(&self, Launch { grid, block, dynamic_shared, .. }: &Launch) -> Result {
        let within =
            |extents: &[u32; 3], limits: [u32; 3]| (0..3).all(|axis| (1..=limits[axis]).contains(&extents[axis]));
        let threads = |extents: [u32; 3]| extents.iter().product::<u32>();
        let (kernel, shared_limit) = (&self.kernel, self.max_dynamic_shared);
        let problem = if !within(grid, [i32::MAX as u32, 65535, 65535]) {
            format!("a grid of {grid:?} blocks")
        } else if !within(block, [1024, 1024, 64]) || threads(*block) > 1024 {
            format!("a block of {block:?} threads")
        } else if kernel.max_threads.is_some_and(|limit| threads(*block) > threads(limit))
            || kernel.required_threads.is_some_and(|required| required != *block)
        {
            format!("a block of {block:?} threads, against its .maxntid or .reqntid")
        } else if *dynamic_shared > shared_limit {
            format!("{dynamic_shared} bytes of dynamic shared memory, where its attribute allows {shared_limit}")
        } else {
            return Ok(());
        };
        Err(Code::InvalidValue.fault(format!("kernel {}: the launch is over the limits: {problem}", kernel.name)))
    }
}
