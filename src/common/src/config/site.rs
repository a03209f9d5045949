//! This module reads a cluster's site files, such as `core-site.xml` and `hive-site.xml`, by the rules of Hadoop's
//! `Configuration`: includes, final properties and variable substitution. The clients of the Metastore and of the file systems take their
//! properties from the resulting [`Site`].

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use roxmltree::{Document, Node, ParsingOptions};

use crate::OptionName;
use crate::error::{At, Error, ErrorKind, Result};

const HADOOP_FILES: [&str; 2] = ["core-site.xml", "hdfs-site.xml"];
const HIVE_FILES: [&str; 3] = ["hive-site.xml", "hivemetastore-site.xml", "metastore-site.xml"];
/// Hadoop's limit on the substitutions in one value. We also apply it to nested includes, to stop a file that includes
/// itself.
const MAX_DEPTH: usize = 20;

/// The properties of a cluster. Some are secrets, so its `Debug` output shows only the names of its files.
#[derive(Clone, Default)]
pub struct Site {
    /// The value of each property before substitution, and the file that the value is from.
    properties: BTreeMap<String, (String, String)>,
    /// The properties that are marked final, which a later file cannot change.
    finals: BTreeSet<String>,
    files: Vec<PathBuf>,
}

impl fmt::Debug for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Site").field("files", &self.files).finish_non_exhaustive()
    }
}

impl Site {
    /// Reads Hadoop's files from `HADOOP_CONF_DIR` or `/etc/hadoop/conf`, and then Hadoop's and Hive's from `conf_dir`,
    /// `HIVE_CONF_DIR` or `/etc/hive/conf`. Fails if a directory that an argument or a variable names has none of the
    /// files.
    pub fn load(conf_dir: Option<&Path>) -> Result<Self> {
        let variable = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let hadoop = variable("HADOOP_CONF_DIR");
        let hive = conf_dir.map(Path::to_owned).or_else(|| variable("HIVE_CONF_DIR"));
        let mut site = Self::default();
        site.read_directory(hadoop, "/etc/hadoop/conf", &HADOOP_FILES)?;
        site.read_directory(hive, "/etc/hive/conf", &[HADOOP_FILES.as_slice(), &HIVE_FILES].concat())?;
        Ok(site)
    }

    /// Reads those of `files` that exist in the directory `named`, or else in `default`. Only a directory that the user
    /// has named must have one of them.
    fn read_directory(&mut self, named: Option<PathBuf>, default: &str, files: &[&str]) -> Result<()> {
        let directory = named.clone().unwrap_or_else(|| default.into());
        let files_before = self.files.len();
        for path in files.iter().map(|file| directory.join(file)) {
            if path.try_exists().at(path.display())? {
                self.read_file(&path, 0)?;
                self.files.push(path);
            }
        }
        match named.filter(|_| self.files.len() == files_before) {
            Some(empty) => {
                Err(Error::new(ErrorKind::NotFound, format_args!("the directory has none of {}", files.join(", ")))
                    .at(empty.display()))
            }
            None => Ok(()),
        }
    }

    /// Reads one XML file. `depth` is the number of includes that have led to it.
    fn read_file(&mut self, path: &Path, depth: usize) -> Result<()> {
        let text = std::fs::read_to_string(path).at(path.display())?;
        // Only the position is reported, because the parser's message can quote a secret value.
        let malformed = |error: roxmltree::Error| {
            Error::invalid(format_args!("the file is not well-formed XML at {}", error.pos()))
        };
        let document =
            Document::parse_with_options(&text, ParsingOptions { allow_dtd: true, ..ParsingOptions::default() });
        self.read_element(document.map_err(malformed).at(path.display())?.root_element(), path, depth)
            .at(path.display())
    }

    /// Reads a `property`, follows an `include`, or descends into the children of any other element.
    fn read_element(&mut self, element: Node, file: &Path, depth: usize) -> Result<()> {
        let child = |tag: &str| element.children().find(|child| child.tag_name().name() == tag);
        let text = |tag: &str| {
            child(tag)
                .map(|child| child.children().filter(Node::is_text).filter_map(|text| text.text()).collect::<String>())
        };
        let part = |tag: &str| {
            text(tag).or_else(|| element.attribute(tag).map(str::to_owned)).map(|text| text.trim().to_owned())
        };
        match element.tag_name().name() {
            "property" => {
                if let Some((name, value)) = part("name").filter(|name| !self.finals.contains(name)).zip(part("value"))
                {
                    self.finals.extend((part("final").as_deref() == Some("true")).then(|| name.clone()));
                    self.properties.insert(name, (value, file.display().to_string()));
                }
                Ok(())
            }
            "include" if depth == MAX_DEPTH => {
                Err(Error::invalid("the file's includes form a cycle, or are nested too deeply"))
            }
            "include" => {
                let target = element.attribute("href").unwrap_or_default();
                let included = file
                    .with_file_name("")
                    .join(target.strip_prefix("file://").or(target.strip_prefix("file:")).unwrap_or(target));
                match child("fallback").filter(|_| !included.exists()) {
                    Some(fallback) => self.read_element(fallback, file, depth),
                    None => self.read_file(&included, depth + 1),
                }
            }
            _ => {
                element.children().filter(Node::is_element).try_for_each(|child| self.read_element(child, file, depth))
            }
        }
    }

    /// Overrides a property, even a final one. A Metastore property has two spellings, `hive.metastore.*` and
    /// `metastore.*`, and setting either overrides both.
    pub fn set(&mut self, key: &str, value: &str) {
        if let Some(suffix) = key.strip_prefix("hive.metastore.") {
            self.properties.remove(&newer_spelling(suffix));
        }
        self.properties.insert(key.to_owned(), (value.to_owned(), OptionName("conf").to_string()));
    }

    /// Returns a property, with `${other.property}`, `${env.NAME}` and `${env.NAME:-default}` substituted. An empty
    /// value counts as not set.
    pub fn get(&self, key: &str) -> Option<String> {
        let mut value = self.properties.get(key)?.0.clone();
        for _ in 0..MAX_DEPTH {
            // Search from the end, to find the innermost of nested variables first. As in Hadoop, a variable that has
            // no value stays as it is.
            let filled = value.rmatch_indices("${").find_map(|(start, _)| {
                let (name, rest) = value[start + 2..].split_once('}')?;
                Some(format!("{}{}{rest}", &value[..start], self.variable(name)?))
            });
            let Some(filled) = filled else { break };
            value = filled;
        }
        Some(value).filter(|value| !value.is_empty())
    }

    /// Returns the value of `${name}`: an environment variable, the user's name, or another property.
    fn variable(&self, name: &str) -> Option<String> {
        let Some(variable) = name.strip_prefix("env.").or(name.strip_prefix("env:")) else {
            return if name.trim_start_matches("system:") == "user.name" {
                whoami::username().ok()
            } else {
                self.properties.get(name).map(|(value, _)| value.clone())
            };
        };
        let (variable, default) =
            variable.split_once(":-").map_or((variable, None), |(variable, default)| (variable, Some(default)));
        std::env::var(variable).ok().filter(|value| !value.is_empty()).or(default.map(str::to_owned))
    }

    /// Returns the Metastore's URIs, or `None` if there is no cluster configuration at all. Site files without the URIs
    /// are an error, so that work meant for a cluster never lands in an embedded warehouse.
    pub fn metastore_uris(&self) -> Result<Option<String>> {
        match (self.metastore("uris"), self.files.last()) {
            (None, Some(file)) => {
                Err(Error::invalid("hive.metastore.uris is set neither here nor in the cluster's other files")
                    .at(file.display()))
            }
            (uris, _) => Ok(uris),
        }
    }

    /// Returns a Metastore property in either of its spellings. `key` is the part after `hive.metastore.`.
    pub fn metastore(&self, key: &str) -> Option<String> {
        self.get(&self.metastore_key(key)?)
    }

    /// Returns the full name under which a Metastore property is set. The newer spelling wins if both are set.
    pub fn metastore_key(&self, key: &str) -> Option<String> {
        [newer_spelling(key), format!("hive.metastore.{key}")].into_iter().find(|key| self.get(key).is_some())
    }

    /// Returns the file that a property is from, or the name of the option `conf` if [`Self::set`] has set it.
    pub fn source(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(|(_, source)| source.as_str())
    }

    /// The site files that were read, in order, without the files that they include.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Whether `hadoop.security.authentication` is `kerberos`.
    pub fn has_kerberos(&self) -> bool {
        self.get("hadoop.security.authentication").is_some_and(|value| value.eq_ignore_ascii_case("kerberos"))
    }

    /// Whether a property is `true`, in any case.
    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// Finds a file beside the site files, as Hadoop finds a resource on its class path. The directory that was read
    /// last comes first.
    pub fn resource(&self, name: &str) -> Option<PathBuf> {
        self.files.iter().rev().map(|file| file.with_file_name(name)).find(|path| path.exists())
    }

    /// Returns this site with the properties of the [`Self::resource`] `name` added, except those that are set already.
    pub fn with_resource(&self, name: &str) -> Result<Self> {
        let mut site = Self { finals: self.properties.keys().cloned().collect(), ..self.clone() };
        self.resource(name).map_or(Ok(()), |path| site.read_file(&path, 0)).map(|()| site)
    }

    /// Whether a Metastore property is `true`. `key` is the part after `hive.metastore.`.
    pub fn metastore_has(&self, key: &str) -> bool {
        self.metastore(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// Returns the names of the properties whose values are written out, and not taken from a variable.
    pub fn literal_properties(&self) -> impl Iterator<Item = &str> {
        self.properties
            .iter()
            .filter(|(_, (value, _))| !value.is_empty() && !value.contains("${"))
            .map(|(key, _)| key.as_str())
    }

    /// Returns the name and the substituted value of every property that is not empty.
    pub fn all(&self) -> impl Iterator<Item = (String, String)> + '_ {
        self.properties.keys().filter_map(|key| Some((key.clone(), self.get(key)?)))
    }
}

/// Returns the standalone Metastore's name for the property `hive.metastore.KEY`.
fn newer_spelling(key: &str) -> String {
    if key == "uris" { "metastore.thrift.uris".to_owned() } else { format!("metastore.{key}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site(files: &[(&str, &str)]) -> Result<Site> {
        let folder = tempfile::tempdir().unwrap();
        for (name, body) in files {
            let text = format!(r#"<configuration xmlns:xi="http://www.w3.org/2001/XInclude">{body}</configuration>"#);
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        Site::load(Some(folder.path()))
    }

    #[test]
    fn files_are_read_as_hadoop_reads_them() {
        let core = r#"<property><name>host</name><value>nn</value><final>true</final></property>
            <xi:include href="more.xml"/>
            <xi:include href="none.xml"><xi:fallback><property name="which" value="1"/></xi:fallback></xi:include>"#;
        let hive = r#"<property name="host" value="other"/><property name="self" value="${self}"/>
            <property><name> hive.metastore.uris </name><value>thrift://${host}:<!-- -->${port.${which}}${env.NOT_SET_:-0}</value></property>
            <property name="password" value="secret ${unknown}"/>"#;
        let mut site = site(&[
            ("core-site.xml", core),
            ("more.xml", r#"<property name="port.1" value="908"/>"#),
            ("hive-site.xml", hive),
        ])
        .unwrap();

        assert_eq!(site.metastore_uris().unwrap().unwrap(), "thrift://nn:9080");
        assert_eq!([site.get("password"), site.get("self")].map(Option::unwrap), ["secret ${unknown}", "${self}"]);
        assert!(!format!("{site:?}").contains("secret"));
        for key in ["metastore.thrift.uris", "hive.metastore.uris"] {
            site.set(key, key);
            assert_eq!(site.metastore_uris().unwrap().unwrap(), key);
        }
    }

    #[test]
    fn a_configuration_that_cannot_be_used_is_an_error() {
        for body in
            [r#"<xi:include href="hive-site.xml"/>"#, r#"<xi:include href="none.xml"/>"#, "<value>&secret;</value>", ""]
        {
            let error = site(&[("hive-site.xml", body)]).and_then(|site| site.metastore_uris()).unwrap_err();
            assert!(error.location().unwrap().ends_with(".xml") && !error.to_string().contains("secret"), "{error}");
        }
        assert_eq!(site(&[]).unwrap_err().kind(), ErrorKind::NotFound);
    }
}
