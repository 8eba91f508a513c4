//! The intermediate representations of the Onrush compiler.
