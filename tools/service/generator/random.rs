//! The distributions that the generator draws from.

#[derive(Clone)]
pub struct Random(fastrand::Rng);

impl Random {
    pub fn with_seed(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn bits(&mut self) -> u64 {
        self.0.u64(..)
    }

    pub fn fraction(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.fraction() < probability
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0.usize(..bound)
    }

    /// A power law: the first hundredth of the numbers gets the `power`th root of a hundredth of the draws.
    pub fn skewed_below(&mut self, bound: usize, power: i32) -> usize {
        (self.fraction().powi(power) * bound as f64) as usize
    }

    /// A number from 1 to `most`, with every order of magnitude as likely as any other.
    pub fn log_uniform(&mut self, most: usize) -> usize {
        (((most + 1) as f64).powf(self.fraction()) as usize).clamp(1, most)
    }

    /// How often in a row an event of this probability happens.
    pub fn geometric(&mut self, probability: f64) -> usize {
        let mut count = 0;
        while self.chance(probability) {
            count += 1;
        }
        count
    }

    pub fn log_normal(&mut self, median: f64, sigma: f64) -> f64 {
        // The Box-Muller transform.
        let radius = (-2.0 * (1.0 - self.fraction()).ln()).sqrt();
        let normal = radius * (std::f64::consts::TAU * self.fraction()).cos();
        median * (sigma * normal).exp()
    }

    pub fn shuffle<T>(&mut self, values: &mut [T]) {
        self.0.shuffle(values);
    }
}
