//! Whether there are enough samples: the mean count of a location, in the least dense of the functions that matter.

use rayon::prelude::*;

use super::Profile;
use super::tree::NodeId;
use crate::base::{add, sum};

/// `cutoff` is the share of all counts, in millionths, that those functions hold.
pub fn density(profile: &Profile, cutoff: u32) -> f64 {
    let of_function = |node| {
        let (mut counts, mut locations) = (0, 0);
        measure(profile, node, &mut counts, &mut locations);
        (locations != 0).then(|| (counts as f64 / locations as f64, counts))
    };
    let mut functions: Vec<_> = profile.top_level().into_par_iter().filter_map(of_function).collect();
    functions.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    let wanted = sum(functions.iter().map(|&(_, counts)| counts)) as f32 * cutoff as f32 / 1e6;
    let (mut taken, mut least) = (0, 0.0);
    for (density, counts) in functions {
        if taken as f32 >= wanted {
            break;
        }
        add(&mut taken, counts);
        least = density;
    }
    least
}

fn measure(profile: &Profile, node: NodeId, counts: &mut u64, locations: &mut u64) {
    for (_, count) in profile.samples(node).into_iter().flat_map(|samples| samples.body()) {
        add(counts, count);
        *locations += 1;
    }
    profile.inlinees(node).for_each(|inlinee| measure(profile, inlinee, counts, locations));
}
