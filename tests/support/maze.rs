//! A generated program with far more calling contexts than code, and made-up samples of it.
//!
//! Each function calls two of the next layer. All have the same instructions, so the samples can be worked out without
//! running anything:
//!
//! ```text
//! +0 nop nop nop    +3 call    +8 call    +13 nop nop    +15 ret
//! ```

use std::collections::HashMap;
use std::fmt::Write;
use std::path::PathBuf;

use fastrand::Rng;
use md5::{Digest, Md5};
use object::{Object, ObjectSymbol};

use super::command::Invocation;
use super::recording::{Mapping, PAGE, Recording, Sample};
use super::scratch::Scratch;

const LAYERS: usize = 16;
const WIDTH: usize = 128;
const CALLS: [u64; 2] = [3, 8];
const CALL_SIZE: u64 = 5;
const RETURN: u64 = 15;

/// A sample ends at the first return after this many branches: right after a call it would be in a prologue.
const BRANCHES: usize = 24;

/// Each kind of profile that the program can give, and its flags.
pub const MODES: [(&str, &[&str]); 4] = [
    ("probe-cs", &[]),
    ("probe-flat", &["--ignore-stack-samples"]),
    ("line-cs", &["--use-dwarf-correlation"]),
    ("line-flat", &["--use-dwarf-correlation", "--ignore-stack-samples"]),
];

pub struct Maze {
    pub binary: PathBuf,
    /// The two callees of each function outside the last layer.
    callees: Vec<[usize; 2]>,
    starts: Vec<u64>,
}

impl Maze {
    /// Compiles the program in `scratch`, with debug info and pseudo probes.
    pub fn build(scratch: &Scratch) -> Self {
        let mut random = Rng::with_seed(0);
        let choose = |function| [(); 2].map(|()| (function / WIDTH + 1) * WIDTH + random.usize(..WIDTH));
        let callees: Vec<_> = (0..(LAYERS - 1) * WIDTH).map(choose).collect();
        let functions = 0..LAYERS * WIDTH;
        let source: String = functions.clone().map(|function| source_of(function, callees.get(function))).collect();
        scratch.write("maze.c", source);
        let flags = "-g -fcf-protection=none -nostdlib -static -Wl,--entry=f0 maze.c -o maze";
        Invocation::new("cc", scratch.path()).flags(flags).run().succeeded();

        let bytes = scratch.read("maze");
        let elf = object::File::parse(&*bytes).unwrap();
        let symbols: HashMap<_, _> = elf.symbols().map(|symbol| (symbol.name().unwrap(), symbol.address())).collect();
        let starts = functions.map(|function| symbols[&*format!("f{function}")]).collect();
        Self { binary: scratch.join("maze"), callees, starts }
    }

    /// Samples at random places of the run, so nearly all have different call stacks.
    pub fn recording(&self, samples: usize) -> Recording {
        let (start, end) = (self.starts[0] / PAGE * PAGE, self.starts[self.starts.len() - 1] + PAGE);
        let code = super::elf::sections(&super::read(&self.binary), ".text")[0].start as u64;
        let mut random = Rng::with_seed(1);
        Recording {
            mappings: vec![Mapping::code("/maze", start, (end - start) / PAGE * PAGE, code / PAGE * PAGE)],
            samples: (0..samples).map(|_| self.sample(&mut random)).collect(),
        }
    }

    fn sample(&self, random: &mut Rng) -> Sample {
        // Each caller, and which of its calls is under way. The outermost is in its first, and so outlasts the sample.
        let (mut stack, mut function) = (Vec::new(), random.usize(..WIDTH));
        while let Some(callees) = self.callees.get(function) {
            let call = if stack.is_empty() { 0 } else { random.usize(..2) };
            stack.push((function, call));
            function = callees[call];
        }
        let return_address = |(function, call): (usize, usize)| self.starts[function] + CALLS[call] + CALL_SIZE;
        let (mut branches, mut next_call) = (Vec::new(), 0);
        loop {
            if let Some(&callee) = self.callees.get(function).and_then(|callees| callees.get(next_call)) {
                branches.push((self.starts[function] + CALLS[next_call], self.starts[callee]));
                stack.push((function, next_call));
                (function, next_call) = (callee, 0);
                continue;
            }
            let (caller, call) = stack[stack.len() - 1];
            branches.push((self.starts[function] + RETURN, return_address((caller, call))));
            if branches.len() >= BRANCHES {
                branches.reverse();
                return Sample::new(&stack.into_iter().rev().map(return_address).collect::<Vec<_>>(), &branches);
            }
            stack.pop();
            (function, next_call) = (caller, call + 1);
        }
    }
}

/// The probes are written out in assembly, so that any C compiler will do.
fn source_of(function: usize, callees: Option<&[usize; 2]>) -> String {
    const BLOCK: u8 = 0x80;
    const DIRECT_CALL: u8 = 0x82;
    let name = format!("f{function}");
    let guid = u64::from_le_bytes(*Md5::digest(&name).first_chunk().unwrap());
    // Each probe is its index, its kind, and its distance from the one before.
    let (calls, probes) = match callees {
        Some([first, second]) => (
            format!("call f{first}; call f{second}"),
            format!("3, 0, 1, {BLOCK}, 0, 2, {DIRECT_CALL}, {}, 3, {DIRECT_CALL}, {CALL_SIZE}", CALLS[0]),
        ),
        None => (format!(".rept {}; nop; .endr", 2 * CALL_SIZE), format!("1, 0, 1, {BLOCK}, 0")),
    };
    let mut source = format!("__attribute__((naked)) void {name}(void) {{\n");
    let records = format!(".pushsection .pseudo_probe; .quad {guid}; .byte {probes}; .popsection");
    let descriptor = format!(
        r#".pushsection .pseudo_probe_desc; .quad {guid}, 1; .byte {}; .ascii \"{name}\"; .popsection"#,
        name.len()
    );
    for line in ["nop; nop; nop", &calls, "nop; nop; ret", &records, &descriptor] {
        writeln!(source, "    __asm__(\"{line}\");").unwrap();
    }
    source + "}\n"
}
