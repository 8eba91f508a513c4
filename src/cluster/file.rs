//! The cluster file, which docs/cluster.md describes. Every error names the file, the line and the key.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::nodes::{CORE, Link, Nodes};
use super::{Cluster, Rates, units};
use crate::Error;

/// A larger file is surely something else, such as the model.
const MOST_BYTES: u64 = 4 << 20;
const MOST_COUNT: f64 = 1e6;

impl Cluster {
    /// Reads a cluster file, which is TOML.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let mut bytes = Vec::new();
        File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes)).map_err(Error::io(path))?;
        // This follows a byte order mark, since PowerShell writes UTF-16.
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        if bytes.len() as u64 > MOST_BYTES || text.contains('\0') {
            return Err(Error::Options(format!(
                "{}: this is not a cluster file, which is TOML in UTF-8",
                path.display()
            )));
        }
        Self::parse(&path.display().to_string(), &text)
    }

    pub(super) fn parse(name: &str, text: &str) -> Result<Self, Error> {
        let source = Source { name, text };
        let root = DeTable::parse(text).map_err(|error| source.malformed(&error))?;
        if root.get_ref().is_empty() {
            return Err(Error::Options(format!(
                "{name}: the file describes nothing; `onrush cluster` prints an example"
            )));
        }
        let root = Table { source, entries: root.get_ref(), span: 0..0 };
        root.allow("a cluster file", &["node", "network", "local", "link"])?;

        let mut nodes: Vec<Nodes> = Vec::new();
        for table in root.tables("node")? {
            let found = table.nodes()?;
            if found.name.is_some() && nodes.iter().any(|other| other.name == found.name) {
                return Err(table.refuse("name", "is that of an earlier node; for equal nodes, give `count`"));
            }
            nodes.push(found);
        }
        if nodes.is_empty() {
            nodes.push(Nodes { name: None, count: usize::MAX, ranks: 1, rates: CORE, memory: None });
        }
        let (local, network) = (root.default_link("local", Link::LOCAL)?, root.default_link("network", Link::NETWORK)?);
        let mut links: Vec<([usize; 2], Link)> = Vec::new();
        for table in root.tables("link")? {
            table.allow("[[link]]", &["between", "latency", "bandwidth"])?;
            let ends = table.ends(&nodes)?;
            if links.iter().any(|(other, _)| *other == ends) {
                return Err(table.refuse("between", "names the same nodes as an earlier link"));
            }
            links.push((ends, table.link(network)?));
        }
        Ok(Self { origin: name.into(), nodes, local, network, links })
    }
}

#[derive(Clone, Copy)]
struct Source<'a> {
    name: &'a str,
    text: &'a str,
}

impl Source<'_> {
    fn refuse(self, span: &Range<usize>, message: &str) -> Error {
        Error::Options(format!("{}:{}: {message}", self.name, self.line(span) + 1))
    }

    fn line(self, span: &Range<usize>) -> usize {
        self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count()
    }

    /// Quotes the line, which shows the key.
    fn malformed(self, error: &toml::de::Error) -> Error {
        let span = error.span().unwrap_or_default();
        let line = self.text.lines().nth(self.line(&span)).unwrap_or_default().trim();
        // Word processors put in quotes and spaces that look like the right ones.
        let shown = |c: char| if c.is_ascii_graphic() || c == ' ' { c.into() } else { c.escape_default().to_string() };
        let shown: String = line.chars().take(80).map(shown).collect();
        let is_unquoted = |value: &str| units::seconds(value).is_some() || units::bytes_per_second(value).is_some();
        let advice = match line.split('#').next().and_then(|it| it.split_once('=')) {
            Some((key, value)) if is_unquoted(value) || units::bytes(value).is_some() => {
                format!("a figure with a unit needs quotes: {} = \"{}\"", key.trim(), value.trim())
            }
            _ => error.message().to_owned(),
        };
        self.refuse(&span, &format!("`{shown}` is not TOML: {advice}"))
    }
}

struct Table<'a> {
    source: Source<'a>,
    entries: &'a DeTable<'a>,
    span: Range<usize>,
}

impl<'a> Table<'a> {
    fn nodes(&self) -> Result<Nodes, Error> {
        self.allow("[[node]]", &["name", "count", "ranks", "gflops", "memory_bandwidth", "memory"])?;
        let whole = |key| {
            let is_whole = |count: &f64| count.fract() == 0.0 && (1.0..=MOST_COUNT).contains(count);
            let count = self.get(key, "a whole number from 1 to a million", |it| number(it).filter(is_whole))?;
            Ok::<_, Error>(count.map_or(1, |count| count as usize))
        };
        let (count, ranks) = (whole("count")?, whole("ranks")?);
        let usual = CORE.times(ranks as f64);
        let is_speed = |gflops: &f64| (1e-3..1e12).contains(gflops);
        let gflops = self.get("gflops", "a positive number, such as 200", |it| number(it).filter(is_speed))?;
        let gb_per_s = self.bandwidth("memory_bandwidth")?.map_or(usual.gb_per_s, |rate| rate / 1e9);
        Ok(Nodes {
            name: self.get("name", "text in quotes", |it| it.as_str().map(str::to_owned))?,
            count,
            ranks,
            rates: Rates { gflops: gflops.unwrap_or(usual.gflops), gb_per_s },
            memory: self.get("memory", "a size with its unit, such as \"16GiB\"", |it| units::bytes(it.as_str()?))?,
        })
    }

    fn default_link(&self, key: &str, usual: Link) -> Result<Link, Error> {
        match &self.tables(key)?[..] {
            [] => Ok(usual),
            [table] => table.allow(&format!("[{key}]"), &["latency", "bandwidth"]).and_then(|()| table.link(usual)),
            [_, second, ..] => {
                Err(self.source.refuse(&second.span, &format!("there is one `{key}`; other links go in [[link]]")))
            }
        }
    }

    fn link(&self, usual: Link) -> Result<Link, Error> {
        let seconds =
            self.get("latency", "a time with its unit, such as \"25us\"", |it| units::seconds(it.as_str()?))?;
        let bytes_per_s = self.bandwidth("bandwidth")?.unwrap_or(usual.bytes_per_s);
        Ok(Link { seconds: seconds.unwrap_or(usual.seconds), bytes_per_s })
    }

    fn bandwidth(&self, key: &str) -> Result<Option<f64>, Error> {
        let expected = "a rate with its unit, such as \"30 GB/s\" or \"10 Gbit/s\"";
        self.get(key, expected, |it| units::bytes_per_second(it.as_str()?))
    }

    /// The entries that a link joins, the lesser first.
    fn ends(&self, nodes: &[Nodes]) -> Result<[usize; 2], Error> {
        let names =
            self.get("between", "the names of two nodes, such as [\"a\", \"b\"]", |it| match &it.as_array()?[..] {
                [a, b] => Some([a.get_ref().as_str()?, b.get_ref().as_str()?]),
                _ => None,
            })?;
        let missing = || self.refuse("between", "is missing; what all links have in common goes in [network]");
        let [a, b] = names.ok_or_else(missing)?.map(|name| {
            let entry = nodes.iter().position(|nodes| nodes.name.as_deref() == Some(name));
            entry.ok_or_else(|| self.refuse("between", &format!("has {name:?}, which is the `name` of no node")))
        });
        let (a, b) = (a?, b?);
        if a == b && nodes[a].count == 1 {
            return Err(self.refuse("between", "joins a node to itself; the link within a node goes in [local]"));
        }
        Ok([a.min(b), a.max(b)])
    }

    /// The tables under a key, whether they are written `[key]` or `[[key]]`.
    fn tables(&self, key: &str) -> Result<Vec<Self>, Error> {
        let Some(value) = self.entries.get(key) else { return Ok(vec![]) };
        let all = value.get_ref().as_array().map_or(std::slice::from_ref(value), |array| &array[..]);
        let table = |value: &'a Spanned<DeValue<'a>>| {
            Some(Self { source: self.source, entries: value.get_ref().as_table()?, span: value.span() })
        };
        let tables = all.iter().map(table).collect::<Option<_>>();
        tables.ok_or_else(|| self.refuse(key, &format!("must be a table: put [[{key}]] on a line, and its keys below")))
    }

    fn get<T>(
        &self,
        key: &str,
        expected: &str,
        read: impl Fn(&'a DeValue<'a>) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let Some(value) = self.entries.get(key) else { return Ok(None) };
        let written = self.source.text[value.span()].lines().next().unwrap_or_default();
        read(value.get_ref())
            .map(Some)
            .ok_or_else(|| self.refuse(key, &format!("is {written}, but must be {expected}")))
    }

    fn allow(&self, what: &str, keys: &[&str]) -> Result<(), Error> {
        let unknown = self.entries.keys().filter(|key| !keys.contains(&key.get_ref().as_ref()));
        let Some(key) = unknown.min_by_key(|key| key.span().start) else { return Ok(()) };
        let message = format!("unknown key `{}`; {what} has {}", key.get_ref().escape_debug(), keys.join(", "));
        Err(self.source.refuse(&key.span(), &message))
    }

    /// At the key's line, or at the table's if it lacks the key.
    fn refuse(&self, key: &str, message: &str) -> Error {
        let span = self.entries.get_key_value(key).map_or(self.span.clone(), |(key, _)| key.span());
        self.source.refuse(&span, &format!("`{key}` {message}"))
    }
}

/// Quotes around a number change nothing, since other figures need them.
fn number(value: &DeValue) -> Option<f64> {
    match value {
        DeValue::Integer(it) => i64::from_str_radix(it.as_str(), it.radix()).ok().map(|it| it as f64),
        DeValue::Float(it) => it.as_str().parse().ok(),
        _ => value.as_str()?.trim().parse().ok(),
    }
}
