//! Runs Onrush artifacts from the command line.
