//! A warp's registers. Each holds all 32 lanes side by side, so that an instruction is a loop that vectorises.

/// A bit for each lane.
pub type Mask = u32;

pub fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize & 31)?;
        mask &= mask - 1;
        Some(lane)
    })
}

/// A 64-bit register takes two slots. All others take one, and their readers ignore the bits that they do not need.
#[derive(Clone, Copy, Default)]
pub struct Register {
    pub slot: u32,
    pub bits: u32,
}

impl Register {
    pub fn is_wide(self) -> bool {
        self.bits == 64
    }
}

#[derive(Clone, Copy)]
#[repr(C, align(32))]
struct Slot([u32; 32]);

/// What a lane gets where PTX leaves the value undefined: a NaN as any float, and far out of range as an index.
pub const UNDEFINED: u32 = 0x7ffb_7fdb;

#[derive(Clone, Default)]
pub struct Registers(Vec<Slot>);

/// How lanes are stored.
///
/// # Safety
/// Every bit pattern is valid, and 32 values take exactly `SLOTS` slots.
pub unsafe trait Word: Copy + Default + 'static {
    const SLOTS: usize = size_of::<Self>() / 4;
}

// SAFETY: these are plain integers of four and eight bytes.
unsafe impl Word for u32 {}
// SAFETY: as above.
unsafe impl Word for u64 {}

impl Registers {
    pub fn new(slots: usize) -> Self {
        Registers(vec![Slot([UNDEFINED; 32]); slots])
    }

    #[inline(always)]
    pub fn get<W: Word>(&self, register: Register) -> &[W; 32] {
        let slots = &self.0[register.slot as usize..register.slot as usize + W::SLOTS];
        // SAFETY: by `Word`'s contract the slots have the size of the array, and they are aligned for any word.
        unsafe { &*slots.as_ptr().cast() }
    }

    #[inline(always)]
    pub fn set<W: Word>(&mut self, register: Register, mask: Mask, values: &[W; 32]) {
        let slots = &mut self.0[register.slot as usize..register.slot as usize + W::SLOTS];
        // SAFETY: as in `get`.
        let target: &mut [W; 32] = unsafe { &mut *slots.as_mut_ptr().cast() };
        if mask == !0 { *target = *values } else { set_some(target, mask, values) }
    }

    /// A register of either width.
    #[inline(always)]
    pub fn get_wide(&self, register: Register) -> [u64; 32] {
        if register.is_wide() {
            return *self.get(register);
        }
        let narrow = self.get::<u32>(register);
        each(|lane| narrow[lane].into())
    }

    /// Writes as many low bits as the register holds.
    #[inline(always)]
    pub fn set_wide(&mut self, register: Register, mask: Mask, values: &[u64; 32]) {
        match register.is_wide() {
            true => self.set(register, mask, values),
            false => self.set(register, mask, &each(|lane| values[lane] as u32)),
        }
    }

    /// The lanes in which a predicate holds.
    #[inline(always)]
    pub fn mask(&self, predicate: Register) -> Mask {
        self.get::<u32>(predicate).iter().enumerate().fold(0, |mask, (lane, value)| mask | (value & 1) << lane)
    }
}

#[inline(never)]
fn set_some<W: Word>(target: &mut [W; 32], mask: Mask, values: &[W; 32]) {
    lanes(mask).for_each(|lane| target[lane] = values[lane]);
}

/// A value for each lane. Unlike `array::from_fn`, this is always inlined into code that may use wide vectors.
#[inline(always)]
pub fn each<T: Copy + Default>(mut value: impl FnMut(usize) -> T) -> [T; 32] {
    let mut values = [T::default(); 32];
    for (lane, place) in values.iter_mut().enumerate() {
        *place = value(lane);
    }
    values
}

/// A type that instructions compute with.
pub trait Scalar: Copy + 'static {
    type Word: Word;
    /// Zero stands for an operand that the instruction does not have.
    const BITS: u32;
    fn from_word(word: Self::Word) -> Self;
    fn into_word(self) -> Self::Word;
}

macro_rules! scalars {
    ($($scalar:ty: $word:ty, $bits:literal, $from:expr, $into:expr;)*) => {$(
        impl Scalar for $scalar {
            type Word = $word;
            const BITS: u32 = $bits;

            #[inline(always)]
            fn from_word(word: $word) -> Self {
                $from(word)
            }

            #[inline(always)]
            fn into_word(self) -> $word {
                $into(self)
            }
        }
    )*};
}

scalars! {
    (): u32, 0, |_| (), |()| 0;
    bool: u32, 1, |word| word & 1 == 1, u32::from;
    u16: u32, 16, |word| word as u16, u32::from;
    i16: u32, 16, |word| word as i16, |value| value as u32;
    u32: u32, 32, u32::from, u32::from;
    i32: u32, 32, u32::cast_signed, i32::cast_unsigned;
    f32: u32, 32, f32::from_bits, f32::to_bits;
    u64: u64, 64, u64::from, u64::from;
    i64: u64, 64, u64::cast_signed, i64::cast_unsigned;
    f64: u64, 64, f64::from_bits, f64::to_bits;
}
