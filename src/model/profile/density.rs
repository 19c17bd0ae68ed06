//! Takes a profile, and gives its density, which tells whether there were enough samples.
//!
//! A function's density is the mean execution count of its locations. The profile's is that of the least dense among
//! the functions that matter.

use rayon::prelude::*;

use super::Profile;
use super::tree::NodeId;
use crate::base::{add, sum};

/// The functions that matter are the densest ones that together hold `cutoff` millionths of all counts.
pub fn density(profile: &Profile, cutoff: u32) -> f64 {
    let top_level = profile.top_level().into_par_iter();
    let mut functions: Vec<Function> = top_level.filter_map(|node| Function::measure(profile, node)).collect();
    // The densest come first, and among equals the lightest.
    functions.sort_unstable_by(|a, b| b.density.total_cmp(&a.density).then(a.count_sum.cmp(&b.count_sum)));

    let whole_sum = sum(functions.iter().map(|function| function.count_sum));
    let wanted_sum = whole_sum as f32 * cutoff as f32 / 1e6;
    let mut taken_sum = 0;
    let mut least_density = 0.0;
    for function in functions {
        if taken_sum as f32 >= wanted_sum {
            break;
        }
        add(&mut taken_sum, function.count_sum);
        least_density = function.density;
    }
    least_density
}

/// A top-level profile together with its inlinees.
struct Function {
    density: f64,
    count_sum: u64,
}

impl Function {
    /// Gives nothing if there is no execution count.
    fn measure(profile: &Profile, node: NodeId) -> Option<Self> {
        let mut body = BodyTotals::default();
        body.add_with_inlinees(profile, node);
        if body.locations == 0 {
            return None;
        }
        Some(Self { density: body.count_sum as f64 / body.locations as f64, count_sum: body.count_sum })
    }
}

#[derive(Default)]
struct BodyTotals {
    count_sum: u64,
    locations: u64,
}

impl BodyTotals {
    fn add_with_inlinees(&mut self, profile: &Profile, node: NodeId) {
        if let Some(samples) = profile.samples(node) {
            for (_, count) in samples.body() {
                add(&mut self.count_sum, count);
                self.locations += 1;
            }
        }
        for inlinee in profile.inlinees(node) {
            self.add_with_inlinees(profile, inlinee);
        }
    }
}
