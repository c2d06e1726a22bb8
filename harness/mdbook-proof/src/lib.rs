//! Runs the console snippets of an mdBook and checks their output.
