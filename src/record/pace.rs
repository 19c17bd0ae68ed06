//! Decides when a thread is due for a stop, and how much that stop weighs.
//!
//! A stop stands for the CPU time that the thread has used since the one before. If the recorder comes late, because
//! many threads are busy or it gets no processor, the stop weighs more and gives more samples. So each thread's share
//! of the samples is its share of the time, however few stops it gets.
//!
//! Two counts that the kernel keeps then correct the weight, each by comparing the recent stops with the truth.
//!
//! - **Time in user mode.** The scheduler switches threads in system calls more often than chance would have it, so
//!   too few stops find a thread in user mode.
//! - **Reads and writes.** A thread that does more work per second than usual makes more of these calls than its
//!   stretches predict. This measures the speed of a server's phases, which the cost of a stretch only estimates.

use std::time::Duration;

/// The recorder looks at the threads once per period, and at least this often.
pub(super) const MAX_TICK: Duration = Duration::from_millis(10);
/// The corrections look at about this much of the thread's latest CPU time, or at `WINDOW_PERIODS` if that is more.
const WINDOW: Duration = Duration::from_millis(150);
const WINDOW_PERIODS: u32 = 20;
/// The count of user time prevails once the window holds more than this. The kernel counts in steps of that size.
const TIME_PRIOR: Duration = Duration::from_millis(10);
/// The count of reads and writes prevails once the window's stretches have met more than this many.
const CALLS_PRIOR: f64 = 8.0;
/// The time that ordinary code takes for one stretch.
const USUAL_STRETCH_TIME: Duration = Duration::from_micros(5);
/// No thread is taken to be faster or slower than usual by more than this factor.
const MAX_SPEED_FACTOR: f64 = 4.0;
/// One stop tells too little to stand for more.
const MAX_WEIGHT: f64 = 256.0;

/// How much work a stop stands for. 1 is what ordinary code does in one period.
#[derive(Clone, Copy, Debug)]
pub(super) struct Weight(pub f64);

/// What a thread has done since it started.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub cpu_time: Duration,
    /// The part of `cpu_time` that was spent in the kernel.
    pub kernel_time: Duration,
    /// Zero if the kernel does not count them.
    pub reads_and_writes: u64,
}

/// A quantity over the window, as the kernel has counted it and as the stops would have it.
#[derive(Default)]
struct Comparison {
    counted: f64,
    predicted: f64,
}

impl Comparison {
    /// The factor that makes the prediction true. With much less evidence than `prior`, it is near `assumed`.
    fn correction(&self, assumed: f64, prior: f64) -> f64 {
        (self.counted.max(0.0) + assumed * prior) / (self.predicted + prior)
    }

    fn fade(&mut self, factor: f64) {
        self.counted *= factor;
        self.predicted *= factor;
    }
}

pub(super) struct Pace {
    /// The mean CPU time between two stops.
    period: Duration,
    /// The CPU time at which the next stop is due.
    due_at: Duration,
    /// The usage that earlier stops have accounted for.
    accounted: Usage,
    /// The thread's own CPU time that the latest stop stands for.
    claim: Duration,
    /// That of other threads.
    inherited: Duration,
    has_stopped: bool,
    user_seconds: Comparison,
    reads_and_writes: Comparison,
}

impl Pace {
    /// For a thread whose `usage` so far is not to be sampled.
    ///
    /// Unless periods are longer than ticks, it is due at first sight, or a short-lived thread would get no stop.
    pub fn new(period: Duration, usage: Usage) -> Self {
        Self {
            period,
            due_at: usage.cpu_time + period.saturating_sub(MAX_TICK).mul_f64(fastrand::f64()),
            accounted: usage,
            claim: Duration::ZERO,
            inherited: Duration::ZERO,
            has_stopped: false,
            user_seconds: Comparison::default(),
            reads_and_writes: Comparison::default(),
        }
    }

    pub fn is_due(&self, cpu_time: Duration) -> bool {
        cpu_time > self.due_at
    }

    /// The CPU time that stops have stood for, or that was not to be sampled.
    pub fn covered(&self) -> Duration {
        let allowance = if self.has_stopped { self.period / 2 } else { Duration::ZERO };
        self.accounted.cpu_time + allowance
    }

    /// Notes that the thread is being asked to stop. The stop also stands for `inherited` time of other threads.
    pub fn begin_stop(&mut self, usage: Usage, inherited: Duration) {
        self.inherited = inherited;
        self.claim = self.account(usage);
        if !self.has_stopped {
            // Nothing will stand for the time after the thread's last stop, which is half a period on average.
            self.claim += self.period / 2;
            self.has_stopped = true;
        }
        // The jitter keeps stops out of step with any rhythm of the program.
        let on_schedule = self.due_at + self.period.mul_f64(0.5 + fastrand::f64());
        self.due_at = on_schedule.max(usage.cpu_time + self.period / 4);
    }

    /// The weight of the stop, which has found the thread in user mode. A stop in the kernel gives no samples.
    pub fn weigh_stop(&mut self) -> Weight {
        self.user_seconds.predicted += self.claim.as_secs_f64();
        let by_time = self.user_seconds.correction(1.0, TIME_PRIOR.as_secs_f64());

        let prior = CALLS_PRIOR * self.period.div_duration_f64(USUAL_STRETCH_TIME);
        let by_calls = self.reads_and_writes.correction(by_time, prior);
        let correction = by_calls.clamp(by_time / MAX_SPEED_FACTOR, by_time * MAX_SPEED_FACTOR);
        let periods = (self.claim + self.inherited).div_duration_f64(self.period);
        Weight((correction * periods).min(MAX_WEIGHT))
    }

    /// Notes that the stop's stretch has led through a system call, which counted as `reads_and_writes`.
    pub fn note_followed_call(&mut self, reads_and_writes: u32) {
        let are_counted = self.accounted.reads_and_writes > 0;
        if are_counted {
            let stretches_in_claim = self.claim.div_duration_f64(USUAL_STRETCH_TIME);
            self.reads_and_writes.predicted += f64::from(reads_and_writes) * stretches_in_claim;
        }
    }

    /// The time of being followed is mostly overhead, which must not earn the thread further stops.
    pub fn end_following(&mut self, usage: Usage) {
        let overhead = self.account(usage);
        self.due_at += overhead;
    }

    /// Moves the window on to `usage`, and returns the CPU time since the last call.
    fn account(&mut self, usage: Usage) -> Duration {
        let elapsed = usage.cpu_time.saturating_sub(self.accounted.cpu_time);
        let in_kernel = usage.kernel_time.saturating_sub(self.accounted.kernel_time);
        let calls = usage.reads_and_writes.saturating_sub(self.accounted.reads_and_writes);
        self.accounted = usage;

        let window = WINDOW.max(WINDOW_PERIODS * self.period);
        let fading = (-elapsed.div_duration_f64(window)).exp();
        self.user_seconds.fade(fading);
        self.user_seconds.counted += elapsed.as_secs_f64() - in_kernel.as_secs_f64();
        self.reads_and_writes.fade(fading);
        self.reads_and_writes.counted += calls as f64;
        elapsed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Duration = Duration::from_millis(1);

    /// A thread that works steadily, and how the recorder finds it.
    struct Steady {
        between_stops: Duration,
        stops_per_stop_in_user_mode: u32,
        kernel_share: f64,
        /// How long it takes for a stretch, if each has one read.
        stretch_time: Option<Duration>,
    }

    const ORDINARY: Steady =
        Steady { between_stops: PERIOD, stops_per_stop_in_user_mode: 1, kernel_share: 0.0, stretch_time: None };

    /// Checks the weight of all stops in 10,000 periods, to within 15%.
    fn assert_total_weight(thread: Steady, expected: f64) {
        let mut pace = Pace::new(PERIOD, Usage::default());
        let mut sum = 0.0;
        let stops = (10_000 * PERIOD).div_duration_f64(thread.between_stops) as u32;
        for stop in 1..=stops {
            let cpu_time = thread.between_stops * stop;
            let reads_and_writes = thread.stretch_time.map_or(0, |time| cpu_time.div_duration_f64(time) as u64);
            let usage = Usage { cpu_time, kernel_time: cpu_time.mul_f64(thread.kernel_share), reads_and_writes };
            pace.begin_stop(usage, Duration::ZERO);
            if stop % thread.stops_per_stop_in_user_mode == 0 {
                sum += pace.weigh_stop().0;
                pace.note_followed_call(1);
            }
        }
        assert!((0.85..1.15).contains(&(sum / expected)), "{sum}");
    }

    #[test]
    fn late_stops_weigh_more() {
        assert_total_weight(ORDINARY, 10_000.0);
        assert_total_weight(Steady { between_stops: 50 * PERIOD, ..ORDINARY }, 10_000.0);
    }

    #[test]
    fn too_few_stops_in_user_mode_are_scaled_up() {
        assert_total_weight(Steady { stops_per_stop_in_user_mode: 4, kernel_share: 0.5, ..ORDINARY }, 5_000.0);
    }

    #[test]
    fn a_thread_weighs_by_its_speed_where_reads_show_it() {
        assert_total_weight(Steady { stretch_time: Some(USUAL_STRETCH_TIME / 2), ..ORDINARY }, 20_000.0);
        assert_total_weight(Steady { stretch_time: Some(USUAL_STRETCH_TIME * 2), ..ORDINARY }, 5_000.0);
    }
}
