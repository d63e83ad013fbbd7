//! Trains a model on data that is spread over the ranks: `pinwire run -n 4 -- gradients`.
//!
//! The model is linear, and its weights are in layers. Each layer's gradient is summed over the
//! ranks while the next layer's is computed, as in the backward pass of a neural network.

use std::hash::{DefaultHasher, Hash, Hasher};

use pinwire::{Buf, Group, Result, Sum, wait_all};

const LAYERS: usize = 4;
const WIDTH: usize = 16;
const SAMPLES: usize = 512;
const LEARNING_RATE: f32 = 1.0;

type Weights = [[f32; WIDTH]; LAYERS];

struct Sample {
    input: Weights,
    target: f32,
}

fn main() -> Result<()> {
    let world = pinwire::init()?;
    let (_, loss) = train(&world, 60)?;
    if world.rank() == 0 {
        println!("the mean squared error is {loss:e}");
    }
    world.close()
}

/// Returns the weights, and the loss before the last step.
fn train(world: &Group, steps: usize) -> Result<(Weights, f32)> {
    let shard: Vec<_> = (world.rank()..SAMPLES).step_by(world.size()).map(sample).collect();
    let mut gradients: Vec<Buf<f32>> =
        (0..LAYERS).map(|_| world.alloc(WIDTH)).collect::<Result<_>>()?;
    let (mut weights, mut loss) = (Weights::default(), 0.0);
    for _ in 0..steps {
        let errors: Vec<_> = shard.iter().map(|s| predict(&weights, &s.input) - s.target).collect();
        let mut sums = Vec::new();
        for (layer, mut gradient) in gradients.into_iter().enumerate() {
            for (index, slope) in gradient.iter_mut().enumerate() {
                *slope = shard.iter().zip(&errors).map(|(s, e)| e * s.input[layer][index]).sum();
            }
            sums.push(world.start_all_reduce(gradient, Sum));
        }
        loss = world.all_reduce_one(errors.iter().map(|error| error * error).sum::<f32>(), Sum)?;
        gradients = wait_all(sums)?;
        for (weight, slope) in weights.as_flattened_mut().iter_mut().zip(gradients.iter().flatten())
        {
            *weight -= LEARNING_RATE * slope / SAMPLES as f32;
        }
    }
    Ok((weights, loss / SAMPLES as f32))
}

fn predict(weights: &Weights, input: &Weights) -> f32 {
    weights.as_flattened().iter().zip(input.as_flattened()).map(|(w, x)| w * x).sum()
}

fn sample(index: usize) -> Sample {
    let input = random(index);
    Sample { input, target: predict(&true_weights(), &input) }
}

fn true_weights() -> Weights {
    random(SAMPLES)
}

/// Numbers from -1 to 1.
fn random(seed: usize) -> Weights {
    std::array::from_fn(|layer| {
        std::array::from_fn(|index| {
            let mut hasher = DefaultHasher::new();
            (seed, layer, index).hash(&mut hasher);
            f32::from(hasher.finish() as i16) / 32768.0
        })
    })
}

#[test]
fn every_rank_learns_the_true_weights_to_the_same_bits() {
    pinwire_sim::deadline(std::time::Duration::from_secs(240), || {
        for ranks in [1, 2, 5] {
            let learnt = pinwire::local(ranks, |world| train(&world, 60).unwrap().0).unwrap();
            assert!(learnt.iter().all(|weights| *weights == learnt[0]));
            let (learnt, truth) = (learnt[0], true_weights());
            let mut pairs = learnt.as_flattened().iter().zip(truth.as_flattened());
            assert!(pairs.all(|(learnt, truth)| (learnt - truth).abs() < 1e-2));
        }
    });
}
