// The model of statistics.stan, from the patients' rows.
data {
  int<lower=0> N;
  matrix[N, 3] X; // P-cadherin, GAB2, HER3 pY1298
  vector[N] log_days;
}
parameters {
  real intercept;
  vector[3] beta;
  real<lower=0> sigma2;
}
model {
  intercept ~ normal(10, 1);
  beta ~ normal(0, 1);
  sigma2 ~ inv_gamma(2, 1);
  log_days ~ normal(intercept + X * beta, sqrt(sigma2));
}
generated quantities {
  array[N] real log_days_new = normal_rng(intercept + X * beta, sqrt(sigma2));
}
