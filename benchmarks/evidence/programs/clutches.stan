data {
  int<lower=1> N;
  int<lower=1> C;
  vector[N] x;
  array[N] int<lower=0, upper=1> y;
  array[N] int<lower=1, upper=C> clutch;
}
parameters {
  vector[2] beta;
  real<lower=0> s2;
  vector[C] z;
}
model {
  target += normal_lpdf(beta | 0, sqrt(10));
  target += pareto_type_2_lpdf(s2 | 0, 1, 1);
  target += std_normal_lpdf(z);
  target += bernoulli_lpmf(y | Phi(beta[1] + beta[2] * x + sqrt(s2) * z[clutch]));
}
