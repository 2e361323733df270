// Replaces Stan's model_base_crtp, which makes the compiler instantiate a program sixteen times.
// The evidence needs a single density, with its constants and its Jacobian, so two instantiations
// suffice: one for values and one for gradients. As a result, the sampler's lp__ is exactly the
// log density that the library reports.
#ifndef STAN_MODEL_MODEL_BASE_CRTP_HPP
#define STAN_MODEL_MODEL_BASE_CRTP_HPP

#include <stan/model/model_base.hpp>

#include <stdexcept>
#include <vector>

namespace stan::model {

template <typename Program>
class model_base_crtp : public model_base {
  template <typename T>
  using column = Eigen::Matrix<T, -1, 1>;

  const Program& get_program() const { return static_cast<const Program&>(*this); }

  template <typename T>
  T evaluate_density(column<T>& point, std::ostream* out) const {
    return get_program().template log_prob<false, true>(point, out);
  }

  template <typename T>
  T evaluate_density(std::vector<T>& point, std::ostream* out) const {
    column<T> copy = Eigen::Map<column<T>>(point.data(), point.size());
    return evaluate_density(copy, out);
  }

  template <typename Point>
  typename Point::value_type throw_unsupported(Point&, std::ostream*) const {
    throw std::logic_error("mlstan compiles a program only with its Jacobian.");
  }

 public:
  explicit model_base_crtp(size_t dimension) : model_base(dimension) {}

#define MLSTAN_OVERRIDE_FOR_SCALAR(T, name, implementation)                            \
  T name(column<T>& point, std::ostream* out) const override {                         \
    return implementation(point, out);                                                 \
  }                                                                                    \
  T name(std::vector<T>& point, std::vector<int>&, std::ostream* out) const override { \
    return implementation(point, out);                                                 \
  }
#define MLSTAN_OVERRIDE(name, implementation)              \
  MLSTAN_OVERRIDE_FOR_SCALAR(double, name, implementation) \
  MLSTAN_OVERRIDE_FOR_SCALAR(math::var, name, implementation)

  MLSTAN_OVERRIDE(log_prob_jacobian, evaluate_density)
  MLSTAN_OVERRIDE(log_prob_propto_jacobian, evaluate_density)
  MLSTAN_OVERRIDE(log_prob, throw_unsupported)
  MLSTAN_OVERRIDE(log_prob_propto, throw_unsupported)

#undef MLSTAN_OVERRIDE
#undef MLSTAN_OVERRIDE_FOR_SCALAR

  void write_array(rng_t& rng, column<double>& point, column<double>& values,
                   bool include_transformed, bool include_generated,
                   std::ostream* out) const override {
    get_program().write_array(rng, point, values, include_transformed, include_generated, out);
  }

  void write_array(rng_t& rng, std::vector<double>& point, std::vector<int>&,
                   std::vector<double>& values, bool include_transformed, bool include_generated,
                   std::ostream* out) const override {
    column<double> unconstrained = Eigen::Map<column<double>>(point.data(), point.size());
    column<double> constrained;
    write_array(rng, unconstrained, constrained, include_transformed, include_generated, out);
    values.assign(constrained.data(), constrained.data() + constrained.size());
  }

  void transform_inits(const io::var_context& values, column<double>& point,
                       std::ostream* out) const override {
    get_program().transform_inits(values, point, out);
  }
};

}  // namespace stan::model
#endif
