//! The order of sorted keys.

use onrush_ir::DType;

use crate::mlir::Value;

/// An `I64` that orders as the key should. NaN counts as the greatest.
pub fn ordinal(key: Value, descending: bool) -> Value {
    let ordinal = match key.dtype() {
        dtype if dtype.is_float() => {
            // Adding zero makes the two zeros equal.
            let bits = (key.cast(DType::F64) + 0.0).bitcast(DType::I64);
            key.equals(key).select(bits ^ ((bits >> 63) & i64::MAX), i64::MAX)
        }
        DType::U64 => key.bitcast(DType::I64) ^ i64::MIN,
        _ => key.cast(DType::I64),
    };
    if descending { !ordinal } else { ordinal }
}
