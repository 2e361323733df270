data {
  int<lower=1> N;
  int<lower=1> K;
  matrix[N, K] X;
  array[N] int<lower=0, upper=1> y;
  real<lower=0> prior_sd;
  int<lower=0, upper=1> probit;
}
parameters {
  vector[K] beta;
}
model {
  target += normal_lpdf(beta | 0, prior_sd);
  if (probit) {
    target += bernoulli_lpmf(y | Phi(X * beta));
  } else {
    target += bernoulli_logit_lpmf(y | X * beta);
  }
}
