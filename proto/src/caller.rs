//! Callers' names, and the patterns that stand for them.
//!
//! A name is `ci`, or `corp:alice` for a subject of the issuer `corp`. An invited node's callers
//! have that node's name and a slash before it.

use wildmatch::WildMatchPattern;

/// Begins the part of a pattern after its issuer, if the pattern is for a group.
const GROUP: &str = "group:";

/// A caller, as allow lists and budgets see it.
#[derive(Clone, Copy, Debug)]
pub struct Who<'a> {
    pub name: &'a str,
    /// Those that its issuer says it is in.
    pub groups: &'a [String],
}

impl<'a> From<&'a str> for Who<'a> {
    fn from(name: &'a str) -> Self {
        Self { name, groups: &[] }
    }
}

/// A name or a pattern, in its parts.
#[derive(Debug, PartialEq)]
pub struct Name<'a> {
    /// The invited node that the caller is of.
    pub node: Option<&'a str>,
    pub issuer: Option<&'a str>,
    /// An issuer's subject may have slashes and colons, which no other part may.
    pub subject: &'a str,
}

impl<'a> Name<'a> {
    pub fn parse(text: &'a str) -> Self {
        let split = |text: &'a str, at| match text.split_once(at) {
            Some((first, rest)) if !first.contains(':') => (Some(first), rest),
            _ => (None, text),
        };
        let (node, local) = split(text, '/');
        let (issuer, subject) = split(local, ':');
        Self { node, issuer, subject }
    }
}

/// The invited node whose caller has this `name`.
pub fn invited_node(name: &str) -> Option<&str> {
    Name::parse(name).node
}

impl<'a> Who<'a> {
    /// A pattern covers an invited node's or an issuer's callers only if it has that part too.
    pub fn fits(self, pattern: &str) -> bool {
        let (pattern, name) = (Name::parse(pattern), Name::parse(self.name));
        let part_fits = |parts| match parts {
            (Some(pattern), Some(name)) => fits(pattern, name),
            (pattern, name) => pattern == name,
        };
        // A subject that calls itself `group:finance` is not thereby in that group.
        let group = pattern.issuer.and(pattern.subject.strip_prefix(GROUP));
        part_fits((pattern.node, name.node))
            && part_fits((pattern.issuer, name.issuer))
            && match group {
                Some(pattern) => self.groups.iter().any(|group| fits(pattern, group)),
                None => fits(pattern.subject, name.subject),
            }
    }

    /// As its own node knows it.
    pub fn at_home(self) -> Self {
        Self { name: &self.name[invited_node(self.name).map_or(0, |it| it.len() + 1)..], ..self }
    }
}

/// In a `pattern`, each `*` stands for any characters, or none.
pub fn fits(pattern: &str, name: &str) -> bool {
    match pattern {
        "*" => true,
        _ if pattern.contains('*') => WildMatchPattern::<'*', '\0'>::new(pattern).matches(name),
        _ => pattern == name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_issuers_callers_fit_only_patterns_that_name_it() {
        let groups = ["finance".to_owned(), "/eu/sales".to_owned()];
        let alice = Who { name: "corp:alice", groups: &groups };
        for pattern in ["corp:*", "corp:alice", "corp:a*", "corp:group:finance", "corp:group:/eu/*"]
        {
            assert!(alice.fits(pattern), "{pattern}");
        }
        for pattern in ["*", "c*", "*/*", "alice", "other:*", "other:group:finance", "corp:finance"]
        {
            assert!(!alice.fits(pattern), "{pattern}");
        }
        let at_box = Who { name: "box/corp:alice", groups: &groups };
        let patterns = ["box/corp:group:finance", "corp:group:finance", "corp:*", "*/*"];
        assert_eq!(patterns.map(|it| at_box.fits(it)), [true, false, false, false]);
        assert!(at_box.at_home().fits("corp:*"));
    }

    #[test]
    fn a_subject_cannot_pose_as_a_group_or_as_a_nodes_caller() {
        assert!(!Who::from("corp:group:finance").fits("corp:group:finance"));
        let name = Name::parse("ci:repo:org/name");
        assert_eq!(name, Name { node: None, issuer: Some("ci"), subject: "repo:org/name" });
        assert!(!Who::from("ci:repo:org/name").fits("*/*"));
        assert!(Who::from("ci:repo:org/name").fits("ci:repo:org/*"));
    }
}
