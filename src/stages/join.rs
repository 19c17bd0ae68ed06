//! The *join* stage takes the profiles of several binaries, and gives one profile of them all.
//!
//! It comes before *refine*, so that what is hot, cold or worth inlining is judged on the whole.
//!
//! The compiler finds a profile by the function's name alone, so functions of one name add up. With pseudo probes it
//! also compares a checksum, and uses the profile only for the version that has it. Counts of two versions cannot be
//! added and only one can be listed, so the version with the most counts stays and the others are reported.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use crate::base::{add, sum};
use crate::model::facts::{DroppedVersion, JoinFacts};
use crate::model::profile::addition::Weight;
use crate::model::profile::names::Guid;
use crate::model::profile::samples::Samples;
use crate::model::profile::tree::{NodeId, Tree};
use crate::model::profile::{Profile, Structure};
use crate::model::symbols::sizes::Sizes;

/// A profile that is ready to be refined, with what the later stages need of its binary.
pub struct Part {
    pub profile: Profile,
    pub sizes: Option<Sizes>,
    /// Names in order, each ending in NUL.
    pub symbol_list: Vec<u8>,
}

/// There is at least one part. All have one structure, and those with counts are all of lines or all of probes.
pub fn join(parts: Vec<Part>) -> (Part, JoinFacts) {
    // The heaviest leads, so that it need not be copied and the order of the binaries decides as little as it can.
    let mut parts: Vec<(usize, Part)> = parts.into_iter().enumerate().collect();
    parts.sort_by_cached_key(|(_, part)| Reverse(total_of(&part.profile)));
    let symbol_list = union_of_lists(parts.iter().map(|(_, part)| part.symbol_list.as_slice()));
    let sizes = Sizes::join(parts.iter_mut().filter_map(|(_, part)| part.sizes.take()).collect());
    let checksums = heaviest_versions(parts.iter().map(|(_, part)| &part.profile));

    let mut facts = JoinFacts::default();
    let mut whole: Option<Profile> = None;
    for (index, Part { mut profile, .. }) in parts {
        let mut dropped = drop_other_versions(&mut profile, &checksums);
        profile.move_checksums_into_samples();
        match &mut whole {
            None => whole = Some(profile),
            Some(whole) => {
                if profile.traits.has_fs_discriminators != whole.traits.has_fs_discriminators {
                    profile.traits.has_fs_discriminators = whole.traits.has_fs_discriminators;
                    if total_of(&profile) != 0 {
                        facts.with_other_discriminators.push(index);
                    }
                }
                // Only a part without counts can be of another kind, and its zeros would mean nothing here.
                let added = whole.add_profile(&profile, Weight::ONE).unwrap_or_default();
                for conflict in added.conflicts {
                    add(dropped.entry(profile.names().get(conflict.function).to_vec()).or_default(), conflict.total);
                }
            }
        }
        let with_counts = dropped.into_iter().filter(|&(_, total)| total != 0);
        facts.dropped.extend(with_counts.map(|(function, total)| DroppedVersion { part: index, function, total }));
    }
    (Part { profile: whole.expect("there is a part"), sizes, symbol_list }, facts)
}

fn total_of(profile: &Profile) -> u64 {
    sum(profile.top_level().into_iter().map(|node| profile.total(node)))
}

/// For each function that has several versions, the checksum of the one with the most counts.
///
/// Inlinees of a nested profile do not count. Each belongs to its caller, and the compiler checks it there.
fn heaviest_versions<'a>(profiles: impl Iterator<Item = &'a Profile>) -> HashMap<Guid, u64> {
    let mut totals: HashMap<Guid, BTreeMap<u64, u64>> = HashMap::default();
    for profile in profiles.filter(|profile| profile.traits.is_probe_based) {
        for node in versions(profile) {
            let checksum = profile.checksum(node);
            if checksum != 0 {
                let by_checksum = totals.entry(guid_of(profile, node)).or_default();
                add(by_checksum.entry(checksum).or_default(), profile.total(node));
            }
        }
    }
    let mut heaviest = HashMap::default();
    for (function, by_checksum) in totals.into_iter().filter(|(_, by_checksum)| by_checksum.len() > 1) {
        if let Some((checksum, _)) = by_checksum.into_iter().max_by_key(|&(_, total)| total) {
            heaviest.insert(function, checksum);
        }
    }
    heaviest
}

/// The nodes that stand for a version of a function. A context counts even if it only leads to others.
fn versions(profile: &Profile) -> Vec<NodeId> {
    if profile.structure == Structure::Nested {
        return profile.top_level();
    }
    let mut nodes = Vec::new();
    profile.tree.for_each_under(Tree::ROOT, &mut |node| nodes.push(node));
    nodes
}

/// Removes the functions whose checksum is not the one in `kept`, and returns their totals by name.
fn drop_other_versions(profile: &mut Profile, kept: &HashMap<Guid, u64>) -> BTreeMap<Vec<u8>, u64> {
    let mut dropped = versions(profile);
    dropped.retain(|&node| kept.get(&guid_of(profile, node)).is_some_and(|&kept| kept != profile.checksum(node)));
    let mut totals = BTreeMap::new();
    let mut callees = Vec::new();
    for &node in &dropped {
        let name = profile.names().get(profile.tree.name(node));
        add(totals.entry(name.to_vec()).or_default(), profile.total(node));
        profile.remove_samples(node);
        callees.extend(profile.tree.children(node));
        profile.tree.take_children(node);
    }
    match profile.structure {
        // Inlinees go with their caller.
        Structure::Nested => {
            let dropped: HashSet<NodeId> = dropped.into_iter().collect();
            profile.tree.retain_children(Tree::ROOT, |_, node| !dropped.contains(&node));
        }
        // A callee keeps its counts, but its call site means another place in the version that stays.
        Structure::Contexts => {
            for callee in callees {
                merge_into_base(profile, callee);
            }
        }
    }
    totals
}

/// Adds a detached context, with all below it, to its function's profile without context.
fn merge_into_base(profile: &mut Profile, context: NodeId) {
    let base = profile.tree.base(profile.tree.name(context));
    let mut waiting = vec![(base, context)];
    while let Some((destination, source)) = waiting.pop() {
        if let Some(packed) = profile.samples(source) {
            let mut samples = Samples::default();
            samples.unpack(packed);
            profile.accumulate(destination, samples);
            if destination != base {
                profile.tree.add_attributes(destination, profile.tree.attributes(source));
            }
            profile.remove_samples(source);
        }
        let mut children = profile.tree.take_children(source);
        while let Some(child) = profile.tree.next(&mut children) {
            let counterpart = profile.tree.child_at(destination, profile.tree.site_of(child));
            waiting.push((counterpart, child));
        }
    }
}

fn guid_of(profile: &Profile, node: NodeId) -> Guid {
    profile.names().guid(profile.tree.name(node))
}

fn union_of_lists<'a>(lists: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut names: Vec<&[u8]> = lists.flat_map(|list| list.split_inclusive(|&byte| byte == 0)).collect();
    names.sort_unstable();
    names.dedup();
    names.concat()
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;
    use crate::formats::codec;
    use crate::io::input::Source;
    use crate::model::compat::Compat;
    use crate::model::settings::{Format, WriteSettings};

    /// Each context is given with its one count and its checksum.
    fn text_of(contexts: &[(&str, u64, u64)]) -> String {
        let entry =
            |(context, count, sum): &(_, _, _)| format!("[{context}]:{count}:0\n 1: {count}\n !CFGChecksum: {sum}\n");
        contexts.iter().map(entry).collect()
    }

    fn part(contexts: &[(&str, u64, u64)]) -> Part {
        let source = Source::Stream { name: "test".into(), stream: Box::new(Cursor::new(text_of(contexts))) };
        let profile = codec::read(source, Compat::OFF.new_names()).unwrap().profile;
        Part { profile, sizes: None, symbol_list: Vec::new() }
    }

    #[test]
    fn the_callees_of_a_dropped_version_go_to_their_bases() {
        let hotter = part(&[("main", 900, 1), ("main:2 @ work", 80, 3)]);
        let colder = part(&[
            ("main", 5, 2),
            ("main:2 @ work", 30, 3),
            ("main:7 @ work", 20, 3),
            ("main:7 @ work:4 @ leaf", 9, 4),
            ("main:7 @ work:5 @ main:2 @ leaf", 6, 4),
            ("work", 10, 3),
        ]);
        let (whole, facts) = join(vec![hotter, colder]);
        let mut text = Cursor::new(Vec::new());
        let settings = WriteSettings { format: Format::Text, ..WriteSettings::default() };
        codec::write(&whole.profile, &[], &settings, Compat::OFF, &mut text).unwrap();
        let expected =
            [("main", 900, 1), ("main:2 @ work", 80, 3), ("work", 60, 3), ("work:4 @ leaf", 9, 4), ("leaf", 6, 4)];
        assert_eq!(String::from_utf8(text.into_inner()).unwrap(), text_of(&expected));
        assert_eq!(facts.dropped.iter().map(|version| version.total).collect::<Vec<_>>(), [5]);
    }
}
