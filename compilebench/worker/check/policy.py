"""Every threshold of the check. tests/test_policy.py holds the fault or the control that pins each one."""

from dataclasses import dataclass

import torch

HALF = (torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class Policy:
    # The error_ratio above which a result is wrong. Sound Inductor scores up to about 3, and the
    # smallest planted fault over 200.
    limit: float = 10.0
    # In 16 bits nearly all error is the rounding of each result, which every implementation shares, so right
    # answers differ less. The control rounding_noise scores 2.4, and the fault dead_layer 12.
    half_limit: float = 4.0

    # The floor under eager's error is one ulp, with these exceptions.
    half_ulps: float = 0.25  # in 16 bits, a whole ulp is more than a deep network's entire error
    # A gradient that was computed in 16 bits, whatever its dtype. Eager often gets the last bias's exactly.
    half_gradient_ulps: float = 1.0
    # A gradient or a running mean is a sum over the batch. Eager adds it up pairwise, and Inductor need not.
    batch_sum_ulps: float = 32.0
    float64_ulps: float = 1024.0  # no wider reference can show how good eager's long sums are

    # A tensor this small beside eager's error is zero in exact arithmetic, as the gradient of a bias before
    # a norm is. Only the rounding of the terms that cancel is left, so a gradient or a running mean may be
    # much noisier there.
    true_zero: float = 1e-3
    zero_gradient_slack: float = 100.0
    # If a later call has no reference, it is zero too when it is at most this many times the first one.
    zero_spread: float = 4.0

    # Noise points in no particular direction, so the share of it that scales a gradient of n elements is
    # about 1 / sqrt(n), whereas most faults do scale it. The share allowed is this many times that, but at
    # least `least_scaling_share`.
    scaling_sigmas: float = 4.0
    least_scaling_share: float = 0.2

    # Masked logits of -1e9 must not set the scale for the others. Magnitudes this far apart, with nothing
    # between, are judged separately, if eager's relative error in the small ones is under `band_error`.
    band_gap: float = 2.0**10
    band_error: float = 1e-2

    # How far jitter moves an operand: well beyond rounding, except in 16 bits, where one ulp is near 1%.
    jitter_ulps: int = 64
    half_jitter_ulps: int = 1
    # The weights of a jittered pair's sum and difference, which keep both below eager's own error on a
    # smooth model.
    kink_weight: float = 0.3
    slope_weight: float = 0.25

    # The first call's reference serves all the calls while the error_ratio is under this, and the
    # sensitivity is under this many ulps. Their own references could not then turn a pass into a failure.
    first_call_ratio: float = 3.0
    first_call_ulps: float = 1e3
    # A sensitivity over this many ulps suggests that eager is not deterministic. In training, it is also the
    # bound for the first call's reference.
    noisy_ulps: float = 1e4
    noisy_gradients: float = 0.1  # the share for which zeros may pass before the case is inconclusive

    reference_memory: float = 1.25  # comparing takes room beside the reference's own activations
    step_size: float = 1e-3  # how far the checked SGD step moves the parameters, relative to their norm

    # Over this sensitivity, a training step's second set of weights keeps the inputs of ReLUs away from zero.
    kinked_sensitivity: float = 0.01
    # Looser than `limit` and `half_limit`, because nobody chose those weights.
    second_weights_limit: float = 30.0
    second_weights_half_limit: float = 8.0

    def limit_for(self, precision: torch.dtype) -> float:
        return self.half_limit if precision in HALF else self.limit

    def jitter_for(self, dtype: torch.dtype) -> int:
        return self.half_jitter_ulps if dtype in HALF else self.jitter_ulps


POLICY = Policy()
