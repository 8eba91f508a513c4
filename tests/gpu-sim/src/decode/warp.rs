//! Barriers, and exchanges between lanes.

use super::{Decoder, unknown};
use crate::error::{Result, invalid};
use crate::execute::{Action, Block, Mask, Register, UNDEFINED, each, lanes, operation};
use crate::ptx::Type;

impl Decoder<'_> {
    pub(super) fn collective(
        &mut self,
        members: Option<Register>,
        body: impl Fn(&mut Block, Mask) -> Result + Send + Sync + 'static,
    ) {
        self.push(Action::Collective(members, operation(body)));
    }

    pub(super) fn barrier(&mut self) -> Result {
        if self.has("warp") {
            self.require(&["sync"])?;
            let members = self.source(0, 32)?;
            self.collective(Some(members), |block, _| {
                block.shared.sync_warp(block.warp.index);
                Ok(())
            });
            return Ok(());
        }
        self.has("cta");
        self.has("aligned");
        let reduces = self.require(&["sync", "red"])? == "red";
        if self.literal(reduces.into())? != 0 {
            return invalid("only barrier 0 is simulated");
        }
        if !reduces {
            self.push(Action::Barrier);
            return Ok(());
        }
        let result: fn([u32; 2]) -> u32 = match self.require(&["popc", "and", "or"])? {
            "popc" => |[yes, _]| yes,
            "and" => |[yes, all]| (yes == all).into(),
            _ => |[yes, _]| (yes > 0).into(),
        };
        let bits = self.ty()?.bits();
        let (target, vote) = (self.target(0, bits)?, self.source(2, 1)?);
        self.emit(move |block, mask| {
            block.votes[0][0] += (block.warp.registers.mask(vote) & mask).count_ones();
            block.votes[0][1] += mask.count_ones();
            Ok(())
        });
        self.push(Action::Barrier);
        self.emit(move |block, mask| {
            block.warp.registers.set(target, mask, &[result(block.votes[1]); 32]);
            Ok(())
        });
        Ok(())
    }

    pub(super) fn exchange(&mut self, name: &str) -> Result {
        let ty = self.ty()?;
        if name == "activemask" {
            let target = self.target(0, 32)?;
            self.emit(move |block, mask| {
                block.warp.registers.set(target, mask, &[mask; 32]);
                Ok(())
            });
            return Ok(());
        }
        self.require(&["sync"])?;
        match name {
            "shfl" if ty == Type::Bits(32) => self.shuffle(),
            "vote" => self.vote(ty),
            "redux" if matches!(ty, Type::Bits(32) | Type::Signed(32) | Type::Unsigned(32)) => self.reduce(ty),
            _ => unknown(),
        }
    }

    fn shuffle(&mut self) -> Result {
        let mode = self.require(&["up", "down", "bfly", "idx"])?;
        let mode = ["up", "down", "bfly"].iter().position(|&known| known == mode);
        let (target, in_range) = match self.elements(0)? {
            [value] => (self.output(value, 32..=32)?, self.register(1)),
            [value, in_range] => (self.output(value, 32..=32)?, self.output(in_range, 1..=1)?),
            _ => return unknown(),
        };
        let [values, offsets, limits, members] = [1, 2, 3, 4].map(|index| self.source(index, 32));
        let sources = [values?, offsets?, limits?, members?];
        self.collective(Some(sources[3]), move |block, mask| {
            let [values, offsets, limits, members] = sources.map(|source| block.warp.registers.get::<u32>(source));
            let picks = each(|lane| {
                let (own, offset) = (lane as i32, offsets[lane] as i32 & 31);
                let (clamp, segment) = (limits[lane] as i32 & 31, limits[lane] as i32 >> 8 & 31);
                let last = own & segment | clamp & !segment;
                let other = match mode {
                    Some(0) => own - offset,
                    Some(1) => own + offset,
                    Some(_) => own ^ offset,
                    None => own & segment | offset & !segment,
                };
                let valid = if mode == Some(0) { other >= last } else { other <= last };
                (if valid { other as usize & 31 } else { lane }, valid)
            });
            let taken = each(|lane| match (mask & members[lane]) >> picks[lane].0 & 1 {
                1 => values[picks[lane].0],
                _ => UNDEFINED,
            });
            block.warp.registers.set(target, mask, &taken);
            block.warp.registers.set(in_range, mask, &each(|lane| u32::from(picks[lane].1)));
            Ok(())
        });
        Ok(())
    }

    fn vote(&mut self, ty: Type) -> Result {
        let result: fn(Mask, Mask) -> u32 = match (self.require(&["all", "any", "uni", "ballot"])?, ty) {
            ("all", Type::Predicate) => |yes, all| (yes == all).into(),
            ("any", Type::Predicate) => |yes, _| (yes != 0).into(),
            ("uni", Type::Predicate) => |yes, all| (yes == 0 || yes == all).into(),
            ("ballot", Type::Bits(32)) => |yes, _| yes,
            _ => return unknown(),
        };
        let (target, vote, members) = (self.target(0, ty.bits())?, self.source(1, 1)?, self.source(2, 32)?);
        self.collective(Some(members), move |block, mask| {
            let registers = &mut block.warp.registers;
            let (yes, members) = (registers.mask(vote) & mask, *registers.get::<u32>(members));
            registers.set(target, mask, &each(|lane| result(yes & members[lane], mask & members[lane])));
            Ok(())
        });
        Ok(())
    }

    fn reduce(&mut self, ty: Type) -> Result {
        self.needs_sm(80)?;
        let combine: fn(i64, i64) -> i64 = match self.require(&["add", "min", "max", "and", "or", "xor"])? {
            "add" => |a, b| a + b,
            "min" => i64::min,
            "max" => i64::max,
            "and" => |a, b| a & b,
            "or" => |a, b| a | b,
            _ => |a, b| a ^ b,
        };
        let (target, values, members) = (self.target(0, 32)?, self.source(1, 32)?, self.source(2, 32)?);
        self.collective(Some(members), move |block, mask| {
            let registers = &mut block.warp.registers;
            let (values, members) = (registers.get_wide(values), *registers.get::<u32>(members));
            let total = |among| lanes(among).map(|lane| ty.extend(values[lane]) as i64).reduce(combine);
            registers.set(target, mask, &each(|lane| total(mask & members[lane]).unwrap_or(0) as u32));
            Ok(())
        });
        Ok(())
    }
}
