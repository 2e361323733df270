// Only sigma is in the likelihood. The other parameters cover the ways to truncate a prior.
data {
  real y;
  real<lower=0> width;
}
parameters {
  real<lower=0> sigma;
  real<lower=0> by_hand;
  real<lower=0> apart;
  real<lower=0, upper=4> flat;
  simplex[3] shares;
}
model {
  sigma ~ normal(0, width);
  target += normal_lpdf(by_hand | 0, 1) - 1 * normal_lccdf(0 | 0, 1);
  apart ~ normal(1, 3);
  target += -normal_lccdf(0 | 1, 3);
  y ~ normal(0, sigma);
}
