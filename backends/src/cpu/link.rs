//! Links kernels without a linker. An object holds one function and its constants, and refers to nothing else, so all
//! its relocations are relative and can be resolved once its place in the code section is known. The runtime maps that
//! section on a page boundary.

use std::collections::HashMap;
use std::ops::Range;

use object::elf::*;
use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SectionKind, SymbolKind,
};

use crate::Error;

/// Loops are aligned within a function, so a function starts on a cache line.
const ALIGNMENT: u64 = 64;

/// Appends an object's code and constants, and returns where its function is.
pub fn append(code: &mut Vec<u8>, object: &[u8]) -> Result<Range<u64>, Error> {
    let unreadable = |error: object::Error| Error(format!("cannot read a compiled kernel: {error}"));
    let file = object::File::parse(object).map_err(unreadable)?;

    let is_loaded = |kind| matches!(kind, SectionKind::Text | SectionKind::ReadOnlyData | SectionKind::ReadOnlyString);
    let sections: Vec<_> = file.sections().filter(|section| is_loaded(section.kind())).collect();
    let mut starts = HashMap::new();
    for section in &sections {
        let start = (code.len() as u64).next_multiple_of(section.align().max(ALIGNMENT));
        code.resize(start as usize, 0);
        code.extend_from_slice(section.data().map_err(unreadable)?);
        starts.insert(section.index(), start);
    }

    let address = |symbol: &object::Symbol| match symbol.section_index().and_then(|section| starts.get(&section)) {
        Some(start) => Ok(start + symbol.address()),
        None => Err(Error(format!("a kernel refers to '{}', which is not part of it", symbol.name().unwrap_or("?")))),
    };
    for section in &sections {
        for (offset, relocation) in section.relocations() {
            let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type }) =
                (relocation.target(), relocation.flags())
            else {
                return Err(Error("a kernel has a relocation with no symbol".into()));
            };
            let target = address(&file.symbol_by_index(symbol).map_err(unreadable)?)? as i64 + relocation.addend();
            let place = starts[&section.index()] + offset;
            let word: &mut [u8; 4] = code[place as usize..].first_chunk_mut().expect("a relocation is in its section");
            let field = field(file.architecture(), r_type, target, place as i64);
            let field =
                field.ok_or_else(|| Error(format!("a kernel has a relocation of the unknown type {r_type}")))?;
            *word = (u32::from_le_bytes(*word) | field).to_le_bytes();
        }
    }

    let function = file.symbols().find(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_global());
    let function = function.ok_or_else(|| Error("a compiled kernel has no function".into()))?;
    address(&function).map(|start| start..start + function.size())
}

/// The bits that a relocation adds to the word at `place`.
fn field(architecture: Architecture, kind: u32, target: i64, place: i64) -> Option<u32> {
    let low_bits = |scale: u32| ((target as u32 & 0xfff) >> scale) << 10;
    Some(match (architecture, kind) {
        (Architecture::X86_64, R_X86_64_PC32 | R_X86_64_PLT32) => (target - place) as u32,
        (Architecture::Aarch64, R_AARCH64_ADR_PREL_PG_HI21) => {
            let pages = ((target >> 12) - (place >> 12)) as u32;
            (pages & 3) << 29 | (pages >> 2 & 0x7ffff) << 5
        }
        (Architecture::Aarch64, R_AARCH64_ADD_ABS_LO12_NC | R_AARCH64_LDST8_ABS_LO12_NC) => low_bits(0),
        (Architecture::Aarch64, R_AARCH64_LDST16_ABS_LO12_NC) => low_bits(1),
        (Architecture::Aarch64, R_AARCH64_LDST32_ABS_LO12_NC) => low_bits(2),
        (Architecture::Aarch64, R_AARCH64_LDST64_ABS_LO12_NC) => low_bits(3),
        (Architecture::Aarch64, R_AARCH64_LDST128_ABS_LO12_NC) => low_bits(4),
        _ => return None,
    })
}
