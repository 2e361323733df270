// Exposes one compiled Stan program to two clients: bridgestan.StanModel, through the C
// functions that it loads, and CmdStan's main(), through new_model().
#include "serial.hpp"

#include "single_density.hpp"

#include <stan/io/json/json_data.hpp>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <sstream>
#include <string>

using Eigen::ArrayXd;
using Eigen::VectorXd;
using stan::model::model_base;
using Names = std::vector<std::string>;

// The generated code's new_model, renamed in prelude.hpp.
model_base& new_program(stan::io::var_context& data, unsigned seed, std::ostream* out);

namespace {

// Random numbers in transformed data must be the same in the executable and in the library.
constexpr unsigned data_seed = 1;

// A data entry of this name makes the executable sample an UnconstrainedModel. Stan reserves
// names that end in two underscores, so no program can declare it.
constexpr char unconstrained_entry[] = "unconstrained__";

// The program as a function of one unconstrained vector, "theta", which is also its only output.
// CmdStan then reads initial points and writes draws on the unconstrained scale.
class UnconstrainedModel final : public stan::model::model_base_crtp<UnconstrainedModel> {
  std::unique_ptr<const model_base> program;

 public:
  explicit UnconstrainedModel(const model_base& wrapped)
      : model_base_crtp(wrapped.num_params_r()), program(&wrapped) {}

  template <bool, bool, typename T>
  T log_prob(Eigen::Matrix<T, -1, 1>& point, std::ostream*) const {
    return program->log_prob_jacobian(point, nullptr);
  }
  std::string model_name() const override { return program->model_name(); }
  Names model_compile_info() const override { return program->model_compile_info(); }
  void get_param_names(Names& names, bool, bool) const override { names = {"theta"}; }
  void get_dims(std::vector<std::vector<size_t>>& dims, bool, bool) const override {
    dims = {{num_params_r()}};
  }
  void constrained_param_names(Names& names, bool, bool) const override {
    for (size_t i = 1; i <= num_params_r(); ++i) names.push_back("theta." + std::to_string(i));
  }
  void unconstrained_param_names(Names& names, bool, bool) const override {
    constrained_param_names(names, false, false);
  }
  void write_array(stan::rng_t&, VectorXd& point, VectorXd& values, bool, bool,
                   std::ostream*) const override {
    values = point;
  }
  void transform_inits(const stan::io::var_context& values, std::vector<int>&,
                       std::vector<double>& point, std::ostream*) const override {
    point = values.vals_r("theta");
  }
  void transform_inits(const stan::io::var_context& values, VectorXd& point,
                       std::ostream*) const override {
    point = VectorXd::Map(values.vals_r("theta").data(), num_params_r());
  }
  void unconstrain_array(const VectorXd& values, VectorXd& point, std::ostream*) const override {
    point = values;
  }
  void unconstrain_array(const std::vector<double>& values, std::vector<double>& point,
                         std::ostream*) const override {
    point = values;
  }
};

// A program with its data. Python holds an opaque pointer to it.
struct ModelHandle {
  std::unique_ptr<const model_base> program;
  std::string name, printed_output;
  int dimension;
  // The Hessian block of each coordinate, or -1 for a coordinate that is in no block.
  std::vector<int> block_ids;

  VectorXd copy_point(const double* values) const { return VectorXd::Map(values, dimension); }
  Names get_names(bool include_transformed, bool include_generated) const {
    Names names;
    program->constrained_param_names(names, include_transformed, include_generated);
    return names;
  }
};

// Seventeen significant digits identify a double.
struct FullPrecisionStream : std::ostringstream {
  FullPrecisionStream() { precision(17); }
};

// Returns a C string that stays valid until the calling thread stores another.
const char* store_string(std::string text) {
  thread_local std::string buffer;
  buffer = std::move(text);
  return buffer.c_str();
}

const char* store_names(const Names& names) {
  std::string joined;
  for (const auto& name : names) joined += (joined.empty() ? "" : ",") + name;
  return store_string(joined);
}

// Calls `function` with an autodiff tape for the calling thread. Returns 0, or else -1 with the
// exception's message in `error`.
template <typename Function>
int call_with_status(char** error, Function function) {
  thread_local stan::math::ChainableStack tape;
  try {
    function();
    return 0;
  } catch (const std::exception& exception) {
    if (error) *error = strdup(exception.what());
    return -1;
  }
}

void require_full_density(bool propto, bool jacobian) {
  if (propto || !jacobian) throw std::logic_error("Only propto=False, jacobian=True is built.");
}

int report_unsupported(char** error) {
  return call_with_status(
      error, [] { throw std::logic_error("mlstan's adapter does not implement this function."); });
}

// Writes the gradient at `point` to `gradient`, and returns the log density.
double compute_gradient(const ModelHandle& model, const VectorXd& point, double* gradient) {
  stan::math::nested_rev_autodiff scope;
  Eigen::Matrix<stan::math::var, -1, 1> variables = point.cast<stan::math::var>();
  stan::math::var log_density = model.program->log_prob_jacobian(variables, nullptr);
  stan::math::grad(log_density.vi_);
  for (int i = 0; i < model.dimension; ++i) gradient[i] = variables[i].adj();
  return log_density.val();
}

// Finite-difference steps, in conditional standard deviations. The target is long enough to exceed
// an ODE solver's noise and short enough for a relative truncation error near 1e-6, in any units.
constexpr double target_scaled_step = 2e-3, min_scaled_step = 1e-4, max_scaled_step = 2e-2;
constexpr int max_step_retries = 7;

// Returns the central difference of the gradient when the coordinates in `group` are perturbed
// together, and writes the width of each coordinate's interval to `widths`.
VectorXd compute_gradient_difference(const ModelHandle& model, const VectorXd& point,
                                     const std::vector<int>& group, double initial_step,
                                     ArrayXd& widths) {
  const ArrayXd centre = point(group);
  ArrayXd step = ArrayXd::Constant(group.size(), initial_step);
  ArrayXd max_step = 1e-2 * centre.abs().max(1.0);
  VectorXd perturbed = point, upper_gradient(model.dimension), lower_gradient(model.dimension);
  for (int retries_left = max_step_retries;; --retries_left) {
    step = step.max(1e-13 * centre.abs()).min(max_step);
    const ArrayXd upper = centre + step, lower = centre - step;
    try {
      perturbed(group) = upper.matrix();
      double sum = compute_gradient(model, perturbed, upper_gradient.data());
      perturbed(group) = lower.matrix();
      sum += compute_gradient(model, perturbed, lower_gradient.data());
      if (!std::isfinite(sum + upper_gradient.sum() + lower_gradient.sum()))
        throw std::domain_error("The log density or its gradient is not finite near this point.");
    } catch (const std::domain_error&) {
      if (retries_left == 0) throw;
      max_step = step / 30;
      continue;
    }
    widths = upper - lower;
    const VectorXd difference = upper_gradient - lower_gradient;
    const ArrayXd scaled_step = step * (difference(group).array() / widths).abs().sqrt();
    const auto is_accepted =
        (scaled_step < max_scaled_step && (scaled_step > min_scaled_step || step == max_step))
            .eval();
    if (is_accepted.all() || retries_left == 0) return difference;
    step *= is_accepted.select(1.0, (target_scaled_step / scaled_step).max(1e-4).min(1e4));
  }
}

// Coordinates of different blocks have no second derivative in common, so a group takes one
// coordinate from each block. A coordinate that is in no block forms a group of its own.
std::vector<std::vector<int>> group_coordinates(const std::vector<int>& block_ids) {
  std::vector<std::vector<int>> groups, singletons;
  for (size_t i = 0, offset = 0; i < block_ids.size(); ++i) {
    offset = i > 0 && block_ids[i] == block_ids[i - 1] ? offset + 1 : 0;
    if (block_ids[i] < 0) {
      singletons.push_back({int(i)});
      continue;
    }
    groups.resize(std::max(groups.size(), offset + 1));
    groups[offset].push_back(i);
  }
  groups.insert(groups.end(), singletons.begin(), singletons.end());
  return groups;
}

}  // namespace

model_base& new_model(stan::io::var_context& data, unsigned, std::ostream* out) {
  if (!data.contains_i(unconstrained_entry)) return new_program(data, data_seed, out);
  return *new UnconstrainedModel(new_program(data, data_seed, nullptr));
}

stan::math::profile_map& get_stan_profile_data() {
  static stan::math::profile_map empty_profiles;
  return empty_profiles;
}

#pragma GCC visibility push(default)
extern "C" {

int bs_major_version = BRIDGESTAN_MAJOR;
int bs_minor_version = BRIDGESTAN_MINOR;
int bs_patch_version = BRIDGESTAN_PATCH;

ModelHandle* bs_model_construct(const char* json, unsigned, char** error) {
  auto model = std::make_unique<ModelHandle>();
  const int status = call_with_status(error, [&] {
    std::istringstream text(*json ? json : "{}");
    stan::json::json_data data(text);
    FullPrecisionStream out;
    model->program.reset(&new_program(data, data_seed, &out));
    model->name = model->program->model_name();
    model->dimension = model->program->num_params_r();
    model->block_ids.assign(model->dimension, -1);
    model->printed_output = out.str();
  });
  return status == 0 ? model.release() : nullptr;
}

void bs_model_destruct(ModelHandle* model) { delete model; }
void bs_free_error_msg(char* error) { std::free(error); }
void bs_set_print_callback(void*, char**) {}
stan::rng_t* bs_rng_construct(unsigned seed, char**) {
  return new stan::rng_t(stan::services::util::create_rng(seed, 0));
}
void bs_rng_destruct(stan::rng_t* rng) { delete rng; }

const char* bs_name(const ModelHandle* model) { return model->name.c_str(); }
const char* bs_model_info(const ModelHandle* model) {
  return store_names(model->program->model_compile_info());
}
int bs_param_unc_num(const ModelHandle* model) { return model->dimension; }
int bs_param_num(const ModelHandle* model, bool include_transformed, bool include_generated) {
  return model->get_names(include_transformed, include_generated).size();
}
const char* bs_param_names(const ModelHandle* model, bool include_transformed,
                           bool include_generated) {
  return store_names(model->get_names(include_transformed, include_generated));
}
const char* bs_param_unc_names(const ModelHandle* model) {
  Names names;
  model->program->unconstrained_param_names(names, false, false);
  return store_names(names);
}

int bs_param_unconstrain_json(const ModelHandle* model, const char* json, double* point,
                              char** error) {
  return call_with_status(error, [&] {
    std::istringstream text(json);
    VectorXd unconstrained(model->dimension);
    model->program->transform_inits(stan::json::json_data(text), unconstrained, nullptr);
    std::copy_n(unconstrained.data(), model->dimension, point);
  });
}

int bs_param_unconstrain(const ModelHandle* model, const double* values, double* point,
                         char** error) {
  return call_with_status(error, [&] {
    VectorXd unconstrained, constrained = VectorXd::Map(values, bs_param_num(model, false, false));
    model->program->unconstrain_array(constrained, unconstrained, nullptr);
    std::copy_n(unconstrained.data(), model->dimension, point);
  });
}

int bs_log_density_gradient(const ModelHandle* model, bool propto, bool jacobian,
                            const double* point, double* log_density, double* gradient,
                            char** error) {
  return call_with_status(error, [&] {
    require_full_density(propto, jacobian);
    *log_density = compute_gradient(*model, model->copy_point(point), gradient);
  });
}

int bs_log_density_hessian(const ModelHandle* model, bool propto, bool jacobian,
                           const double* point, double* log_density, double* gradient,
                           double* hessian, char** error) {
  return call_with_status(error, [&] {
    require_full_density(propto, jacobian);
    const int dimension = model->dimension;
    const VectorXd centre = model->copy_point(point);
    *log_density = compute_gradient(*model, centre, gradient);
    const auto& block_ids = model->block_ids;
    Eigen::Map<Eigen::MatrixXd> matrix(hessian, dimension, dimension);
    matrix.setZero();
    ArrayXd widths;
    // The log density grows with the row count, and standard deviations shrink with its root.
    const double initial_step =
        std::fmin(5e-4, std::fmax(5e-3 / std::sqrt(std::abs(*log_density)), 1e-5));
    for (const auto& group : group_coordinates(block_ids)) {
      const VectorXd difference =
          compute_gradient_difference(*model, centre, group, initial_step, widths);
      for (size_t k = 0; k < group.size(); ++k)
        for (int i = group[k], j = 0; j < dimension; ++j) {
          // An entry is estimated twice if i and j are in the same block, or both in no block.
          const double weight = block_ids[j] == block_ids[i] ? 0.5 : block_ids[i] < 0 ? 1 : 0;
          if (weight == 0) continue;
          matrix(j, i) += weight * difference[j] / widths[k];
          matrix(i, j) += weight * difference[j] / widths[k];
        }
    }
  });
}

int bs_log_density(const ModelHandle* model, bool propto, bool jacobian, const double* point,
                   double* log_density, char** error) {
  return call_with_status(error, [&] {
    require_full_density(propto, jacobian);
    stan::math::nested_rev_autodiff scope;
    VectorXd unconstrained = model->copy_point(point);
    *log_density = model->program->log_prob_jacobian(unconstrained, nullptr);
  });
}

int bs_param_constrain(const ModelHandle* model, bool include_transformed, bool include_generated,
                       const double* point, double* values, stan::rng_t* rng, char** error) {
  return call_with_status(error, [&] {
    stan::rng_t unused_rng;
    VectorXd unconstrained = model->copy_point(point), constrained;
    model->program->write_array(rng ? *rng : unused_rng, unconstrained, constrained,
                                include_transformed, include_generated, nullptr);
    std::copy_n(constrained.data(), constrained.size(), values);
  });
}

// StanModel resolves these symbols when it loads a library, but mlstan never calls them.
int bs_param_initialize(void*, char*, void*, double, int, bool, double*, char** error) {
  return report_unsupported(error);
}
int bs_log_density_hessian_vector_product(void*, bool, bool, double*, double*, double*, double*,
                                          char** error) {
  return report_unsupported(error);
}

// The functions below extend BridgeStan's interface. Two take a batch of points, because a Python
// call for each point, with its contention for the GIL, costs more than evaluating a small model.

// As in Stan's samplers, a domain error rejects the point and any other error is fatal.
int mlstan_log_density_batch(const ModelHandle* model, int point_count, const double* points,
                             double* log_densities, char** error) {
  return call_with_status(error, [&] {
    VectorXd unconstrained(model->dimension);
    for (int row = 0; row < point_count; ++row, points += model->dimension) try {
        stan::math::nested_rev_autodiff scope;
        std::copy_n(points, model->dimension, unconstrained.data());
        const double log_density = model->program->log_prob_jacobian(unconstrained, nullptr);
        log_densities[row] = std::isfinite(log_density) ? log_density : -INFINITY;
      } catch (const std::domain_error&) {
        log_densities[row] = -INFINITY;
      }
  });
}

// Writes `column_count` constrained values for each point. As in CmdStan, the generated quantities
// of a point are NaN if they throw a domain error. `is_rejected` marks those points, and
// `first_message` receives the message of the first. Any other error is fatal.
int mlstan_constrain_batch(const ModelHandle* model, int point_count, const double* points,
                           double* values, int column_count, stan::rng_t* rng, bool* is_rejected,
                           const char** first_message, char** error) {
  return call_with_status(error, [&] {
    *first_message = nullptr;
    for (int row = 0; row < point_count; ++row) {
      VectorXd unconstrained = model->copy_point(points), constrained;
      is_rejected[row] = false;
      try {
        model->program->write_array(*rng, unconstrained, constrained, true, true, nullptr);
      } catch (const std::domain_error& exception) {
        // This throws again if the error came from the transformed parameters.
        model->program->write_array(*rng, unconstrained, constrained, true, false, nullptr);
        is_rejected[row] = true;
        if (!*first_message) *first_message = store_string(exception.what());
      }
      std::copy_n(constrained.data(), constrained.size(), values);
      std::fill(values + constrained.size(), values + column_count, NAN);
      points += model->dimension;
      values += column_count;
    }
  });
}

void mlstan_set_hessian_blocks(ModelHandle* model, const int* block_ids) {
  model->block_ids.assign(block_ids, block_ids + model->dimension);
}

// Returns what print() wrote in transformed data.
const char* mlstan_get_printed_output(const ModelHandle* model) {
  return model->printed_output.c_str();
}

// Evaluates the log density at `point`, and sets `text` to what print() wrote.
int mlstan_capture_prints(const ModelHandle* model, const double* point, const char** text,
                          char** error) {
  return call_with_status(error, [&] {
    FullPrecisionStream out;
    VectorXd unconstrained = model->copy_point(point);
    model->program->log_prob_jacobian(unconstrained, &out);
    *text = store_string(out.str());
  });
}

}  // extern "C"
#pragma GCC visibility pop
