// The components are not ordered, so label switching duplicates every mode.
data {
  int<lower=1> N;
  vector[N] y;
}
parameters {
  vector[2] mu;
  real<lower=0, upper=1> weight;
}
model {
  target += normal_lpdf(mu | 0, 10);
  target += beta_lpdf(weight | 1, 1);
  for (n in 1 : N) {
    target += log_mix(weight, normal_lpdf(y[n] | mu[1], 1), normal_lpdf(y[n] | mu[2], 1));
  }
}
