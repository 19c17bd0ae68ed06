//! Runs a copy of a stopped thread, to learn which branches the thread takes next.
//!
//! Stepping the thread itself costs a round trip through the kernel for each branch, and a recorder that is killed
//! meanwhile leaves a trap flag or debug register behind, which ends the program with `SIGTRAP`. A copy costs neither.
//! It has the thread's registers, reads the thread's memory and keeps its own writes to itself.
//!
//! | Module | Job |
//! | --- | --- |
//! | `code`, `operation` | Decodes instructions, once for many stops |
//! | `machine`, `arithmetic` | Interprets branches and the commonest integer instructions |
//! | `other`, `strings` | Interprets clock reads, and instructions that reach beyond their operands |
//! | `relocate`, `native` | Runs all the rest on the processor, so that their results are exact |
//! | `registers`, `vectors`, `memory` | The copy's state |
//! | `cost` | Estimates how long the thread takes for the same work |

mod arithmetic;
mod code;
mod cost;
mod machine;
mod memory;
mod native;
mod operation;
mod other;
mod registers;
mod relocate;
mod strings;
#[cfg(test)]
mod tests;
mod vectors;

use iced_x86::Register;

pub(super) use self::code::Code;
pub(super) use self::cost::Cost;
use self::machine::Machine;
pub(super) use self::memory::{Memory, PageStore};
pub(super) use self::native::Processor;
use self::registers::Width;
pub(super) use self::vectors::VectorState;

/// Why the copy goes no further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Halt {
    /// It has run as far as it was asked to.
    Limit,
    /// Only the thread itself can make the call.
    SystemCall { number: i64, return_address: u64 },
    /// An instruction faulted, or its memory could not be read.
    Fault,
    /// The recorder cannot run the instruction.
    Unsupported,
}

/// A taken branch, between runtime addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Branch {
    pub from: u64,
    pub to: u64,
    pub kind: BranchKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BranchKind {
    Jump,
    Call { return_address: u64 },
    Return,
}

/// The bytes of one instruction, padded with zeros. The longest has 15.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Encoding(u128);

impl Encoding {
    fn new(bytes: &[u8]) -> Self {
        let mut padded = [0; 16];
        padded[..bytes.len()].copy_from_slice(bytes);
        Self(u128::from_le_bytes(padded))
    }
}

/// The copy of one thread.
pub(super) struct Lookahead<'a> {
    machine: Machine<'a>,
    code: &'a mut Code,
    /// Set once the copy has halted within a block, from where it cannot go on.
    halt: Option<Halt>,
}

impl<'a> Lookahead<'a> {
    pub fn new(
        registers: &libc::user_regs_struct,
        vectors: VectorState,
        memory: Memory<'a>,
        code: &'a mut Code,
        processor: &'a mut Processor,
    ) -> Self {
        code.begin_copy();
        let machine = Machine {
            registers: registers.into(),
            vectors,
            memory,
            processor,
            instruction_cost: 0,
            limit: 0,
            first_time_stamp: None,
        };
        Self { machine, code, halt: None }
    }

    /// Runs through the next taken branch, unless the copy halts or its cost reaches `limit` first.
    pub fn next_branch(&mut self, limit: Cost) -> Result<Branch, Halt> {
        if let Some(halt) = self.halt {
            return Err(halt);
        }
        self.machine.limit = limit;
        while self.cost() < limit {
            match self.run_block() {
                Ok(None) => {}
                Ok(Some(branch)) => return Ok(branch),
                Err(halt) => {
                    self.halt = Some(halt);
                    return Err(halt);
                }
            }
        }
        Err(Halt::Limit)
    }

    /// An estimate of how long the thread takes to get where the copy is.
    pub fn cost(&self) -> Cost {
        self.machine.cost()
    }

    pub fn stack_pointer(&self) -> u64 {
        self.machine.stack_pointer()
    }

    pub fn frame_pointer(&self) -> u64 {
        self.machine.registers[Register::RBP]
    }

    /// Reads memory for the recorder's own use, which adds nothing to the cost.
    pub fn peek_word(&mut self, address: u64) -> Option<u64> {
        self.machine.memory.without_counting(|memory| memory.load(address, Width::QWORD)).ok()
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.machine.memory.maps().code_at(address).is_some()
    }

    fn run_block(&mut self) -> Result<Option<Branch>, Halt> {
        let visit = self.code.visit_block(self.machine.registers.ip, &mut self.machine.memory)?;
        if visit.is_first {
            self.machine.instruction_cost += cost::NEW_BLOCK;
        }
        self.machine.run_block(visit.operations)
    }
}
