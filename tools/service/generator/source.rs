//! Draws the service's functions: their names, and the blocks, calls and inlined calls of each.
//!
//! As in a real program, every copy of an inlined function has the same body. Functions that are not inlined are
//! numbered by role: first the utilities, which are hot and called from everywhere; then the logic, which makes the
//! deep stacks; then those that never run.

use std::ops::Range;

use md5::{Digest, Md5};

use super::random::Random;

const PROBES_PER_FUNCTION: usize = 100;
const PROBES_PER_INLINEE: usize = 30;
const UTILITY_SHARE: f64 = 0.01;
const LOGIC_SHARE: f64 = 0.18;

/// The logarithm of a function's number of probes has this standard deviation.
const SIZE_SIGMA: f64 = 1.5;
const MOST_PROBES: f64 = 40_000.0;
/// The median size of the logic's functions and of the utilities, to that of a function that never runs.
const LOGIC_SIZE: f64 = 3.0;
const UTILITY_SIZE: f64 = 1.2;

const DEEPEST_INLINING: usize = 24;
/// Inlinees with one more level of inlining in them are rarer by this factor.
const HEIGHT_DECAY: f64 = 0.72;
/// The share of a function's own statements that are inlined calls.
const INLINED_SHARE: f64 = 0.5;
/// The chance of one more inlined call, and of one more block or call, in an inlinee.
const MORE_INLINED: f64 = 0.33;
const MORE_PROBES: f64 = 0.36;
/// The share of calls among the probes that follow a function's first.
const CALL_SHARE: f64 = 0.22;

const INDIRECT_CALLS: f64 = 0.08;
const CALLS_TO_UTILITIES: f64 = 0.7;
const RECURSIVE_LOGIC: f64 = 0.1;
const TAIL_CALLERS: f64 = 0.1;

/// An index into [`Source::functions`].
pub type FunctionId = usize;

/// A statement's probe has its position in the body as its index, counting from 1.
pub enum Statement {
    Block,
    /// A call with several callees is indirect.
    Call(Box<[FunctionId]>),
    Inlined(FunctionId),
}

pub struct Function {
    pub name: String,
    pub guid: u64,
    pub body: Vec<Statement>,
    pub tail_callee: Option<FunctionId>,
    /// With those of its inlinees.
    probes: usize,
}

pub struct Source {
    /// Those that have code of their own, and then the inlinees.
    pub functions: Vec<Function>,
    pub with_code: usize,
    pub logic: Range<FunctionId>,
    /// The inlinees, by the levels of inlining within them.
    by_height: Vec<Range<FunctionId>>,
}

impl Source {
    pub fn draw(probes: usize, random: &mut Random) -> Self {
        let with_code = probes / PROBES_PER_FUNCTION;
        let share = |share: f64| (with_code as f64 * share).ceil() as usize;
        let logic = share(UTILITY_SHARE)..share(UTILITY_SHARE + LOGIC_SHARE);
        let mut source = Self { functions: Vec::new(), with_code, logic, by_height: Vec::new() };
        source.functions.extend((0..with_code).map(|id| Function::named(id, random)));
        source.draw_inlinees(probes / PROBES_PER_INLINEE, random);

        let sizes: Vec<f64> = (0..with_code).map(|id| source.relative_size(id, random)).collect();
        let unit = probes as f64 / sizes.iter().sum::<f64>();
        for (id, size) in sizes.into_iter().enumerate() {
            source.draw_body(id, (size * unit).min(MOST_PROBES).round() as usize, random);
        }
        source
    }

    pub fn runs(&self, function: FunctionId) -> bool {
        function < self.logic.end
    }

    fn relative_size(&self, function: FunctionId, random: &mut Random) -> f64 {
        if function < self.logic.start {
            // With a wide spread, a few hot functions would decide the shape of the whole trace.
            return random.log_normal(UTILITY_SIZE, SIZE_SIGMA / 2.0);
        }
        random.log_normal(if self.runs(function) { LOGIC_SIZE } else { 1.0 }, SIZE_SIGMA)
    }

    fn draw_inlinees(&mut self, total: usize, random: &mut Random) {
        for height in 0..DEEPEST_INLINING {
            let count = total as f64 * (1.0 - HEIGHT_DECAY) * HEIGHT_DECAY.powi(height as i32);
            let ids = self.functions.len()..self.functions.len() + count.ceil() as usize;
            for id in ids.clone() {
                let mut function = Function::named(id, random);
                for _ in 0..random.geometric(MORE_PROBES) {
                    function.push(self.block_or_call(random), 1);
                }
                if height > 0 {
                    self.inline_into(&mut function, self.inlinee_of_height(height - 1, random));
                    for _ in 0..random.geometric(MORE_INLINED) {
                        self.inline_into(&mut function, self.inlinee_below(height, random));
                    }
                }
                random.shuffle(&mut function.body[1..]);
                self.functions.push(function);
            }
            self.by_height.push(ids);
        }
    }

    fn draw_body(&mut self, id: FunctionId, probes: usize, random: &mut Random) {
        if self.logic.contains(&id) {
            // So that a stack can always go deeper.
            let callee = if random.chance(RECURSIVE_LOGIC) { id } else { self.logic_function(random) };
            self.functions[id].push(Statement::Call([callee].into()), 1);
            let callee = self.logic_function(random);
            self.functions[id].push(Statement::Call([callee].into()), 1);
        }
        if id > 0 && random.chance(TAIL_CALLERS) {
            // Only to an earlier utility. In a cycle of tail calls, llvm-profgen's result depends on hash order.
            self.functions[id].tail_callee = Some(random.below(id.min(self.logic.start)));
            self.functions[id].probes += 1;
        }
        while self.functions[id].probes < probes {
            let inlinee = self.inlinee_below(DEEPEST_INLINING, random);
            let inlined_probes = self.functions[inlinee].probes;
            if !random.chance(INLINED_SHARE) {
                let statement = self.block_or_call(random);
                self.functions[id].push(statement, 1);
            } else if self.functions[id].probes + inlined_probes <= probes {
                self.functions[id].push(Statement::Inlined(inlinee), inlined_probes);
            }
        }
        random.shuffle(&mut self.functions[id].body[1..]);
    }

    fn inline_into(&self, caller: &mut Function, inlinee: FunctionId) {
        caller.push(Statement::Inlined(inlinee), self.functions[inlinee].probes);
    }

    fn inlinee_below(&self, height: usize, random: &mut Random) -> FunctionId {
        self.inlinee_of_height(random.geometric(HEIGHT_DECAY) % height, random)
    }

    fn inlinee_of_height(&self, height: usize, random: &mut Random) -> FunctionId {
        let ids = &self.by_height[height];
        ids.start + random.skewed_below(ids.len(), 3)
    }

    fn block_or_call(&self, random: &mut Random) -> Statement {
        if !random.chance(CALL_SHARE) {
            return Statement::Block;
        }
        let callees = if random.chance(INDIRECT_CALLS) { 2 + random.geometric(0.3) } else { 1 };
        Statement::Call((0..callees).map(|_| self.callee(random)).collect())
    }

    fn callee(&self, random: &mut Random) -> FunctionId {
        if random.chance(CALLS_TO_UTILITIES) {
            random.skewed_below(self.logic.start, 2)
        } else {
            self.logic_function(random)
        }
    }

    fn logic_function(&self, random: &mut Random) -> FunctionId {
        self.logic.start + random.below(self.logic.len())
    }
}

impl Function {
    /// A function with only its entry block. Its name is a mangled one of about 100 bytes, with a common start.
    fn named(id: FunctionId, random: &mut Random) -> Self {
        let mut identifier = format!("f{id}_");
        let len = random.log_normal(70.0, 0.6) as usize;
        while identifier.len() < len {
            identifier.extend(random.bits().to_le_bytes().map(|byte| char::from(b'a' + byte % 26)));
        }
        let name = format!("_ZN7service{}{identifier}Ev", identifier.len());
        let digest = Md5::digest(&name);
        let guid = u64::from_le_bytes(*digest.first_chunk().expect("16 bytes"));
        Self { name, guid, body: vec![Statement::Block], tail_callee: None, probes: 1 }
    }

    fn push(&mut self, statement: Statement, probes: usize) {
        self.body.push(statement);
        self.probes += probes;
    }
}
