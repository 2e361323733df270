data {
  int<lower=1> J;
  int<lower=1> trials;
  array[J] int<lower=0, upper=trials> y;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[J] theta;
}
model {
  target += normal_lpdf(mu | 0, 2);
  target += exponential_lpdf(tau | 1);
  target += normal_lpdf(theta | mu, tau);
  target += binomial_logit_lpmf(y | trials, theta);
}
