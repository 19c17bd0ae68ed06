//! A mid-sized C workload: SQLite queries and a Lua script, with recursion, tail calls and callbacks.
//!
//! Usage: `sqlua ROUNDS SEED`

// rustc's own C `main` has no debug info, which makes llvm-profgen drop every line-based context under it.
#![no_main]

#[path = "../../random.rs"]
mod random;

use random::Random;
use rusqlite::Connection;

const SCHEMA: &str = include_str!("schema.sql");
/// One on each line. `{n}` stands for a random number.
const QUERIES: &str = include_str!("queries.sql");
const SCRIPT: &str = include_str!("script.lua");

const ITEMS: u64 = 400;
const QUERIES_PER_ROUND: usize = 120;

fn fill(database: &Connection, random: &mut Random) -> rusqlite::Result<()> {
    database.execute_batch(SCHEMA)?;
    (0..ITEMS).try_for_each(|id| {
        let (a, b, c) = (random.below(20), random.below(1000), random.below(ITEMS));
        database.execute_batch(&format!(
            "INSERT INTO item VALUES({id}, {a}, 'item {b}', {b} / 7.0, json_object('tags', json_array({a}, {b})));
             INSERT INTO sale VALUES({c}, {b}, {a}), ({id}, {c}, {a} % 9);
             INSERT INTO words VALUES('w{a} w{b} w{c}');"
        ))
    })
}

/// Returns a checksum.
fn round(random: &mut Random) -> Result<usize, Box<dyn std::error::Error>> {
    let database = Connection::open_in_memory()?;
    fill(&database, random)?;
    let mut rows = 0;
    for query in QUERIES.lines().cycle().take(QUERIES_PER_ROUND) {
        let mut statement = database.prepare(&query.replace("{n}", &random.below(ITEMS).to_string()))?;
        rows += statement.query_map([], |_| Ok(()))?.count();
    }
    Ok(rows + mlua::Lua::new().load(SCRIPT).call::<usize>(random.below(1000))?)
}

#[unsafe(no_mangle)]
extern "C" fn main() -> i32 {
    let numbers: Vec<u64> = std::env::args().skip(1).map(|word| word.parse().expect("a number")).collect();
    let [rounds, seed] = numbers[..] else { panic!("usage: sqlua ROUNDS SEED") };
    let mut random = Random(seed);
    println!("{}", (0..rounds).map(|_| round(&mut random).expect("a round without errors")).sum::<usize>());
    0
}
