// Estimates of K elements, each the mean of n observations with an sd of 1.
data {
  int<lower=1> K;
  real<lower=0> n;
  vector[K] y;
}
parameters {
  vector[K] effect;
}
model {
  effect ~ normal(0, 2.5);
  y ~ normal(effect, inv_sqrt(n));
}
