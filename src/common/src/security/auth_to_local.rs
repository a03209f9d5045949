//! This module maps a Kerberos principal to a user by `hadoop.security.auth_to_local`, as Hadoop's `KerberosName` does.
//!
//! The servers apply these rules for their permission checks. We apply them too, so that a new table's owner and the
//! user of a transaction are the user whom the servers see.

use regex::{Captures, Regex};

use crate::{Error, Result, Site};

const PROPERTY: &str = "hadoop.security.auth_to_local";
/// The grammar of one rule: `DEFAULT`, or `RULE:[COUNT:FORMAT](FILTER)s/FROM/TO/g/L`.
const RULE: &str = r"^\s*(?:DEFAULT|RULE:\[(?<count>\d+):(?<format>[^\]]*)\](?:\((?<filter>[^)]*)\))?(?:s/(?<from>[^/]*)/(?<to>[^/]*)/(?<all>g)?)?)/?(?<lower>L)?";

/// Returns the user of a principal. If no rule applies, that is the principal's first component: an edge node may have
/// fewer rules than the servers, which refuse a principal that they cannot map.
pub fn local_user(site: &Site, principal: &str) -> Result<String> {
    user_by(&site.get(PROPERTY).unwrap_or_default(), principal, default_realm().as_deref())
}

/// Reads `default_realm` from the configuration of Kerberos.
fn default_realm() -> Option<String> {
    let paths = std::env::var("KRB5_CONFIG").unwrap_or_else(|_| "/etc/krb5.conf".to_owned());
    let realm = |line: &str| Some(line.trim().strip_prefix("default_realm")?.trim().strip_prefix('=')?.trim().into());
    paths.split(':').find_map(|path| std::fs::read_to_string(path).ok()?.lines().find_map(realm))
}

/// Compiles a Java pattern. Cloudera Manager quotes realms as `\Q…\E`, which the `regex` crate lacks.
fn pattern(text: &str) -> Result<Regex> {
    let mut pieces = text.split(r"\Q");
    let mut translated = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (quoted, rest) = piece.split_once(r"\E").unwrap_or((piece, ""));
        translated += &(regex::escape(quoted) + rest);
    }
    Regex::new(&translated)
        .map_err(|_| Error::invalid(format_args!("{PROPERTY} has the pattern {text}, which we cannot use")))
}

fn user_by(rules: &str, principal: &str, default_realm: Option<&str>) -> Result<String> {
    let (name, realm) = principal.rsplit_once('@').unwrap_or((principal, ""));
    // A rule's format refers to these by their positions, as `$0`, `$1` and `$2`.
    let parts = Vec::from_iter([realm].into_iter().chain(name.split('/')));
    let grammar = pattern(RULE)?;
    let mut rest = rules.trim();
    while !rest.is_empty() {
        let malformed = || Error::invalid(format_args!("{PROPERTY} has a malformed rule at: {}", rest.trim()));
        let rule = grammar.captures(rest).ok_or_else(malformed)?;
        match rule.name("count") {
            None if default_realm == Some(realm) => break,
            Some(count) if count.as_str().parse() == Ok(parts.len() - 1) => {
                if let Some(user) = apply(&rule, &parts)? {
                    return Ok(user);
                }
            }
            _ => {}
        }
        rest = &rest[rule[0].len()..];
    }
    Ok(parts[1].to_owned())
}

/// Applies a rule to a principal that has the rule's number of components. Returns `None` if the filter rejects it.
fn apply(rule: &Captures, parts: &[&str]) -> Result<Option<String>> {
    let field = |name: &str| rule.name(name).map(|found| found.as_str());
    let reference = pattern(r"\\(.)|\$(\d+)")?;
    let part = |found: &Captures| found.get(2).and_then(|number| parts.get(number.as_str().parse::<usize>().ok()?));
    let formatted = reference.replace_all(&rule["format"], |found: &Captures| {
        part(found).map_or_else(|| found[0].to_owned(), |part| (*part).to_owned())
    });
    if let Some(filter) = field("filter")
        && !pattern(&format!("^(?:{filter})$"))?.is_match(&formatted)
    {
        return Ok(None);
    }
    let mut user = formatted.into_owned();
    if let Some((from, to)) = field("from").zip(field("to")) {
        // Java writes a group as `$1` even before a letter, and escapes with a backslash.
        let to = reference.replace_all(to, |found: &Captures| match found.get(1) {
            Some(escaped) => escaped.as_str().replace('$', "$$"),
            None => format!("${{{}}}", &found[2]),
        });
        user = pattern(from)?.replacen(&user, usize::from(field("all").is_none()), to.as_ref()).into_owned();
    }
    Ok(Some(if field("lower").is_some() { user.to_lowercase() } else { user }))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected users are those that `HadoopKerberosName` of Hadoop 3.4.1 gives in the realm TEST.
    #[test]
    fn principals_map_to_the_users_that_hadoop_gives() {
        let rules = r"RULE:[2:$1@$0](nn@TEST)s/.*/hdfs/ DEFAULT
            RULE:[1:$1@$0](.*@\QAD.CORP\E)s/@.*///L
            RULE:[2:$2-$1](.*-svc)s/([a-z]+)\.[a-z]+-svc/$1_job/
            RULE:[1:$1]s/\./_/g";
        for (principal, user) in [
            ("nn/host.a@TEST", "hdfs"),
            ("First.Last@TEST", "First.Last"),
            ("First.Last@AD.CORP", "first.last"),
            ("First.Last@ADxCORP", "First_Last"),
            ("svc/edge.a@OTHER", "edge_job"),
            ("a.b.c@OTHER", "a_b_c"),
        ] {
            assert_eq!(user_by(rules, principal, Some("TEST")).unwrap(), user, "{principal}");
        }
        assert!(user_by("RULE:[1:$1", "a@B", None).unwrap_err().to_string().contains("malformed rule"));
    }
}
