data {
  int<lower=0> N;
  vector[N] x;
  vector[N] y;
}
parameters {
  real alpha;
  real beta;
  real<lower=0> sigma;
}
model {
  alpha ~ normal(0, 2.5);
  beta ~ normal(0, 2.5);
  sigma ~ lognormal(0, 0.7);
  y ~ normal(alpha + beta * x, sigma);
}
