"""The parameterisation of a learner's copies of softly tied elements."""

import numpy as np

from mlstan.estimators.estimate import Estimate
from mlstan.linkage.joint import JointModel
from mlstan.utils.types import FloatArray

_DIFFERENCE_STEP = 1e-6


def compute_soft_tie_centring(
    joint: JointModel, estimate: Estimate
) -> tuple[FloatArray, FloatArray]:
    """Return the posterior precision and mode of each copy, by coordinate of the learner.

    `joint` is the non-centred model of one learner, and `estimate` its Laplace estimate. A
    coordinate that is not softly tied gets zeros. The values only choose a parameterisation, so
    their accuracy affects no evidence.
    """
    plan, keys = joint.plan, joint.plan.get_coordinate_keys(joint.members[0])
    precisions, centres = np.zeros((2, len(keys.private)))
    for coordinate in np.flatnonzero(keys.is_soft):
        scale = plan.sharing.soft_tie_scales[keys.shared[coordinate]]
        input_keys = [keys.shared[coordinate], keys.private[coordinate]]
        if scale.prior:
            input_keys.append(plan.get_scale_key(scale))
        indices = np.searchsorted(joint.keys, input_keys)
        shared_value, offset, unconstrained_sd = np.append(estimate.mode[indices], 0)[:3]
        sd = scale.constrain_sd(unconstrained_sd)
        sd_gradient = (
            scale.constrain_sd(unconstrained_sd + _DIFFERENCE_STEP) - sd
        ) / _DIFFERENCE_STEP
        # The delta method, for copy = shared_value + sd * offset.
        gradient = np.array([1, sd, offset * sd_gradient])[: len(indices)]
        variance = gradient @ estimate.covariance[np.ix_(indices, indices)] @ gradient
        if variance > 0:
            precisions[coordinate], centres[coordinate] = 1 / variance, shared_value + sd * offset
    return precisions, centres
