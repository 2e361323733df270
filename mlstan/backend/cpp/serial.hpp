// Removes a program's dependency on TBB. conda's TBB needs a newer C++ runtime than the one that
// Python has usually loaded, and mlstan allocates the cores itself. Each thread still has its own
// autodiff tape, but reduce_sum and map_rect run serially.
#include <stan/math/rev/core/autodiffstackstorage.hpp>
#undef STAN_THREADS

// Skips the header that creates tapes for TBB's threads. CmdStan's main() and the adapter create
// the tapes instead.
#define STAN_MATH_REV_CORE_INIT_CHAINABLESTACK_HPP
