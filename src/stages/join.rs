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
    for (_, part) in &mut parts {
        part.profile.move_checksums_into_samples();
    }
    let checksums = heaviest_versions(parts.iter().map(|(_, part)| &part.profile));

    let mut facts = JoinFacts::default();
    let mut whole: Option<Profile> = None;
    for (index, Part { mut profile, .. }) in parts {
        let mut dropped = drop_other_versions(&mut profile, &checksums);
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
        for node in profile.top_level() {
            if let Some(samples) = profile.samples(node).filter(|samples| samples.checksum != 0) {
                let by_checksum = totals.entry(guid_of(profile, node)).or_default();
                add(by_checksum.entry(samples.checksum).or_default(), samples.total);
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

/// Removes the functions whose checksum is not the one in `kept`, and returns their totals by name.
fn drop_other_versions(profile: &mut Profile, kept: &HashMap<Guid, u64>) -> BTreeMap<Vec<u8>, u64> {
    let mut totals = BTreeMap::new();
    let mut dropped = HashSet::default();
    for node in profile.top_level() {
        if let Some(samples) = profile.samples(node)
            && kept.get(&guid_of(profile, node)).is_some_and(|&checksum| checksum != samples.checksum)
        {
            let name = profile.names().get(profile.tree.name(node));
            add(totals.entry(name.to_vec()).or_default(), samples.total);
            profile.remove_samples(node);
            dropped.insert(node);
        }
    }
    // Inlinees go with their caller. A context stands alone, so those of its callees stay.
    if profile.structure == Structure::Nested {
        profile.tree.retain_children(Tree::ROOT, |_, node| !dropped.contains(&node));
    }
    totals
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
