//! Loads, stores, asynchronous copies and atomics.

use super::convert::extender;
use super::float::Clamps;
use super::{Decoder, unknown};
use crate::error::{Result, invalid};
use crate::execute::{Data, LOCAL_WINDOW, SHARED_WINDOW, each};
use crate::numbers::{F32, Rounding};
use crate::ptx::{Operand, Space, Type};

/// Hints about caches, which change no result.
const HINTS: &[&str] = &[
    "ca",
    "cg",
    "cs",
    "lu",
    "cv",
    "wb",
    "wt",
    "nc",
    "L1::evict_normal",
    "L1::evict_first",
    "L1::evict_last",
    "L1::no_allocate",
    "L2::64B",
    "L2::128B",
    "L2::256B",
];

impl Decoder<'_> {
    pub(super) fn memory(&mut self, name: &str) -> Result {
        match name {
            "ld" | "st" => self.transfer(name == "st"),
            "cp" => self.copy_async(),
            "atom" | "red" => self.atomic(name == "atom"),
            "cvta" => {
                let window = match self.space() {
                    Space::Shared => SHARED_WINDOW,
                    Space::Local => LOCAL_WINDOW,
                    Space::Global => 0,
                    _ => return unknown(),
                };
                let shift = if self.has("to") { window.wrapping_neg() } else { window };
                self.require(&["u64"])?;
                self.unary(move |address: u64| address.wrapping_add(shift))
            }
            "prefetch" => {
                let (space, _) = (self.space(), self.require(&["L1", "L2"])?);
                self.address(0, space).map(drop)
            }
            // Every store is visible at once here.
            _ => {
                self.choice(&["sc", "acq_rel"]);
                self.require(&["cta", "gl", "gpu", "sys"]).map(drop)
            }
        }
    }

    pub(super) fn space(&mut self) -> Space {
        match self.choice(&["global", "const", "shared", "shared::cta", "local", "param", "param::func"]) {
            Some("global" | "const") => Space::Global,
            Some("shared" | "shared::cta") => Space::Shared,
            Some("local") => Space::Local,
            Some(_) => Space::Parameter,
            None => Space::Generic,
        }
    }

    /// Takes the modifiers of the memory model, and returns whether there were any.
    fn ordering(&mut self) -> bool {
        self.choice(&["cta", "gpu", "sys"]);
        self.choice(&["volatile", "relaxed", "acquire", "release", "acq_rel"]).is_some()
    }

    fn note_write(&mut self, space: Space, width: usize) {
        if matches!(space, Space::Shared | Space::Generic) {
            self.kernel.shared_grain = self.kernel.shared_grain.min(width);
        }
    }

    fn transfer(&mut self, stores: bool) -> Result {
        let (space, ty) = (self.space(), self.ty()?);
        let count = self.choice(&["v2", "v4"]).map_or(1, |vector| if vector == "v2" { 2 } else { 4 });
        while self.choice(HINTS).is_some() {}
        self.kernel.has_atomics |= self.ordering();
        let element = ty.bits() as usize / 8;
        let width = element * count;
        if !(1..=16).contains(&width) {
            return unknown();
        }
        let (space, address) = self.address(usize::from(!stores), space)?;
        if stores {
            if space == Space::Parameter {
                return invalid("a kernel's parameters are read-only");
            }
            self.note_write(space, width);
            let sources = self.vector(1, count, ty.bits()..=64, Self::input)?;
            self.emit(move |block, mask| {
                let mut data = Data::default();
                for (index, &source) in sources.iter().enumerate() {
                    let (values, at) = (block.warp.registers.get_wide(source), index * element);
                    match element {
                        1 => scatter::<1>(&mut data, at, &values),
                        2 => scatter::<2>(&mut data, at, &values),
                        4 => scatter::<4>(&mut data, at, &values),
                        _ => scatter::<8>(&mut data, at, &values),
                    }
                }
                block.store(space, &address.get(&block.warp.registers), mask, width, &data)
            });
            return Ok(());
        }
        let (targets, extend) = (self.vector(0, count, ty.bits()..=64, Self::output)?, extender(ty));
        self.emit(move |block, mask| {
            let mut data = Data::default();
            block.load(space, &address.get(&block.warp.registers), mask, width, &mut data)?;
            for (index, &target) in targets.iter().enumerate() {
                // The eight bytes that hold the element, moved down to it.
                let (half, shift) = (index * element / 8 % 2, index * element % 8 * 8);
                let values = each(|lane| extend(u64::from_le_bytes(data[lane].as_chunks().0[half]) >> shift));
                block.warp.registers.set_wide(target, mask, &values);
            }
            Ok(())
        });
        Ok(())
    }

    fn copy_async(&mut self) -> Result {
        self.require(&["async"])?;
        self.needs_sm(80)?;
        match self.require(&["commit_group", "wait_group", "wait_all", "ca", "cg"])? {
            cache @ ("ca" | "cg") => return self.start_copy(cache == "cg"),
            kind => {
                let keep = if kind == "wait_group" { self.literal(0)? as u32 } else { 0 };
                let (commits, waits) = (kind != "wait_group", kind != "commit_group");
                self.emit(move |block, mask| {
                    block.commit_copies(if commits { mask } else { 0 });
                    block.wait_for_copies(if waits { mask } else { 0 }, keep);
                    Ok(())
                });
            }
        }
        Ok(())
    }

    fn start_copy(&mut self, only_whole: bool) -> Result {
        self.require(&["shared", "shared::cta"])?;
        self.require(&["global"])?;
        self.choice(&["L2::64B", "L2::128B", "L2::256B"]);
        let ((_, target), (_, source)) = (self.address(0, Space::Shared)?, self.address(1, Space::Global)?);
        let width = self.literal(2)?;
        if width != 16 && (only_whole || ![4, 8].contains(&width)) {
            return invalid(format!("a copy of {width} bytes"));
        }
        self.note_write(Space::Shared, width as usize);
        let sizes = match self.operands.get(3) {
            None => self.constant(width, 32),
            Some(Operand::Name(name)) if self.named_register(name, 1..=1).is_ok() => {
                let (ignores, sizes) = (self.source(3, 1)?, self.register(32));
                self.map(sizes, ignores, move |ignores| if ignores & 1 == 1 { 0 } else { width });
                sizes
            }
            Some(_) => self.source(3, 32)?,
        };
        self.emit(move |block, mask| {
            let registers = &block.warp.registers;
            let (targets, sources, sizes) = (target.get(registers), source.get(registers), *registers.get(sizes));
            block.copy_async(&targets, &sources, mask, width as usize, &sizes)
        });
        Ok(())
    }

    fn atomic(&mut self, returns: bool) -> Result {
        let (space, ty, _) = (self.space(), self.ty()?, self.ordering());
        let kind = self.require(&["add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"])?;
        let signed = |value: u64| value as i64;
        let change: Box<dyn Fn(u64, u64, u64) -> u64 + Send + Sync> = match (kind, ty) {
            ("add", Type::Float(format)) => {
                let (_, clamps) = (self.has("noftz"), Clamps { flush: format == F32, ..Clamps::default() });
                let sum = move |a, b| clamps.read(format, a) + clamps.read(format, b);
                Box::new(move |old, a, _| clamps.write(format, sum(old, a), Rounding::NearestEven))
            }
            (_, Type::Float(_) | Type::Pair(_) | Type::Predicate) => return unknown(),
            ("add", _) => Box::new(|old, a, _| old.wrapping_add(a)),
            ("min", Type::Signed(_)) => Box::new(move |old, a, _| signed(old).min(signed(a)) as u64),
            ("max", Type::Signed(_)) => Box::new(move |old, a, _| signed(old).max(signed(a)) as u64),
            ("min", _) => Box::new(|old, a, _| old.min(a)),
            ("max", _) => Box::new(|old, a, _| old.max(a)),
            ("and", _) => Box::new(|old, a, _| old & a),
            ("or", _) => Box::new(|old, a, _| old | a),
            ("xor", _) => Box::new(|old, a, _| old ^ a),
            ("exch", _) => Box::new(|_, a, _| a),
            ("cas", _) => Box::new(|old, expected, new| if old == expected { new } else { old }),
            ("inc", _) => Box::new(|old, a, _| if old >= a { 0 } else { old + 1 }),
            _ => Box::new(|old, a, _| if old == 0 || old > a { a } else { old - 1 }),
        };
        let (bits, first) = (ty.bits(), usize::from(returns));
        let target = if returns { self.target(0, bits)? } else { self.register(bits) };
        let ((space, address), a) = (self.address(first, space)?, self.source(first + 1, bits)?);
        let b = if kind == "cas" { self.source(first + 2, bits)? } else { a };
        self.note_write(space, bits as usize / 8);
        self.kernel.has_atomics |= space != Space::Shared;
        self.emit(move |block, mask| {
            let registers = &block.warp.registers;
            let (addresses, a, b) = (address.get(registers), registers.get_wide(a), registers.get_wide(b));
            let mut olds = [0; 32];
            block.update(space, &addresses, mask, bits as usize / 8, &mut |lane, old| {
                olds[lane] = ty.extend(old);
                change(olds[lane], ty.extend(a[lane]), ty.extend(b[lane]))
            })?;
            block.warp.registers.set_wide(target, mask, &olds);
            Ok(())
        });
        Ok(())
    }
}

#[inline(always)]
fn scatter<const BYTES: usize>(data: &mut Data, at: usize, values: &[u64; 32]) {
    for (bytes, value) in data.iter_mut().zip(values) {
        bytes[at..at + BYTES].copy_from_slice(&value.to_le_bytes()[..BYTES]);
    }
}
