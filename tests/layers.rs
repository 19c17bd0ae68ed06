//! Holds the layers of `docs/architecture.md`: a module imports only from lower layers, and never from its neighbours.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// From the lowest up. The modules of one layer know nothing of each other.
const LAYERS: [&[&str]; 12] = [
    &["base"],
    &["io"],
    &["model"],
    &[
        "formats::codec",
        "formats::dwarf",
        "formats::elf",
        "formats::patch_tables",
        "formats::probes",
        "formats::trace",
        "formats::x86",
    ],
    &["binary"],
    &[
        "stages::open",
        "stages::aggregate",
        "stages::symbolize",
        "stages::generate",
        "stages::join",
        "stages::refine",
        "stages::write",
    ],
    &["diagnose"],
    &["report"],
    &["pipeline"],
    &["tools"],
    &["api", "record"],
    &["cli"],
];

/// The layer and the name of the module that holds an item, given by its path from the crate's root.
fn place(path: &[String]) -> Option<(usize, &'static str)> {
    let path = path.join("::") + "::";
    let modules = LAYERS.iter().enumerate().flat_map(|(layer, modules)| modules.iter().map(move |&name| (layer, name)));
    modules.into_iter().find(|(_, name)| path.starts_with(&format!("{name}::")))
}

/// Collects every path that starts with `crate` or `super`, from the crate's root. It works on tokens, so it sees the
/// paths in expressions and macros too.
fn collect_paths(tokens: TokenStream, module: &[String], paths: &mut Vec<Vec<String>>) {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let is_colon = |index: usize| matches!(tokens.get(index), Some(TokenTree::Punct(mark)) if mark.as_char() == ':');
    for (index, token) in tokens.iter().enumerate() {
        let continues_a_path = index >= 2 && is_colon(index - 1) && is_colon(index - 2);
        match token {
            TokenTree::Ident(word)
                if (word == "crate" || word == "super") && is_colon(index + 1) && !continues_a_path =>
            {
                follow(&tokens[index..], module.to_vec(), paths);
            }
            TokenTree::Group(group) => {
                let mut inner = module.to_vec();
                if let [.., TokenTree::Ident(keyword), TokenTree::Ident(name)] = &tokens[..index]
                    && keyword == "mod"
                {
                    inner.push(name.to_string());
                }
                collect_paths(group.stream(), &inner, paths);
            }
            _ => {}
        }
    }
}

/// Extends `path` by the segments that `tokens` start with, through any braces.
fn follow(tokens: &[TokenTree], mut path: Vec<String>, paths: &mut Vec<Vec<String>>) {
    for segment in tokens.chunks(3) {
        match &segment[0] {
            TokenTree::Ident(word) if word == "crate" => path.clear(),
            TokenTree::Ident(word) if word == "super" => _ = path.pop(),
            TokenTree::Ident(word) => path.push(word.to_string()),
            TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
                let inner: Vec<_> = group.stream().into_iter().collect();
                let items = inner.split(|token| matches!(token, TokenTree::Punct(mark) if mark.as_char() == ','));
                for item in items.filter(|item| !item.is_empty()) {
                    follow(item, path.clone(), paths);
                }
                return;
            }
            _ => break,
        }
        if !segment[1..].iter().all(|token| token.to_string() == ":") {
            break;
        }
    }
    paths.push(path);
}

/// The paths in a module's source that lead upwards or sideways.
fn forbidden_paths(module: &[String], source: &str) -> Vec<String> {
    let (own_layer, own_name) = place(module).unwrap_or_else(|| panic!("{module:?} is in no layer"));
    let mut paths = Vec::new();
    collect_paths(source.parse().unwrap(), module, &mut paths);
    paths.retain(|path| place(path).is_none_or(|(layer, name)| name != own_name && layer >= own_layer));
    paths.iter().map(|path| path.join("::")).collect()
}

/// Each file of a layer, with its module's path.
fn sources() -> Vec<(PathBuf, Vec<String>)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut sources = Vec::new();
    let mut pending = vec![root.clone()];
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let Some(name) = path.strip_prefix(&root).unwrap().to_str().unwrap().strip_suffix(".rs") else { continue };
        // These only list modules, or start a program.
        if !["lib", "main", "bin/cargo-profgen", "formats/mod", "stages/mod"].contains(&name) {
            let module = name.trim_end_matches("/mod").split('/').map(String::from).collect();
            sources.push((path, module));
        }
    }
    assert!(sources.len() > 100);
    sources
}

#[test]
fn every_import_goes_down() {
    let mut faults = Vec::new();
    for (file, module) in sources() {
        for path in forbidden_paths(&module, &fs::read_to_string(&file).unwrap()) {
            faults.push(format!("{} uses {path}", file.display()));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn an_import_that_goes_up_or_sideways_is_found_however_it_is_spelt() {
    let module = ["stages", "refine", "nest"].map(String::from);
    for (source, found) in [
        ("use crate::cli::options::Options;", "cli::options::Options"),
        ("use crate::{base::add, stages::{generate, refine}};", "stages::generate"),
        ("use super::super::symbolize::*;", "stages::symbolize"),
        ("fn f() { println!(\"{}\", crate::diagnose::percent(1, 2)); }", "diagnose::percent"),
        ("mod tests { use super::super::super::write; }", "stages::write"),
        ("use crate::Job;", "Job"),
    ] {
        assert_eq!(forbidden_paths(&module, source), [found]);
    }
    assert_eq!(forbidden_paths(&module, "use crate::model::profile; use super::cold; pub(crate) fn f() {}"), [""; 0]);
}

fn collect_strings(tokens: TokenStream, strings: &mut Vec<String>) {
    for token in tokens {
        match token {
            TokenTree::Group(group) => collect_strings(group.stream(), strings),
            TokenTree::Literal(literal) => strings.push(literal.to_string()),
            _ => {}
        }
    }
}

/// `diagnose` may name a flag in its advice.
#[test]
fn no_lower_layer_knows_clap_or_a_flag() {
    let help = Command::new(env!("CARGO_BIN_EXE_profgen")).arg("--help").output().unwrap().stdout;
    let help = String::from_utf8(help).unwrap();
    let flags_in = |text: &str| -> BTreeSet<String> {
        let words = text.split(|character: char| character != '-' && !character.is_ascii_alphanumeric());
        words.filter(|word| word.starts_with("--") && word.len() > 2).map(String::from).collect()
    };
    let headings: Vec<_> =
        help.lines().filter(|line| line.starts_with("      --") || line.starts_with("  -")).collect();
    let mut flags = flags_in(&headings.join("\n"));
    // perf has a flag of this name too.
    assert!(flags.remove("--show-mmap-events"));

    for (file, module) in sources().into_iter().filter(|(_, module)| module[0] != "cli") {
        let source = fs::read_to_string(&file).unwrap();
        assert!(!source.contains("clap::") && !source.contains("indicatif::"), "{}", file.display());
        let mut strings = Vec::new();
        collect_strings(source.parse().unwrap(), &mut strings);
        let named = flags_in(&strings.join(" "));
        let named: Vec<_> = named.intersection(&flags).collect();
        assert!(module[0] == "diagnose" || named.is_empty(), "{} names {named:?}", file.display());
    }
}
