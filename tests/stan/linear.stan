// Each value of `style` states the prior normal(0, prior_sd) with different syntax.
data {
  int<lower=0> N;
  int<lower=1> K;
  matrix[N, K] X;
  vector[N] y;
  real<lower=0> prior_sd;
  int<lower=1, upper=6> style;
}
transformed data {
  vector[K] scales = rep_vector(prior_sd, K);
  real computed_sd = hypot(0.6 * prior_sd, 0.8 * prior_sd);
}
parameters {
  vector[K] beta;
}
transformed parameters {
  real lprior = 0;
  if (style == 4) {
    lprior += normal_lpdf(beta | 0, prior_sd);
  }
}
model {
  if (style == 1) {
    beta ~ normal(0, scales);
  } else if (style == 2) {
    for (k in 1:K) {
      target += normal_lupdf(beta[k] | 0, scales[k]);
    }
  } else if (style == 3) {
    beta[1] ~ normal(0, prior_sd);
    beta[2:] ~ normal(0, scales[2:]);
  } else if (style == 5) {
    for (b in beta) {
      b ~ normal(0, computed_sd);
    }
  } else if (style == 6) {
    beta ~ multi_normal(rep_vector(0, K), diag_matrix(scales .* scales));
  }
  target += lprior + normal_lpdf(y | X * beta, 1);
}
generated quantities {
  array[N] real y_new = normal_rng(X * beta, 1);
  vector[N] residual = y - X * beta;
}
