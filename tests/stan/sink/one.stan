// Covers many features of the Stan language. two.stan defines functions of the same names.
functions {
  #include helpers.stan
  vector decay(real t, vector y, real k, data real inflow) {
    return inflow - k * y;
  }
  real below_jacobian(real x, real top) {
    jacobian += x;
    return top - exp(x);
  }
  void observe_lp(vector y, real centre) {
    y ~ normal(centre, 2);
  }
}
data {
  int<lower=1> N;
  vector[N] y;
  array[N] int<lower=0> counts;
  array[2] tuple(real<lower=0>, array[2] int) pairs;
  complex_vector[2] wave;
  simplex[3] weights;
  vector[2] floors;
  array[max(N, 2)] real times;
}
transformed data {
  real<lower=0> inflow = shrink(pairs[2].1);
  array[max(N, 2)] real when = cumulative_sum(exp(times));
}
parameters {
  vector[4] beta;
  real<lower=0> sigma;
  simplex[3] theta;
  matrix<lower=-1, upper=2>[2, 2] M;
  vector<lower=floors>[2] raised;
  real<lower=0, upper=1> a;
  real<lower=0, upper=1 - a> b;
  real<offset=a, multiplier=2> moved;
  real raw;
  tuple(real<upper=0>, ordered[2]) pair;
  complex z;
  unit_vector[2] direction;
  cholesky_factor_cov[3, 2] tall;
  row_stochastic_matrix[2, 3] by_row;
  column_stochastic_matrix[3, 2] by_column;
  sum_to_zero_matrix[3, 3] balanced;
}
transformed parameters {
  real<upper=3> capped = below_jacobian(raw, 3);
  real<lower=1> lifted = lower_bound_jacobian(moved, 1);
  real lprior = normal_lpdf(sigma | 0, 3) - 1 * normal_lccdf(0 | 0, 3);
  jacobian += 0.1 * raw;
}
model {
  array[max(N, 2)] vector[1] path = ode_rk45_tol(decay, [1]', 0, when, 1e-12, 1e-12, 100000, sigma, inflow);
  beta ~ normal([0, 0, 0, 1]', 2);
  theta ~ dirichlet([2, 3, 4]');
  for (i in 1:2) {
    M[i] ~ normal(0, 1);
  }
  raised ~ normal(0, 3) T[-5, ];
  target += lprior;
  profile("likelihood") {
    y ~ student_t(4, beta[1] + beta[2] * path[1, 1] + shrink(beta[3]) + sum(M[:, 1]) - M[1, 2], sigma);
    target += reduce_sum(partial_lupmf, counts, 1, rep_vector(dot_product(theta, weights) + b, N));
  }
  observe_lp(y, capped + lifted + pair.1 + pair.2[2] * pairs[1].2[2] + get_imag(z * wave[2]));
  y[1] ~ normal(direction[1] + tall[3, 1] + by_row[2, 1] + by_column[1, 2] + balanced[1, 2], 3) T[-50, 50];
}
generated quantities {
  complex_matrix[2, 2] outer = wave * [z, 2 * z];
  tuple(int, vector[2]) kept = (N, raised);
  matrix[2, 2] twice = 2 * M;
}
