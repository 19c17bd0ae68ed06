//! One emulated recording as three versions of perf printed it. `tools/print-testdata` makes the texts.

use std::collections::BTreeSet;

use crate::fixture::{Job, PRINTERS};

/// Every frame of a recursion then shows in the counters.
const COUNTERS: &str = "--skip-symbolization --compress-recursion=0";

fn text(name: &str) -> String {
    String::from_utf8(liblzma::decode_all(&PRINTERS.read(&format!("texts/{name}.xz"))[..]).unwrap()).unwrap()
}

fn job_with_stacks(text: &str) -> Job {
    PRINTERS.corrected_job().flags(COUNTERS).trace(text)
}

#[test]
fn every_text_gives_the_counters_of_the_recording() {
    let mut versions = BTreeSet::new();
    for entry in std::fs::read_dir(PRINTERS.path("texts")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let [version, stacks, fields] = name.split('_').collect::<Vec<_>>()[..] else { panic!("{name}") };
        versions.insert(version.to_owned());
        let flags = if stacks == "cs" { COUNTERS } else { "--skip-symbolization" };
        let job = PRINTERS.corrected_job().flags(flags).flags("--chunk-size 5000").input_at("--perf", &path);
        let outcome = job.gives(&format!("{stacks}.unsymbolized")).mentions(&["samples  60 read"]);
        if version == "6.1" && stacks == "cs" && !fields.contains("dso") && fields != "+brstack" {
            outcome.warned(&["file offsets", "perf script -F"]);
        } else {
            outcome.did_not_warn();
        }
    }
    assert_eq!(versions, ["6.1", "6.12", "7.2"].map(String::from).into());
}

/// Where a symbol has another name than its function, perf can mark every line of its frames as inlined.
#[test]
fn a_recursion_whose_lines_are_all_marked_as_inlined() {
    let text = text("7.2_cs_ip,brstack");
    let mark = |line: &str| {
        let is_unmarked_frame = line.starts_with('\t') && !line.ends_with("(inlined)");
        format!("{line}{}\n", if is_unmarked_frame { " (inlined)" } else { "" })
    };
    let marked: String = text.lines().map(mark).collect();
    let lines: Vec<_> = marked.lines().collect();
    assert!(lines.windows(4).any(|run| run.iter().all(|line| line.starts_with('\t') && *line == run[0])));
    job_with_stacks(&marked).gives("cs.unsymbolized").did_not_warn();
}

#[test]
fn source_code_between_samples_can_hold_anything() {
    let code = "|41       f( 0x10/0x20/P/-/-/0 ); // PERF_RECORD_MMAP2 of nothing\n";
    let text = text("7.2_cs_pid,ip,dso,brstack").replace("/- \n", &format!("/- \n{code}"));
    assert!(text.contains(code));
    job_with_stacks(&text).gives("cs.unsymbolized").did_not_warn();
}

/// As an editor or a mail program leaves it.
#[test]
fn without_trailing_spaces_or_with_tabs_as_spaces() {
    for name in ["6.1_cs_pid,ip,dso,brstack", "7.2_cs_pid,ip,dso,brstack", "7.2_cs_ip,sym,srcline,brstack"] {
        // An id that fills its columns looks like a repeat count once its trailing space is gone.
        let long_ids = text(name)
            .replace("   4242", "4242424")
            .replace(" 4242 ", "4242424 ")
            .replace("4242/4242", "4242424/4242424");
        for text in [text(name), long_ids] {
            let trimmed: String = text.lines().map(|line| format!("{}\n", line.trim_end())).collect();
            job_with_stacks(&trimmed).gives("cs.unsymbolized").did_not_warn();
            job_with_stacks(&text.replace('\t', "        ")).gives("cs.unsymbolized").did_not_warn();
        }
    }
}

#[test]
fn lines_that_lost_their_indentation_are_refused() {
    for name in ["6.1_cs_ip,brstack", "6.12_cs_ip,brstack", "7.2_cs_+brstack"] {
        let stripped: String = text(name).lines().map(|line| format!("{}\n", line.trim())).collect();
        job_with_stacks(&stripped).is_refused(&["indentation", "input-0: line "]);
    }
}

#[test]
fn a_line_that_is_not_understood_is_named_and_becomes_no_frame_or_count() {
    let text = text("6.12_cs_ip,brstack");
    let lines: Vec<_> = text.lines().collect();
    let blank = lines.iter().rposition(|line| line.is_empty()).unwrap();
    let with_junk = |index: usize, junk: &str| [&lines[..index], &[junk], &lines[index..]].concat().join("\n");
    for junk in ["1234", "cafe", "what is this"] {
        let between_samples = job_with_stacks(&with_junk(blank, junk));
        between_samples.gives("cs.unsymbolized").warned(&[&format!("input-0, line {}\n", blank + 1)]);
        let among_frames = job_with_stacks(&with_junk(blank + 2, junk));
        among_frames.warns(&["1 damaged", &format!("input-0, line {}\n", blank + 3)]);
    }
}

#[test]
fn carriage_returns_alone_are_named() {
    job_with_stacks(&text("6.12_cs_ip,brstack").replace('\n', "\r")).is_refused(&["line ends", "CR"]);
    let shard = PRINTERS.read("expected/no-stacks.unsymbolized");
    let shard = String::from_utf8(shard).unwrap().replace('\n', "\r");
    PRINTERS.job().input("--unsymbolized-profile", shard).is_refused(&["line ends"]);
}
