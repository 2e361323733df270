// A regression with measurement error, which exposes its rows in several ways.
data {
  int N;
  vector[N] x;
  vector[N] y;
}
parameters {
  real b;
  vector[N] x_true;
  vector[2] a;
  real<lower=a[2]> c;
  real<lower=max(y)> ceiling;
}
model {
  b ~ normal(0, 1);
  a ~ normal(0, 2);
  c ~ normal(0, 2) T[a[2], ];
  ceiling ~ normal(0, 1);
  x_true ~ normal(50, 20);
  x ~ normal(x_true, 0.001);
  y ~ normal(a[1] + b * x, 10);
}
generated quantities {
  vector[N] log_lik;
  for (n in 1:N) log_lik[n] = normal_lpdf(y[n] | a[1] + b * x[n], 10);
  array[N] real y_rep = normal_rng(a[1] + b * x, 10);
  real y_max = max(y);
  real y_first = y[1];
  real b_doubled = 2 * b;
}
