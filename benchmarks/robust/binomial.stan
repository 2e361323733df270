// Counts of K outcomes in n patients. Each effect is a log odds.
data {
  int<lower=1> K;
  int<lower=0> n;
  array[K] int<lower=0, upper=n> y;
}
parameters {
  vector[K] effect;
}
model {
  effect ~ normal(0, 2.5);
  y ~ binomial_logit(n, effect);
}
