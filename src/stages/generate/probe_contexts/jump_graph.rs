//! Takes the calls and tail calls that were sampled, and gives the only chain of jumps from a call to a function.
//!
//! Either end of a chain can have thousands of edges: a virtual call reaches every thunk, and a dispatcher is called
//! from everywhere and jumps anywhere. So a search starts from both ends, and goes on where it has less to do.

use foldhash::{HashMap, HashSet};

use crate::base::address::CodeAddress;
use crate::model::function::FunctionId;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    /// A call instruction, where a chain starts.
    Call(CodeAddress),
    Function(FunctionId),
}

/// A call or a tail call, with the address of its instruction.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Edge {
    from: Node,
    address: CodeAddress,
    to: Node,
}

impl Edge {
    fn call(address: CodeAddress, callee: Node) -> Self {
        Self { from: Node::Call(address), address, to: callee }
    }
}

#[derive(Default)]
pub struct JumpGraph {
    edges: HashSet<Edge>,
    leaving: HashMap<Node, Vec<Edge>>,
    /// It has only the tail calls. A search is about one call, which it looks up in `edges`.
    entering: HashMap<Node, Vec<Edge>>,
    #[cfg(test)]
    edges_followed: std::sync::atomic::AtomicUsize,
}

/// What a search may use.
struct Bounds<'a> {
    /// The nodes that the path has passed already.
    passed: &'a HashSet<Node>,
    avoided: Option<Edge>,
    most_edges: usize,
}

/// One half of a breadth-first search.
struct Half {
    /// Each node with the edge by which it was found. The first has none.
    reached: HashMap<Node, Option<Edge>>,
    /// The nodes that were found last.
    frontier: Vec<Node>,
    edges_followed: usize,
}

#[derive(Clone, Copy)]
enum Direction {
    Forward,
    Backward,
}

impl JumpGraph {
    pub fn add_call(&mut self, address: CodeAddress, callee: FunctionId) {
        let edge = Edge::call(address, Node::Function(callee));
        if self.edges.insert(edge) {
            self.leaving.entry(edge.from).or_default().push(edge);
        }
    }

    pub fn add_jump(&mut self, from: FunctionId, address: CodeAddress, to: FunctionId) {
        let edge = Edge { from: Node::Function(from), address, to: Node::Function(to) };
        if self.edges.insert(edge) {
            self.leaving.entry(edge.from).or_default().push(edge);
            self.entering.entry(edge.to).or_default().push(edge);
        }
    }

    /// Whether any tail call leads to the function.
    #[inline]
    pub fn is_jumped_to(&self, function: FunctionId) -> bool {
        self.entering.contains_key(&Node::Function(function))
    }

    /// The jumps of the only path from the call to `goal` that has at most `max_jumps`, and enters no function twice.
    ///
    /// It finds one path, and then makes sure that no other leaves that one at any point.
    pub fn only_chain(&self, call: CodeAddress, goal: FunctionId, max_jumps: usize) -> Option<Vec<CodeAddress>> {
        let goal = Node::Function(goal);
        // The first edge is the call itself.
        let most_edges = max_jumps.saturating_add(1);
        let mut passed = HashSet::default();
        let path =
            self.shortest_path(Node::Call(call), goal, &Bounds { passed: &passed, avoided: None, most_edges })?;
        if path.len() == 1 {
            return Some(Vec::new());
        }
        for (index, &taken) in path.iter().enumerate() {
            let bounds = Bounds { passed: &passed, avoided: Some(taken), most_edges: most_edges - index };
            if self.shortest_path(taken.from, goal, &bounds).is_some() {
                return None;
            }
            passed.insert(taken.from);
        }
        Some(path[1..].iter().map(|jump| jump.address).collect())
    }

    fn shortest_path(&self, start: Node, goal: Node, bounds: &Bounds) -> Option<Vec<Edge>> {
        let mut forward = Half::starting_at(start);
        let mut backward = Half::starting_at(goal);
        // Each round makes the paths longer by one edge, so the first meeting is on a shortest one.
        for _ in 0..bounds.most_edges {
            if forward.frontier.is_empty() || backward.frontier.is_empty() {
                return None;
            }
            let meeting = if self.cost(&forward, Direction::Forward) <= self.cost(&backward, Direction::Backward) {
                self.advance(&mut forward, Direction::Forward, &backward, start, bounds)
            } else {
                self.advance(&mut backward, Direction::Backward, &forward, start, bounds)
            };
            if let Some(meeting) = meeting {
                let mut path = forward.way_back(meeting, |edge| edge.from);
                path.reverse();
                path.extend(backward.way_back(meeting, |edge| edge.to));
                return Some(path);
            }
        }
        None
    }

    /// How many edges a half will have followed after [`Self::advance`]. The earlier ones count, or else a search would
    /// walk all of a long chain rather than try the two edges at its other end.
    fn cost(&self, half: &Half, direction: Direction) -> usize {
        half.edges_followed + half.frontier.iter().map(|&node| self.edges_at(node, direction).len()).sum::<usize>()
    }

    /// Moves the frontier of one half on by an edge. Returns the first node that the other half has reached too.
    fn advance(
        &self,
        half: &mut Half,
        direction: Direction,
        other: &Half,
        start: Node,
        bounds: &Bounds,
    ) -> Option<Node> {
        for node in std::mem::take(&mut half.frontier) {
            let call = match (direction, start) {
                (Direction::Backward, Node::Call(address)) => self.edges.get(&Edge::call(address, node)),
                _ => None,
            };
            for &edge in call.into_iter().chain(self.edges_at(node, direction)) {
                half.edges_followed += 1;
                #[cfg(test)]
                self.edges_followed.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
                let next = match direction {
                    Direction::Forward => edge.to,
                    Direction::Backward => edge.from,
                };
                if bounds.avoided == Some(edge) || bounds.passed.contains(&next) || half.reached.contains_key(&next) {
                    continue;
                }
                half.reached.insert(next, Some(edge));
                if other.reached.contains_key(&next) {
                    return Some(next);
                }
                half.frontier.push(next);
            }
        }
        None
    }

    fn edges_at(&self, node: Node, direction: Direction) -> &[Edge] {
        let edges = match direction {
            Direction::Forward => &self.leaving,
            Direction::Backward => &self.entering,
        };
        edges.get(&node).map_or(&[], Vec::as_slice)
    }
}

impl Half {
    fn starting_at(node: Node) -> Self {
        Self { reached: [(node, None)].into_iter().collect(), frontier: vec![node], edges_followed: 0 }
    }

    /// The edges from `node` to where this half started. `nearer_end` gives the end of an edge that was found first.
    fn way_back(&self, mut node: Node, nearer_end: fn(Edge) -> Node) -> Vec<Edge> {
        let mut edges = Vec::new();
        while let Some(edge) = self.reached[&node] {
            edges.push(edge);
            node = nearer_end(edge);
        }
        edges
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALL: CodeAddress = CodeAddress(0);

    /// The rule as it is stated: list every path from `node`.
    fn all_paths(graph: &JumpGraph, node: Node, goal: Node, path: &mut Vec<Edge>, paths: &mut Vec<Vec<Edge>>) {
        if node == goal {
            paths.push(path.clone());
            return;
        }
        for &edge in graph.edges_at(node, Direction::Forward) {
            if path.iter().all(|earlier| earlier.to != edge.to) {
                path.push(edge);
                all_paths(graph, edge.to, goal, path, paths);
                path.pop();
            }
        }
    }

    #[test]
    fn a_chain_is_given_if_it_is_the_only_path() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut chains_of_several_jumps = 0;
        for _ in 0..20_000 {
            let mut graph = JumpGraph::default();
            for _ in 0..random.u32(1..4) {
                graph.add_call(CALL, FunctionId(random.u32(..8)));
            }
            graph.add_call(CodeAddress(100), FunctionId(random.u32(..8)));
            for address in 1..random.u32(4..14) {
                graph.add_jump(FunctionId(random.u32(..8)), CodeAddress(address), FunctionId(random.u32(..8)));
            }
            let max_jumps = random.usize(..7);
            let mut paths = Vec::new();
            all_paths(&graph, Node::Call(CALL), Node::Function(FunctionId(0)), &mut Vec::new(), &mut paths);
            paths.retain(|path| path.len() <= max_jumps + 1);
            let expected: Vec<_> = match &paths[..] {
                [only] => only[1..].iter().map(|jump| jump.address).collect(),
                _ => Vec::new(),
            };
            chains_of_several_jumps += usize::from(expected.len() > 1);
            assert_eq!(graph.only_chain(CALL, FunctionId(0), max_jumps).unwrap_or_default(), expected);
        }
        assert!(chains_of_several_jumps > 500);
    }

    const WIDTH: u32 = 1000;

    #[test]
    fn a_call_of_many_thunks_costs_a_few_edges_for_each() {
        let mut graph = JumpGraph::default();
        for thunk in 1..=WIDTH {
            graph.add_call(CALL, FunctionId(thunk));
            graph.add_jump(FunctionId(thunk), CodeAddress(thunk), FunctionId(WIDTH + thunk));
        }
        for thunk in 1..=WIDTH {
            assert_eq!(graph.only_chain(CALL, FunctionId(WIDTH + thunk), usize::MAX), Some(vec![CodeAddress(thunk)]));
        }
        assert!(graph.edges_followed.into_inner() < 10 * WIDTH as usize);
    }

    #[test]
    fn a_long_chain_with_dead_ends_costs_a_few_edges_for_each_jump() {
        let mut graph = JumpGraph::default();
        graph.add_call(CALL, FunctionId(0));
        for link in 0..WIDTH {
            graph.add_jump(FunctionId(link), CodeAddress(link), FunctionId(link + 1));
            graph.add_jump(FunctionId(link), CodeAddress(WIDTH + link), FunctionId(2 * WIDTH + link));
        }
        let jumps = (0..WIDTH).map(CodeAddress).collect();
        assert_eq!(graph.only_chain(CALL, FunctionId(WIDTH), usize::MAX), Some(jumps));
        assert!(graph.edges_followed.into_inner() < 10 * WIDTH as usize);
    }

    #[test]
    fn a_dispatcher_between_many_thunks_and_many_targets_costs_a_few_edges_for_each() {
        let dispatcher = FunctionId(0);
        let dispatch = CodeAddress(0);
        let mut graph = JumpGraph::default();
        for thunk in 1..=WIDTH {
            graph.add_call(CodeAddress(WIDTH + thunk), FunctionId(thunk));
            graph.add_jump(FunctionId(thunk), CodeAddress(thunk), dispatcher);
            graph.add_jump(dispatcher, dispatch, FunctionId(WIDTH + thunk));
        }
        for thunk in 1..=WIDTH {
            let chain = graph.only_chain(CodeAddress(WIDTH + thunk), FunctionId(WIDTH + thunk), usize::MAX);
            assert_eq!(chain, Some(vec![CodeAddress(thunk), dispatch]));
        }
        assert!(graph.edges_followed.into_inner() < 10 * WIDTH as usize);
    }
}
