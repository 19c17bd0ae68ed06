//! A large C++ workload: RocksDB writes, reads, scans and compactions on several threads.
//!
//! Usage: `kv FOLDER ROUNDS SEED`

// rustc's own C `main` has no debug info, which makes llvm-profgen drop every line-based context under it.
#![no_main]

#[path = "../../random.rs"]
mod random;

use random::Random;
use rocksdb::{BlockBasedOptions, DB, DBCompressionType, Direction, IteratorMode, MergeOperands, Options, WriteBatch};

const KEYS: u64 = 20_000;
const OPERATIONS_PER_ROUND: usize = 4000;

fn concatenate(_key: &[u8], old: Option<&[u8]>, operands: &MergeOperands) -> Option<Vec<u8>> {
    let mut value = old.unwrap_or_default().to_vec();
    operands.iter().for_each(|operand| value.extend_from_slice(operand));
    value.truncate(256);
    Some(value)
}

/// The buffers and files are tiny, so that flushes and compactions are frequent.
fn options(caches_indexes: bool) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_bloom_filter(10.0, false);
    table.set_cache_index_and_filter_blocks(caches_indexes);
    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_write_buffer_size(128 << 10);
    options.set_target_file_size_base(256 << 10);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_block_based_table_factory(&table);
    options.set_merge_operator_associative("concat", concatenate);
    options.enable_statistics();
    options
}

/// Does one random operation, and returns a measure of what it read.
fn operate(database: &DB, random: &mut Random) -> Result<usize, rocksdb::Error> {
    let key = format!("user{:07}", random.below(KEYS));
    let scan = |direction, steps| database.iterator(IteratorMode::From(key.as_bytes(), direction)).take(steps).count();
    match random.below(16) {
        0..=4 => database.put(&key, key.repeat(1 + random.below(12) as usize)).map(|()| 0),
        5 => database.delete(&key).map(|()| 0),
        6 => database.merge(&key, b"+1").map(|()| 0),
        7 => {
            let mut batch = WriteBatch::default();
            (0..8).for_each(|part| batch.put(format!("{key}.{part}"), &key));
            database.write(batch).map(|()| 0)
        }
        8..=11 => Ok(database.get(&key)?.map_or(0, |value| value.len())),
        12 => Ok(database.multi_get((0..4).map(|part| format!("{key}.{part}"))).len()),
        13 => Ok(database.snapshot().get(&key)?.is_some().into()),
        14 => Ok(scan(Direction::Forward, 10)),
        _ => Ok(scan(Direction::Reverse, 5)),
    }
}

/// Returns a checksum.
fn round(folder: &str, number: u64, random: &mut Random) -> Result<usize, rocksdb::Error> {
    let database = DB::open(&options(number.is_multiple_of(2)), folder)?;
    let read = (0..OPERATIONS_PER_ROUND).map(|_| operate(&database, random)).sum::<Result<usize, _>>()?;
    let has_statistics = database.property_value("rocksdb.stats")?.is_some();
    if number % 4 == 3 {
        database.compact_range::<&[u8], &[u8]>(None, None);
    }
    Ok(read + usize::from(has_statistics))
}

#[unsafe(no_mangle)]
extern "C" fn main() -> i32 {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, rounds, seed] = &arguments[..] else { panic!("usage: kv FOLDER ROUNDS SEED") };
    let [rounds, seed] = [rounds, seed].map(|word| word.parse::<u64>().expect("a number"));
    let mut random = Random(seed);
    let checksums = (0..rounds).map(|number| round(folder, number, &mut random).expect("a round without errors"));
    println!("{}", checksums.sum::<usize>());
    0
}
