"""Random calls through PyTorch, in both passes, beside float64 autograd."""

from contextlib import nullcontext

import torch

import wootz
from fuzzing import check_each, seeds
from jobs import Source, each_job


@each_job
def test_results_and_gradients_match_the_definition(device, make_job):
    def check(rng):
        tokens = rng.randint(1, rng.choice([4, 40, 300]))
        new, is_invariant = Source(device, rng=rng), rng.random() < 0.3
        torch.manual_seed(new.seed)
        job = make_job(new, tokens)
        with wootz.batch_invariant() if is_invariant else nullcontext():
            d_out = job.new_d_out()
            job.assert_right(job.both_passes(job.arrays, d_out), d_out)
            if is_invariant and job.rows:
                rows = slice(*sorted(rng.sample(range(tokens + 1), 2)))
                fewer = {name: x[rows] for name, x in job.arrays.items() if name in job.rows}
                (whole,), (part,) = job.forward(job.arrays), job.forward(job.arrays | fewer)
                assert part.equal(whole[rows]), "the bits depend on the batch"

    # On a GPU, nearly every call compiles kernels.
    check_each(seeds(5 if device == "cpu" else 1), check)
