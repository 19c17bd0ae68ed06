//! Takes two sequences of numbered items, such as the lines of two versions of a function, and pairs their items.
//!
//! A pair scores by the features that its items share. Its *shift* is the new position less the old one. An edit
//! changes the shift of all that follows, so the best chain of pairs is the one with the highest score after a cost for
//! each change of shift:
//!
//! ```text
//! old   1 f()   2   3 g()   4   5 h()
//!       |       |   |            \
//! new   1 f()   2   3 g()   4   5   6 h()       2 lies between equal shifts, and 4 does not, so 4 has no partner
//! ```
//!
//! Where chains that score alike disagree about an item, nothing tells which is right, and the item has no partner.

use foldhash::HashMap;

use crate::model::function::NameHash;
use crate::model::instruction::Ingredient;

/// What two items can have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Feature {
    /// A call of a function that has this stem.
    Call(NameHash),
    UnknownCall,
    Column(u32),
    Discriminator(u32),
    /// All code of a macro stands in one column, so only its instructions tell such lines apart.
    Code(Ingredient),
    /// The line of a probe, as the new version counts it.
    Line(u32),
    LineAndColumn(u32, u32),
}

/// A score of this much is the weakest evidence there is: one column.
const UNIT: i64 = 16;
/// An edit must be borne out by more than a few columns.
const SHIFT_COST: i64 = 3 * UNIT;
/// Chains whose scores are this close count as equally good.
const MARGIN: i64 = UNIT / 2;
/// The commonest features are left out until no more than this many pairs share one.
const MOST_PAIRS: usize = 1 << 20;

impl Feature {
    fn weight(self) -> i64 {
        match self {
            Self::Call(_) => 6 * UNIT,
            Self::UnknownCall | Self::Line(_) | Self::LineAndColumn(..) => 2 * UNIT,
            Self::Code(Ingredient::Offset(_) | Ingredient::Constant(_)) => UNIT + UNIT / 2,
            Self::Column(_) | Self::Code(Ingredient::Operation(_)) => UNIT,
            Self::Discriminator(_) => UNIT / 4,
        }
    }
}

pub struct Item {
    pub position: u32,
    /// They are distinct.
    pub features: Vec<Feature>,
}

impl Item {
    fn weight(&self) -> i64 {
        self.features.iter().map(|feature| feature.weight()).sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pair {
    pub old: u32,
    pub new: u32,
}

impl Pair {
    fn shift(self) -> i64 {
        i64::from(self.new) - i64::from(self.old)
    }
}

pub struct Alignment {
    /// They are sorted, and no position is in two of them.
    pairs: Vec<Pair>,
    old_len: usize,
    new_len: usize,
}

impl Alignment {
    /// Both sequences are sorted by position, and are taken to start at a shift of 0.
    pub fn of(old: &[Item], new: &[Item]) -> Self {
        let candidates = candidates(old, new);
        let forward = best_chains(candidates.iter(), new.len(), Direction::Forward);
        let mut backward = best_chains(candidates.iter().rev(), new.len(), Direction::Backward);
        backward.reverse();

        let through = |index: usize| forward[index] + backward[index] - candidates[index].score;
        let best = (0..candidates.len()).map(through).max().unwrap_or(0);
        let mut pairs = Vec::new();
        for (index, candidate) in candidates.iter().enumerate() {
            if best > 0 && through(index) + MARGIN >= best {
                pairs.push(candidate.pair);
            }
        }
        Self { pairs: without_rivals(pairs), old_len: old.len(), new_len: new.len() }
    }

    /// The share of the items that are paired, from 0 to 1.
    pub fn similarity(&self) -> f64 {
        self.pairs.len() as f64 / self.old_len.max(self.new_len).max(1) as f64
    }

    /// The share of the old items that are paired, from 0 to 1.
    pub fn share_kept(&self) -> f64 {
        self.pairs.len() as f64 / self.old_len.max(1) as f64
    }

    /// Whether no item has moved, and either most are paired or all of one sequence are.
    pub fn is_in_place(&self) -> bool {
        let is_subset = self.pairs.len() == self.old_len.min(self.new_len);
        (self.similarity() >= 0.5 || is_subset) && !self.has_shifts()
    }

    pub fn has_shifts(&self) -> bool {
        self.pairs.iter().any(|pair| pair.shift() != 0)
    }

    /// The new position of a paired item, or of any position between two pairs that have the same shift.
    pub fn new_position(&self, old: u32) -> Option<u32> {
        let index = self.pairs.partition_point(|pair| pair.old < old);
        let next = self.pairs.get(index)?;
        let shift_before = self.pairs[..index].last().map_or(0, |pair| pair.shift());
        if next.old != old && next.shift() != shift_before {
            return None;
        }
        u32::try_from(i64::from(old) + next.shift()).ok()
    }
}

/// Two items that share a feature.
struct Candidate {
    pair: Pair,
    new_index: usize,
    score: i64,
}

/// They are sorted by their pairs.
fn candidates(old: &[Item], new: &[Item]) -> Vec<Candidate> {
    let holders = holders_of_rare_features(old, new);
    let new_weights: Vec<i64> = new.iter().map(Item::weight).collect();
    let mut candidates = Vec::new();
    let mut shared = HashMap::<usize, i64>::default();
    for item in old {
        for feature in &item.features {
            for &new_index in holders.get(feature).into_iter().flatten() {
                *shared.entry(new_index).or_default() += feature.weight();
            }
        }
        let weight = item.weight();
        for (new_index, shared) in shared.drain() {
            // What the two share counts for less, the more else they have.
            let score = shared * shared / (weight + new_weights[new_index] - shared);
            if score > MARGIN {
                let pair = Pair { old: item.position, new: new[new_index].position };
                candidates.push(Candidate { pair, new_index, score });
            }
        }
    }
    candidates.sort_unstable_by_key(|candidate| candidate.pair);
    candidates
}

/// The indexes of the new items that have each feature, within [`MOST_PAIRS`].
fn holders_of_rare_features(old: &[Item], new: &[Item]) -> HashMap<Feature, Vec<usize>> {
    let mut holders = HashMap::<Feature, Vec<usize>>::default();
    for (index, item) in new.iter().enumerate() {
        for &feature in &item.features {
            holders.entry(feature).or_default().push(index);
        }
    }
    let mut pair_counts = HashMap::<Feature, usize>::default();
    for &feature in old.iter().flat_map(|item| &item.features) {
        *pair_counts.entry(feature).or_default() += holders.get(&feature).map_or(0, Vec::len);
    }
    let mut ascending: Vec<usize> = pair_counts.values().copied().collect();
    ascending.sort_unstable();
    let mut total = 0;
    for count in ascending {
        total += count;
        if total > MOST_PAIRS {
            holders.retain(|feature, _| pair_counts.get(feature).is_some_and(|&pairs| pairs < count));
            break;
        }
    }
    holders
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Forward,
    Backward,
}

/// For each candidate, the score of the best chain that ends with it, coming from that direction.
fn best_chains<'a>(candidates: impl Iterator<Item = &'a Candidate>, new_len: usize, direction: Direction) -> Vec<i64> {
    let candidates: Vec<&Candidate> = candidates.collect();
    let column = |candidate: &Candidate| match direction {
        Direction::Forward => candidate.new_index,
        Direction::Backward => new_len - 1 - candidate.new_index,
    };
    // A chain starts at a shift of 0, and may end at any.
    let mut best_by_shift = HashMap::from_iter([(0, 0)]);
    let empty_chain = if direction == Direction::Forward { -SHIFT_COST } else { 0 };

    let mut best_by_column = PrefixMaxima::new(new_len);
    let mut scores = Vec::with_capacity(candidates.len());
    for row in candidates.chunk_by(|a, b| a.pair.old == b.pair.old) {
        let row_start = scores.len();
        for candidate in row {
            let after_edit = best_by_column.before(column(candidate)) - SHIFT_COST;
            let same_shift = best_by_shift.get(&candidate.pair.shift()).copied().unwrap_or(empty_chain);
            scores.push(candidate.score + after_edit.max(same_shift).max(empty_chain));
        }
        for (candidate, &score) in row.iter().zip(&scores[row_start..]) {
            best_by_column.raise(column(candidate), score);
            best_by_shift.insert(candidate.pair.shift(), score);
        }
    }
    scores
}

/// A Fenwick tree that gives the greatest value before an index, or 0.
struct PrefixMaxima(Vec<i64>);

impl PrefixMaxima {
    fn new(len: usize) -> Self {
        Self(vec![0; len])
    }

    fn raise(&mut self, mut index: usize, value: i64) {
        while let Some(maximum) = self.0.get_mut(index) {
            *maximum = value.max(*maximum);
            index |= index + 1;
        }
    }

    fn before(&self, mut end: usize) -> i64 {
        let mut maximum = 0;
        while end > 0 {
            maximum = maximum.max(self.0[end - 1]);
            end &= end - 1;
        }
        maximum
    }
}

/// Keeps the pairs that share no position with another, and cross none. They are sorted.
fn without_rivals(pairs: Vec<Pair>) -> Vec<Pair> {
    let mut lowest_later = vec![u64::MAX; pairs.len()];
    for index in (1..pairs.len()).rev() {
        lowest_later[index - 1] = lowest_later[index].min(pairs[index].new.into());
    }
    let mut kept = Vec::new();
    let mut highest_earlier = None;
    let mut index = 0;
    for row in pairs.chunk_by(|a, b| a.old == b.old) {
        if let [pair] = *row
            && highest_earlier < Some(pair.new)
            && u64::from(pair.new) < lowest_later[index]
        {
            kept.push(pair);
        }
        highest_earlier = highest_earlier.max(row.last().map(|pair| pair.new));
        index += row.len();
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a line that calls a function of that name, and a dot is a line without features.
    fn items(text: &str) -> Vec<Item> {
        let calls = text.bytes().zip(0..).filter(|&(letter, _)| letter != b'.');
        calls
            .map(|(letter, position)| Item { position, features: vec![Feature::Call(NameHash::of(&[letter]))] })
            .collect()
    }

    /// For each old line, the digit of its new position, or a dash.
    fn positions(old: &str, new: &str) -> String {
        let alignment = Alignment::of(&items(old), &items(new));
        let digit = |position| alignment.new_position(position).and_then(|new| char::from_digit(new, 10));
        (0..old.len() as u32).map(|position| digit(position).unwrap_or('-')).collect()
    }

    #[test]
    fn lines_follow_the_calls_on_both_sides() {
        assert_eq!(positions(".f.g.h", ".f.g.h"), "012345");
        assert_eq!(positions("f.g.h.i", "f.g..h.i"), "012-567");
        assert_eq!(positions("f.x.g.h", "f.g.h"), "0---234");
    }

    #[test]
    fn a_replaced_line_keeps_its_place() {
        assert_eq!(positions("fxg", "fyg"), "012");
    }

    #[test]
    fn a_line_with_two_equal_partners_gets_neither() {
        assert_eq!(positions("f.x.g", "f..x.x..g"), "0---8");
        assert_eq!(positions("f..x.x..g", "f.x.g"), "0-------4");
    }

    #[test]
    fn repeated_calls_are_told_apart_by_their_distances() {
        assert_eq!(positions("fxx.x", "f..xx.x"), "03456");
    }

    #[test]
    fn unrelated_functions_have_no_pairs() {
        assert_eq!(positions("abc", "xyz"), "---");
    }

    #[test]
    fn a_very_long_function_aligns_by_its_rare_features() {
        let item = |position: u32, shift: u32| {
            let call = Feature::Call(NameHash::of(&position.to_le_bytes()));
            Item { position: position + shift, features: vec![Feature::Column(5), call] }
        };
        let old: Vec<Item> = (0..20_000).map(|position| item(position, 0)).collect();
        let new: Vec<Item> = (0..20_000).map(|position| item(position, 7)).collect();
        assert_eq!(Alignment::of(&old, &new).new_position(12_345), Some(12_352));
    }
}
