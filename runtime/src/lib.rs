//! Loads and runs models compiled by Onrush.
