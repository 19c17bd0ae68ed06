//! Inputs that an ordinary recording does not have: a second process, the kernel, and data accesses.

use bstr::ByteSlice;

use crate::comparison::{FLAT, RECORDED};
use crate::program::Program;
use crate::support::elf;
use crate::support::recording::{FAR_AWAY, KERNEL_TEXT, Mapping, OTHER_PID, PAGE, PID, Record, interleave};
use crate::support::script::mapping_line;

#[test]
fn pid_picks_one_of_two_processes() {
    let program = Program::machine("$LINES");
    let [first, second] = program.recording().deal();
    program.replace_trace(&interleave(&first.records(), &second.in_process(OTHER_PID, FAR_AWAY).records()));
    for pid in [PID, OTHER_PID] {
        program.compare_modes(&format!("{RECORDED} --pid {pid}"));
    }
}

#[test]
fn mappings_and_density_are_printed_alike() {
    let (program, flags) = (Program::machine("$LINES"), format!("{RECORDED} --show-mmap-events --show-density"));
    let (theirs, ours) = (program.llvm_profgen(&flags).outcome, program.profgen(&flags).outcome);
    assert!(theirs.stdout_text().contains("Mmap: Binary"), "{theirs}");
    assert_eq!(ours.stdout_text(), theirs.stdout_text());
}

/// The image is the recorded program, linked again with the same layout at the kernel's address. The trace moves there
/// too, and on by a random slide as under KASLR.
#[test]
fn kernel_with_a_kaslr_slide() {
    const SLIDE: u64 = 0x1a40_0000;
    for info in ["$LINES", "$PROBES"] {
        let program = Program::recorded(&format!(
            r"link() {{ $CLANG machine.o kernels.o -Wl,--no-rosegment,--defsym=_text=__ehdr_start $@; }}
              $CLANG {info} -c $MACHINE
              link -o program
              link -o vmlinux -Wl,--image-base={KERNEL_TEXT:#x}
              printf '\2' | dd of=vmlinux bs=1 seek=16 conv=notrunc # ET_EXEC, as a real image is"
        ));
        let recording = program.recording();
        let shift = KERNEL_TEXT + SLIDE - recording.executable().start;
        let mapping = Record::Mapping(Mapping::kernel(KERNEL_TEXT + SLIDE));
        program.replace_trace(&[vec![mapping], recording.shift_code(shift).sample_records()].concat());
        program.compare_modes("--binary vmlinux --perfscript perf.script --kernel");
    }
}

/// A made-up `perf report -D` in which sampled instructions load from the program's vtables.
fn data_access_dump(program: &Program) -> String {
    const FIRST_SEGMENT: u64 = 0x20_0000;
    const FIRST_METHOD: u64 = 16;
    let binary = program.scratch.read("program");
    let vtables = ["_ZTVN8geometry6SquareE", "_ZTVN8geometry9StaircaseE", "_ZTVN8geometry4PairE"];
    // `main` is no vtable, so loads from it must not count.
    let loaded = vtables.into_iter().chain(["main"]).map(|name| elf::symbol(&binary, name).start + FIRST_METHOD);

    let recording = program.recording();
    let code = recording.executable();
    let constants = Mapping { is_data: true, ..Mapping::code(&code.path, FIRST_SEGMENT, PAGE, 0) };
    let mut dump = format!("1000 0x100 [0x60]: {}\n", mapping_line(&constants));
    let sources = recording.samples.iter().map(|sample| sample.branches[0].source);
    for (ip, address) in sources.filter(|&ip| code.contains(ip)).zip(loaded.cycle()) {
        let fields = format!("{PID}/{PID}: {ip:#x} period: 233 addr: {address:#x}");
        dump += &format!("2000 0x200 [0x30]: PERF_RECORD_SAMPLE(IP, 0x4002): {fields}\n ... thread: program:{PID}\n\n");
    }
    dump
}

#[test]
fn vtable_counts() {
    let program = Program::recorded("$CLANGXX $LINES -fno-pie -no-pie sources/shapes.cpp -o program");
    program.scratch.write("accesses", data_access_dump(&program));
    let flags = format!("{RECORDED} {FLAT} --data-access-perftrace accesses");
    assert!(program.compare(&format!("{flags} --format=text")).contains_str("vtables _ZTV"));
    assert!(program.compare(&format!("{flags} --extbinary-write-vtable-type-prof")).contains_str("_ZTV"));
    program.compare(&flags);
}
