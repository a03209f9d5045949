//! Prints the names of the targets.

// The instrumented crates call into it.
#[cfg(feature = "libfuzzer")]
use libfuzzer_sys as _;

fn main() {
    hive_acid_fuzz::TARGETS.iter().for_each(|(name, _)| println!("{name}"));
}
