//! Generated ratings of items by users.

use rand::RngExt;
use rand_distr::Zipf;
use rand_pcg::Pcg64Mcg;

use super::algebra::dot;
use super::{Sizes, Sparse};

const TRUE_RANK: usize = 4;

/// Noisy products of a few hidden factors. Some items are rated far more often than others.
pub(crate) fn ratings(sizes: Sizes, per_user: usize, random: &mut Pcg64Mcg) -> Sparse {
    let hidden =
        |random: &mut Pcg64Mcg| [(); TRUE_RANK].map(|()| random.random_range(-1.2..1.2f32));
    let items: Vec<_> = (0..sizes.columns).map(|_| hidden(random)).collect();
    let popularity = Zipf::new(sizes.columns as f64, 0.7).expect("there is at least one item");
    let mut ratings = Sparse::new(sizes.columns);
    for _ in 0..sizes.rows {
        let user = hidden(random);
        ratings.push((0..per_user).map(|_| {
            let item = random.sample(popularity) as usize - 1;
            (
                item as u32,
                dot(&user, &items[item]) + random.random_range(-0.2..0.2),
            )
        }));
    }
    ratings
}
