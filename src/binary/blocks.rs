//! The basic blocks of one symbol's code, for samples that have only an instruction pointer.

use super::code::Code;
use crate::base::address::CodeAddress;
use crate::formats::x86;
use crate::model::instruction::Class;

/// Instructions that always run together. A call does not end a block.
pub struct Block {
    pub instructions: Vec<Instruction>,
    /// Whether a jump within the symbol leads here.
    pub is_jump_target: bool,
}

#[derive(Clone, Copy)]
pub struct Instruction {
    pub address: CodeAddress,
    pub class: Class,
    /// Where a direct call or jump goes.
    pub target: Option<CodeAddress>,
    is_padding: bool,
}

impl Block {
    pub fn first(&self) -> CodeAddress {
        self.instructions[0].address
    }

    pub fn last(&self) -> &Instruction {
        &self.instructions[self.instructions.len() - 1]
    }
}

/// The blocks of the symbol that holds `address`, in order. A case of a jump table that the case before it runs into
/// is not seen to start a block.
pub fn around(code: &Code, address: CodeAddress) -> Vec<Block> {
    let instructions = decode(code, address);
    let jumps = instructions.iter().filter(|instruction| !instruction.class.may_call());
    let mut targets: Vec<_> = jumps.filter_map(|jump| jump.target).collect();
    targets.sort_unstable();

    let mut blocks: Vec<Block> = Vec::new();
    let mut is_block_open = false;
    let mut is_reached = true;
    for instruction in instructions {
        let is_jump_target = targets.binary_search(&instruction.address).is_ok();
        // The padding before an aligned block never runs, and must not lengthen it.
        if instruction.is_padding && !is_reached && !is_jump_target {
            continue;
        }
        match blocks.last_mut().filter(|_| is_block_open && !is_jump_target) {
            Some(block) => block.instructions.push(instruction),
            None => blocks.push(Block { instructions: vec![instruction], is_jump_target }),
        }
        is_block_open = instruction.class == Class::Plain || instruction.class.may_call();
        is_reached = is_block_open || instruction.class == Class::Conditional;
    }
    blocks
}

fn decode(code: &Code, address: CodeAddress) -> Vec<Instruction> {
    let Some((range, bytes)) = code.stretch(address) else { return Vec::new() };
    let describe = |address: CodeAddress| {
        let bytes = bytes.get((address.0 - range.start.0) as usize..).unwrap_or_default();
        let target = x86::branch_distance(bytes).and_then(|distance| address.offset_by(distance));
        Instruction { address, class: code.class(address), target, is_padding: x86::is_padding(bytes) }
    };
    code.instructions(range.clone()).map(describe).collect()
}
