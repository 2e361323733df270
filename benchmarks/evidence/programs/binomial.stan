data {
  int<lower=0> n;
  int<lower=0, upper=n> y;
}
parameters {
  real<lower=0, upper=1> p;
}
model {
  target += beta_lpdf(p | 1, 1);
  target += binomial_lpmf(y | n, p);
}
