// The precompiled header, which is included before every generated model.
#include "serial.hpp"

// Stan stores the timings of profile blocks in a TBB container. These stubs record no timings.
#define STAN_MATH_REV_CORE_PROFILING_HPP
namespace stan::math {
struct profile_map {};
template <typename>
struct profile {
  profile(const char*, profile_map&) {}
};
}  // namespace stan::math

#include "single_density.hpp"

#include <stan/model/model_header.hpp>

// The adapter defines the two functions that CmdStan calls by these names.
#define new_model new_program
#define get_stan_profile_data untimed_profiles
