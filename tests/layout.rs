//! The source is laid out as `docs/architecture.md` says, and its imports go one way.
#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree, Visibility};
use walkdir::WalkDir;

/// A path within a crate, such as `["task", "machine"]`.
type Module = Vec<String>;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn folders_in(folder: &str) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(root().join(folder)).unwrap().map(Result::unwrap);
    let folders = entries.filter(|entry| entry.path().is_dir());
    folders.map(move |entry| format!("{folder}/{}", entry.file_name().display()))
}

fn libraries() -> impl Iterator<Item = String> {
    folders_in("node").filter(|folder| root().join(folder).join("Cargo.toml").exists())
}

/// What the modules of one crate name of each other.
#[derive(Default)]
struct Imports {
    /// The module that is being read.
    here: Module,
    modules: BTreeSet<Module>,
    uses: Vec<(Module, Module)>,
    /// What each name that a module imports stands for. Its children can reach it by that name.
    aliases: BTreeMap<Module, Module>,
}

impl Imports {
    fn of_crate(folder: &str) -> Self {
        let source = root().join(folder).join("src");
        let mut imports = Self::default();
        for file in WalkDir::new(&source).into_iter().map(|entry| entry.unwrap().into_path()) {
            if file.extension().is_some_and(|it| it == "rs") {
                let path = file.strip_prefix(&source).unwrap().with_extension("");
                imports.read(path.to_str().unwrap(), &fs::read_to_string(&file).unwrap());
            }
        }
        imports
    }

    fn read(&mut self, path: &str, text: &str) {
        let names = path.split('/').filter(|_| !["lib", "main"].contains(&path));
        self.here = names.map(String::from).collect();
        self.modules.insert(self.here.clone());
        self.visit_file(&syn::parse_file(text).unwrap());
    }

    /// Absent for a path that does not begin in this crate.
    fn note(&mut self, path: &[String]) -> Option<Module> {
        let ups = path.iter().take_while(|name| *name == "super").count();
        let (base, rest) = match path[0].as_str() {
            "crate" => (&[][..], &path[1..]),
            "self" => (&self.here[..], &path[1..]),
            "super" => (&self.here[..self.here.len() - ups], &path[ups..]),
            _ => return None,
        };
        let target = [base, rest].concat();
        self.uses.push((self.here.clone(), target.clone()));
        Some(target)
    }

    fn note_tree(&mut self, mut path: Vec<String>, tree: &UseTree) {
        match tree {
            UseTree::Path(it) => {
                path.push(it.ident.to_string());
                self.note_tree(path, &it.tree);
            }
            UseTree::Group(group) => {
                group.items.iter().for_each(|it| self.note_tree(path.clone(), it))
            }
            UseTree::Glob(_) => _ = self.note(&path),
            UseTree::Name(syn::UseName { ident })
            | UseTree::Rename(syn::UseRename { ident, .. }) => {
                path.extend((ident != "self").then(|| ident.to_string()));
                if let Some(target) = self.note(&path) {
                    self.aliases.insert([&self.here[..], &path[path.len() - 1..]].concat(), target);
                }
            }
        }
    }

    /// Follows re-exports to where the item is defined.
    fn resolve(&self, path: &Module) -> Module {
        let item = (1..=path.len()).find(|end| !self.modules.contains(&path[..*end]));
        match item.and_then(|end| Some([self.aliases.get(&path[..end])?, &path[end..]].concat())) {
            Some(next) if next != *path => self.resolve(&next),
            _ => path.clone(),
        }
    }

    /// The modules that import each other, through their siblings or not, where one is a folder.
    /// The files of one folder may work together as they like.
    fn cycles(&self) -> BTreeSet<String> {
        let mut edges = BTreeMap::<Module, BTreeSet<Module>>::new();
        for (from, to) in &self.uses {
            let to = self.resolve(to);
            if let Some(fork) = from.iter().zip(&to).position(|(a, b)| a != b)
                && self.modules.contains(&to[..=fork])
            {
                edges.entry(from[..=fork].into()).or_default().insert(to[..=fork].into());
            }
        }
        let is_folder = |module: &Module| {
            module.len() == 1
                || self.modules.iter().any(|it| it.len() > module.len() && it.starts_with(module))
        };
        let mut cycles = BTreeSet::new();
        for start in edges.keys().filter(|module| is_folder(module)) {
            let mut paths = std::collections::VecDeque::from([vec![start]]);
            let mut seen = BTreeSet::new();
            while let Some(path) = paths.pop_front() {
                for next in edges
                    .get(path[path.len() - 1])
                    .into_iter()
                    .flatten()
                    .filter(|it| seen.insert(*it))
                {
                    let path = [&path[..], &[next]].concat();
                    if next == start {
                        cycles.insert(
                            Vec::from_iter(path.iter().map(|it| it.join("::"))).join(" -> "),
                        );
                    }
                    paths.push_back(path);
                }
            }
        }
        cycles
    }
}

impl Visit<'_> for Imports {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.note_tree(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.note(&Vec::from_iter(path.segments.iter().map(|it| it.ident.to_string())));
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, module: &ItemMod) {
        self.here.push(module.ident.to_string());
        visit::visit_item_mod(self, module);
        self.here.pop();
    }

    fn visit_visibility(&mut self, _: &Visibility) {}
}

#[test]
fn no_imports_form_a_cycle_across_folders() {
    let crates = ["proto", "actors", "node", "simulations"].map(String::from);
    let cycles = crates.into_iter().chain(libraries()).flat_map(|folder| {
        Imports::of_crate(&folder)
            .cycles()
            .into_iter()
            .map(move |cycle| format!("{folder}: {cycle}"))
    });
    let cycles: Vec<_> = cycles.collect();
    assert!(cycles.is_empty(), "{cycles:#?}");
}

#[test]
fn a_cycle_is_found_through_a_reexport_and_an_inline_path() {
    let mut imports = Imports::default();
    imports.read("lib", "pub use self::b::inner::Thing;");
    imports.read("a", "use crate::Thing;");
    imports.read("b", "");
    imports.read("b/inner", "fn f() { super::super::a::g() }");
    assert_eq!(Vec::from_iter(imports.cycles()), ["a -> b -> a", "b -> a -> b"]);
}

#[test]
fn the_architecture_page_names_each_part_that_there_is_and_no_other() {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let is_part = |name: &&str| {
        name.ends_with('/') && (name.starts_with("node/") || name.starts_with("actors/src/"))
    };
    let first_cells = page.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    let named: BTreeSet<_> = first_cells.filter(is_part).map(String::from).collect();
    let present = folders_in("node").chain(folders_in("actors/src")).map(|folder| folder + "/");
    assert_eq!(named, present.collect());
}
