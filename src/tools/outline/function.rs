//! One function of the source, and what the binary shows at each of its locations.

use super::stem;
use crate::model::function::NameHash;
use crate::model::instruction::Ingredient;
use crate::model::profile::location::Location;
use crate::model::profile::names::Guid;

pub struct Function {
    pub name: Box<[u8]>,
    /// See [`stem::of`].
    pub stem: NameHash,
    /// It is 0 without probes.
    pub checksum: u64,
    /// Those of the functions of this name in other binaries of the build, where they differ.
    pub other_checksums: Vec<u64>,
    /// If not, both outlines stay empty.
    pub is_outlined: bool,
    /// With probes, the lines have no discriminators.
    pub lines: Outline,
    pub probes: Outline,
}

impl Function {
    pub fn new(name: &[u8], is_outlined: bool) -> Self {
        Self {
            name: name.into(),
            stem: stem::of(name),
            checksum: 0,
            other_checksums: Vec::new(),
            is_outlined,
            lines: Outline::default(),
            probes: Outline::default(),
        }
    }
}

/// Something by which a location can be recognized.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mark {
    /// Some code of the line stands in this column.
    Column(u32),
    /// An instruction of the line has this.
    Code(Ingredient),
    /// The probe is that of a block.
    Block,
    /// The instruction at the probe has this line of the function, and this column.
    Source { line: u32, column: u32 },
    /// A direct call, inlined or not.
    Call(Guid),
    /// An indirect call or jump, or a call into another file.
    UnknownCall,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Point {
    pub location: Location,
    pub mark: Mark,
}

/// The points of one function. Once it is normalized, they are sorted and distinct.
#[derive(Default)]
pub struct Outline {
    pub points: Vec<Point>,
}

impl Outline {
    /// A function can have thousands of equal copies, so repeats are removed before the list grows.
    pub fn push(&mut self, location: Location, mark: Mark) {
        let point = Point { location, mark };
        if self.points.last() == Some(&point) {
            return;
        }
        if self.points.len() == self.points.capacity() {
            self.points.sort();
            self.points.dedup();
            self.points.reserve_exact(self.points.len() / 2 + 1);
        }
        self.points.push(point);
    }

    pub fn normalize(&mut self) {
        self.points.sort();
        self.points.dedup();
        self.points.shrink_to_fit();
    }

    pub fn is_empty(&self) -> bool {
        self.points.is_empty()
    }

    pub fn at(&self, location: Location) -> &[Point] {
        let start = self.points.partition_point(|point| point.location < location);
        let len = self.points[start..].partition_point(|point| point.location == location);
        &self.points[start..start + len]
    }

    /// The points of a line, with any discriminator.
    pub fn on_line(&self, line: u32) -> &[Point] {
        let start = self.points.partition_point(|point| point.location.line < line);
        let len = self.points[start..].partition_point(|point| point.location.line == line);
        &self.points[start..start + len]
    }

    pub fn has(&self, location: Location) -> bool {
        !self.at(location).is_empty()
    }

    /// The points that optimization changes least.
    pub fn source_points(&self) -> impl Iterator<Item = Point> {
        self.points.iter().copied().filter(|point| !matches!(point.mark, Mark::Code(_)))
    }

    /// Each comes once.
    pub fn locations(&self) -> impl Iterator<Item = Location> {
        self.points.chunk_by(|a, b| a.location == b.location).map(|points| points[0].location)
    }

    /// The direct calls.
    pub fn calls(&self) -> impl Iterator<Item = Call> {
        self.points.iter().filter_map(Point::call)
    }

    /// The functions that are called directly at a location.
    pub fn callees_at(&self, location: Location) -> impl Iterator<Item = Guid> {
        self.at(location).iter().filter_map(Point::call).map(|call| call.callee)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Call {
    pub location: Location,
    pub callee: Guid,
}

impl Point {
    pub fn is_call(&self) -> bool {
        matches!(self.mark, Mark::Call(_) | Mark::UnknownCall)
    }

    fn call(&self) -> Option<Call> {
        match self.mark {
            Mark::Call(callee) => Some(Call { location: self.location, callee }),
            _ => None,
        }
    }
}
