//! What a Debezium envelope does to rows.

use hive_acid::load::{members, plain_name};

/// PostgreSQL's connector sends it for a long value that an update has not changed.
const UNAVAILABLE: [&str; 2] = ["\"__debezium_unavailable_value\"", "\"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==\""];

/// The row whose key is deleted, and then the row that is written. `identity` names what tells rows apart.
pub fn rows<'a>(envelope: &'a [u8], identity: &[String]) -> Result<[Option<&'a [u8]>; 2], String> {
    let parts = members(envelope)?;
    let part = |name: &str| parts.iter().find(|own| own.0 == name).map(|own| own.1).filter(|json| *json != b"null");
    let needed = |name: &str| part(name).ok_or_else(|| format!("it is no Debezium envelope: it lacks `{name}`"));
    match needed("op")? {
        br#""d""# => Ok([Some(needed("before")?), None]),
        br#""c""# | br#""r""# | br#""u""# => {
            let (after, before) =
                (members(needed("after")?)?, part("before").map(members).transpose()?.unwrap_or_default());
            if let Some((name, _)) = after.iter().find(|own| UNAVAILABLE.iter().any(|mark| own.1 == mark.as_bytes())) {
                return Err(format!(
                    "the source has not sent the value of {name}: give its table REPLICA IDENTITY FULL"
                ));
            }
            // What `before` has as null, the source has not logged.
            let has_moved = |old: &(String, &[u8])| {
                old.1 != b"null" && identity.contains(&plain_name(&old.0)) && !after.contains(old)
            };
            Ok([part("before").filter(|_| before.iter().any(has_moved)), part("after")])
        }
        other => Err(format!("its operation {} changes no single row", String::from_utf8_lossy(other))),
    }
}
