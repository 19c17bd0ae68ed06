//! Takes two versions of a function, and gives the new location of each old one.
//!
//! Lines are aligned first, by their calls, columns and instructions. Then either the discriminators within each line
//! are aligned, or the probes are, by their calls and by the lines that they lie on.

use foldhash::{HashMap, HashSet};

use super::align::{Alignment, Feature, Item};
use super::renames::{DISTINCTIVE_POINTS, Renames};
use crate::model::profile::location::Location;
use crate::model::symbols::probes::ENTRY_PROBE;
use crate::tools::outline::{Function, Mark, Point};

pub struct LocationMap {
    /// It is absent if no line or probe has moved.
    positions: Option<Alignment>,
    /// For the old lines whose discriminators are not what they were.
    discriminators: HashMap<u32, Alignment>,
    /// The position at which a function is entered, which no edit moves.
    entry: u32,
}

impl LocationMap {
    pub fn new(old: &Function, new: &Function, renames: &Renames) -> Self {
        let aligner = Aligner { renames };
        if std::ptr::eq(old, new) {
            return Self { positions: None, discriminators: HashMap::default(), entry: 0 };
        }
        if renames.old.is_probe_based { aligner.probes(old, new) } else { aligner.lines_and_discriminators(old, new) }
    }

    /// Whether every location stays as it is.
    pub fn is_identity(&self) -> bool {
        self.positions.is_none() && self.discriminators.is_empty()
    }

    pub fn get(&self, old: Location) -> Option<Location> {
        let discriminator = match self.discriminators.get(&old.line) {
            Some(alignment) => new_position(alignment, old.discriminator, 0)?,
            None => old.discriminator,
        };
        Some(Location { line: self.new_line(old.line)?, discriminator })
    }

    fn new_line(&self, old: u32) -> Option<u32> {
        match &self.positions {
            Some(alignment) => new_position(alignment, old, self.entry),
            None => Some(old),
        }
    }
}

/// The position `fixed` stays, and nothing else gets there.
fn new_position(alignment: &Alignment, old: u32, fixed: u32) -> Option<u32> {
    if old == fixed { Some(fixed) } else { alignment.new_position(old).filter(|&new| new != fixed) }
}

/// How much of their lines two functions share, from 0 to 1. Without lines, only the checksum can tell.
pub fn similarity(old: &Function, new: &Function, renames: &Renames) -> f64 {
    if old.lines.is_empty() || new.lines.is_empty() {
        return f64::from(old.is_outlined && old.checksum != 0 && old.checksum == new.checksum);
    }
    Aligner { renames }.align_lines(old, new).similarity()
}

/// Whether little of a sizable function is left under its name.
pub fn is_replaced(old: &Function, new: &Function, renames: &Renames) -> bool {
    const MOST_KEPT: f64 = 0.25;
    old.lines.source_points().count() >= DISTINCTIVE_POINTS
        && old.lines.points != new.lines.points
        && !new.lines.is_empty()
        && Aligner { renames }.align_lines(old, new).share_kept() < MOST_KEPT
}

struct Aligner<'a> {
    renames: &'a Renames<'a>,
}

#[derive(Clone, Copy)]
enum Version {
    Old,
    New,
}

impl Aligner<'_> {
    fn lines(&self, old: &Function, new: &Function) -> LocationMap {
        // The code of a folded function is not there to be compared.
        let is_unknown = old.lines.is_empty() || new.lines.is_empty();
        let alignment = self.align_lines(old, new);
        let positions = if is_unknown || alignment.is_in_place() { None } else { Some(alignment) };
        LocationMap { positions, discriminators: HashMap::default(), entry: 0 }
    }

    fn align_lines(&self, old: &Function, new: &Function) -> Alignment {
        let lines = |function: &Function, version| {
            items(
                &function.lines.points,
                |location| location.line,
                |point| {
                    let Location { discriminator, .. } = point.location;
                    [
                        self.feature(point.mark, version),
                        (discriminator != 0).then_some(Feature::Discriminator(discriminator)),
                    ]
                },
            )
        };
        Alignment::of(&lines(old, Version::Old), &lines(new, Version::New))
    }

    fn lines_and_discriminators(&self, old: &Function, new: &Function) -> LocationMap {
        let mut map = self.lines(old, new);
        let blocks = |points, version| {
            items(points, |location| location.discriminator, |point| [self.feature(point.mark, version), None])
        };
        for old_points in old.lines.points.chunk_by(|a, b| a.location.line == b.location.line) {
            let line = old_points[0].location.line;
            let Some(new_line) = map.new_line(line) else { continue };
            let alignment =
                Alignment::of(&blocks(old_points, Version::Old), &blocks(new.lines.on_line(new_line), Version::New));
            if alignment.has_shifts() {
                map.discriminators.insert(line, alignment);
            }
        }
        map
    }

    fn probes(&self, old: &Function, new: &Function) -> LocationMap {
        let mut map = LocationMap { positions: None, discriminators: HashMap::default(), entry: ENTRY_PROBE };
        // The compiler takes the probes of two functions with one checksum to be the same, and so does this.
        if old.checksum == new.checksum {
            return map;
        }
        let lines = self.lines(old, new);
        let probes = |function: &Function, version| {
            items(
                &function.probes.points,
                |location| location.line,
                |point| {
                    let Mark::Source { line, column } = point.mark else {
                        return [self.feature(point.mark, version), None];
                    };
                    let line = match version {
                        Version::Old => lines.new_line(line),
                        Version::New => Some(line),
                    };
                    [line.map(Feature::Line), line.map(|line| Feature::LineAndColumn(line, column))]
                },
            )
        };
        map.positions = Some(Alignment::of(&probes(old, Version::Old), &probes(new, Version::New)));
        map
    }

    fn feature(&self, mark: Mark, version: Version) -> Option<Feature> {
        match (mark, version) {
            (Mark::Call(callee), Version::Old) => self.renames.new_stem(callee).map(Feature::Call),
            (Mark::Call(callee), Version::New) => {
                self.renames.new.functions.get(&callee).map(|function| Feature::Call(function.stem))
            }
            (Mark::UnknownCall, _) => Some(Feature::UnknownCall),
            (Mark::Column(column), _) => Some(Feature::Column(column)),
            (Mark::Code(ingredient), _) => Some(Feature::Code(ingredient)),
            (Mark::Block | Mark::Source { .. }, _) => None,
        }
    }
}

/// Makes one item of the points that have one position.
fn items(
    points: &[Point],
    position: impl Fn(Location) -> u32,
    features: impl Fn(&Point) -> [Option<Feature>; 2],
) -> Vec<Item> {
    let mut items = Vec::new();
    for group in points.chunk_by(|a, b| position(a.location) == position(b.location)) {
        let distinct: HashSet<Feature> = group.iter().flat_map(&features).flatten().collect();
        items.push(Item { position: position(group[0].location), features: distinct.into_iter().collect() });
    }
    items
}
