//! The results and flags of the commonest integer instructions, which would take several times as long to run natively.

use super::registers::{ADJUST, CARRY, OVERFLOW, PARITY, SIGN, STATUS_FLAGS, Width, ZERO};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operator {
    Add,
    Subtract,
    And,
    Or,
    Xor,
    /// Adds, and keeps the carry flag.
    Increment,
    /// Subtracts, and keeps the carry flag.
    Decrement,
    /// The three shifts take a count from 1 to less than the width.
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
}

pub(super) struct Outcome {
    pub value: u64,
    pub flags: u64,
}

/// Applies `operator` to two values that fit `width`. A flag that the manuals leave undefined may get any value.
pub(super) fn calculate(operator: Operator, width: Width, left: u64, right: u64, old_flags: u64) -> Outcome {
    let value = width.truncate(match operator {
        Operator::Add | Operator::Increment => left.wrapping_add(right),
        Operator::Subtract | Operator::Decrement => left.wrapping_sub(right),
        Operator::And => left & right,
        Operator::Or => left | right,
        Operator::Xor => left ^ right,
        Operator::ShiftLeft => left << right,
        Operator::ShiftRight => left >> right,
        Operator::ShiftRightSigned => (width.sign_extend(left) as i64 >> right) as u64,
    });
    let carry = match operator {
        Operator::Add => value < left,
        Operator::Subtract => left < right,
        Operator::Increment | Operator::Decrement => old_flags & CARRY != 0,
        Operator::And | Operator::Or | Operator::Xor => false,
        // The last bit that was shifted out.
        Operator::ShiftLeft => width.is_negative(left << (right - 1)),
        Operator::ShiftRight | Operator::ShiftRightSigned => (left >> (right - 1)) & 1 == 1,
    };
    let signs_differ = |one, other| width.is_negative(one ^ other);
    let overflow = match operator {
        Operator::Add | Operator::Increment => !signs_differ(left, right) & signs_differ(left, value),
        Operator::Subtract | Operator::Decrement => signs_differ(left, right) & signs_differ(left, value),
        Operator::And | Operator::Or | Operator::Xor => false,
        Operator::ShiftLeft | Operator::ShiftRight | Operator::ShiftRightSigned => signs_differ(left, value),
    };
    // A bit of a sum is that of both operands and of the carry into it. The adjust flag is the carry into bit 4.
    let carries = left ^ right ^ value;

    let flags = (old_flags & !STATUS_FLAGS)
        | flag_if(CARRY, carry)
        | flag_if(OVERFLOW, overflow)
        | flag_if(ZERO, value == 0)
        | flag_if(SIGN, width.is_negative(value))
        | flag_if(PARITY, (value as u8).count_ones().is_multiple_of(2))
        | (carries & ADJUST);
    Outcome { value, flags }
}

fn flag_if(flag: u64, condition: bool) -> u64 {
    if condition { flag } else { 0 }
}
