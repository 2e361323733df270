// Only the products p * rate are identified, so the posterior lies along a curved ridge.
data {
  int<lower=1> N;
  array[N] int<lower=0> cases;
  vector[N] years;
}
parameters {
  vector<lower=0, upper=1>[N] p;
  real<lower=0> rate;
}
model {
  target += beta_lpdf(p | 1, 1);
  target += gamma_lpdf(rate | 5, 1);
  target += poisson_lpmf(cases | rate / 1000 * p .* years);
}
