functions {
  real shrink(real x) {
    return x / 3;
  }
  real partial_lpdf(real y, real centre) {
    return -abs(y - centre);
  }
}
data {
  int<lower=0> N;
  array[N] real y;
}
parameters {
  real slope;
  array[3] real gamma;
  vector<lower=0>[2] scales;
  array[2] simplex[3] mix;
  real<lower=-1, upper=2> corner;
}
model {
  slope ~ normal(0, 2);
  for (k in 1:3) {
    target += normal_lupdf(gamma[k] | 0, 2);
  }
  scales ~ normal(0, 3);
  mix[2] ~ dirichlet([2, 3, 4]');
  corner ~ std_normal();
  y ~ normal(shrink(slope) + gamma[1] - 2 * gamma[2] + gamma[3] + corner, scales[1] + 2 * scales[2]);
  for (value in y) {
    value ~ partial(mix[1, 1] + 2 * mix[2, 3]);
  }
}
