//! Prints the public interface in one JSON file of rustdoc. See `../check`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let json = std::env::args_os().nth(1).ok_or("usage: list-api FILE")?;
    let listing = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).omit_auto_trait_impls(true);
    print!("{}", listing.build()?);
    Ok(())
}
