data {
  int<lower=0> N;
  vector[N] y;
  real<lower=0> prior_sd;
}
parameters {
  real mu;
}
model {
  mu ~ normal(0, prior_sd);
  y ~ normal(mu, 1);
}
generated quantities {
  real y_new = normal_rng(mu, 1);
}
