//! Two patterns of parallel work that rayon lacks: results that are used in order, and state that tasks borrow.

use std::sync::Mutex;

use rayon::prelude::*;

use super::{lock, unshare};

/// So many results are made at a time for each thread. Twice as many are held at once.
const RESULTS_PER_THREAD: usize = 4;

/// Calls `make` with each task on any thread, and `consume` with the results in the order of the tasks. Some are
/// consumed while the next are made.
pub fn in_order<Task: Sync, Made: Send, E: Send>(
    tasks: &[Task],
    make: impl Fn(&Task) -> Result<Made, E> + Sync,
    mut consume: impl FnMut(Made) + Send,
) -> Result<(), E> {
    if let [only] = tasks {
        return make(only).map(consume);
    }
    let mut made = Vec::new();
    for window in tasks.chunks(RESULTS_PER_THREAD * rayon::current_num_threads()) {
        let make_window = || window.par_iter().with_max_len(1).map(&make).collect::<Vec<_>>();
        let ((), next) = rayon::join(|| made.into_iter().for_each(&mut consume), make_window);
        // The first error in order is the same on every run, which the first in time is not.
        made = next.into_iter().collect::<Result<_, E>>()?;
    }
    made.into_iter().for_each(consume);
    Ok(())
}

/// Caches and buffers that tasks borrow. As long as no task waits for another while it has one, there are no more of
/// them than threads.
pub struct Pool<T> {
    idle: Mutex<Vec<T>>,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self { idle: Mutex::default() }
    }
}

impl<T> Pool<T> {
    /// Lends `work` an idle value, or else a new one.
    pub fn with<R>(&self, new: impl FnOnce() -> T, work: impl FnOnce(&mut T) -> R) -> R {
        let idle = lock(&self.idle).pop();
        let mut value = idle.unwrap_or_else(new);
        let result = work(&mut value);
        lock(&self.idle).push(value);
        result
    }

    pub fn into_values(self) -> Vec<T> {
        unshare(self.idle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_come_in_order_and_so_does_the_first_error() {
        let tasks: Vec<u32> = (0..1000).collect();
        let mut seen = Vec::new();
        assert_eq!(in_order(&tasks, |&task| Ok::<_, u32>(task), |made| seen.push(made)), Ok(()));
        assert_eq!(seen, tasks);
        assert_eq!(in_order(&tasks, |&task| if task < 501 { Ok(()) } else { Err(task) }, |()| {}), Err(501));
    }
}
