data {
  int<lower=1> N;
  vector[N] y;
  int<lower=0, upper=1> has_mean;
}
parameters {
  vector[has_mean] mu;
  real<lower=0> tau2;
  vector[N] theta;
}
model {
  target += normal_lpdf(mu | 0, 1);
  target += inv_gamma_lpdf(tau2 | 1, 1);
  target += normal_lpdf(theta | sum(mu), sqrt(tau2));
  target += normal_lpdf(y | theta, 1);
}
