// Logistic regression with its constants written out, as R's bridgesampling needs.
data {
  int<lower=0> N;
  int<lower=1> K;
  matrix[N, K] X;
  array[N] int<lower=0, upper=1> y;
}
parameters {
  real alpha;
  vector[K] beta;
}
model {
  target += normal_lpdf(alpha | 0, 4);
  target += normal_lpdf(beta | 0, 4);
  target += bernoulli_logit_glm_lpmf(y | X, alpha, beta);
}
