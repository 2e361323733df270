data {
  real y;
  real strength;
  real weight;
  real earlier;
}
parameters {
  real<lower=0> s;
}
model {
  target += -3 * log1p(s) - strength * s;
  target += weight * normal_lpdf(earlier | 0, s);
  y ~ normal(0, s);
}
