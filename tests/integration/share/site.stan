// Four separate experiments: a regression with a private intercept, and one for each kind of bound.
data {
  int<lower=0> N;
  matrix[N, 4] X;
  vector[N] y;
  int<lower=0> successes;
  int<lower=0> events;
  int<lower=0> losses;
}
parameters {
  real intercept;
  matrix[2, 2] B;
  real<lower=0, upper=1> p;
  real<lower=0> rate;
  real<upper=0> fall;
}
model {
  intercept ~ normal(0, 2);
  to_vector(B) ~ normal(0, 2);
  rate ~ gamma(2, 1);
  fall ~ normal(0, 2);
  y ~ normal(intercept + X * to_vector(B), 1);
  successes ~ binomial(N, p);
  events ~ poisson(rate * N);
  losses ~ poisson(-fall * N);
}
