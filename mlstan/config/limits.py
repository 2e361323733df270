"""Limits on a study's size, and defaults that several packages use."""

MAX_LEARNERS = 5000
# A dense Hessian of this many parameters takes 800 MB.
MAX_PARAMETERS = 10_000
# The default of `max_draws`: the maximum number of NUTS draws for one linkage set's evidence.
MAX_DRAWS = 40_000
# The default of `min_rows`: a learner with fewer rows is not summarised.
DEFAULT_MIN_ROWS = 10
# The name of the generated quantity that holds a program's pointwise log likelihood.
LOG_LIK = "log_lik"
